#include "host/cli/perf_events.h"

#include "host/base/base.h"

/* NAME, NAME:MODIFIERS or NAME/TERMS/MODIFIERS, as an item of a list or a group. */
#define EVENT \
	"(?<![^,{])([\\w.-]+)(?:/([^/]*)/|:(?=[ukhHGpPSDI]+(?:[,}]|$)))?([ukhHGpPSDI]*)(?![^,}])"
#define SOFTWARE "clock|faults|switches|migrations|^cs$|^dummy$|^bpf-output$"

static gboolean adjust(const GMatchInfo *match, GString *out, void *term)
{
	g_autofree char *name = g_match_info_fetch(match, 1);
	g_autofree char *terms = g_match_info_fetch(match, 2);
	g_autofree char *modifiers = g_match_info_fetch(match, 3);
	/* perf leaves guests out of a hardware event unless told otherwise. Software events ignore
	 * that. */
	bool needs_guests = !terms[0] && !strpbrk(modifiers, "HGpP") &&
			    !g_regex_match_simple(SOFTWARE, name, 0, 0);
	g_string_append(out, name);
	if (term || terms[0])
		g_string_append_printf(out, "/%s%s%s/", term ? (char *)term : "",
				       term && terms[0] ? "," : "", terms);
	else if (modifiers[0] || needs_guests)
		g_string_append_c(out, ':');
	g_string_append_printf(out, "%s%s", modifiers, needs_guests ? "HG" : "");
	return FALSE;
}

char *vp_events_for_guests(const char *events, const char *term)
{
	g_autoptr(GRegex) event = g_regex_new(EVENT, G_REGEX_RAW, 0, NULL);
	/* An empty list of terms, as in intel_pt//, names a PMU whose events are not for this. */
	return strstr(events, "//")
		       ? g_strdup(events)
		       : g_regex_replace_eval(event, events, -1, 0, 0, adjust, (void *)term, NULL);
}
