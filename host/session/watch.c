#include "host/session/watch.h"

#include "host/base/files.h"

#include <malloc.h>
#include <signal.h>
#include <sys/signalfd.h>

/* After an interval's close perf is flushed once more, and its samples are awaited for this long.
 */
#define FLUSH_DELAY (60 * VP_MS)
#define SAMPLES_WAIT (400 * VP_MS)
/* The readings of libvirt, disks and interfaces are awaited for this long. */
#define READINGS_WAIT (3 * VP_SECOND)
#define TIMEOUTS_IF_PERF_HANGS 2
#define LARGE_BLOCK (256 << 10)

struct vp_watch {
	struct vp_watch_setup setup;
	struct vp_watch_consumer consumer;
	struct vp_session *session;
	struct vp_intervals *maker; /* NULL until the first interval has begun */
	GPtrArray *intervals;
	bool has_new_interval;

	uint64_t began, next_close, next_flush; /* of the present interval */
	struct vp_reading *closing;		/* NULL until that has closed */
	struct vp_handler *on_time, *on_suspension;
	int suspensions; /* a signalfd, which is never read */
};

static uint64_t needed_from(const struct vp_watch *w)
{
	return w->intervals->len ? ((struct vp_interval *)w->intervals->pdata[0])->span.from : 0;
}

static int begin(void *watch, struct vp_event_stream *stream, struct vp_error *err)
{
	struct vp_watch *w = watch;
	VP_AUTO(vp_reading_freep)
	struct vp_reading *first = vp_session_read_counters(w->session, true);
	w->maker = vp_intervals_new(stream, first->time, w->setup.gives_stacks);
	w->began = first->time;
	w->next_close = first->time + w->setup.first_interval;
	vp_handler_set_time(w->on_time, w->next_close);
	VP_TRY(w->consumer.begin(w->consumer.context,
				 vp_perf_record_preamble(vp_session_perf(w->session)), first->time,
				 err));
	return w->consumer.take_reading(w->consumer.context, first, err);
}

static int take_records(void *watch, struct vp_cursor records, struct vp_error *err)
{
	struct vp_watch *w = watch;
	if (w->closing)
		vp_handler_wake(w->on_time);
	return w->consumer.take_records(w->consumer.context, records, err);
}

static int take_reading(void *watch, const struct vp_reading *reading, struct vp_error *err)
{
	struct vp_watch *w = watch;
	if (w->closing)
		vp_handler_wake(w->on_time);
	return w->consumer.take_reading(w->consumer.context, reading, err);
}

static int close_interval(struct vp_watch *w, uint64_t now, struct vp_error *err)
{
	w->closing = vp_session_read_counters(w->session, true);
	vp_intervals_close(w->maker, w->closing->time);
	w->next_flush = now + FLUSH_DELAY;
	/* After a long stop it does not catch up in a burst. */
	w->next_close = MAX(w->next_close + w->setup.interval, now + w->setup.interval / 2);
	return w->consumer.close_interval(w->consumer.context, w->closing->time, err);
}

static void search_for_unknown_vcpus(struct vp_fleet *fleet, const struct vp_times *times)
{
	uint32_t key = 0;
	VP_EACH(const struct vp_vm_times, seen, times->vms) {
		const struct vp_vm *vm = vp_fleet_vm(fleet, seen->vm->pid);
		VP_EACH(const struct vp_vcpu_times, vcpu, seen->vcpus)
			if (!vm || vp_vcpu_index_in(vm->vcpu_tids, vcpu->thread->tid) == VP_NO_CPU)
				key = MAX(key, vcpu->thread->tid);
	}
	if (key)
		vp_fleet_note_unknown_vcpus(fleet, key);
}

static GPtrArray *guests_that_ran(const struct vp_watch *w)
{
	GPtrArray *guests = g_ptr_array_new();
	VP_EACH(struct vp_guest, guest, vp_model_guests(vp_session_model(w->session))) {
		uint64_t stopped_at = vp_guest_info(guest)->stopped_at;
		if (!stopped_at || stopped_at > w->began)
			g_ptr_array_add(guests, guest);
	}
	return guests;
}

static int end_interval(struct vp_watch *w, struct vp_error *err)
{
	VP_AUTO(vp_reading_freep) struct vp_reading *last = g_steal_pointer(&w->closing);
	g_autoptr(GPtrArray) guests = guests_that_ran(w);
	uint64_t real_until = vp_clock_ns(CLOCK_REALTIME) - (vp_now() - last->time);
	struct vp_interval *interval = NULL;
	VP_TRY(vp_intervals_finish(w->maker, guests, vp_session_counters(w->session), real_until,
				   &interval, err));
	w->began = last->time;
	while (w->intervals->len > 1 &&
	       ((struct vp_interval *)w->intervals->pdata[0])->span.until + VP_INTERVALS_KEPT_FOR <
		       last->time)
		g_ptr_array_remove_index(w->intervals, 0);
	g_ptr_array_add(w->intervals, interval);
	w->has_new_interval = true;
	search_for_unknown_vcpus(vp_watch_fleet(w), interval->times);
	vp_session_prune(w->session, needed_from(w));
	VP_TRY(w->consumer.end_interval(w->consumer.context, last, err));
	return 1;
}

