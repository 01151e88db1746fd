#include "host/recorder/monitor.h"
#include "host/base/files.h"
#include "host/base/number.h"
#include "host/cli/naming.h"
#include "host/cli/watch_options.h"
#include "host/profile/output.h"
#include "host/recorder/ring_profile.h"
#include "host/report/formats.h"
#include "host/report/metrics.h"

#define DEFAULT_DIRECTORY "/var/lib/virt-perf"
#define MINUTE (60 * VP_SECOND)
#define DAY (1440 * MINUTE)

struct monitor_command {
	struct vp_watch_options options;
	char *directory, *save, *metrics_path, *pprof_directory, **rule_texts;
	char *keep, *size, *after, *hold_off, *profiles_size;
	gint64 save_until;

	char *ring;
	GPtrArray *rules;
	struct vp_monitor_setup setup;
	struct vp_metrics *metrics;
	double ns_a_count; /* from the last interval that showed it; 0 before that */
};

static void clear_monitor(struct monitor_command *m)
{
	vp_watch_options_clear(&m->options);
	char *const texts[] = { m->directory,	  m->save, m->metrics_path, m->pprof_directory,
				m->keep,	  m->size, m->after,	    m->hold_off,
				m->profiles_size, m->ring };
	for (size_t i = 0; i < VP_COUNT(texts); i++)
		g_free(texts[i]);
	g_strfreev(m->rule_texts);
	g_strfreev(m->setup.watch.perf_argv);
	g_ptr_array_unref(m->rules);
	vp_metrics_free(m->metrics);
}

static int parse(struct monitor_command *m, char ***arguments, struct vp_error *err)
{
	const GOptionEntry options[] = {
		VP_TEXT("output", 'o', &m->directory,
			"Where it records, and puts profiles (" DEFAULT_DIRECTORY ")", "DIR"),
		VP_TEXT("keep", 0, &m->keep, "The time that a profile covers (2m)", "TIME"),
		VP_TEXT("size", 0, &m->size, "The most that this time may take on disk (1G)",
			"SIZE"),
		VP_TEXTS("when", &m->rule_texts,
			 "Write a profile when a rule such as 'steal>20%' holds", "RULE"),
		VP_TEXT("after", 0, &m->after, "How much of a profile lies after its trigger (10s)",
			"TIME"),
		VP_TEXT("hold-off", 0, &m->hold_off,
			"The least time between two profiles for one VM (10m)", "TIME"),
		VP_TEXT("profiles-size", 0, &m->profiles_size,
			"The most that the profiles may take; the oldest go (4G)", "SIZE"),
		VP_TEXT("metrics", 0, &m->metrics_path, "Keep Prometheus metrics in this file",
			"FILE"),
		VP_TEXT("pprof-dir", 0, &m->pprof_directory, "Write a pprof file for each interval",
			"DIR"),
		VP_TEXT("save", 0, &m->save, "Only save what a running or killed monitor has kept",
			"PROFILE"),
		/* The monitor gives this to its saver. */
		{ "save-until", 0, G_OPTION_FLAG_HIDDEN, G_OPTION_ARG_INT64, &m->save_until, NULL,
		  NULL },
		VP_WATCH_OPTIONS(&m->options, "How often rules are tested and metrics written (5)",
				 "Samples a second on each CPU (19)"),
		{ 0 },
	};
	VP_TRY(vp_parse_options(
		&(struct vp_syntax){ NULL,
				     "Keeps the last minutes of the host and its VMs, and writes a "
				     "profile when a rule holds or SIGUSR2 comes.",
				     options, &m->options.guests, 0 },
		arguments, err));
	m->directory = m->directory ? m->directory : g_strdup(DEFAULT_DIRECTORY);
	g_autofree char *here = g_get_current_dir();
	m->ring = g_build_filename(g_path_is_absolute(m->directory) ? "/" : here, m->directory,
				   VP_RING, NULL);
	return 0;
}

/* A VM that is chosen by its socket has no name until it runs. */
static bool are_all_named(const struct vp_targets *targets, const GPtrArray *vms)
{
	VP_EACH(const struct vp_vm, vm, vms)
		if (vm->role == VP_VM_CHOSEN && !vm->pid && !vm->uuid)
			return false;
	return vp_targets_given(targets) && !targets->all;
}

static bool has_vm(const struct vp_condition *rule, const GPtrArray *vms)
{
	VP_EACH(const struct vp_vm, vm, vms) {
		const struct vp_vm_identity identity = vp_vm_identity_of(vm);
		if (vp_condition_is_for(rule, &identity))
			return true;
	}
	return !rule->vm;
}

/* A monitor of the whole host starts before its VMs do, so there a name may still come. */
static int check_rules(const GPtrArray *vms, void *monitor, struct vp_error *err)
{
	const struct monitor_command *m = monitor;
	g_autoptr(GString) names = g_string_new(NULL);
	VP_EACH(const struct vp_vm, vm, vms)
		g_string_append_printf(names, "%s%s", names->len ? ", " : "", vm->name);
	VP_EACH(const struct vp_condition, rule, m->rules) {
		if (has_vm(rule, vms))
			continue;
		if (vp_text_is(rule->vm, "all|any|host|.*[,|].*"))
			return vp_usage_error(
				err,
				"'%s' is a rule for no VM. Give each VM a rule of its "
				"own, or leave out '%s:' for every VM",
				rule->text, rule->vm);
		if (are_all_named(m->setup.watch.targets, vms))
			return vp_usage_error(err,
					      "'%s' is a rule for no VM that runs or is chosen. "
					      "Mend '%s', or choose that VM too; there are: %.300s",
					      rule->text, rule->vm, names->str);
		vp_warn("'%s' cannot hold until a VM '%s' starts; there are: %.300s", rule->text,
			rule->vm, names->len ? names->str : "none");
	}
	return 0;
}

