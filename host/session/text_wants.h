/* Chooses the kernel text to fetch for --fetch-binaries. It is asked for once the guests are no
 * longer followed, so that reading it is no part of the profile. */
#pragma once

#include "host/resolve/location.h"
#include "host/session/fetcher.h"

struct vp_text_wants;

/* The caller owns the result. */
struct vp_text_wants *vp_text_wants_new(void);
void vp_text_wants_free(struct vp_text_wants *wants);

/* Notes that a sample hit a location, which may be anywhere. */
void vp_text_wants_add(struct vp_text_wants *wants, const struct vp_location *location);
/* Notes that samples may hit any function of a guest, or with NULL of any guest. */
void vp_text_wants_add_all(struct vp_text_wants *wants, const struct vp_guest *guest);
/* Asks a guest for those functions, if its text is wanted and can be had. */
void vp_text_wants_send(const struct vp_text_wants *wants, const struct vp_guest *guest,
			vp_request_fn send, void *context);
