#include "host/session/watch.h"

#include "host/base/files.h"
#include "host/model/limits.h"

#include <malloc.h>
#include <poll.h>
#include <signal.h>

#define POLL_INTERVAL (500 * VP_MS)
#define STARTING_POLL_INTERVAL (20 * VP_MS)
/* After an interval's end perf is flushed once more, and its samples are awaited for this long. */
#define FLUSH_DELAY (60 * VP_MS)
#define SAMPLES_WAIT (400 * VP_MS)
/* A guest tells what ran, the file is asked for, and its symbols come: each in the next poll. */
#define TIME_FOR_NAMES (1500 * VP_MS)
#define WINDOWS_KEPT (8 * VP_SECOND)
/* A profile is made a moment after its last interval, and must still find its first. */
#define TIME_TO_SAVE (5 * VP_SECOND)
#define TIMEOUTS_IF_PERF_HANGS 2
#define LARGE_BLOCK (256 << 10)
#define SEGMENTS_A_KEEP 4
#define SEGMENTS_A_SIZE 16
/* A copy of the host's kallsyms takes some ten megabytes. */
#define SIZE_FOR_KALLSYMS (256U << 20)

struct vp_watch {
	struct vp_watch_setup setup;
	struct vp_ring *ring;
	struct vp_sampler *sampler;
	struct vp_fleet *fleet;
	struct vp_windows *maker; /* NULL until the first interval has begun */
	GPtrArray *windows;

	struct vp_buffer records;  /* that belong to no window yet */
	GArray *opening, *closing; /* the counters at both ends of the present interval */
	uint64_t next_poll, next_flush, next_tick;
	uint64_t newest, complete_up_to; /* of the records' times */
	uint64_t kept_for;
	bool said_size;

	/* The window maker learns the host's tasks at an interval's end. Once a segment has begun
	 * within the interval, these are ahead of it. */
	struct vp_host_tasks *tasks;
	struct vp_buffer unfed;
};

static void mask_suspension(int how)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGTSTP);
	pthread_sigmask(how, &set, NULL);
}

int vp_watch_start(const struct vp_watch_setup *setup, struct vp_watch **out, struct vp_error *err)
{
	VP_AUTO(vp_watch_freep) struct vp_watch *w = g_new0(struct vp_watch, 1);
	w->setup = *setup;
	w->kept_for = VP_FOREVER;
	/* The threads inherit this. */
	mask_suspension(SIG_BLOCK);
	w->windows = g_ptr_array_new_with_free_func((GDestroyNotify)vp_window_unref);
	vp_allow_many_descriptors();
	/* Each guest's kallsyms passes through large buffers. Left to itself, malloc soon takes
	 * those from the heap, where they leave holes for good. */
	mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK);
	VP_TRY(vp_ring_create(setup->ring, setup->keep, &w->ring, err));
	VP_TRY(vp_sampler_start(setup->perf_argv, &w->sampler, err));
	w->fleet = vp_fleet_new(setup->targets, setup->check,
				&(struct vp_follower_setup){ .ring = w->ring,
							     .options = setup->options,
							     .size = setup->size,
							     .jit_interval = setup->interval / 2 });
	*out = g_steal_pointer(&w);
	return 0;
}

void vp_watch_free(struct vp_watch *w)
{
	if (!w)
		return;
	g_ptr_array_unref(w->windows);
	vp_host_tasks_free(w->tasks);
	vp_buffer_clear(&w->unfed);
	vp_windows_free(w->maker);
	vp_sampler_free(w->sampler);
	vp_fleet_free(w->fleet);
	vp_ring_free(w->ring);
	vp_buffer_clear(&w->records);
	g_clear_pointer(&w->opening, g_array_unref);
	g_clear_pointer(&w->closing, g_array_unref);
	g_free(w);
	mask_suspension(SIG_UNBLOCK);
}

