/* Looks for the host's VMs again and again, in a thread, since libvirt may be slow or away. */
#pragma once

#include "host/vm/find.h"

struct vp_finder;

/* Begins the first look. The caller owns the result; vp_finder_free() accepts NULL. */
struct vp_finder *vp_finder_new(const struct vp_targets *targets, uint64_t timeout);
void vp_finder_free(struct vp_finder *f);

/* Says that the last list may be out of date. The more often that proves wrong, the later it is
 * acted on. */
void vp_finder_doubt(struct vp_finder *f);
/* Says that the last list had news, so that another look soon is worth it. */
void vp_finder_encourage(struct vp_finder *f);
/* Begins a look if one is due. If one has ended, gives its VMs, which the caller owns; a VM may be
 * there twice, the better one first. Only the first look can fail. */
int vp_finder_poll(struct vp_finder *f, GPtrArray **vms, struct vp_error *err);
