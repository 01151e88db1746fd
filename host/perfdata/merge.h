/* Interleaves the data.N files of `perf record --threads`, and gives them the rounds they lack. */
#pragma once

#include "host/perfdata/header.h"
#include "host/perfdata/stream.h"

struct vp_merge;

/* Opens the files and reads them once, to learn their times. On success the caller owns `*out`. */
int vp_merge_open(const char *directory, struct vp_header *h, struct vp_merge **out,
		  struct vp_error *err);
/* Frees the merge. It accepts NULL. */
void vp_merge_free(struct vp_merge *m);
/* Gives the next batch as vp_stream_next() does. `*source` becomes the stream that the batch is
 * from. */
int vp_merge_next(struct vp_merge *m, struct vp_cursor *batch, struct vp_stream **source,
		  struct vp_error *err);
/* Returns the size of all the files together. */
uint64_t vp_merge_size(const struct vp_merge *m);
