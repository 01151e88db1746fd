/* What `doctor` has checked, and how to mend it. */
#pragma once

#include "host/base/base.h"

enum vp_health {
	VP_OK,
	VP_WARNING,
	VP_FAILURE
};

struct vp_result {
	char *subject, *check;
	enum vp_health health;
	char *detail;
	char *remedy; /* may have several lines, or be NULL */
};

/* Returns an empty array of vp_result, which the caller owns. */
GPtrArray *vp_results_new(void);
/* `remedy` may be NULL, and is left out for VP_OK. */
void vp_result_add(GPtrArray *results, const char *subject, const char *check,
		   enum vp_health health, const char *remedy, const char *format, ...) VP_PRINTF(6);
size_t vp_results_failures(const GPtrArray *results);