static int do_what_is_due(void *watch, uint64_t now, struct vp_error *err)
{
	struct vp_watch *w = watch;
	if (!w->closing && now >= w->next_close)
		VP_TRY(close_interval(w, now, err));
	vp_handler_set_time(w->on_time, w->next_close);
	if (!w->closing)
		return 0;
	if (now >= w->next_flush) {
		vp_perf_record_flush(vp_session_perf(w->session));
		w->next_flush = VP_FOREVER;
	}
	int lacks_readings = vp_session_take_readings(w->session, err);
	VP_TRY(lacks_readings);
	const struct vp_rounds *rounds = vp_event_stream_rounds(vp_session_stream(w->session));
	uint64_t wait = lacks_readings				   ? READINGS_WAIT
			: rounds->newest_before < w->closing->time ? SAMPLES_WAIT
								   : 0;
	uint64_t given_up = MIN(w->closing->time + wait, w->next_close);
	if (!wait || now >= given_up)
		return end_interval(w, err);
	vp_handler_set_time(w->on_time, MIN(w->next_flush, given_up));
	return 0;
}

static sigset_t mask_suspension(int how)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGTSTP);
	pthread_sigmask(how, &set, NULL);
	return set;
}

static int suspend_if_asked(struct vp_watch *w, struct vp_error *err)
{
	sigset_t pending;
	if (sigpending(&pending) < 0 || !sigismember(&pending, SIGTSTP))
		return 0;
	vp_handler_set_fd(w->on_suspension, -1);
	int r = vp_session_leave(w->session, err);
	mask_suspension(SIG_UNBLOCK);
	mask_suspension(SIG_BLOCK);
	vp_handler_set_fd(w->on_suspension, w->suspensions);
	return r;
}

static int end_step(void *watch, uint64_t now, struct vp_error *err)
{
	(void)watch, (void)now, (void)err;
	return 1;
}

int vp_watch_step(struct vp_watch *w, uint64_t deadline, struct vp_error *err)
{
	VP_TRY(vp_loop_run(deadline, err));
	/* The screen's next drawing would discard the signal. */
	VP_TRY(suspend_if_asked(w, err));
	bool has_new_interval = w->has_new_interval;
	w->has_new_interval = false;
	return has_new_interval;
}

int vp_watch_start(const struct vp_watch_setup *setup, const struct vp_watch_consumer *consumer,
		   struct vp_watch **out, struct vp_error *err)
{
	/* The threads inherit the mask. */
	const sigset_t suspension = mask_suspension(SIG_BLOCK);
	vp_allow_many_descriptors();
	/* Each guest's kallsyms passes through large buffers. Left to itself, malloc soon takes
	 * those from the heap, where they leave holes for good. */
	mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK);
	VP_AUTO(vp_watch_freep) struct vp_watch *w = g_new(struct vp_watch, 1);
	*w = (struct vp_watch){
		.setup = *setup,
		.consumer = *consumer,
		.session = vp_session_start(
			&(struct vp_session_setup){ .fleet = { .options = setup->options,
							       .targets = setup->targets,
							       .store = consumer->captures,
							       .check = setup->check },
						    .jit_interval = setup->interval / 2 }),
		.intervals = g_ptr_array_new_with_free_func((GDestroyNotify)vp_interval_unref),
		.on_time = vp_handler_new(do_what_is_due, w),
		.on_suspension = vp_handler_new(end_step, w),
		.suspensions = signalfd(-1, &suspension, SFD_CLOEXEC),
	};
	vp_handler_set_fd(w->on_suspension, w->suspensions);
	const struct vp_perf_launch launch = { .argv = setup->perf_argv,
					       .patience = TIMEOUTS_IF_PERF_HANGS *
							   setup->options.timeout };
	VP_TRY(vp_session_start_perf(w->session, &launch,
				     &(struct vp_session_consumer){ begin, take_records,
								    take_reading, w,
								    consumer->max_bytes, true },
				     err));
	*out = g_steal_pointer(&w);
	return 0;
}

void vp_watch_free(struct vp_watch *w)
{
	if (!w)
		return;
	vp_handler_free(w->on_time);
	vp_handler_free(w->on_suspension);
	vp_closep(&w->suspensions);
	g_ptr_array_unref(w->intervals);
	vp_intervals_free(w->maker);
	vp_session_free(w->session);
	vp_reading_free(w->closing);
	g_free(w);
	mask_suspension(SIG_UNBLOCK);
}

const GPtrArray *vp_watch_intervals(const struct vp_watch *w)
{
	return w->intervals;
}

struct vp_interval *vp_watch_latest(const struct vp_watch *w)
{
	return w->intervals->len ? w->intervals->pdata[w->intervals->len - 1] : NULL;
}

struct vp_interval *vp_watch_named(const struct vp_watch *w, uint32_t pid)
{
	const struct vp_guest *guest = vp_watch_guest(w, pid);
	uint64_t named_up_to = MIN(vp_now() - VP_TIME_FOR_NAMES,
				   guest ? vp_guest_info(guest)->known.until : VP_FOREVER);
	struct vp_interval *found = NULL;
	VP_EACH(struct vp_interval, interval, w->intervals)
		if (!found || interval->span.until <= named_up_to)
			found = interval;
	return found;
}

struct vp_stack_tree *vp_watch_stacks(struct vp_watch *w, const struct vp_interval *interval,
				      uint32_t pid)
{
	return vp_intervals_stacks(w->maker, interval, pid);
}

struct vp_session *vp_watch_session(const struct vp_watch *w)
{
	return w->session;
}

struct vp_fleet *vp_watch_fleet(const struct vp_watch *w)
{
	return vp_session_fleet(w->session);
}

const struct vp_guest *vp_watch_guest(const struct vp_watch *w, uint32_t pid)
{
	return vp_model_find(vp_session_model(w->session), pid);
}

enum vp_names vp_watch_names(const struct vp_watch *w, uint32_t pid)
{
	return vp_fleet_names(vp_watch_fleet(w), pid, needed_from(w));
}
