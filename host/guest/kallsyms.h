/* Reads the text of /proc/kallsyms. */
#pragma once

#include "common/messages.h"
#include "host/guest/region.h"

struct vp_kallsyms_line {
	uint64_t address;
	const char *name;
	const char *owner; /* the module; NULL for the kernel proper */
	char type;
	uint8_t digits;
};

/* Takes the next symbol from `*text`, which it modifies and advances. Other lines are skipped. */
bool vp_kallsyms_next(char **text, struct vp_kallsyms_line *line);
/* The vp_kernel_part items that end a KERNEL message. */
GArray *vp_kernel_parts_decode(struct vp_cursor c);
/* `parts` holds the vp_kernel_part items that are known, and may be empty. Modifies `text`. */
int vp_kallsyms_parse(char *text, const GArray *parts, struct vp_snapshot **out,
		      struct vp_error *err);
