#include "host/cli/watch_options.h"

#include "host/base/perf_tool.h"
#include "host/cli/perf_child.h"
#include "host/cli/perf_command.h"

#define INTERVALS ((struct vp_span){ 100 * VP_MS, 300 * VP_SECOND })
#define MAX_FREQUENCY 10000
#define MIN_SIZE (1U << 20)

struct unit {
	const char *names; /* as a pattern */
	uint64_t factor;
};

void vp_watch_options_clear(struct vp_watch_options *o)
{
	vp_reach_clear(&o->reach);
	g_free(o->interval);
	g_free(o->event);
}

static bool parse_amount(const char *text, const struct unit *units, struct vp_span range,
			 uint64_t *out)
{
	char *rest;
	double number = g_ascii_strtod(text, &rest);
	for (; rest != text && units->names; units++) {
		double amount = number * (double)units->factor;
		if (g_regex_match_simple(units->names, rest, G_REGEX_RAW | G_REGEX_CASELESS, 0) &&
		    amount >= (double)range.from && amount <= (double)range.until) {
			*out = (uint64_t)amount;
			return true;
		}
	}
	return false;
}

int vp_parse_duration(const char *option, const char *text, struct vp_span range, uint64_t *ns,
		      struct vp_error *err)
{
	static const struct unit units[] = { { "^ms$", VP_MS },
					     { "^(s|sec|)$", VP_SECOND },
					     { "^(m|min)$", 60 * VP_SECOND },
					     { "^h$", 3600 * VP_SECOND },
					     { "^d$", 86400 * VP_SECOND },
					     { 0 } };
	if (!text || parse_amount(text, units, range, ns))
		return 0;
	return vp_usage_error(
		err, "%s takes a time such as 30s, 5m or 1h, from %g to %g seconds, not '%s'",
		option, (double)range.from / VP_SECOND, (double)range.until / VP_SECOND, text);
}

int vp_parse_size(const char *option, const char *text, uint64_t *bytes, struct vp_error *err)
{
	static const struct unit units[] = { { "^b?$", 1 },
					     { "^k(i?b)?$", 1ULL << 10 },
					     { "^m(i?b)?$", 1ULL << 20 },
					     { "^g(i?b)?$", 1ULL << 30 },
					     { "^t(i?b)?$", 1ULL << 40 },
					     { 0 } };
	if (!text || parse_amount(text, units, (struct vp_span){ MIN_SIZE, 1ULL << 60 }, bytes))
		return 0;
	return vp_usage_error(err, "%s takes a size such as 512M or 2G, of at least 1M, not '%s'",
			      option, text);
}

static char **perf_argv(const struct vp_watch_options *o, const char *perf)
{
	VP_AUTO(vp_perf_command_clear) struct vp_perf_command command = vp_perf_command_new();
	g_autofree char *frequency = g_strdup_printf("-F%d", o->frequency);
	g_autofree char *event = g_strconcat("--event=", o->event, NULL);
	vp_perf_command_take(&command, (char *[]){ frequency, NULL });
	if (o->event)
		vp_perf_command_take(&command, (char *[]){ event, NULL });
	if (o->call_graphs)
		vp_perf_command_take(&command, (char *[]){ (char *)"-g", NULL });
	return vp_perf_command_argv(&command, perf, "-", false);
}

int vp_watch_options_apply(const struct vp_watch_options *o, struct vp_watch_setup *setup,
			   struct vp_error *err)
{
	VP_TRY(vp_parse_duration("--interval", o->interval, INTERVALS, &setup->interval, err));
	if (o->frequency < 1 || o->frequency > MAX_FREQUENCY)
		return vp_usage_error(err, "-F takes from 1 to %d samples a second", MAX_FREQUENCY);
	g_autofree char *perf = NULL;
	VP_TRY(vp_perf_find(&perf, err));
	setup->targets = &o->reach.targets;
	setup->options = vp_reach_options(&o->reach);
	setup->options.follow = true;
	setup->options.kernel_only = o->kernel_only;
	setup->first_interval = setup->interval;
	setup->perf_argv = perf_argv(o, perf);
	return 0;
}

int vp_watch_print_plans(const struct vp_watch_options *o, const struct vp_watch_setup *setup,
			 struct vp_error *err)
{
	g_autoptr(GPtrArray) vms = NULL;
	VP_TRY(vp_reach_find(&o->reach, true, &vms, err));
	VP_EACH(struct vp_vm, vm, vms)
		vm->role = vm->role == VP_VM_CHOSEN ? VP_VM_CHOSEN : VP_VM_BYSTANDER;
	g_autofree char *line = vp_shell_words((const char *const *)setup->perf_argv);
	vp_reach_print_plans(&o->reach, vms);
	printf("The host would run: %s\n", line);
	return 0;
}
