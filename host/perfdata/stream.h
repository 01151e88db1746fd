/* Cuts one file or pipe into records, unpacking compressed ones. */
#pragma once

#include "host/perfdata/format.h"

struct vp_stream;

/* Reads `size` bytes from the descriptor's position, which is `offset`, or with VP_FOREVER all
 * that comes. Takes over `fd`. */
struct vp_stream *vp_stream_new(int fd, const char *name, uint64_t offset, uint64_t size);
/* Says that perf is still writing, to a file or to a pipe that does not block. The stream then
 * ignores interrupts, and fails with -EAGAIN where the records end for now. */
void vp_stream_follow(struct vp_stream *s);
/* Frees the stream and closes its descriptor. It accepts NULL. */
void vp_stream_free(struct vp_stream *s);
VP_DEFINE_FREEP(vp_stream)

/* Gives one or more whole records, valid until the next call; none at the end. A record that perf
 * itself wrote is always the last of its batch. An unread payload is skipped. */
int vp_stream_next(struct vp_stream *s, struct vp_cursor *batch, struct vp_error *err);
/* That last record of the last batch; its data is NULL if the kernel wrote the whole batch. */
struct vp_record vp_stream_tool_record(const struct vp_stream *s);
/* Gives the next piece of the last record's payload; nothing at its end. */
int vp_stream_payload(struct vp_stream *s, struct vp_cursor *piece, struct vp_error *err);
/* Where in the file a byte of the last batch is, or the compressed record that held it ends. */
uint64_t vp_stream_offset(const struct vp_stream *s, const uint8_t *at);
/* Returns why the stream ended early, or NULL. */
const char *vp_stream_cut(const struct vp_stream *s);
