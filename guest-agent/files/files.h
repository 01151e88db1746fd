/* The files that guest processes have mapped. Each is sent once in a FILE message, and known to the
 * host only by its number.
 *
 * A descriptor keeps a file fetchable after it is deleted, but also keeps the file and its
 * filesystem in memory. So a file goes through up to three stages: it is held by a descriptor; it
 * is known by its path and state alone; and it is released. The host fetches a file soon after its
 * use, so the agent can move on within seconds. */
#pragma once

#include "guest-agent/channel/port.h"
#include "guest-agent/files/jitdump_file.h"

struct vp_directory;
struct vp_alias;

struct vp_held_file {
	uint32_t number;
	enum vp_file_kind kind;
	char *path;
	int fd; /* O_PATH; -1 if there is none, or none any more */
	struct vp_file_state state;
	struct vp_file_content content;
	struct vp_perf_map *perf_map;	/* of a JIT */
	struct vp_jitdump_file jitdump; /* of a JIT, whose `fd` is that of its perf map */
	uint32_t references;		/* the maps and fetches that refer to it */

	/* The rest is private to files.c. */
	uint32_t generation;
	struct vp_directory *directory;
	struct vp_alias *aliases;
	uint64_t seen_at;    /* since when `state` is known to have had `content`; or never */
	uint64_t checked_at; /* when `state` was last found to hold */
	uint64_t used_at, tmpfs_bytes;
	bool served, foreign;
};

struct vp_files;

/* Returns an empty set, which the caller frees. */
struct vp_files *vp_files_new(struct vp_port *port);
/* Closes and frees all files. It accepts NULL. */
void vp_files_free(struct vp_files *files);
/* Returns the file of a map that is not anonymous, which is added if it is new. Returns NULL at the
 * limit on files. Sets `*looked_up` if the file had to be opened. */
struct vp_held_file *vp_files_identify(struct vp_files *files, const struct vp_map_query *query,
				       bool *looked_up);
/* Adds a file for the perf map of a process; see vp_perf_map_locate(). Returns NULL if the
 * process is gone, or at the limit. */
struct vp_held_file *vp_files_add_jit(struct vp_files *files, uint32_t pid, uint32_t tid,
				      uint64_t started);
/* Adds a file for the perf map that has replaced that of `old`, or returns NULL. */
struct vp_held_file *vp_files_renew_jit(struct vp_files *files, const struct vp_held_file *old);
/* Adds a file for the perf map of `old` and a jitdump, which it takes over. Returns NULL
 * at the limit. */
struct vp_held_file *vp_files_add_jitdump(struct vp_files *files, const struct vp_held_file *old,
					  const char *path, struct vp_jitdump_file *dump);
/* Returns the file with a number, or NULL if it was never added or has been released. */
struct vp_held_file *vp_files_get(const struct vp_files *files, uint32_t number);
/* Returns the root of the file's process, or for a JIT that root's /tmp, or -1. It is borrowed. */
int vp_file_directory(const struct vp_held_file *file);
/* These count the references to a file, and accept NULL. A file with references is not released. */
struct vp_held_file *vp_file_ref(struct vp_held_file *file);
void vp_file_unref(struct vp_held_file *file);
/* Notes that the host has had its answer for a file, and so needs it no more. */
void vp_files_mark_served(struct vp_files *files, struct vp_held_file *file);
/* Notes that the host is fetching, so that it may have further files in its queue. */
void vp_files_note_fetching(struct vp_files *files, uint64_t now);
/* Closes and releases the files that are due at `now`, and appends the numbers of the released ones
 * to `released`. */
void vp_files_sweep(struct vp_files *files, uint64_t now, struct vp_buffer *released);
