/* What `doctor` has checked, and how to mend it. */
#pragma once

#include "host/base/json.h"

enum vp_health {
	VP_OK,
	VP_WARNING,
	VP_FAILURE
};

/* `findings` is a JSON array. `remedy` may be NULL. */
void vp_finding_add(json_object *findings, const char *subject, const char *check,
		    enum vp_health health, const char *remedy, const char *format, ...)
	VP_PRINTF(6);
void vp_findings_print(json_object *findings);
size_t vp_findings_failures(json_object *findings);
