/* The rules of `monitor --when`. */
#pragma once

#include "host/counters/table.h"
#include "host/model/vm_identity.h"

/* A condition such as "steal>20%" or "web:exits>=50k". */
struct vp_rule {
	char *text;
	char *vm; /* a spelling or a pattern; NULL for every VM */
	enum vp_counter counter;
	bool is_below, includes_limit;
	double limit;
};

/* Returns an empty array of rules, which the caller frees. */
GPtrArray *vp_rules_new(void);
/* Adds the one or more rules of a text. It refuses a rule that no figure can meet. */
int vp_rules_parse(const char *text, GPtrArray *rules, struct vp_error *err);

/* Returns whether a rule is about that VM. */
bool vp_rule_is_for(const struct vp_rule *rule, const struct vp_vm_identity *vm);
/* Returns whether a figure meets the rule. NAN meets none. */
bool vp_rule_holds(const struct vp_rule *rule, double figure);
