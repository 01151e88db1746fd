/* The versioned JSON tables that lie beside the data in a profile directory. */
#pragma once

#include "host/base/json.h"

#define VP_TABLE_VERSION 1

struct vp_counters;

/* Returns a row of the table of VMs, which the caller owns. */
json_object *vp_vm_row(const char *name, uint32_t pid, const GArray *vcpu_tids);
/* Takes over `rows`. */
int vp_table_save(const char *directory, const char *name, json_object *rows, struct vp_error *err);
/* Returns the id with which the table in a file was saved, or an empty text if it has none. The
 * caller frees it. */
char *vp_table_id(int fd);
/* On success the caller owns `*rows`, an array. Fails with -ENOENT if there is no such table. */
int vp_table_load(const char *directory, const char *name, json_object **rows,
		  struct vp_error *err);

/* On success the caller has a reference to `*out`. Fails with -ENOENT if the profile has no
 * counters.
 */
int vp_counters_load(const char *directory, struct vp_counters **out, struct vp_error *err);
/* Keeps the rows of the counters beside a raw recording, as RECORDING.counters.json. */
int vp_counters_save_beside(const char *recording, json_object *rows, struct vp_error *err);
/* Gives those rows, which the caller owns, and leaves `*rows` alone if there are none. */
int vp_counters_load_beside(const char *recording, json_object **rows, struct vp_error *err);
