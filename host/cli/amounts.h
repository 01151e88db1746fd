/* Times and sizes as people type them. */
#pragma once

#include "host/cli/cli.h"

/* These read the value of an option, such as "90s" or "512M", unless `text` is NULL. A value that
 * is outside `range`, with both ends included, is a usage error. */
int vp_parse_duration(const char *option, const char *text, struct vp_span range, uint64_t *ns,
		      struct vp_error *err);
int vp_parse_size(const char *option, const char *text, uint64_t *bytes, struct vp_error *err);
