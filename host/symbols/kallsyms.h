/* Reads the text of /proc/kallsyms. */
#pragma once

#include "common/messages.h"
#include "host/model/region.h"

struct vp_kallsyms_line {
	uint64_t address;
	const char *name;
	const char *owner; /* the module; NULL for the kernel proper */
	char type;
	uint8_t digits;
};

/* Takes the next symbol from `*text`, which it modifies and advances. Other lines are skipped. */
bool vp_kallsyms_next(char **text, struct vp_kallsyms_line *line);
/* Parses a whole kallsyms, and modifies `text`. `parts` holds the vp_kernel_part items that are
 * known, and may be empty. On success the caller owns `*out`. Fails with -EPERM if the addresses
 * are hidden. */
int vp_kallsyms_parse(char *text, const GArray *parts, struct vp_snapshot **out,
		      struct vp_error *err);
