/* The threads and executable maps of one process, as far as the agent needs them: to know when a
 * file is no longer in use, and where a JIT's code lies. */
#pragma once

#include "guest-agent/files/files.h"

struct vp_tracee_map {
	uint64_t start, end, time;
	uint64_t base; /* where the start of its file would lie */
	/* If another map replaces this one before this time, the agent may have read the other
	 * map's file. */
	uint64_t unsure_until;
	struct vp_held_file *file; /* a counted reference; NULL if unknown */
	/* If this map is anonymous and may become a copy of text, this is a reference to the file
	 * whose text was here. */
	struct vp_held_file *origin;
	bool anonymous;
};

struct vp_tracee {
	uint32_t pid, parent;
	uint64_t started;	  /* the fork or exec; 0 if it came before the agent */
	uint64_t scanned_at;	  /* the scan of /proc covers all before this */
	struct vp_buffer threads; /* u32 */
	/* The maps are in the order of their addresses, without overlaps. The free slots lie before
	 * the index `gap`, where the last map was added, since the next map mostly comes beside
	 * it. */
	struct vp_tracee_map *maps;
	size_t map_count, map_slots, gap;
	size_t scanned_maps; /* how many /proc listed */
	uint64_t rescan_at;  /* when to scan /proc again; 0 if nothing is missing */
	unsigned failed_scans;
	struct vp_held_file *jit; /* a counted reference */
	uint64_t jit_checked_at;
	bool jit_is_unverified;	 /* its perf map may have been replaced, so its code has no file */
	bool has_inherited_code; /* anonymous code of its parent, and no JIT file yet */
	bool is_among_jits;	 /* in the list of those to check */
};

/* Returns the number of maps. */
static inline size_t vp_tracee_map_count(const struct vp_tracee *p)
{
	return p->map_count;
}

/* Returns a map by its index. It is valid until the maps change. */
static inline struct vp_tracee_map *vp_tracee_map_at(const struct vp_tracee *p, size_t index)
{
	return p->maps + index + (index < p->gap ? 0 : p->map_slots - p->map_count);
}

/* Returns the index of the first map that ends above an address, or the number of maps. */
size_t vp_tracee_find_map(const struct vp_tracee *p, uint64_t address);
/* Adds a map in place of whatever lay at its addresses. */
void vp_tracee_add_map(struct vp_tracee *p, const struct vp_tracee_map *map);
/* Adds a thread, unless it is known. */
void vp_tracee_add_thread(struct vp_tracee *p, uint32_t tid);
/* Removes a thread, if it is known. */
void vp_tracee_remove_thread(struct vp_tracee *p, uint32_t tid);
/* Returns a thread other than `tid`, or 0. */
uint32_t vp_tracee_other_thread(const struct vp_tracee *p, uint32_t tid);
/* Drops all threads and maps, and the references to their files. */
void vp_tracee_clear(struct vp_tracee *p);
