#include "host/base/files.h"
#include "host/base/loop.h"
#include "host/base/number.h"
#include "host/cli/naming.h"
#include "host/cli/watch_options.h"
#include "host/profile/output.h"
#include "host/recorder/exports.h"
#include "host/recorder/retention.h"
#include "host/recorder/ring_profile.h"
#include "host/recorder/triggers.h"
#include "host/report/formats.h"
#include "host/report/metrics.h"

#include <signal.h>
#include <sys/signalfd.h>

#define DEFAULT_DIRECTORY "/var/lib/virt-perf"
#define MINUTE (60 * VP_SECOND)
#define DAY (1440 * MINUTE)
#define PROGRESS_SHOWN MINUTE
#define LOOK_INTERVAL (500 * VP_MS)

struct monitor {
	struct vp_watch_options options;
	char *directory, *save, *metrics_path, *pprof_directory, **rule_texts;
	char *keep, *size, *after, *hold_off, *profiles_size;
	gint64 save_until;

	char *ring;
	GPtrArray *rules;
	struct vp_watch_setup setup;
	struct vp_trigger_setup trigger_setup;
	struct vp_triggers *triggers;
	struct vp_recorder_setup recorder_setup;
	struct vp_recorder *recorder;
	struct vp_watch *watch; /* the recorder's */
	struct vp_metrics *metrics;
	struct vp_pprof_spool *pprofs; /* NULL without --pprof-dir */
	int signals;
	uint64_t pprof_up_to;
	double ns_a_count; /* as the last interval that could tell it has; 0 before that */
	bool metrics_fail, pprofs_fail;
};

static void clear_monitor(struct monitor *m)
{
	vp_watch_options_clear(&m->options);
	char *const texts[] = { m->directory,	  m->save, m->metrics_path, m->pprof_directory,
				m->keep,	  m->size, m->after,	    m->hold_off,
				m->profiles_size, m->ring };
	for (size_t i = 0; i < VP_COUNT(texts); i++)
		g_free(texts[i]);
	g_strfreev(m->rule_texts);
	g_strfreev(m->setup.perf_argv);
	g_ptr_array_unref(m->rules);
	vp_triggers_free(m->triggers);
	vp_metrics_free(m->metrics);
	vp_pprof_spool_free(m->pprofs);
	vp_closep(&m->signals);
}

static int parse(struct monitor *m, char ***arguments, struct vp_error *err)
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
				     options, &m->options.reach, 0 },
		arguments, err));
	m->directory = m->directory ? m->directory : g_strdup(DEFAULT_DIRECTORY);
	/* Other runs find a guest's capture by this path. */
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

static bool has_vm(const struct vp_rule *rule, const GPtrArray *vms)
{
	VP_EACH(const struct vp_vm, vm, vms) {
		const struct vp_vm_identity identity = vp_vm_identity_of(vm);
		if (vp_rule_is_for(rule, &identity))
			return true;
	}
	return !rule->vm;
}

/* A monitor of the whole host starts before its VMs do, so there a name may still come. */
static int check_rules(const GPtrArray *vms, void *monitor, struct vp_error *err)
{
	const struct monitor *m = monitor;
	g_autoptr(GString) names = g_string_new(NULL);
	VP_EACH(const struct vp_vm, vm, vms)
		g_string_append_printf(names, "%s%s", names->len ? ", " : "", vm->name);
	VP_EACH(const struct vp_rule, rule, m->rules) {
		if (has_vm(rule, vms))
			continue;
		if (vp_text_is(rule->vm, "all|any|host|.*[,|].*"))
			return vp_usage_error(
				err,
				"'%s' is a rule for no VM. Give each VM a rule of its "
				"own, or leave out '%s:' for every VM",
				rule->text, rule->vm);
		if (are_all_named(m->setup.targets, vms))
			return vp_usage_error(err,
					      "'%s' is a rule for no VM that runs or is chosen. "
					      "Mend '%s', or choose that VM too; there are: %.300s",
					      rule->text, rule->vm, names->str);
		vp_warn("'%s' cannot hold until a VM '%s' starts; there are: %.300s", rule->text,
			rule->vm, names->len ? names->str : "none");
	}
	return 0;
}

