/* What each guest was doing while the host worked on its vCPU threads.
 *
 * A perf sample has one machine, so a host's sample cannot name the guest code that it works for.
 * The injector therefore notes that code as a site, and for each vCPU thread the times at which its
 * site changed. profile/sites.h loads and saves both. */
#pragma once

#include "host/base/base.h"

/* Each text is NULL if it is unknown. Without an exit, only the process is known. */
struct vp_site {
	const char *process, *function;
	const char *reason; /* of the exit */
	bool in_kernel;
	/* Only a function that is called fun_HEX has these, so that a debug file can name it later.
	 */
	const char *build_id;
	uint32_t size;
};

/* From `time` on, a thread is at the site with that number. That holds until `until` or until the
 * thread's next change. */
struct vp_site_change {
	uint64_t time, until;
	uint32_t tid, site;
};

struct vp_sites;

/* Returns a list with only site 0, which has no names. The caller owns it; vp_sites_free() accepts
 * NULL. */
struct vp_sites *vp_sites_new(void);
void vp_sites_free(struct vp_sites *sites);
VP_DEFINE_FREEP(vp_sites)

/* Notes that a thread of the VM `pid` is at `site` for those times, which must not start before
 * its last ones did. Returns the list's own copy of the site, which lacks the guest's names once
 * that VM has had too many. In such copies, equal texts are one pointer. */
const struct vp_site *vp_sites_note(struct vp_sites *sites, uint32_t pid, uint32_t tid,
				    struct vp_span times, const struct vp_site *site);
/* Returns a thread's site, which lasts as long as the list, and gives the time at which it came
 * there. Returns NULL if it has none at that time. It is fastest if the times ascend. */
const struct vp_site *vp_sites_at(struct vp_sites *sites, uint32_t tid, uint64_t time,
				  uint64_t *since);
/* Copies the sites at which a thread was during `life` into another list. */
void vp_sites_copy_thread(struct vp_sites *from, uint32_t tid, struct vp_span life,
			  struct vp_sites *to);

/* Returns each vp_site, by its number. */
const GPtrArray *vp_sites_all(const struct vp_sites *sites);
/* Adds a copy of a site under the next number. */
void vp_sites_append(struct vp_sites *sites, const struct vp_site *site);
/* Adds a change, whose site must exist. */
void vp_sites_append_change(struct vp_sites *sites, struct vp_site_change change);

/* Where vp_sites_next_changes() goes on. Zero-initialise it. */
struct vp_sites_iter {
	size_t thread, block;
};

/* Gives the next vp_site_change items, thread by thread, which last until the next call. Returns
 * false after the last. */
bool vp_sites_next_changes(struct vp_sites *sites, struct vp_sites_iter *iter,
			   struct vp_cursor *changes);
/* Fails if the scratch file that holds the changes has failed. */
int vp_sites_check(const struct vp_sites *sites, struct vp_error *err);
