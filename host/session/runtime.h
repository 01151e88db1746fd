/* Chooses the files of the processes that have run, where no samples show which are hit. */
#pragma once

#include "host/session/fetcher.h"

struct vp_runtime_scan;

/* The guest is borrowed. The caller owns the result. */
struct vp_runtime_scan *vp_runtime_scan_new(const struct vp_guest *guest);
void vp_runtime_scan_free(struct vp_runtime_scan *scan);
/* Goes on through the guest's timeline up to its watermark. Each file of a process gets the
 * microseconds that the process ran as its heat. */
void vp_runtime_scan_on(struct vp_runtime_scan *scan, struct vp_fetcher *fetcher);
