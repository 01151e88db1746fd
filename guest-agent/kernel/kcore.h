/* Reads the machine code of the kernel and its modules from /proc/kcore. That file holds all of the
 * guest's memory, so only what the last snapshot of kallsyms showed to be text is ever read. */
#pragma once

#include "common/messages.h"

#define VP_MODULE_NAME_SIZE 64

/* Addresses that hold nothing but text. */
struct vp_text_range {
	uint64_t start, end;
	char module[VP_MODULE_NAME_SIZE]; /* empty for the kernel proper */
	uint64_t instance;
};

/* Zero-initialise it. */
struct vp_kcore {
	const char *root; /* a directory that a test uses for /, or NULL */
	struct vp_buffer ranges;
	struct vp_text_range current;  /* of the module whose lines are coming */
	struct vp_buffer data_symbols; /* the addresses of that module's other symbols */
};

/* Frees the ranges, as before a new snapshot. */
void vp_kcore_clear(struct vp_kcore *k);
/* Takes a line of /proc/kallsyms. */
void vp_kcore_note_line(struct vp_kcore *k, const char *line);
/* Ends a snapshot, with the bounds of the kernel's own text. */
void vp_kcore_end_snapshot(struct vp_kcore *k, uint64_t text_start, uint64_t text_end);
/* Appends the payload of the TEXT that answers a request. It ends where the text does, and has no
 * bytes if the request starts outside text. */
void vp_kcore_answer(const struct vp_kcore *k, const struct vp_text_request *request,
		     struct vp_buffer *out);