static int check_options(struct monitor *m, struct vp_error *err)
{
	struct vp_watch_setup *s = &m->setup;
	struct vp_trigger_setup *t = &m->trigger_setup;
	struct vp_recorder_setup *ring = &m->recorder_setup;
	*s = (struct vp_watch_setup){ .check = { check_rules, m },
				      .frequency = 19,
				      .interval = 5 * VP_SECOND,
				      .gives_stacks = m->pprof_directory };
	*ring = (struct vp_recorder_setup){
		.ring = m->ring, .keep = 2 * MINUTE, .size = 1ULL << 30, .outlasts_host = true
	};
	*t = (struct vp_trigger_setup){ .directory = m->directory,
					.watch = s,
.recorder = ring,
					.rules = m->rules,
					.hold_off = 10 * MINUTE,
					.profiles_size = 4ULL << 30 };
	for (char **text = m->rule_texts; text && *text; text++)
		if (vp_rules_parse(*text, m->rules, err) < 0)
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

static int save(const struct monitor *m, struct vp_error *err)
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

static int make_directory(const char *path, int mode, struct vp_error *err)
{
	if (g_mkdir_with_parents(path, mode) < 0 || access(path, W_OK | X_OK) < 0)
		return vp_error_errno(err, "cannot write to %s", path);
	return 0;
}

static int prepare_directories(const struct monitor *m, struct vp_error *err)
{
	if (m->metrics_path)
		VP_TRY(vp_metrics_file_check(m->metrics_path, err));
	if (m->pprof_directory)
		VP_TRY(make_directory(m->pprof_directory, 0750, err));
	return make_directory(m->directory, 0700, err);
}

/* What a killed monitor had kept may show why it was killed. */
static int recover(const struct monitor *m, struct vp_error *err)
{
	if (vp_ring_state_at(m->ring) != VP_RING_LEFT || !vp_ring_has_begun(m->ring))
		return 0;
	vp_note("saving what the last monitor has left in %s", m->ring);
	if (vp_triggers_save_now(m->triggers, err) == 0)
		return 0;
	vp_complain("%s", err->message);
	g_autofree char *aside = NULL;
	if (vp_interrupted() || vp_retention_put_aside(m->directory, &aside, err) < 0)
		return vp_error_set(
			err, EIO,
			"%s holds a recording that is not saved. Save it elsewhere with --save, or "
			"give it up by deleting that directory",
			m->ring);
	vp_warn("that recording is put aside. Save it with 'virt-perf monitor -o %s --save "
		"PROFILE', and then delete that directory",
		aside);
	vp_retention_prune(m->directory, m->trigger_setup.profiles_size);
	return 0;
}

/* The recording matters more than what is made of it. */
static void go_on_after(int result, const struct vp_error *why, bool *fails)
{
	if (result < 0 && !*fails)
		vp_warn("%s; the recording goes on, and each interval tries again", why->message);
	*fails = result < 0;
}

static void write_metrics(struct monitor *m)
{
	struct vp_error why;
	g_autoptr(GString) text = g_string_new(NULL);
	vp_metrics_update(m->metrics, m->recorder, vp_triggers_profiles(m->triggers), text);
	go_on_after(vp_metrics_file_write(m->metrics_path, text, &why), &why, &m->metrics_fail);
}

static int write_pprof(struct monitor *m, const struct vp_window *window, struct vp_error *err)
{
	VP_AUTO(vp_stack_tree_freep)
	struct vp_stack_tree *tree = vp_watch_stacks(m->watch, window, 0);
	struct vp_tree_event *event =
		tree->events->len ? tree->events->pdata[0] : vp_stack_tree_add_event(tree, "");
	const struct vp_accounting *accounting = window->times->accounting;
	if (accounting->has_time && accounting->all.ns && accounting->all.period)
		m->ns_a_count = (double)accounting->all.ns / (double)accounting->all.period;
	const struct vp_pprof_series series = {
		{ window->real_until - (window->span.until - window->span.from),
		  window->real_until },
		VP_SECOND / m->setup.frequency,
		m->ns_a_count,
	};
	VP_AUTO_BUFFER bytes = { 0 };
	vp_write_pprof(tree, event, VP_WEIGHT_AUTO, &series, &bytes);
	return vp_pprof_spool_add(m->pprofs, series.real_time.from, &bytes, err);
}

static void write_pprofs(struct monitor *m, uint64_t ended_by)
{
	struct vp_error why;
	const GPtrArray *windows = vp_watch_windows(m->watch);
	VP_EACH(const struct vp_window, window, windows) {
		if (!m->pprof_directory || window->span.until <= m->pprof_up_to ||
		    window->span.until > ended_by)
			continue;
		m->pprof_up_to = window->span.until;
		go_on_after(write_pprof(m, window, &why), &why, &m->pprofs_fail);
	}
}

static void take_signal(struct monitor *m)
{
	struct signalfd_siginfo signal;
	if (read(m->signals, &signal, sizeof(signal)) > 0)
		vp_triggers_pull(m->triggers, "SIGUSR2 has come");
}

static int on_signal(void *monitor, uint64_t now, struct vp_error *err)
{
	(void)now, (void)err;
	take_signal(monitor);
	return 1;
}

static int record(struct monitor *m, struct vp_error *err)
{
	VP_AUTO(vp_handler_freep) struct vp_handler *signals = vp_handler_new(on_signal, m);
	vp_handler_set_fd(signals, m->signals);
	for (uint64_t began = vp_now(); !vp_interrupted();) {
		int has_window = vp_watch_step(m->watch, vp_now() + LOOK_INTERVAL, err);
		VP_TRY(has_window);
		/* A guest that stays out of reach must not fill the journal. */
		if (vp_now() - began > PROGRESS_SHOWN)
			vp_console_end_progress();
		if (has_window && vp_watch_windows(m->watch)->len == 1)
			vp_note("recording into %s; SIGUSR2 to process %d writes a profile",
				m->directory, getpid());
		if (has_window)
			vp_triggers_check(m->triggers, m->recorder);
		vp_triggers_poll(m->triggers, m->recorder);
		if (has_window && m->metrics_path)
			write_metrics(m);
		write_pprofs(m, vp_now() - 2 * VP_TIME_FOR_NAMES);
	}
	vp_forget_interrupts();
	write_pprofs(m, VP_FOREVER);
	return 0;
}

/* Before any thread starts, so that all of them block it. */
static int catch_signals(struct monitor *m, struct vp_error *err)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGUSR2);
	sigprocmask(SIG_BLOCK, &set, NULL);
	m->signals = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
	vp_catch_interrupts();
	return m->signals < 0 ? vp_error_errno(err, "cannot wait for SIGUSR2") : 0;
}

