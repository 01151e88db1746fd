#include "host/session/watch.h"

#include "host/base/files.h"
#include "host/base/loop.h"

#include <malloc.h>
#include <signal.h>
#include <sys/signalfd.h>

#define POLL_INTERVAL (500 * VP_MS)
#define STARTING_POLL_INTERVAL (20 * VP_MS)
/* After an interval's end perf is flushed once more, and its samples are awaited for this long. */
#define FLUSH_DELAY (60 * VP_MS)
#define SAMPLES_WAIT (400 * VP_MS)
/* The readings of libvirt, disks and interfaces are awaited for this long. */
#define READINGS_WAIT (3 * VP_SECOND)
#define WINDOWS_KEPT (8 * VP_SECOND)
#define TIMEOUTS_IF_PERF_HANGS 2
#define LARGE_BLOCK (256 << 10)

struct vp_watch {
	struct vp_watch_setup setup;
	struct vp_watch_consumer consumer;
	struct vp_sampler *sampler;
	struct vp_fleet *fleet;
	struct vp_windows *maker; /* NULL until the first interval has begun */
	GPtrArray *windows;

	struct vp_buffer records;	      /* that belong to no window yet */
	struct vp_reading *opening, *closing; /* at both ends of the present interval */
	struct vp_counters *counters;
	uint64_t next_poll, next_flush, next_tick;
	uint64_t newest, complete_up_to; /* of the records' times */
	bool has_new_window;

	struct vp_handler *on_records, *on_time, *on_suspension;
	int suspensions; /* a signalfd, which is never read */
};

static sigset_t mask_suspension(int how)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGTSTP);
	pthread_sigmask(how, &set, NULL);
	return set;
}

static int begin(struct vp_watch *w, struct vp_error *err)
{
	w->maker = vp_windows_new(w->sampler, w->fleet, w->setup.gives_stacks);
	w->opening = vp_fleet_read_counters(w->fleet);
	vp_counters_add(w->counters, w->opening);
	w->next_tick = w->opening->time + w->setup.first_interval;
	VP_TRY(w->consumer.begin(w->consumer.context,
				 vp_reader_header(vp_sampler_header(w->sampler)),
				 vp_sampler_preamble(w->sampler), w->opening, err));
	return w->consumer.take_records(w->consumer.context, vp_buffer_cursor(&w->records), err);
}

static uint64_t time_of(const struct vp_watch *w, const struct vp_record *record)
{
	struct vp_header *header = vp_reader_header(vp_sampler_header(w->sampler));
	uint64_t time = vp_record_origin(vp_header_owner(header, record)->event, record).time;
	return time == VP_FOREVER ? 0 : time;
}

static int take_records(void *watch, uint64_t now, struct vp_error *err)
{
	struct vp_watch *w = watch;
	size_t before = w->records.len;
	VP_TRY(vp_sampler_take(w->sampler, VP_FOREVER, &w->records, err));
	if (!w->maker || w->records.len == before)
		return 0;
	struct vp_cursor taken = vp_cursor_over(w->records.data + before, w->records.len - before);
	VP_TRY(w->consumer.take_records(w->consumer.context, taken, err));
	for (struct vp_record record; vp_batch_next(&taken, &record);) {
		if (record.type == VP_RECORD_FINISHED_ROUND)
			w->complete_up_to = w->newest;
		else
			w->newest = MAX(w->newest, time_of(w, &record));
	}
	if (w->closing)
		vp_handler_set_time(w->on_time, now);
	return 0;
}

static uint64_t needed_from(const struct vp_watch *w)
{
	return w->windows->len ? ((struct vp_window *)w->windows->pdata[0])->span.from : 0;
}

static int poll_all(struct vp_watch *w, struct vp_error *err)
{
	VP_TRY(vp_sampler_check(w->sampler, TIMEOUTS_IF_PERF_HANGS * w->setup.options.timeout,
				err));
	vp_sampler_flush(w->sampler);
	VP_TRY(vp_fleet_poll(w->fleet, needed_from(w), err));
	VP_EACH(struct vp_window, window, w->windows)
		vp_windows_want_files(w->maker, window);
	w->next_poll = vp_now() + (w->maker ? POLL_INTERVAL : STARTING_POLL_INTERVAL);
	if (!w->maker && vp_sampler_header(w->sampler) && vp_fleet_is_known(w->fleet))
		VP_TRY(begin(w, err));
	return 0;
}

