/* Gives each executable map of a process its file, and reports it to the host.
 *
 * Anonymous code belongs to the process's JIT file, which stands for its perf map and its jitdump.
 * A deleted file that is no ELF file, such as a memfd, counts as anonymous. The exception is a copy
 * of a file's text, which keeps that file. */
#pragma once

#include "guest-agent/files/process.h"
#include "guest-agent/files/text_copy.h"

#define VP_DELETED_FILES_REMEMBERED 64

struct vp_map_tracker {
	struct vp_files *files;
	struct vp_buffer *out; /* for the events */
	/* The result of a check is cached, because a JIT can map its memfd thousands of times. */
	struct vp_deleted_file {
		struct vp_file_identity identity;
		bool is_elf;
	} deleted[VP_DELETED_FILES_REMEMBERED];
};

/* Takes in a map. Returns true if it needed the process to be still there. */
bool vp_map_tracker_add(struct vp_map_tracker *t, struct vp_tracee *p,
			const struct vp_map_query *query);
/* Notes what a range is a copy of, before its map is added. */
void vp_map_tracker_add_origin(struct vp_map_tracker *t, struct vp_tracee *p,
			       const struct vp_text_origin *origin, uint64_t time);
/* Gives a new process the maps of its parent, which may be NULL. */
void vp_map_tracker_fork(struct vp_tracee *child, const struct vp_tracee *parent);
/* Gives the anonymous code that a process has inherited a JIT file of its own. */
void vp_map_tracker_adopt_code(struct vp_map_tracker *t, struct vp_tracee *p);
/* Takes back the names of maps that an exec at `time` replaced while they were being looked up. */
void vp_map_tracker_retract_all(struct vp_map_tracker *t, const struct vp_tracee *p, uint64_t time);
/* Checks whether the process has replaced its perf map. */
void vp_map_tracker_check_jit(struct vp_map_tracker *t, struct vp_tracee *p);
/* Ends a process's program, by an exec or its last exit. */
void vp_map_tracker_end_program(struct vp_map_tracker *t, struct vp_tracee *p);
