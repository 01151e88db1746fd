/* What `doctor` has checked, and how to mend it. */
#pragma once

#include "host/base/json.h"

enum vp_health {
	VP_OK,
	VP_WARNING,
	VP_FAILURE
};

/* `results` is a JSON array. `remedy` may be NULL. */
void vp_result_add(json_object *results, const char *subject, const char *check,
		   enum vp_health health, const char *remedy, const char *format, ...) VP_PRINTF(6);
void vp_results_print(json_object *results);
size_t vp_results_failures(json_object *results);
