#include "host/events/perf_events.h"

#include "host/base/base.h"

#define MODIFIERS "[ukhpPGHSDIWebRX]"
/* NAME, NAME:MODIFIERS or NAME/TERMS/MODIFIERS. No tracepoint or breakpoint matches. */
#define EVENT "^\\s*(\\w[\\w.-]*)(?:/(.*)/:?|:(?=.)|(?=\\s*$))(" MODIFIERS "*)\\s*$"
#define NOT_SAMPLED "^(intel_pt|intel_bts|cs_etm|arm_spe(_\\d+)?|tracepoint|[ku]probe)$|\\.[co]$"
#define SOFTWARE                                                                         \
	"^((cpu|task)-clock|([a-z]+-)?(faults|switches|migrations)|cs|dummy|bpf-output|" \
	"software)$"

/* Returns the length of the list's first event. Terms hold commas, and quoted ones anything. */
static size_t event_length(const char *list)
{
	/* The slash in mem:ADDRESS/LENGTH has no partner. */
	bool is_breakpoint = g_str_has_prefix(list, "mem:"), in_terms = false, in_quotes = false;
	size_t len = 0;
	for (; list[len] && (in_terms || !strchr(",{}", list[len])); len++) {
		in_quotes ^= list[len] == '\'';
		in_terms ^= list[len] == '/' && !in_quotes &&
			    (in_terms || !is_breakpoint || !g_ascii_isdigit(list[len + 1]));
	}
	return len;
}

/* Returns whether the modifiers of a group, which follow its '}', say where it counts. */
static bool group_chooses(const char *members)
{
	while (*members && *members != '}')
		members += MAX(event_length(members), 1);
	return strcspn(members, "HGpP") < strcspn(members, ",");
}

/* Returns the term that sets the event's rate, or NULL. The caller frees it. */
static char *rate_term(const char *name, bool is_hardware, const struct vp_event_policy *policy)
{
	if (!policy->hz)
		return g_strdup(policy->rate);
	if (!is_hardware && !g_str_has_suffix(name, "-clock"))
		return NULL;
	/* Few hardware events come much more often than cycles, so none gets a shorter period. */
	uint64_t per_second = is_hardware ? policy->cpu_hz : VP_SECOND;
	return g_strdup_printf("period=%" PRIu64, MAX(per_second / policy->hz, 1));
}

/* Returns the event's name, or NULL if it is one that takes no rate. The caller frees both. */
static char *match_sampled(const char *event, GMatchInfo **match)
{
	g_autoptr(GRegex) pattern = g_regex_new(EVENT, G_REGEX_RAW, 0, NULL);
	char *name = g_regex_match(pattern, event, 0, match) ? g_match_info_fetch(*match, 1) : NULL;
	if (name && g_regex_match_simple(NOT_SAMPLED, name, G_REGEX_RAW, 0))
		g_clear_pointer(&name, g_free);
	return name;
}

bool vp_events_take_a_rate(const char *events)
{
	/* What follows a '}' are a group's modifiers, and what precedes a '{' is its name. */
	for (char before = ','; *events; events += *events != 0) {
		size_t len = event_length(events);
		g_autofree char *event = g_strndup(events, len);
		g_autoptr(GMatchInfo) match = NULL;
		g_autofree char *name = match_sampled(event, &match);
		events += len;
		if (!name && before != '}' && *events != '{')
			return false;
		before = *events;
	}
	return true;
}

static void adjust(const char *event, bool group_has_chosen, const struct vp_event_policy *policy,
		   bool *has_hardware, GString *out)
{
	g_autoptr(GMatchInfo) match = NULL;
	g_autofree char *name = match_sampled(event, &match);
	if (!name) {
		g_string_append(out, event);
		return;
	}
	g_autofree char *terms = g_match_info_fetch(match, 2);
	g_autofree char *modifiers = g_match_info_fetch(match, 3);
	bool is_hardware = !g_regex_match_simple(SOFTWARE, name, G_REGEX_RAW, 0);
	*has_hardware |= is_hardware;
	/* A precise event cannot follow the CPU into a guest. */
	const char *where = group_has_chosen || strpbrk(modifiers, "HGpP") ? ""
			    : is_hardware && policy->mediated_pmu	   ? "H"
									   : "HG";
	g_string_append(out, name);
	g_autofree char *rate = rate_term(name, is_hardware, policy);
	if (rate || strchr(event, '/'))
		g_string_append_printf(out, "/%s%s%s/", rate ? rate : "",
				       rate && terms[0] ? "," : "", terms);
	else if (modifiers[0] || where[0])
		g_string_append_c(out, ':');
	g_string_append_printf(out, "%s%s", modifiers, where);
}

char *vp_events_for_guests(const char *events, const struct vp_event_policy *policy,
			   bool *has_hardware)
{
	GString *out = g_string_new(NULL);
	bool group_has_chosen = false;
	while (*events) {
		size_t len = event_length(events);
		g_autofree char *event = g_strndup(events, len);
		events += len;
		if (*events == '{') /* What comes before is the group's name. */
			g_string_append(out, event);
		else
			adjust(event, group_has_chosen, policy, has_hardware, out);
		if (*events == '{' || *events == '}')
			group_has_chosen = *events == '{' && group_chooses(events + 1);
		if (*events)
			g_string_append_c(out, *events++);
	}
	return g_string_free(out, FALSE);
}
