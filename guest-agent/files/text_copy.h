/* Recognises a program's text in anonymous memory, where programs copy it to get huge pages.
 *
 * A JIT's code can lie at the very addresses of a library that is gone. So a page counts as a copy
 * only if its bytes are the file's, and it cannot be written without a new record of its map. */
#pragma once

#include "guest-agent/files/files.h"

#define VP_MAX_TEXT_COPIES 64
#define VP_MAX_TEXT_ORIGINS 16
#define VP_TEXT_ORIGIN_PATH_SIZE 1024

struct vp_address_range {
	uint64_t start, end;
};

/* The parts of a range that are copies, in the order of their addresses. */
struct vp_text_copies {
	struct vp_address_range ranges[VP_MAX_TEXT_COPIES];
	size_t count;
};

/* A copy that was made before the agent started, so that no record names its file. */
struct vp_text_origin {
	struct vp_address_range copy;
	uint64_t base;		   /* where the start of the file would lie */
	struct vp_map_query query; /* for a map of the same file nearby, whose name is `path` */
	char path[VP_TEXT_ORIGIN_PATH_SIZE];
};

/* Compares a range of a thread's memory with the file whose start would lie at `base`, under the
 * watchdog. */
struct vp_text_copies vp_text_copies_find(uint32_t tid, struct vp_address_range range,
					  const struct vp_held_file *file, uint64_t base);
/* Finds anonymous code that begins with the text of a file that is mapped beside it, and appends a
 * vp_text_origin for each. It can block. */
void vp_text_origins_find(uint32_t tid, struct vp_buffer *out);
