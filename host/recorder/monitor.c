#include "host/recorder/monitor.h"

#include "host/base/loop.h"
#include "host/recorder/exports.h"
#include "host/recorder/retention.h"

#include <signal.h>
#include <sys/signalfd.h>

#define PROGRESS_SHOWN (60 * VP_SECOND)
#define POLL_INTERVAL (500 * VP_MS)

struct monitor {
	struct vp_monitor_setup setup;
	const char *directory, *ring;
	struct vp_triggers *triggers;
	struct vp_recorder *recorder;
	struct vp_watch *watch;	       /* the recorder's */
	struct vp_pprof_spool *pprofs; /* NULL without a directory for them */
	int signals;
	uint64_t pprof_up_to;
	bool metrics_fail, pprofs_fail;
};

static void clear_monitor(struct monitor *m)
{
	vp_triggers_free(m->triggers);
	vp_pprof_spool_free(m->pprofs);
	vp_closep(&m->signals);
}

static int make_directory(const char *path, int mode, struct vp_error *err)
{
	if (g_mkdir_with_parents(path, mode) < 0 || access(path, W_OK | X_OK) < 0)
		return vp_error_errno(err, "cannot write to %s", path);
	return 0;
}

static int prepare_directories(const struct monitor *m, struct vp_error *err)
{
	if (m->setup.metrics_path)
		VP_TRY(vp_metrics_file_check(m->setup.metrics_path, err));
	if (m->setup.pprof_directory)
		VP_TRY(make_directory(m->setup.pprof_directory, 0750, err));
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
	vp_retention_prune(m->directory, m->setup.triggers.profiles_size);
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
	m->setup.hooks.format_metrics(m->setup.hooks.context, m->recorder,
				      vp_triggers_profiles(m->triggers), text);
	go_on_after(vp_metrics_file_write(m->setup.metrics_path, text, &why), &why,
		    &m->metrics_fail);
}

static int write_pprof(struct monitor *m, const struct vp_interval *interval, struct vp_error *err)
{
	VP_AUTO_BUFFER bytes = { 0 };
	m->setup.hooks.format_pprof(m->setup.hooks.context, m->watch, interval, &bytes);
	uint64_t began = interval->real_until - (interval->span.until - interval->span.from);
	return vp_pprof_spool_add(m->pprofs, began, &bytes, err);
}

/* Returns the time up to which samples have their names, or cannot wait for them any longer. A
 * file is only asked for once the watermark has passed its sample, so that takes its time too. */
static uint64_t named_up_to(const struct monitor *m, uint64_t now)
{
	uint64_t watermark = vp_sub_sat(now, VP_TIME_FOR_NAMES);
	VP_EACH(const struct vp_guest, guest,
		vp_model_guests(vp_session_model(vp_watch_session(m->watch))))
		watermark = MIN(watermark, vp_guest_info(guest)->known.until);
	return MAX(vp_sub_sat(watermark, VP_TIME_FOR_NAMES),
		   vp_sub_sat(now, VP_INTERVALS_KEPT_FOR - 2 * POLL_INTERVAL));
}

/* `waiting` holds the intervals without a file, since a slow step may drop them from the watch. */
static void write_pprofs(struct monitor *m, GPtrArray *waiting, uint64_t ended_by)
{
	struct vp_error why;
	VP_EACH(struct vp_interval, interval, vp_watch_intervals(m->watch)) {
		if (!m->setup.pprof_directory || interval->span.until <= m->pprof_up_to)
			continue;
		m->pprof_up_to = interval->span.until;
		g_ptr_array_add(waiting, vp_interval_ref(interval));
	}
	while (waiting->len && ((struct vp_interval *)waiting->pdata[0])->span.until <= ended_by) {
		go_on_after(write_pprof(m, waiting->pdata[0], &why), &why, &m->pprofs_fail);
		g_ptr_array_remove_index(waiting, 0);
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
	g_autoptr(GPtrArray) waiting =
		g_ptr_array_new_with_free_func((GDestroyNotify)vp_interval_unref);
	for (uint64_t began = vp_now(); !vp_interrupted();) {
		int has_interval = vp_watch_step(m->watch, vp_now() + POLL_INTERVAL, err);
		VP_TRY(has_interval);
		/* A guest that never answers must not fill the journal. */
		if (vp_now() - began > PROGRESS_SHOWN)
			m->setup.hooks.end_progress();
		if (has_interval && vp_watch_intervals(m->watch)->len == 1)
			vp_note("recording into %s; SIGUSR2 to process %d writes a profile",
				m->directory, getpid());
		if (has_interval)
			vp_triggers_check(m->triggers, m->recorder);
		vp_triggers_poll(m->triggers, m->recorder);
		if (has_interval && m->setup.metrics_path)
			write_metrics(m);
		write_pprofs(m, waiting, named_up_to(m, vp_now()));
	}
	vp_forget_interrupts();
	write_pprofs(m, waiting, VP_FOREVER);
	return 0;
}

static int start(struct monitor *m, struct vp_error *err)
{
	if (vp_ring_state_at(m->ring) != VP_RING_LIVE) {
		vp_retention_sweep(m->directory);
		VP_TRY(recover(m, err));
		vp_retention_make_room(m->directory, 0);
	}
	int r = vp_recorder_start(&m->setup.recorder, &m->setup.watch, &m->recorder, err);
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
	if (m->setup.metrics_path && has_worked)
		vp_metrics_file_remove(m->setup.metrics_path);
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
		m->setup.watch.check.run = NULL;
	}
}

static sigset_t trigger_signals(void)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGUSR2);
	return set;
}

void vp_monitor_block_signal(void)
{
	const sigset_t set = trigger_signals();
	sigprocmask(SIG_BLOCK, &set, NULL);
}

int vp_monitor_run(const struct vp_monitor_setup *setup, struct vp_error *err)
{
	const sigset_t set = trigger_signals();
	VP_AUTO(clear_monitor)
	struct monitor m = { .setup = *setup,
			     .directory = setup->triggers.directory,
			     .ring = setup->recorder.ring,
			     .signals = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC) };
	if (m.signals < 0)
		return vp_error_errno(err, "cannot wait for SIGUSR2");
	VP_TRY(prepare_directories(&m, err));
	m.setup.recorder.size = MIN(setup->recorder.size, vp_retention_largest_ring(m.directory));
	m.setup.triggers.watch = &m.setup.watch;
	m.setup.triggers.recorder = &m.setup.recorder;
	m.triggers = vp_triggers_new(&m.setup.triggers);
	m.pprofs = setup->pprof_directory ? vp_pprof_spool_new(setup->pprof_directory) : NULL;
	return run(&m, err);
}