static int end_interval(struct vp_watch *w, struct vp_error *err)
{
	struct vp_window *window = NULL;
	vp_counters_add(w->counters, w->closing);
	VP_TRY(vp_windows_next(w->maker, &w->records,
			       (struct vp_span){ w->opening->time, w->closing->time }, w->counters,
			       &window, err));
	vp_reading_free(w->opening);
	w->opening = g_steal_pointer(&w->closing);
	while (w->windows->len > 1 &&
	       ((struct vp_window *)w->windows->pdata[0])->span.until + WINDOWS_KEPT <
		       window->span.until)
		g_ptr_array_remove_index(w->windows, 0);
	g_ptr_array_add(w->windows, window);
	vp_counters_prune(w->counters, window->span.from);
	vp_windows_want_files(w->maker, window);
	VP_TRY(w->consumer.end_interval(w->consumer.context, w->opening, err));
	w->has_new_window = true;
	return 1;
}

static int take_readings(struct vp_watch *w, struct vp_error *err)
{
	for (;;) {
		VP_AUTO(vp_reading_freep)
		struct vp_reading *reading = vp_poller_take(vp_fleet_poller(w->fleet));
		if (!reading)
			return 0;
		vp_counters_add(w->counters, reading);
		VP_TRY(w->consumer.take_reading(w->consumer.context, reading, err));
	}
}

static int do_what_is_due(void *watch, uint64_t now, struct vp_error *err)
{
	struct vp_watch *w = watch;
	if (w->maker && !w->closing && now >= w->next_tick) {
		w->closing = vp_fleet_read_counters(w->fleet);
		w->next_flush = now + FLUSH_DELAY;
		/* After a long stop it does not catch up in a burst. */
		w->next_tick = MAX(w->next_tick + w->setup.interval, now + w->setup.interval / 2);
		VP_TRY(w->consumer.close_interval(w->consumer.context, w->closing->time, err));
	}
	if (w->closing && now >= w->next_flush) {
		vp_sampler_flush(w->sampler);
		w->next_flush = VP_FOREVER;
	}
	if (now >= w->next_poll)
		VP_TRY(poll_all(w, err));
	vp_handler_set_time(w->on_time, w->maker ? MIN(w->next_poll, w->next_tick) : w->next_poll);
	VP_TRY(take_readings(w, err));
	if (!w->closing)
		return 0;
	uint64_t until = w->closing->time, given_up = MIN(until + SAMPLES_WAIT, w->next_tick);
	bool awaits_readings = vp_poller_is_pending(vp_fleet_poller(w->fleet)) &&
			       now < MIN(until + READINGS_WAIT, w->next_tick);
	if (!awaits_readings && (w->complete_up_to >= until || now >= given_up))
		return end_interval(w, err);
	vp_handler_set_time(w->on_time,
			    MIN(MIN(w->next_poll, w->next_flush),
				awaits_readings ? now + STARTING_POLL_INTERVAL : given_up));
	return 0;
}

static void suspend_if_asked(struct vp_watch *w)
{
	sigset_t pending;
	if (sigpending(&pending) < 0 || !sigismember(&pending, SIGTSTP))
		return;
	vp_fleet_leave(w->fleet);
	mask_suspension(SIG_UNBLOCK);
	mask_suspension(SIG_BLOCK);
}

static int end_step(void *watch, uint64_t now, struct vp_error *err)
{
	(void)watch, (void)now, (void)err;
	return 1;
}

int vp_watch_step(struct vp_watch *w, uint64_t deadline, struct vp_error *err)
{
	int r = vp_loop_run(deadline, err);
	/* The screen's next drawing would discard the signal. */
	suspend_if_asked(w);
	/* An interrupt also ends the reading of a window, which is no failure. */
	if (r < 0)
		return vp_interrupted() ? 0 : r;
	bool has_new_window = w->has_new_window;
	w->has_new_window = false;
	return has_new_window;
}

