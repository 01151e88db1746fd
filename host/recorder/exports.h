/* The files that a monitor keeps up for other programs: its metrics, and a pprof file for each
 * interval. They lie among other people's files, so only what has their content is ever replaced or
 * deleted. */
#pragma once

#include "host/base/base.h"

/* Fails if the metrics cannot be kept at that path, or if it holds something else. */
int vp_metrics_file_check(const char *path, struct vp_error *err);
/* Replaces the metrics atomically, unless that check fails. */
int vp_metrics_file_write(const char *path, const GString *text, struct vp_error *err);
/* Deletes the file, if it holds such metrics. */
void vp_metrics_file_remove(const char *path);

struct vp_pprof_spool;

/* Takes charge of the pprof files that earlier monitors have left in a directory. The caller owns
 * the result; vp_pprof_spool_free() accepts NULL. */
struct vp_pprof_spool *vp_pprof_spool_new(const char *directory);
void vp_pprof_spool_free(struct vp_pprof_spool *spool);
/* Writes the file of the interval that began at that real time. Whoever ships the files may have
 * stopped, so the oldest are deleted. */
int vp_pprof_spool_add(struct vp_pprof_spool *spool, uint64_t real_time,
		       const struct vp_buffer *pprof, struct vp_error *err);
