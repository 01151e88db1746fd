/* Puts the SYMBOLS, CODE_LOADS, BINARY and FETCHED messages of a file together. Only
 * guest_decoder.c uses it.
 */
#pragma once

#include "host/model/model.h"

/* Zero-initialise it. */
struct vp_file_decoder {
	struct vp_buffer symbols, loads;
	struct vp_spool *content;
	bool symbols_are_too_long, content_is_too_long;
};

/* Forgets half a file. */
void vp_file_decoder_clear(struct vp_file_decoder *d);
/* Takes a SYMBOLS message. */
void vp_file_decoder_add_symbols(struct vp_file_decoder *d, struct vp_cursor payload);
/* Takes a CODE_LOADS message. */
void vp_file_decoder_add_loads(struct vp_file_decoder *d, struct vp_cursor payload);
/* Takes a BINARY message. */
void vp_file_decoder_add_content(struct vp_file_decoder *d, struct vp_cursor payload,
				 struct vp_model *model, const struct vp_guest *guest);
/* Takes a FETCHED message, and gives its file what has come. Returns false if that is malformed.
 * `asked_at` is when the file was asked for, or 0 if that is unknown. */
bool vp_file_decoder_apply(struct vp_file_decoder *d, struct vp_cursor payload, uint64_t asked_at,
			   struct vp_model *model, struct vp_guest *guest, struct vp_boot *boot);