int vp_watch_start(const struct vp_watch_setup *setup, const struct vp_watch_consumer *consumer,
		   struct vp_watch **out, struct vp_error *err)
{
	VP_AUTO(vp_watch_freep) struct vp_watch *w = g_new0(struct vp_watch, 1);
	w->setup = *setup;
	w->consumer = *consumer;
	w->counters = vp_counters_new();
	/* The threads inherit the mask. */
	const sigset_t suspension = mask_suspension(SIG_BLOCK);
	w->suspensions = signalfd(-1, &suspension, SFD_CLOEXEC);
	w->windows = g_ptr_array_new_with_free_func((GDestroyNotify)vp_window_unref);
	vp_allow_many_descriptors();
	/* Each guest's kallsyms passes through large buffers. Left to itself, malloc soon takes
	 * those from the heap, where they leave holes for good. */
	mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK);
	VP_TRY(vp_sampler_start(setup->perf_argv, &w->sampler, err));
	w->fleet = vp_fleet_new(setup->targets, setup->check,
				&(struct vp_follower_setup){ .store = consumer->captures,
							     .options = setup->options,
							     .jit_interval = setup->interval / 2 });
	w->on_records = vp_handler_new(take_records, w);
	vp_handler_set_fd(w->on_records, vp_sampler_fd(w->sampler));
	w->on_time = vp_handler_new(do_what_is_due, w);
	vp_handler_set_time(w->on_time, 0);
	w->on_suspension = vp_handler_new(end_step, w);
	vp_handler_set_fd(w->on_suspension, w->suspensions);
	*out = g_steal_pointer(&w);
	return 0;
}

void vp_watch_free(struct vp_watch *w)
{
	if (!w)
		return;
	vp_handler_free(w->on_records);
	vp_handler_free(w->on_time);
	vp_handler_free(w->on_suspension);
	vp_closep(&w->suspensions);
	g_ptr_array_unref(w->windows);
	vp_windows_free(w->maker);
	vp_sampler_free(w->sampler);
	vp_fleet_free(w->fleet);
	vp_buffer_clear(&w->records);
	vp_reading_free(w->opening);
	vp_reading_free(w->closing);
	vp_counters_free(w->counters);
	g_free(w);
	mask_suspension(SIG_UNBLOCK);
}

uint64_t vp_watch_complete_up_to(const struct vp_watch *w)
{
	return w->complete_up_to;
}

const GPtrArray *vp_watch_windows(const struct vp_watch *w)
{
	return w->windows;
}

struct vp_window *vp_watch_latest(const struct vp_watch *w)
{
	return w->windows->len ? w->windows->pdata[w->windows->len - 1] : NULL;
}

struct vp_window *vp_watch_named(const struct vp_watch *w, uint32_t pid)
{
	const struct vp_guest *guest = vp_watch_guest(w, pid);
	uint64_t told = MIN(vp_now() - VP_TIME_FOR_NAMES,
			    guest ? vp_guest_info(guest)->known.until : VP_FOREVER);
	struct vp_window *found = NULL;
	VP_EACH(struct vp_window, window, w->windows)
		if (!found || window->span.until <= told)
			found = window;
	return found;
}

struct vp_stack_tree *vp_watch_stacks(struct vp_watch *w, const struct vp_window *window,
				      uint32_t pid)
{
	return vp_windows_stacks(w->maker, window, pid, needed_from(w));
}

struct vp_fleet *vp_watch_fleet(const struct vp_watch *w)
{
	return w->fleet;
}

const struct vp_guest *vp_watch_guest(const struct vp_watch *w, uint32_t pid)
{
	const struct vp_member *m = vp_fleet_find(w->fleet, pid);
	return m && m->follower ? vp_follower_guest(m->follower) : NULL;
}

enum vp_names vp_watch_names(const struct vp_watch *w, uint32_t pid)
{
	const struct vp_member *m = vp_fleet_find(w->fleet, pid);
	if (!m || !m->is_asked || !m->follower)
		return VP_NAMES_NOT_ASKED;
	if (vp_follower_has_ended(m->follower))
		return VP_NAMES_NONE;
	const struct vp_guest *guest = vp_follower_guest(m->follower);
	const struct vp_boot *boot = guest ? vp_guest_last_boot(guest) : NULL;
	if (!boot || vp_guest_info(guest)->known.until < needed_from(w))
		return VP_NAMES_COMING;
	if (vp_timeline_cpus(vp_boot_timeline(boot)) && !vp_boot_info(boot)->clock_has_stepped)
		return VP_NAMES_ALL;
	return vp_kernel_core(vp_boot_kernel(boot)) ? VP_NAMES_KERNEL : VP_NAMES_NONE;
}
