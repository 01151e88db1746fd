/* Searches for the host's VMs again and again, in a thread, since libvirt may be slow or away. */
#pragma once

#include "host/base/loop.h"
#include "host/vm/find.h"

struct vp_finder;

/* Begins the first search. `on_end` is woken at the end of each. The caller owns the result;
 * vp_finder_free() accepts NULL. */
struct vp_finder *vp_finder_new(const struct vp_targets *targets, uint64_t timeout,
				struct vp_handler *on_end);
void vp_finder_free(struct vp_finder *f);

/* Says that the last list may be out of date. The more often that proves wrong, the later the next
 * search begins. */
void vp_finder_search_again(struct vp_finder *f);
/* Says the same with good reason, so that the next search comes soon. */
void vp_finder_search_soon(struct vp_finder *f);
/* Begins a search if one is due. If one has ended, gives its VMs, which the caller owns; a VM may
 * be there twice, the better one first. Only the first search can fail. */
int vp_finder_poll(struct vp_finder *f, uint64_t now, GPtrArray **vms, struct vp_error *err);
