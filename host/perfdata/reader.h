/* Reads a recording in any of its forms: file, pipe or directory. */
#pragma once

#include "host/perfdata/header.h"

struct vp_reader;

struct vp_reader_info {
	char *name;	 /* for messages */
	char *directory; /* NULL unless the recording is one */
	bool rereadable;
	uint64_t size;	   /* of the records as stored; 0 if unknown */
	uint64_t mtime_ns; /* 0 if unknown */
};

/* Opens a recording, or stdin for "-". On success the caller owns `*out`, whose header has at least
 * one event. */
int vp_reader_open(const char *path, struct vp_reader **out, struct vp_error *err);
/* Does the same, but first stores what comes down a pipe, so that the result is rereadable. */
int vp_reader_open_stored(const char *path, struct vp_reader **out, struct vp_error *err);
/* Opens another recording in the directory of `r`, under the same name. */
int vp_reader_open_beside(const struct vp_reader *r, const char *file, struct vp_reader **out,
			  struct vp_error *err);
/* Reads a recording of either form from a copy of `bytes`. `name` is for messages. */
int vp_reader_open_memory(const char *name, struct vp_cursor bytes, struct vp_reader **out,
			  struct vp_error *err);
/* Reads a recording from the start of an open file, and takes over `fd`. */
int vp_reader_open_fd(const char *name, int fd, struct vp_reader **out, struct vp_error *err);
/* Opens the file that `perf record` is writing. This call and later reads fail with -EAGAIN where
 * the file ends for now. The reader raises no warnings and ignores interrupts, and its header has
 * no features, which perf writes last. Fails with -ENOTSUP for a recording made with --threads. */
int vp_reader_follow(const char *path, struct vp_reader **out, struct vp_error *err);
/* Opens a second reader on a rereadable recording, from its start. It repeats no warnings. */
int vp_reader_reopen(const struct vp_reader *r, struct vp_reader **out, struct vp_error *err);
/* Frees the reader and its header. It accepts NULL. */
void vp_reader_free(struct vp_reader *r);
VP_DEFINE_FREEP(vp_reader)

/* Returns the header, which stays the reader's. */
struct vp_header *vp_reader_header(const struct vp_reader *r);
/* Returns what is known of the recording as a file. */
const struct vp_reader_info *vp_reader_info(const struct vp_reader *r);
/* Gives records for vp_batch_next(), valid until the next call; none at the end. */
int vp_reader_next(struct vp_reader *r, struct vp_cursor *batch, struct vp_error *err);
/* Gives records ahead, which vp_reader_next() will give again. It gives none once it has read a few
 * megabytes ahead, or in a pipe a few rounds. */
int vp_reader_peek(struct vp_reader *r, struct vp_cursor *batch, struct vp_error *err);
/* Gives the next piece of the last record's payload; nothing at its end. */
int vp_reader_payload(struct vp_reader *r, struct vp_cursor *piece, struct vp_error *err);

typedef int (*vp_record_fn)(const struct vp_record *record, void *context, struct vp_error *err);
/* Calls `visit` for each remaining record, until it fails. */
int vp_reader_each(struct vp_reader *r, vp_record_fn visit, void *context, struct vp_error *err);

/* Sets and returns the error for a record of the last batch whose fields do not fit it. */
int vp_reader_damaged(const struct vp_reader *r, const struct vp_record *record,
		      struct vp_error *err);
/* Returns a path at which another program can read a rereadable recording, while the reader is
 * open. The caller frees it. */
char *vp_reader_path(const struct vp_reader *r);
/* Returns about how many bytes of the recording have been read. */
uint64_t vp_reader_progress(const struct vp_reader *r);
