/* Remembers scanned frames, for all files and processes together.
 *
 * A JIT can replace its code, which is read some time after the sample. So a frame in a process's
 * memory counts for a sample only if its code is found unchanged after the sample's time, or if the
 * process has ended. */
#pragma once

#include "guest-agent/unwind/scan.h"

struct vp_scan_cache;

struct vp_scan_query {
	const struct vp_unwind_arch *arch;
	struct vp_code code;
	uint64_t code_id; /* no other file or process ever has it */
	uint64_t pc;
	bool interrupted;
	uint64_t entry; /* if it is not 0, a frame that a call to it refutes counts as none */
	uint64_t sampled_at, now;
};

/* Returns an empty cache, which the caller frees with free(). */
struct vp_scan_cache *vp_scan_cache_new(void);
/* Returns what vp_scan_frame() does. The result is valid until the next call. */
const struct vp_scanned_frame *vp_scan_cache_find(struct vp_scan_cache *cache,
						  const struct vp_scan_query *query);
