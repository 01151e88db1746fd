/* Puts guest symbols into perf's build-id cache, and into the profile's copy of that cache. Ids are
 * derived from the content, because under its real id a guest's file would shadow the host's. */
#pragma once

#include "host/model/dso.h"
#include "host/model/kernel.h"
#include "host/profile/output.h"

struct vp_buildid_cache;

/* The output is borrowed. The caller owns the result. */
struct vp_buildid_cache *vp_buildid_cache_new(const struct vp_output *output);
void vp_buildid_cache_free(struct vp_buildid_cache *cache);

/* Stores a file's own symbols, and gives their id. NULL, and a file that has neither symbols nor a
 * build-id, get an id that no file has. */
int vp_buildid_cache_add_dso(struct vp_buildid_cache *cache, const struct vp_dso *dso,
			     struct vp_buildid *id, struct vp_error *err);
/* Returns whether an id is the one that no file has. */
bool vp_buildid_cache_is_nothing(const struct vp_buildid *id);
/* Opens the symbol file of an id in the cache at `root`, or returns -1. `*program` becomes a
 * descriptor of the whole program, or -1 if that was not fetched. */
int vp_buildid_cache_open(const char *root, const struct vp_buildid *id, int *program);
/* Removes an entry from the profile's copy of the cache. The entry stays in perf's cache, where
 * other profiles may need it. */
void vp_buildid_cache_drop_copy(struct vp_buildid_cache *cache, const struct vp_buildid *id);
/* Returns the id under which a module or the kernel proper would be stored. */
struct vp_buildid vp_buildid_cache_region_id(const struct vp_kernel *kernel,
					     const struct vp_region *region);
/* Stores its symbols with the text that was fetched, and gives their id. */
int vp_buildid_cache_add_region(struct vp_buildid_cache *cache, const struct vp_kernel *kernel,
				const struct vp_region *region, struct vp_buildid *id,
				struct vp_error *err);