static int keep_host_kallsyms(struct vp_watch *w, struct vp_error *err)
{
	VP_AUTO_BUFFER text = { 0 };
	if (!w->setup.outlasts_host || w->setup.size < SIZE_FOR_KALLSYMS || geteuid() ||
	    vp_read_file("/proc/kallsyms", (size_t)VP_MAX_KALLSYMS_MIB << 20, &text) < 0)
		return 0;
	return vp_ring_put_file(w->ring, VP_RING_KALLSYMS, vp_buffer_cursor(&text), err);
}

static int begin(struct vp_watch *w, struct vp_error *err)
{
	w->maker = vp_windows_new(w->sampler, w->fleet, w->setup.gives_stacks);
	w->opening = vp_fleet_read_counters(w->fleet);
	w->next_tick = vp_reading_time(w->opening) + w->setup.first_interval;
	VP_TRY(vp_ring_put_file(w->ring, VP_RING_HEADER, vp_sampler_preamble(w->sampler), err));
	VP_TRY(vp_ring_begin_segment(w->ring, vp_reading_time(w->opening), vp_cursor_over(NULL, 0),
				     err));
	VP_TRY(vp_ring_put_reading(w->ring, w->opening, err));
	VP_TRY(vp_ring_put_records(w->ring, vp_buffer_cursor(&w->records), err));
	return keep_host_kallsyms(w, err);
}

uint64_t vp_watch_ring_bytes(const struct vp_watch *w)
{
	return vp_ring_bytes(w->ring) + vp_fleet_bytes(w->fleet);
}

void vp_watch_keep_for(struct vp_watch *w, uint64_t until)
{
	w->kept_for = until;
}

bool vp_watch_is_short(const struct vp_watch *w)
{
	return w->said_size;
}

uint64_t vp_watch_oldest(const struct vp_watch *w)
{
	return vp_ring_oldest(w->ring);
}

uint64_t vp_watch_kept(const struct vp_watch *w)
{
	return w->maker ? MIN(vp_now() - vp_ring_oldest(w->ring), w->setup.keep) : 0;
}

/* Time goes first. But a guest that floods its capture takes no more than half of the others'. */
static int keep_within_size(struct vp_watch *w, struct vp_error *err)
{
	const uint64_t size = w->setup.size;
	while (vp_watch_ring_bytes(w) > size) {
		VP_TRY(vp_fleet_compact(w->fleet, err));
		bool captures_are_large =
			vp_fleet_bytes(w->fleet) + vp_ring_retired_bytes(w->ring) > size / 2;
		uint64_t spared = captures_are_large ? w->setup.keep / 2 : 0;
		if (vp_watch_ring_bytes(w) <= size)
			break;
		if (vp_ring_drop_before(w->ring, vp_sub_sat(vp_now(), spared))) {
			if (!w->said_size && vp_watch_kept(w) < w->setup.keep)
				vp_warn("--size holds less time than --keep asks for; raise it, or "
					"lower the rate with -F");
			w->said_size |= vp_watch_kept(w) < w->setup.keep;
		} else if (captures_are_large) {
			vp_fleet_discard_largest(w->fleet);
		} else {
			break;
		}
	}
	return 0;
}

static uint64_t time_of(const struct vp_watch *w, const struct vp_record *record)
{
	struct vp_header *header = vp_reader_header(vp_sampler_header(w->sampler));
	uint64_t time = vp_record_origin(vp_header_owner(header, record)->event, record).time;
	return time == VP_FOREVER ? 0 : time;
}

