/* Puts guest symbols where perf looks for them: its build-id cache, and the profile's copy of that.
 * Ids are derived from the content. Under its real id a guest's file would shadow the host's. */
#pragma once

#include "host/model/dso.h"
#include "host/model/region.h"
#include "host/profile/output.h"

struct vp_buildid_cache;

/* The output is borrowed. The caller owns the result. */
struct vp_buildid_cache *vp_buildid_cache_new(const struct vp_output *output);
void vp_buildid_cache_free(struct vp_buildid_cache *cache);

/* Stores a file's own symbols, and gives their id. A file without any, or NULL, gets an id that no
 * file has. */
int vp_buildid_cache_add_dso(struct vp_buildid_cache *cache, const struct vp_dso *dso,
			     struct vp_buildid *id, struct vp_error *err);
/* Returns the id under which a module would be stored. */
struct vp_buildid vp_buildid_cache_module_id(const struct vp_region *module);
/* Stores a module's symbols. */
int vp_buildid_cache_add_module(struct vp_buildid_cache *cache, const struct vp_region *module,
				struct vp_error *err);
