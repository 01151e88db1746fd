/* Finds the perf map of a process, and notices when the process replaces it.
 *
 * A perf map has no times. It is good for as long as it only grows: once another file is at its
 * path, or its first bytes have changed, the old names and the new ones must be kept apart. */
#pragma once

#include "guest-agent/files/file_lookup.h"

struct vp_perf_map {
	uint32_t pid, own_pid; /* the second is inside its container */
	uint32_t owner;
	uint32_t checksum;   /* of the bytes that `state` counts */
	uint64_t not_before; /* the real time at which the program started */
	bool missing;	     /* nothing usable was at its path at the last check */
	struct vp_file_state state, directory_state; /* at the last check */
};

enum vp_perf_map_change {
	VP_PERF_MAP_KEPT, /* it has grown at most, or has only now appeared */
	VP_PERF_MAP_REPLACED,
	VP_PERF_MAP_UNKNOWN, /* it has changed, and cannot be checked */
};

/* Learns where the process of thread `tid` keeps its map. `started` is when its program started, on
 * the protocol's clock, or 0 if that is unknown. Returns an O_PATH descriptor of its /tmp, which
 * may be -1, in `*directory`. Returns false if the process is gone. */
bool vp_perf_map_locate(uint32_t pid, uint32_t tid, uint64_t started, struct vp_perf_map *map,
			int *directory);
/* Checks the map under the watchdog, if its state has changed. `*fd` is its O_PATH descriptor, or
 * -1 until there is one. If the map was replaced, `map` keeps describing the old one. */
enum vp_perf_map_change vp_perf_map_check(struct vp_perf_map *map, int directory, int *fd);
/* Returns an O_PATH descriptor, or -1 unless the map is a file that the process could have
 * written. It can block. */
int vp_perf_map_open(const struct vp_perf_map *map, int directory);
/* Returns true if an open file starts with the bytes that the map had at the last check. */
bool vp_perf_map_has_only_grown(const struct vp_perf_map *map, int readable);
