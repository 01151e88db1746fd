/* Tests against a recording's own records whether a sidecar belongs to it. That is all that can be
 * done for one that no manifest lists, as in a profile of 0.1.0 or 0.2.0. */
#pragma once

#include "host/base/json.h"
#include "host/perfdata/reader.h"

/* Fails if one of the sidecars whose names are in the set contradicts the data of a directory. It
 * reads only as much of the data as it needs, which for the table of exits is all. */
int vp_sidecars_check_fit(const struct vp_reader *profile, GHashTable *names, struct vp_error *err);
/* Returns false if the readings in a table of counters all lie outside those times. */
bool vp_counters_fit(json_object *rows, struct vp_span samples);
