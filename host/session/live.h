/* A capture that is still being made, with the model kept up to date beside it. It closes the loop:
 * what the model shows to have run is fetched, and comes back through the capture. One thread at a
 * time uses it. */
#pragma once

#include "host/capture/decoder.h"
#include "host/events/guest_check.h"
#include "host/source/collector.h"

/* The pointers are borrowed. */
struct vp_live_setup {
	struct vp_collector *collector;
	const struct vp_capture_input *capture; /* that the collector writes */
	struct vp_model *model;
	struct vp_decoder *decoder; /* of that model */
	struct vp_timebase timebase;
	uint64_t timeout;
	/* Samples are named as they come, and nothing reads the capture afterwards. */
	bool is_pipeline;
};

struct vp_live;

/* The caller owns the result; vp_live_free() accepts NULL. */
struct vp_live *vp_live_new(const struct vp_live_setup *setup);
void vp_live_free(struct vp_live *live);
VP_DEFINE_FREEP(vp_live)

/* Returns the functions by which an injection waits for the guests. They last as long as `live`. */
const struct vp_live_guests *vp_live_guests(const struct vp_live *live);
/* Waits for more about a guest. Returns 1 if it is worth resolving a sample of that time again, and
 * 0 once that sample's deadline has passed. */
int vp_live_await(struct vp_live *live, const struct vp_guest *guest, uint64_t time,
		  struct vp_error *err);
/* Feeds the model with what has come, and sends the requests that are due. */
int vp_live_poll(struct vp_live *live, struct vp_error *err);
/* Does the same after waiting a moment for more to come. */
int vp_live_wait(struct vp_live *live, struct vp_error *err);
/* Prunes the model a little way behind that time, now and then. */
void vp_live_prune(struct vp_live *live, uint64_t time);

/* Wants the file that a sample's location is in, if it is in one. */
void vp_live_want_location(struct vp_live *live, const struct vp_guest *guest,
			   const struct vp_location *location, uint64_t time);
/* From now on, wants the files of all processes that run in a guest, or with NULL in any guest. */
void vp_live_want_all_that_run(struct vp_live *live, const struct vp_guest *guest);
/* Does the same for the text of its kernel, where --fetch-binaries asks for that. */
void vp_live_want_all_text(struct vp_live *live, const struct vp_guest *guest);
/* Sends the last requests, after the collector has stopped. */
int vp_live_finish(struct vp_live *live, struct vp_error *err);
/* Feeds the model the rest of the capture, after the collector has closed it or is gone. */
int vp_live_end(struct vp_live *live, struct vp_error *err);
