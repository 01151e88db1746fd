/* A capture that workers are still writing, and the decoder that feeds a model from it. Whatever a
 * guest reports reaches the model only through the file, so a profile that is made from the file
 * later has the same names. */
#pragma once

#include "host/capture/decoder.h"

/* Where a fleet that runs without end puts the capture of each VM. */
struct vp_capture_store {
	/* Returns a path for a new capture, which the caller frees. */
	char *(*new_path)(void *context);
	/* Takes charge of a capture that has ended. */
	void (*retire)(void *context, const char *path);
	void *context;
	uint64_t needed_from; /* the captures must name the samples from this time on */
	uint64_t room;	      /* the bytes that the guests' histories should take together */
};

struct vp_live_capture;

/* Starts a capture in an open file, which is borrowed. The caller owns the result. */
struct vp_live_capture *vp_live_capture_new(const struct vp_capture_input *file);
/* Starts one in a store, which is borrowed. On success the caller owns `*out`. */
int vp_live_capture_create(const struct vp_capture_store *store, struct vp_live_capture **out,
			   struct vp_error *err);
/* Frees a capture, and hands its file to the store. With `is_in_use` the writer is left to a worker
 * that is stuck. It accepts NULL. */
void vp_live_capture_free(struct vp_live_capture *c, bool is_in_use);

/* Returns the end that workers write to. */
struct vp_capture *vp_live_capture_writer(const struct vp_live_capture *c);
/* Returns the size of the file. */
uint64_t vp_live_capture_bytes(const struct vp_live_capture *c);

/* Has later reads feed that model from the capture's start, on a recording's clock. Returns the
 * decoder, which may be given earlier captures first. With a NULL model, reads do nothing. */
struct vp_decoder *vp_live_capture_decode(struct vp_live_capture *c, struct vp_model *model,
					  const struct vp_timebase *timebase);
/* Feeds the model for a bounded time, and moves the watermarks. `lead` is as for
 * vp_decoder_catch_up(). */
int vp_live_capture_read(struct vp_live_capture *c, int64_t lead, struct vp_error *err);
/* Returns whether the last read has left something for the next. */
bool vp_live_capture_is_behind(const struct vp_live_capture *c);
/* Feeds the model all the rest of a capture whose writer is closed. No guest has more to come. */
int vp_live_capture_read_rest(struct vp_live_capture *c, struct vp_error *err);
/* Gives the disk space of what has been read back, where the filesystem can. */
void vp_live_capture_drop_read(struct vp_live_capture *c);

/* A compaction rewrites the whole capture, so it waits for some growth since the last one. */
enum vp_compaction_need {
	VP_COMPACT_AT_LEISURE, /* by half */
	VP_COMPACT_SOON,       /* by an eighth */
	VP_COMPACT_NOW,	       /* none */
};

/* The rest is for a capture in a store. This drops what the store no longer needs, if that is
 * worth the work. Returns 1 if the history that has to stay has
 * outgrown `room`, so that only a new connection to the guest would help. */
int vp_live_capture_compact(struct vp_live_capture *c, enum vp_compaction_need need, uint64_t room,
			    struct vp_error *err);
/* Closes the writer and deletes the file. The model keeps what it has. */
void vp_live_capture_discard(struct vp_live_capture *c);
