/* A hash for strings that a guest chooses. */
#pragma once

#include "host/base/base.h"

/* A GHashFunc with a key that is new in each run. With g_str_hash(), a guest could give all its
 * strings one hash, and a table would then compare each with all the others. */
guint vp_string_hash(gconstpointer string);
/* Returns such a hash of any bytes. */
guint vp_bytes_hash(struct vp_cursor bytes);
