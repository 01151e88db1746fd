/* A watch's figures in the text format of Prometheus. virt-perf-monitor(1) lists them. */
#pragma once

#include "host/recorder/recorder.h"

struct vp_metrics;

/* The caller owns the result; vp_metrics_free() accepts NULL. */
struct vp_metrics *vp_metrics_new(void);
void vp_metrics_free(struct vp_metrics *m);
/* Adds the watch's latest interval to the counters, and appends all metrics. `profiles` is how many
 * have been written. */
void vp_metrics_update(struct vp_metrics *m, const struct vp_recorder *recorder, uint64_t profiles,
		       GString *out);
