#include "host/findings/conditions.h"

#include "host/base/number.h"

#include <fnmatch.h>

#define SEPARATOR "(?:[,;]|\\|\\||\\sor\\s)"
#define HEAD "^\\s*(?:([^<>]*):)?\\s*(\\w+)\\s*(=?[<>]=?)"
/* A limit can have commas too, so the next rule begins at the last one before its sign. */
#define LIMIT "(?|([^<>]*)" SEPARATOR "([^<>]*[<>].*)|([^<>]*?)" SEPARATOR "?(\\s*))$"

enum condition_part {
	PART_VM = 1,
	PART_FIGURE,
	PART_SIGN,
	PART_LIMIT,
	PART_REST
};

struct condition_unit {
	const char *pattern;
	double factor;
};

static void free_rule(void *pointer)
{
	struct vp_condition *rule = pointer;
	g_free(rule->text);
	g_free(rule->vm);
	g_free(rule);
}

GPtrArray *vp_conditions_new(void)
{
	return g_ptr_array_new_with_free_func(free_rule);
}

static int refuse(const char *text, struct vp_error *err)
{
	return vp_error_set(
		err, EINVAL,
		"'%s' is no rule. Write it in quotes, as in 'steal>20%%' or "
		"'web:exits>50k', with one of: cpu, guest, host, steal, asleep, polling, "
		"throttled, exits or another figure of virt-perf-counters(7)",
		text);
}

/* Reads a number and one of the units, whose patterns and factors end with a NULL pattern. */
static int parse_scaled(const char *text, const struct condition_unit *units, double *out)
{
	if (!vp_number_read(&text, out))
		return -EINVAL;
	for (; units->pattern; units++)
		if (vp_text_is(text, units->pattern)) {
			*out *= units->factor;
			return 0;
		}
	return -EINVAL;
}

/* A time needs its unit, since nobody would guess that it is in nanoseconds. */
static int parse_limit(const char *text, struct vp_condition *rule)
{
	static const struct condition_unit percent[] = { { "%?", 1 }, { 0 } };
	static const struct condition_unit times[] = {
		{ "ns", 1 }, { "us", 1e3 }, { "ms", 1e6 }, { "s", 1e9 }, { 0 }
	};
	static const struct condition_unit bytes[] = { { "B?(/s)?", 1 },
						       { "k(i?B)?(/s)?", 0x1p10 },
						       { "M(i?B)?(/s)?", 0x1p20 },
						       { "G(i?B)?(/s)?", 0x1p30 },
						       { 0 } };
	enum vp_unit unit = vp_counter_shown_unit(rule->counter);
	if (unit == VP_AS_COUNT)
		return vp_count_parse(text, "/s|/sec|Hz", &rule->limit);
	return parse_scaled(text,
			    unit == VP_AS_PERCENT ? percent
			    : unit == VP_AS_NS	  ? times
						  : bytes,
			    &rule->limit);
}

static int check_range(const struct vp_condition *rule, struct vp_error *err)
{
	bool is_share = vp_counter_rows[rule->counter].per[0] == VP_COUNTER_VCPU_TIME;
	if (rule->is_below ? vp_condition_holds(rule, 0)
			   : !is_share || vp_condition_holds(rule, 100))
		return 0;
	return vp_error_set(err, EINVAL, "'%s' can never hold, since %s is %s; change its limit",
			    rule->text, vp_counter_rows[rule->counter].name,
			    rule->is_below ? "never below 0"
					   : "a share of all the vCPUs' time, and at most 100%");
}

static int fill_in(struct vp_condition *rule, char **parts, struct vp_error *err)
{
	const char *vm = g_strstrip(parts[PART_VM]), *sign = parts[PART_SIGN];
	rule->vm = vm[0] && strcmp(vm, "*") != 0 ? g_strdup(vm) : NULL;
	rule->text = g_strconcat(vm, vm[0] ? ":" : "", parts[PART_FIGURE], sign,
				 g_strstrip(parts[PART_LIMIT]), NULL);
	rule->is_below = strchr(sign, '<');
	rule->includes_limit = strchr(sign, '=');
	rule->counter = vp_counter_named(parts[PART_FIGURE]);
	int r = vp_counter_is_of_vm(rule->counter) ? parse_limit(parts[PART_LIMIT], rule) : -EINVAL;
	if (r == -EDOM)
		return vp_error_set(err, EINVAL,
				    "the limit of '%s' can be read in two ways; write it without a "
				    "point, as in 50000 or 50k",
				    rule->text);
	return r < 0 ? refuse(rule->text, err) : check_range(rule, err);
}

int vp_conditions_parse(const char *text, GPtrArray *rules, struct vp_error *err)
{
	g_autoptr(GRegex) syntax = g_regex_new(HEAD LIMIT, G_REGEX_RAW | G_REGEX_CASELESS, 0, NULL);
	g_autoptr(GMatchInfo) match = NULL;
	if (!g_regex_match(syntax, text, 0, &match))
		return refuse(text, err);
	g_auto(GStrv) parts = g_match_info_fetch_all(match);
	struct vp_condition *rule = g_new0(struct vp_condition, 1);
	int r = fill_in(rule, parts, err);
	if (r < 0) {
		free_rule(rule);
		return r;
	}
	g_ptr_array_add(rules, rule);
	return g_strstrip(parts[PART_REST])[0] ? vp_conditions_parse(parts[PART_REST], rules, err)
					       : 0;
}

bool vp_condition_is_for(const struct vp_condition *rule, const struct vp_vm_identity *vm)
{
	return !rule->vm || vp_vm_match(vm, rule->vm) >= VP_MATCH_ALIAS ||
	       fnmatch(rule->vm, vm->name, FNM_NOESCAPE) == 0;
}

bool vp_condition_holds(const struct vp_condition *rule, double figure)
{
	if (rule->is_below)
		return rule->includes_limit ? figure <= rule->limit : figure < rule->limit;
	return rule->includes_limit ? figure >= rule->limit : figure > rule->limit;
}