static int start(struct monitor *m, struct vp_error *err)
{
	if (vp_ring_state_at(m->ring) != VP_RING_LIVE) {
		vp_retention_sweep(m->directory);
		VP_TRY(recover(m, err));
		vp_retention_make_room(m->directory, 0);
	}
	int r = vp_recorder_start(&m->recorder_setup, &m->setup, &m->recorder, err);
	if (r < 0)
		vp_ring_remove(m->ring);
	else
		m->watch = vp_recorder_watch(m->recorder);
	return r;
}

/* Returns whether a whole interval was recorded. */
static bool stop(struct monitor *m)
{
	bool has_worked = vp_watch_latest(m->watch);
	vp_recorder_free(g_steal_pointer(&m->recorder));
	/* Figures that stand still would pass for a quiet host. */
	if (m->metrics_path && has_worked)
		vp_metrics_file_remove(m->metrics_path);
	take_signal(m);
	return has_worked;
}

static bool has_remedy(const struct monitor *m, int failure)
{
	return failure == -ETIMEDOUT ||
	       (failure == -ENOSPC && vp_retention_make_room(m->directory, 0));
}

static int finish(struct monitor *m, int result, bool is_due, struct vp_error *err)
{
	struct vp_error why;
	bool has_begun = vp_ring_has_begun(m->ring);
	int saved = is_due && has_begun ? vp_triggers_save_now(m->triggers, result < 0 ? &why : err)
					: 0;
	int r = result < 0 ? result : saved;
	/* Nobody has decided to end a monitor whose terminal has gone, so its ring stays. */
	if (!has_begun || (r == 0 && !vp_hung_up()))
		vp_ring_remove(m->ring);
	if (!has_begun || r == 0)
		return r;
	vp_complain("%s", err->message);
	return vp_error_set(err, -r,
			    "what was recorded is kept. The next monitor saves it, as does: "
			    "virt-perf monitor -o %s --save PROFILE",
			    m->directory);
}

static int run(struct monitor *m, struct vp_error *err)
{
	for (;;) {
		VP_TRY(start(m, err));
		int r = record(m, err);
		bool has_worked = stop(m);
		bool is_due = vp_triggers_end(m->triggers);
		if (!has_worked || vp_interrupted() || !has_remedy(m, r))
			return finish(m, r, is_due, err);
		vp_warn("%s; the recording is saved, and begins anew", err->message);
		m->setup.check.run = NULL;
	}
}

int vp_cmd_monitor(char ***arguments, struct vp_error *err)
{
	VP_AUTO(clear_monitor)
	struct monitor m = { .rules = vp_rules_new(), .signals = -1 };
	VP_TRY(parse(&m, arguments, err));
	/* A service has no home, but whoever runs perf on its profiles looks for symbols there. */
	g_setenv("HOME", g_get_home_dir(), FALSE);
	if (m.save)
		return save(&m, err);
	VP_TRY(catch_signals(&m, err));
	VP_TRY(check_options(&m, err));
	if (m.options.reach.dry_run)
		return vp_watch_print_plans(&m.options, &m.setup, err);
	VP_TRY(prepare_directories(&m, err));
	m.triggers = vp_triggers_new(&m.trigger_setup);
	m.metrics = vp_metrics_new();
	m.pprofs = m.pprof_directory ? vp_pprof_spool_new(m.pprof_directory) : NULL;
	m.recorder_setup.size = MIN(m.recorder_setup.size, vp_retention_largest_ring(m.directory));
	return run(&m, err);
}
