/* Reads what a running `perf record` writes, from its pipe or its growing file, and never waits. */
#pragma once

#include "host/perfdata/reader.h"

struct vp_perf_output;

/* The first takes over a descriptor that does not block. The file of the second need not exist
 * yet. The caller owns the result; vp_perf_output_free() accepts NULL. */
struct vp_perf_output *vp_perf_output_of_pipe(int fd);
struct vp_perf_output *vp_perf_output_of_file(const char *path);
void vp_perf_output_free(struct vp_perf_output *o);

/* Gives whole records, which last until the next call. The first batch comes with the header, and
 * may be empty. A pipe gives only the kernel's records and the ends of rounds. Fails with -EAGAIN
 * if nothing more has come, with -EPIPE at the end of a pipe, and with -ENOTSUP for a recording
 * that cannot be followed. */
int vp_perf_output_next(struct vp_perf_output *o, struct vp_cursor *batch, struct vp_error *err);
/* Returns the reader that has the header, or NULL until that has come. */
struct vp_reader *vp_perf_output_header(const struct vp_perf_output *o);
/* Returns the bytes of a pipe's header. With records after them, they make a recording. */
struct vp_cursor vp_perf_output_preamble(const struct vp_perf_output *o);