/* Records that may still be overtaken by earlier ones go into the state as they are. */
static void put_present_state(struct vp_watch *w, struct vp_buffer *state)
{
	if (!w->tasks) {
		w->tasks = vp_host_tasks_new(vp_reader_header(vp_sampler_header(w->sampler)));
		vp_windows_put_state(w->maker, vp_buffer_cursor(&w->records), &w->unfed);
	}
	VP_AUTO_BUFFER settled = { 0 };
	struct vp_buffer later = { 0 };
	struct vp_cursor batch = vp_buffer_cursor(&w->unfed);
	for (struct vp_record record; vp_batch_next(&batch, &record);)
		if (record.type < VP_RECORD_FIRST_OF_TOOL && record.type != PERF_RECORD_SAMPLE)
			vp_buffer_put(time_of(w, &record) <= w->complete_up_to ? &settled : &later,
				      record.data, record.size);
	vp_buffer_clear(&w->unfed);
	w->unfed = later;
	vp_host_tasks_feed(w->tasks, vp_buffer_cursor(&settled));
	vp_host_tasks_put_all(w->tasks, state);
	vp_buffer_put(state, later.data, later.len);
}

/* Only whole segments can be deleted, so a full one must not wait for the interval's end. */
static int leave_full_segment(struct vp_watch *w, struct vp_error *err)
{
	VP_AUTO_BUFFER state = { 0 };
	put_present_state(w, &state);
	VP_TRY(vp_ring_begin_segment(w->ring, vp_now(), vp_buffer_cursor(&state), err));
	/* The last reading may go before the next comes. But readings have to stay in order. */
	g_autoptr(GArray) reading = w->closing ? NULL : vp_fleet_read_counters(w->fleet);
	if (reading)
		VP_TRY(vp_ring_put_reading(w->ring, reading, err));
	return keep_within_size(w, err);
}

static int take_records(struct vp_watch *w, struct vp_error *err)
{
	const uint64_t segment_size = w->setup.size / SEGMENTS_A_SIZE;
	size_t before = w->records.len;
	VP_TRY(vp_sampler_take(w->sampler, segment_size, &w->records, err));
	if (!w->maker || w->records.len == before)
		return 0;
	struct vp_cursor taken = vp_cursor_over(w->records.data + before, w->records.len - before);
	VP_TRY(vp_ring_put_records(w->ring, taken, err));
	if (w->tasks)
		vp_buffer_put(&w->unfed, taken.at, taken.left);
	for (struct vp_record record; vp_batch_next(&taken, &record);) {
		if (record.type == VP_RECORD_FINISHED_ROUND)
			w->complete_up_to = w->newest;
		else
			w->newest = MAX(w->newest, time_of(w, &record));
	}
	return vp_ring_segment_bytes(w->ring) >= segment_size ? leave_full_segment(w, err) : 0;
}

static uint64_t needed_from(const struct vp_watch *w)
{
	return w->windows->len ? ((struct vp_window *)w->windows->pdata[0])->span.from : 0;
}

static int poll_all(struct vp_watch *w, struct vp_error *err)
{
	vp_ring_beat(w->ring);
	VP_TRY(vp_sampler_check(w->sampler, TIMEOUTS_IF_PERF_HANGS * w->setup.options.timeout,
				err));
	vp_sampler_flush(w->sampler);
	VP_TRY(vp_fleet_poll(w->fleet, needed_from(w), err));
	VP_EACH(struct vp_window, window, w->windows)
		vp_windows_want_files(w->maker, window);
	w->next_poll = vp_now() + (w->maker ? POLL_INTERVAL : STARTING_POLL_INTERVAL);
	if (!w->maker && vp_sampler_header(w->sampler) && vp_fleet_is_known(w->fleet))
		VP_TRY(begin(w, err));
	return keep_within_size(w, err);
}

static int turn_ring(struct vp_watch *w, uint64_t now, struct vp_error *err)
{
	if (vp_sub_sat(now, vp_ring_newest(w->ring)) >= w->setup.keep / SEGMENTS_A_KEEP) {
		VP_AUTO_BUFFER state = { 0 };
		vp_windows_put_state(w->maker, vp_buffer_cursor(&w->records), &state);
		VP_TRY(vp_ring_begin_segment(w->ring, now, vp_buffer_cursor(&state), err));
	}
	while (vp_ring_drop_before(
		w->ring,
		vp_sub_sat(MIN(vp_sub_sat(now, TIME_TO_SAVE), w->kept_for), w->setup.keep)))
		continue;
	return vp_ring_put_reading(w->ring, w->opening, err);
}

