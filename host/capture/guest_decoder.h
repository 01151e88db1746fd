/* Builds one guest's part of the model from the messages of its agent. Only decoder.c uses it. */
#pragma once

#include "host/capture/decoder.h"

/* What the decoder knows of the capture that it is reading. */
struct vp_capture_context {
	struct vp_model *model;
	struct vp_decoder_options options;
	struct vp_host_times now; /* of the last HOST_CLOCKS record */
	bool is_foreign;	  /* from another host than the recording, or another boot of it */
};

struct vp_guest_decoder;

/* The context and the guest are borrowed. The caller owns the result. */
struct vp_guest_decoder *vp_guest_decoder_new(const struct vp_capture_context *context,
					      struct vp_guest *guest);
void vp_guest_decoder_free(struct vp_guest_decoder *d);

/* Returns the guest that it builds. */
struct vp_guest *vp_guest_decoder_guest(const struct vp_guest_decoder *d);
/* Notes the number that the guest has in the capture that begins. */
void vp_guest_decoder_begin(struct vp_guest_decoder *d, uint32_t number);
/* Takes KVM's ids of the vCPUs, which then decide which of them each CPU of the guest is. */
void vp_guest_decoder_set_vcpu_ids(struct vp_guest_decoder *d, struct vp_cursor ids);
/* Takes a message of the agent. A malformed one rejects the guest. */
void vp_guest_decoder_feed(struct vp_guest_decoder *d, uint16_t type, struct vp_cursor payload);
/* Takes a pair of the guest's clock, whose host time is already on the recording's. */
void vp_guest_decoder_add_clock(struct vp_guest_decoder *d, const struct vp_clock_record *pair);
/* Notes when, on the recording's clock, the file of the next FETCHED was asked for. */
void vp_guest_decoder_set_asked(struct vp_guest_decoder *d, uint64_t time);
/* Takes a NESTED record, whose times `raw` maps onto the recording's clock. */
void vp_guest_decoder_add_nested_runs(struct vp_guest_decoder *d, struct vp_nested_runs runs,
				      const struct vp_clock *raw);
/* Applies what is deferred, and moves the guest's watermark, as vp_decoder_catch_up() describes. */
void vp_guest_decoder_catch_up(struct vp_guest_decoder *d, int64_t lead);
/* Notes that the capture has ended. */
void vp_guest_decoder_end(struct vp_guest_decoder *d);
/* Makes the guest name nothing, with that reason, and ignores what else it sends. */
void vp_guest_decoder_reject(struct vp_guest_decoder *d, const char *why);
