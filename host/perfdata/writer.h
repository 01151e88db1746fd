/* Writes a recording as a file or a stream. Write errors show in vp_writer_check(). */
#pragma once

#include "host/perfdata/header.h"

struct vp_writer_options {
	int fd; /* stays the caller's; negative to discard everything */
	const char *name;
	bool stream, compress;
};

/* The part of the writer that the hot path inlines. */
struct vp_writer {
	uint8_t *at, *end;
};

/* Returns a writer, which the caller frees. A stream gets the header as it is now, a file as it is
 * at vp_writer_finish(). */
struct vp_writer *vp_writer_new(struct vp_header *h, const struct vp_writer_options *options);
/* Creates a writer that fills the caller's empty `buffer`, and ignores the options' descriptor. */
struct vp_writer *vp_writer_new_memory(struct vp_header *h, const struct vp_writer_options *options,
				       struct vp_buffer *buffer);
/* Frees the writer, without finishing it. It accepts NULL. */
void vp_writer_free(struct vp_writer *w);
VP_DEFINE_FREEP(vp_writer)

/* Hands on what has been written, so that the largest record fits. */
void vp_writer_make_room(struct vp_writer *w);
/* Returns room for one kernel record, which the caller must fill. */
static inline uint8_t *vp_writer_claim(struct vp_writer *w, size_t size)
{
	if (size > (size_t)(w->end - w->at))
		vp_writer_make_room(w);
	w->at += size;
	return w->at - size;
}

/* Writes any number of whole kernel records. */
void vp_writer_put_records(struct vp_writer *w, const uint8_t *data, size_t len);
/* Writes one of perf's own records, which is never compressed. */
void vp_writer_put_tool_record(struct vp_writer *w, const struct vp_record *record);
/* Writes bytes that follow the last of perf's own records. */
void vp_writer_put_payload(struct vp_writer *w, const void *data, size_t len);
/* Lets the reader of a stream see all that was written. */
void vp_writer_flush(struct vp_writer *w);
/* Fails if any write so far has failed. */
int vp_writer_check(const struct vp_writer *w, struct vp_error *err);
/* Writes all that is left, and a file's header. It fails if any write has. */
int vp_writer_finish(struct vp_writer *w, struct vp_error *err);
