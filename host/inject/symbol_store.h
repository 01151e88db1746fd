/* Puts guest symbols where perf looks for them: its build-id cache, and the profile's copy of that.
 * Ids are derived from the content. Under its real id a guest's file would shadow the host's. */
#pragma once

#include "host/guest/file.h"
#include "host/guest/region.h"
#include "host/profile/output.h"

struct vp_symbol_store;

struct vp_symbol_store *vp_symbol_store_new(const struct vp_output *output);
void vp_symbol_store_free(struct vp_symbol_store *store);
/* A file without symbols, or NULL, gets an id that no file has. */
int vp_symbol_store_add_file(struct vp_symbol_store *store, struct vp_file *file,
			     struct vp_buildid *id, struct vp_error *err);
struct vp_buildid vp_symbol_store_module_id(const struct vp_region *module);
int vp_symbol_store_add_module(struct vp_symbol_store *store, const struct vp_region *module,
			       struct vp_error *err);
