/* The rules of `monitor --when`. */
#pragma once

#include "host/analysis/gauges.h"

/* A condition such as "steal>20%" or "web:exits>50000". */
struct vp_rule {
	const char *text; /* borrowed; it starts with the name of the VM, if there is one */
	size_t vm_len;
	enum vp_gauge gauge;
	bool is_below;
	double limit;
};

/* Reads a rule. The error says what rules there are. */
int vp_rule_parse(const char *text, struct vp_rule *out, struct vp_error *err);
/* Returns the first VM for which the rule holds, or NULL. */
const struct vp_vm_times *vp_rule_check(const struct vp_rule *rule, const struct vp_times *times);