static int check_options(struct monitor_command *m, struct vp_error *err)
{
	struct vp_watch_setup *s = &m->setup.watch;
	struct vp_trigger_setup *t = &m->setup.triggers;
	struct vp_recorder_setup *ring = &m->setup.recorder;
	*s = (struct vp_watch_setup){ .check = { check_rules, m },
				      .frequency = 19,
				      .interval = 5 * VP_SECOND,
				      .gives_stacks = m->pprof_directory };
	*ring = (struct vp_recorder_setup){
		.ring = m->ring, .keep = 2 * MINUTE, .size = 1ULL << 30, .outlasts_host = true
	};
	*t = (struct vp_trigger_setup){ .directory = m->directory,
					.rules = m->rules,
					.hold_off = 10 * MINUTE,
					.profiles_size = 4ULL << 30 };
	for (char **text = m->rule_texts; text && *text; text++)
		if (vp_conditions_parse(*text, m->rules, err) < 0)
			return -VP_EUSAGE;
	VP_TRY(vp_parse_size("--size", m->size, &ring->size, err));
	VP_TRY(vp_parse_size("--profiles-size", m->profiles_size, &t->profiles_size, err));
	VP_TRY(vp_parse_duration("--hold-off", m->hold_off, (struct vp_span){ 0, 365 * DAY },
				 &t->hold_off, err));
	VP_TRY(vp_parse_duration("--keep", m->keep, (struct vp_span){ VP_SECOND, DAY }, &ring->keep,
				 err));
	t->after = MIN(10 * VP_SECOND, ring->keep / 4);
	VP_TRY(vp_parse_duration("--after", m->after, (struct vp_span){ 0, DAY }, &t->after, err));
	VP_TRY(vp_watch_options_apply(&m->options, s, err));
	if (t->after + 2 * s->interval > ring->keep)
		return vp_usage_error(err,
				      "a profile would not reach back to its trigger; --keep must "
				      "hold --after and two of --interval, which is %g seconds",
				      (double)(t->after + 2 * s->interval) / VP_SECOND);
	return 0;
}

static int save(const struct monitor_command *m, struct vp_error *err)
{
	if (vp_ring_state_at(m->ring) == VP_RING_ABSENT)
		return vp_error_set(
			err, ENOENT,
			"no monitor records into %s, or has left anything there%s. Give "
			"its directory with -o",
			m->directory, geteuid() ? " that this user may read" : "");
	VP_TRY(vp_output_check(m->save, m->ring, err));
	vp_catch_interrupts();
	vp_allow_many_descriptors();
	VP_AUTO(vp_model_freep) struct vp_model *model = vp_model_new();
	VP_AUTO(vp_stats_freep) struct vp_stats *stats = vp_stats_new();
	VP_TRY(vp_ring_save_until(m->ring, (uint64_t)m->save_until, m->save, model, stats, err));
	vp_say_naming(stats, model, "the kept time", m->save, NULL);
	vp_note("wrote %s; see it with: virt-perf summary -i %s", m->save, m->save);
	return 0;
}

static void format_metrics(void *command, const struct vp_recorder *recorder, uint64_t profiles,
			   GString *out)
{
	vp_metrics_update(((struct monitor_command *)command)->metrics, recorder, profiles, out);
}

static void format_pprof(void *command, struct vp_watch *watch, const struct vp_interval *interval,
			 struct vp_buffer *out)
{
	struct monitor_command *m = command;
	VP_AUTO(vp_stack_tree_freep)
	struct vp_stack_tree *tree = vp_watch_stacks(watch, interval, 0);
	struct vp_tree_event *event =
		tree->events->len ? tree->events->pdata[0] : vp_stack_tree_add_event(tree, "");
	const struct vp_accounting *accounting = interval->times->accounting;
	if (accounting->has_time && accounting->all.ns && accounting->all.period)
		m->ns_a_count = (double)accounting->all.ns / (double)accounting->all.period;
	const struct vp_pprof_series series = {
		{ interval->real_until - (interval->span.until - interval->span.from),
		  interval->real_until },
		VP_SECOND / m->setup.watch.frequency,
		m->ns_a_count,
	};
	vp_write_pprof(tree, event, VP_WEIGHT_AUTO, &series, out);
}

int vp_cmd_monitor(char ***arguments, struct vp_error *err)
{
	VP_AUTO(clear_monitor)
	struct monitor_command m = { .rules = vp_conditions_new() };
	VP_TRY(parse(&m, arguments, err));
	/* A service has no home, but whoever runs perf on its profiles looks for symbols there. */
	g_setenv("HOME", g_get_home_dir(), FALSE);
	if (m.save)
		return save(&m, err);
	vp_monitor_block_signal();
	vp_catch_interrupts();
	VP_TRY(check_options(&m, err));
	if (m.options.guests.dry_run)
		return vp_watch_print_access(&m.options, &m.setup.watch, err);
	m.metrics = vp_metrics_new();
	m.setup.metrics_path = m.metrics_path;
	m.setup.pprof_directory = m.pprof_directory;
	m.setup.hooks = (struct vp_monitor_hooks){ format_metrics, format_pprof,
						   vp_console_end_progress, &m };
	return vp_monitor_run(&m.setup, err);
}
