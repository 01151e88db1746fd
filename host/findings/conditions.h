/* The conditions of `monitor --when`, which its manual calls rules. */
#pragma once

#include "host/counters/table.h"
#include "host/model/vm_identity.h"

/* A condition such as "steal>20%" or "web:exits>=50k". */
struct vp_condition {
	char *text;
	char *vm; /* a spelling or a pattern; NULL for every VM */
	enum vp_counter counter;
	bool is_below, includes_limit;
	double limit;
};

/* Returns an empty array of rules, which the caller frees. */
GPtrArray *vp_conditions_new(void);
/* Adds the one or more rules of a text. It refuses a rule that no figure can meet. */
int vp_conditions_parse(const char *text, GPtrArray *rules, struct vp_error *err);

/* Returns whether a rule is about that VM. */
bool vp_condition_is_for(const struct vp_condition *rule, const struct vp_vm_identity *vm);
/* Returns whether a figure meets the rule. NAN meets none. */
bool vp_condition_holds(const struct vp_condition *rule, double figure);
