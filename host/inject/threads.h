/* Ties the vCPU threads of a recording to the guests of the model. A VM that is met for the first
 * time gets its copied files, and has its symbols checked against its samples. */
#pragma once

#include "host/inject/prescan.h"
#include "host/resolve/resolver.h"
#include "host/resolve/stats.h"

#define VP_RECENT_IDS 8

struct vp_vcpu_thread {
	uint64_t key; /* pid and tid */
	uint32_t tid;
	uint32_t index; /* as perf is to show it; a guess if the resolver has none */
	struct vp_guest *guest;
	struct vp_guest_stats *stats;
	struct vp_vcpu *vcpu;
	struct vp_span context_times; /* for which vcpus.c has noted the guest's process */

	/* samples.c keeps here the sample ids that it used last, which are all of one boot. */
	uint64_t boot_id;
	struct {
		const struct vp_evsel *event;
		uint64_t id;
	} ids[VP_RECENT_IDS];
};

/* All of these are borrowed. `copied` may be NULL. */
struct vp_threads_setup {
	struct vp_prescan *prescan;
	const struct vp_copied *copied;
	struct vp_model *model;
	struct vp_resolver *resolver;
	struct vp_stats *stats;
	const char *input; /* the recording's name, for messages */
};

struct vp_threads;

/* The caller owns the result; vp_threads_free() accepts NULL. */
struct vp_threads *vp_threads_new(const struct vp_threads_setup *setup);
void vp_threads_free(struct vp_threads *t);

/* Finds a thread, which lasts as long as `t`. Fails if a copied file cannot be used. */
int vp_threads_get(struct vp_threads *t, uint32_t pid, uint32_t tid, struct vp_vcpu_thread **out,
		   struct vp_error *err);
/* Returns a thread if vp_threads_get() has given it lately, and otherwise NULL. */
struct vp_vcpu_thread *vp_threads_recent(const struct vp_threads *t, uint32_t pid, uint32_t tid);
/* Takes note of a kernel sample without a name. A guest that has rebooted unseen has many of them,
 * and its boot then names nothing more. */
void vp_threads_note_unnamed(struct vp_threads *t, const struct vp_vcpu_thread *thread,
			     const struct vp_boot *boot, uint64_t ip, uint64_t time);
