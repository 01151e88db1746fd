/* Keeps virt-perf's part of perf's build-id cache from growing without end.
 *
 * Stock perf finds a guest's symbols only there, so an entry has to stay for as long as a profile
 * needs it. Each entry therefore lists its profiles in a file, one a line. A profile directory is
 * listed under its inode, which a rename keeps, and is struck off when virt-perf deletes it. It has
 * its own copy of its entries, so those may also go when the cache is full. A single file or a
 * stream has no copy, so its entries stay for good, as do those that have no list. */
#pragma once

#include "host/base/base.h"

#define VP_SYMBOL_CACHE_SIZE (1ULL << 30)

/* Lists a profile in the entry `id` of the cache at `root`, before that entry is written.
 * `directory` is the profile, or NULL for one that is no directory. Returns a descriptor that keeps
 * other runs from deleting entries until the caller closes it. */
int vp_symbol_cache_hold(const char *root, const char *id, const char *directory,
			 struct vp_error *err);
/* Lists such a profile in all the entries of the profile directory `from`. */
void vp_symbol_cache_share(const char *from, const char *directory);
/* Strikes off a profile directory that is about to be deleted, and deletes what only it has used.
 */
void vp_symbol_cache_release(const char *directory);
/* Deletes the entries that were used longest ago, until those that may go take at most `size`. */
void vp_symbol_cache_trim(const char *root, uint64_t size);
