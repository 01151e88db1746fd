/* Runs a `perf record` that writes to a pipe, and takes its records without ever waiting. */
#pragma once

#include "host/perfdata/reader.h"

struct vp_sampler;

/* `argv` starts with perf and "record". On success the caller owns `*out`. */
int vp_sampler_start(char **argv, struct vp_sampler **out, struct vp_error *err);
/* Ends perf, and frees the sampler. It accepts NULL. */
void vp_sampler_free(struct vp_sampler *s);

/* Returns the descriptor that becomes readable when there is something to take. */
int vp_sampler_fd(const struct vp_sampler *s);
/* Has perf write what it has sampled, which at a low rate it would keep for minutes. */
void vp_sampler_flush(struct vp_sampler *s);
/* Lets a perf that was stopped go on. Fails with -ETIMEDOUT if perf has neither written nor taken a
 * flush for `patience`. */
int vp_sampler_check(struct vp_sampler *s, uint64_t patience, struct vp_error *err);
/* Appends the kernel's records and the ends of rounds that have come, about `max_bytes` at most.
 * Fails if perf has ended. */
int vp_sampler_take(struct vp_sampler *s, uint64_t max_bytes, struct vp_buffer *records,
		    struct vp_error *err);

/* Returns a reader that has the header and no records, or NULL until perf has begun to sample. */
const struct vp_reader *vp_sampler_header(const struct vp_sampler *s);
/* Returns the bytes of that header. With records after them, they make a recording. */
struct vp_cursor vp_sampler_preamble(const struct vp_sampler *s);
