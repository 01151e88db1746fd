/* What each guest was doing while the host worked on its vCPU threads.
 *
 * A perf sample has one machine, so a host's sample cannot name the guest code that it works for.
 * The injector, which has the resolver, therefore writes that beside the profile's data: a table of
 * sites, and for each vCPU thread the times at which its site changed. docs/protocol.md has the
 * format. */
#pragma once

#include "host/base/base.h"

/* Each text is NULL if it is unknown. Without an exit, only the process is known. */
struct vp_site {
	const char *process, *function;
	const char *reason; /* of the exit */
	bool in_kernel;
	/* Only of a function that is called fun_HEX, so that a debug file can name it later. */
	const char *build_id;
	uint32_t size;
};

struct vp_guest_context;

/* Returns a context without sites. The caller owns it; vp_guest_context_free() accepts NULL. */
struct vp_guest_context *vp_guest_context_new(void);
void vp_guest_context_free(struct vp_guest_context *context);
VP_DEFINE_FREEP(vp_guest_context)

/* Notes that a thread of the VM `pid` is at `site` for those times, or until its next site. They
 * must not start before its last ones did. Returns the context's own copy of the site, which lacks
 * the guest's names once that VM has had too many. */
const struct vp_site *vp_guest_context_add(struct vp_guest_context *context, uint32_t pid,
					   uint32_t tid, struct vp_span times,
					   const struct vp_site *site);
/* Returns a thread's site, which lasts as long as the context, and gives the time at which it came
 * there. Returns NULL if it has none at that time. */
const struct vp_site *vp_guest_context_at(struct vp_guest_context *context, uint32_t tid,
					  uint64_t time, uint64_t *since);
/* Returns the site of a thread's exit. Without one, and for a NULL context, that has no names, and
 * the mode goes by the guest's address. */
struct vp_site vp_guest_context_of_exit(struct vp_guest_context *context, uint32_t tid,
					uint64_t time, const char *reason, uint64_t ip);
/* Copies the sites at which a thread was during `life` into another context. */
void vp_guest_context_copy_thread(struct vp_guest_context *from, uint32_t tid, struct vp_span life,
				  struct vp_guest_context *to);

/* Writes the context into a profile directory, unless it is empty. */
int vp_guest_context_save(struct vp_guest_context *context, const char *directory,
			  struct vp_error *err);
/* On success the caller owns `*out`. Fails with -ENOENT if the profile has no context. */
int vp_guest_context_load(const char *directory, struct vp_guest_context **out,
			  struct vp_error *err);
