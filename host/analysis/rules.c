#include "host/analysis/rules.h"

int vp_rule_parse(const char *text, struct vp_rule *out, struct vp_error *err)
{
	g_autoptr(GRegex) syntax = g_regex_new(
		"^(?:(.+):)? *(\\w+) *([<>]) *(\\d+\\.?\\d*) *(%|/s|) *$", G_REGEX_RAW, 0, NULL);
	g_autoptr(GMatchInfo) match = NULL;
	g_auto(GStrv) parts =
		g_regex_match(syntax, text, 0, &match) ? g_match_info_fetch_all(match) : NULL;
	g_autoptr(GString) names = g_string_new(NULL);
	for (enum vp_gauge gauge = 0; gauge < VP_GAUGES; gauge++) {
		g_string_append_printf(names, "%s%s", gauge ? ", " : "", vp_gauge_name(gauge));
		if (!parts || g_ascii_strcasecmp(parts[2], vp_gauge_name(gauge)) != 0 ||
		    parts[5][0] == (gauge == VP_GAUGE_EXITS ? '%' : '/'))
			continue;
		*out = (struct vp_rule){ text, strlen(parts[1]), gauge, parts[3][0] == '<',
					 g_ascii_strtod(parts[4], NULL) };
		return 0;
	}
	return vp_error_set(err, EINVAL,
			    "'%s' is no rule. Write it in quotes, as in 'steal>20%%' or "
			    "'web:exits>50000', with one of: %s",
			    text, names->str);
}

const struct vp_vm_times *vp_rule_check(const struct vp_rule *rule, const struct vp_times *times)
{
	VP_EACH(const struct vp_vm_times, vm, times->vms) {
		const char *name = vm->vm->name;
		if (rule->vm_len &&
		    (strlen(name) != rule->vm_len || strncmp(name, rule->text, rule->vm_len) != 0))
			continue;
		double value = vp_gauge_read(rule->gauge, times, vm);
		if (rule->is_below ? value < rule->limit : value > rule->limit)
			return vm;
	}
	return NULL;
}