static int end_interval(struct vp_watch *w, struct vp_error *err)
{
	struct vp_window *window = NULL;
	VP_TRY(vp_windows_next(w->maker, &w->records, w->opening, w->closing, &window, err));
	g_clear_pointer(&w->tasks, vp_host_tasks_free);
	vp_buffer_clear(&w->unfed);
	g_array_unref(w->opening);
	w->opening = g_steal_pointer(&w->closing);
	while (w->windows->len > 1 &&
	       ((struct vp_window *)w->windows->pdata[0])->span.until + WINDOWS_KEPT <
		       window->span.until)
		g_ptr_array_remove_index(w->windows, 0);
	g_ptr_array_add(w->windows, window);
	vp_windows_want_files(w->maker, window);
	VP_TRY(turn_ring(w, window->span.until, err));
	return 1;
}

/* Returns 1 if an interval has ended, and otherwise gives the time at which to come again. */
static int do_what_is_due(struct vp_watch *w, uint64_t *next, struct vp_error *err)
{
	uint64_t now = vp_now();
	if (w->maker && !w->closing && now >= w->next_tick) {
		w->closing = vp_fleet_read_counters(w->fleet);
		w->next_flush = now + FLUSH_DELAY;
		/* After a long stop it does not catch up in a burst. */
		w->next_tick = MAX(w->next_tick + w->setup.interval, now + w->setup.interval / 2);
	}
	if (w->closing && now >= w->next_flush) {
		vp_sampler_flush(w->sampler);
		w->next_flush = VP_FOREVER;
	}
	if (now >= w->next_poll)
		VP_TRY(poll_all(w, err));
	*next = w->maker ? MIN(w->next_poll, w->next_tick) : w->next_poll;
	if (!w->closing)
		return 0;
	uint64_t until = vp_reading_time(w->closing),
		 given_up = MIN(until + SAMPLES_WAIT, w->next_tick);
	if (w->complete_up_to >= until || now >= given_up)
		return end_interval(w, err);
	*next = MIN(w->next_poll, MIN(w->next_flush, given_up));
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

int vp_watch_step(struct vp_watch *w, int fd, uint64_t deadline, struct vp_error *err)
{
	for (uint64_t next = 0; !vp_interrupted();) {
		int r = do_what_is_due(w, &next, err);
		suspend_if_asked(w);
		/* An interrupt also ends the reading of a window, which is no failure. */
		if (r != 0)
			return r == -EINTR ? 0 : r;
		struct pollfd fds[] = { { .fd = vp_sampler_fd(w->sampler), .events = POLLIN },
					{ .fd = fd, .events = POLLIN } };
		uint64_t wait = vp_sub_sat(MIN(next, deadline), vp_now());
		int ready = poll(fds, VP_COUNT(fds), (int)((wait + VP_MS - 1) / VP_MS));
		r = ready > 0 && fds[0].revents ? take_records(w, err) : 0;
		if (r < 0)
			return vp_interrupted() ? 0 : r;
		if (ready < 0 || fds[1].revents || vp_now() >= deadline)
			break;
	}
	/* The screen's next drawing would discard the signal. */
	suspend_if_asked(w);
	return 0;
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
	uint64_t told = MIN(vp_now() - TIME_FOR_NAMES,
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

const struct vp_fleet *vp_watch_fleet(const struct vp_watch *w)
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
	if (vp_timeline_cpus(vp_boot_timeline(boot)) && !vp_boot_info(boot)->has_leapt)
		return VP_NAMES_ALL;
	return vp_kernel_core(vp_boot_kernel(boot)) ? VP_NAMES_KERNEL : VP_NAMES_NONE;
}
