/* Chooses which of the guests' files to fetch. It closes the loop between samples and symbols: the
 * files that samples hit are asked for, and come back through the capture.
 *
 * It consumes the samples of an event stream. A sample that is ahead of its guest's watermark is
 * put aside until the guest has reported that far, so no guest holds up another. Where samples
 * cannot show what is hit, all files of the processes that run are chosen. */
#pragma once

#include "host/events/stream.h"
#include "host/session/fetcher.h"

struct vp_file_choice_setup {
	struct vp_fetcher_setup fetcher;
	uint64_t patience; /* for how long a sample is put aside */
	/* A guest that once was late or had an unknown vCPU must not have all its files fetched for
	 * weeks, so such samples are skipped. */
	bool is_endless;
};

struct vp_file_choice;

/* The caller owns the result; vp_file_choice_free() accepts NULL. */
struct vp_file_choice *vp_file_choice_new(const struct vp_file_choice_setup *setup);
void vp_file_choice_free(struct vp_file_choice *c);

/* Makes the choice a consumer of a stream on the same model, which is borrowed. */
void vp_file_choice_subscribe(struct vp_file_choice *c, struct vp_event_stream *stream);
/* Chooses the file that a sample's location is in, if it is in one. */
void vp_file_choice_add(struct vp_file_choice *c, const struct vp_guest *guest,
			const struct vp_location *location, uint64_t time);
/* From now on, chooses the files of all processes that run. With `and_text`, it also chooses all
 * kernel text, where --fetch-binaries asks for that. */
void vp_file_choice_add_all(struct vp_file_choice *c, bool and_text);
/* Forgets a guest that is about to leave the model. */
void vp_file_choice_forget(struct vp_file_choice *c, const struct vp_guest *guest);

/* Goes on as far as the watermarks have come, and sends the requests that are due. */
void vp_file_choice_poll(struct vp_file_choice *c, uint64_t now);
/* Does the same for the last time, after the guests have stopped reporting. Returns false if it has
 * to be called again, because files wait for the answer about another of their build. */
bool vp_file_choice_finish(struct vp_file_choice *c, uint64_t now);
/* Returns the fetcher, which knows what is still to come. */
const struct vp_fetcher *vp_file_choice_fetcher(const struct vp_file_choice *c);
