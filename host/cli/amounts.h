/* Times, sizes, counts and frequencies as people type them.
 *
 * Each function reads the value of an option, and leaves its output alone if `text` is NULL. A
 * value that is not understood, or is outside `range` with both ends included, is a usage error. */
#pragma once

#include "host/cli/cli.h"

/* Reads a time such as "90", "1.5s", "2 min" or "1h30m". A bare number is in seconds. */
int vp_parse_duration(const char *option, const char *text, struct vp_span range, uint64_t *ns,
		      struct vp_error *err);
/* Reads a size such as "512M" or "1.5 GiB", of at least 1M. A bare number is in bytes. */
int vp_parse_size(const char *option, const char *text, uint64_t *bytes, struct vp_error *err);
/* Reads a whole number such as "20", "5k" or "5,000". */
int vp_parse_count(const char *option, const char *text, struct vp_span range, unsigned *count,
		   struct vp_error *err);
/* Reads a frequency such as "99", "99Hz", "99/s" or "1.5kHz", from 1 to `max` a second. */
int vp_parse_frequency(const char *option, const char *text, unsigned max, unsigned *hz,
		       struct vp_error *err);
