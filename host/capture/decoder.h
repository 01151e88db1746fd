/* The one decoder of captures. It feeds the model frame by frame, on the clock of a recording, and
 * does not care whether a capture is a finished file or is still being written. */
#pragma once

#include "host/base/timebase.h"
#include "host/capture/file.h"
#include "host/model/model.h"

struct vp_decoder_options {
	struct vp_timebase timebase;
	bool keep_kallsyms; /* the text of each guest's latest snapshot */
};

struct vp_decoder;

/* The model is borrowed. The caller owns the result; vp_decoder_free() accepts NULL. */
struct vp_decoder *vp_decoder_new(struct vp_model *model, const struct vp_decoder_options *options);
void vp_decoder_free(struct vp_decoder *d);
VP_DEFINE_FREEP(vp_decoder)

/* Takes the next frame of a capture. A guest that breaks a limit keeps what was known of it, and
 * one that breaks the protocol names nothing. Either gets a problem, and neither is a failure. */
void vp_decoder_feed(struct vp_decoder *d, uint32_t vm, uint16_t type, struct vp_cursor payload);
/* Feeds the frames up to the present end of a capture file. */
int vp_decoder_read(struct vp_decoder *d, struct vp_capture_reader *reader, struct vp_error *err);
/* Applies all that has been fed, and moves the watermarks of the guests that are connected. `lead`
 * is at least this host's time minus the samples'. It counts only where they have no clock in
 * common. */
void vp_decoder_catch_up(struct vp_decoder *d, int64_t lead);
/* Ends a capture, so that no guest has more to come. A later capture may follow. */
void vp_decoder_end(struct vp_decoder *d);
/* Feeds and ends finished capture files, in the order in which they were made. */
int vp_decoder_load(struct vp_decoder *d, const struct vp_capture_input *inputs, size_t count,
		    struct vp_error *err);

/* Does vp_decoder_load() with a decoder of its own. */
int vp_capture_load(const struct vp_capture_input *inputs, size_t count,
		    const struct vp_decoder_options *options, struct vp_model *model,
		    struct vp_error *err);
