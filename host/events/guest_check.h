/* Supplies a stream with the guests of a recording that is being injected.
 *
 * A VM that is met for the first time is added to the model, and gets the files that the user
 * copied out of it. KASLR moves a kernel at each boot, so symbols that the guest did not send
 * during the recording may be of another boot. They are checked against the VM's samples before the
 * first is named, and again as the samples go by. */
#pragma once

#include "host/events/names.h"
#include "host/import/copied.h"
#include "host/resolve/stats.h"

/* A model that is still being fed while its samples are named. Both functions may change it. */
struct vp_live_guests {
	/* This is the `wait` of vp_guest_source. */
	int (*wait)(void *context, const struct vp_guest *guest, const struct vp_location *location,
		    uint64_t time, struct vp_error *err);
	/* Is called after each of perf's rounds, with a time before which no more samples come.
	 * Returns 1 if it has pruned the model. */
	int (*end_round)(void *context, uint64_t delivered, struct vp_error *err);
	void *context;
};

/* The pointers are borrowed. */
struct vp_guest_check_setup {
	struct vp_reader *reader;
	struct vp_model *model;
	struct vp_resolver_options resolver;
	const struct vp_copied *copied;	   /* may be NULL */
	const struct vp_live_guests *live; /* may be NULL */
	struct vp_stats *stats;
};

struct vp_guest_check;

/* Peeks at the start of the recording. On success the caller owns `*out`; vp_guest_check_free()
 * accepts NULL. */
int vp_guest_check_start(const struct vp_guest_check_setup *setup, struct vp_guest_check **out,
			 struct vp_error *err);
void vp_guest_check_free(struct vp_guest_check *c);
VP_DEFINE_FREEP(vp_guest_check)

/* Returns the source for the stream of that recording, which must not outlast `c`. */
struct vp_guest_source vp_guest_check_source(struct vp_guest_check *c);
/* Returns 0 if the recording is sure to have no guest samples that lack a machine, and otherwise 1.
 * It may read the whole recording to find out. */
int vp_guest_check_may_have_samples(struct vp_guest_check *c, struct vp_error *err);
/* Takes a kernel sample that has a boot and no function. A guest that has rebooted unnoticed has
 * many of them, and its boot then names nothing more. */
void vp_guest_check_note_unnamed(struct vp_guest_check *c, uint32_t pid, const struct vp_boot *boot,
				 uint64_t ip, uint64_t time);
