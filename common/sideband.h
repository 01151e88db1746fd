/* Reads the kernel's perf records about tasks, maps and symbols, from a ring or a file. */
#pragma once

#include "common/messages.h"

/* What a map record says about its file: a build-id, or else a device and inode. */
struct vp_file_identity {
	struct vp_buildid id;
	uint32_t major, minor;
	uint64_t inode, generation;
	bool is_code;
	bool is_writable; /* through this map, or through another if it is shared */
};

/* Turns a record into an event, without its time and file. `body` follows the record's header.
 * Returns false for a record that is of another type, damaged, or about a map that holds no code.
 */
bool vp_sideband_parse(uint32_t type, uint16_t misc, struct vp_cursor body,
		       struct vp_task_event *event, struct vp_file_identity *identity);
/* Returns true if a map's name stands for anonymous memory, where a JIT puts its code. */
bool vp_map_is_anonymous(const char *name);
/* Returns the length of a path without the mark that the kernel adds for a deleted file. */
size_t vp_path_len_undeleted(const char *path);
