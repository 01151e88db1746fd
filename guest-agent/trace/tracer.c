#include "guest-agent/trace/tracer.h"

#include "common/io.h"
#include "guest-agent/base/sysfs.h"
#include "guest-agent/kernel/cpus.h"
#include "guest-agent/trace/stacks.h"
#include "guest-agent/trace/switches.h"
#include "guest-agent/trace/tasks.h"

#include <fcntl.h>
#include <stdlib.h>

#define ONLINE_CPUS "/sys/devices/system/cpu/online"
#define RINGS_PER_CPU 3
#define RING_MEMORY (6U << 20) /* for each kind, over all CPUs */
#define LARGEST_RING (2U << 20)
#define SMALLEST_RING (64U << 10)
#define RESCAN_INTERVAL VP_SECOND
#define SINGLE_SCANS_AT_ONCE 16
/* Every record wakes the agent, so that it can open a file before its process ends. While the
 * records bring no new file, the agent reads them in batches instead. */
#define BATCH_INTERVAL (20 * VP_MS)
#define ALERT_AFTER_LOOKUP (50 * VP_MS)
#define IDLE_DIVISOR 20 /* a guest is idle while its CPUs together use less than so much of one */
/* A JIT can flood the agent with records that add nothing, so even an alert agent reads in short
 * batches. */
#define ALERT_BATCH_INTERVAL (2 * VP_MS)
#define RECORDS_BEFORE_BATCHING 64

struct traced_cpu {
	struct vp_perf_ring sideband;
	struct vp_switches switches;
};

/* A sideband record that waits in `bodies`. */
struct queued {
	uint64_t time;
	uint32_t offset, type;
	uint16_t len, misc;
};

struct vp_tracer {
	struct vp_tracer_options options;
	uint32_t cpu_count;
	struct traced_cpu *cpus;
	struct pollfd *poll_set;
	int online_fd;
	char online[256];
	bool sees_bpf, dropped, reported_cut;
	struct vp_task_tracker *tasks; /* NULL if only the kernel's code is followed */
	struct vp_buffer queue, bodies, events;
	uint64_t queued_until;
	uint64_t complete_until; /* no task event before this time is missing from `events` */
	uint64_t rescan_at;	 /* 0 if none is needed */
	uint64_t batch_at;	 /* 0 while every record is taken in at once */
	uint64_t judged_at;	 /* when `is_idle` was */
	bool is_idle, had_records;
	uint64_t looked_up_at, period_began, period_records, period_repeats;
	struct vp_stack_sampler *stacks; /* NULL if none are wanted */
};

static int open_sideband(struct vp_tracer *t, int number, size_t size)
{
	struct perf_event_attr attr = vp_perf_ring_attr(PERF_COUNT_SW_DUMMY);
	attr.wakeup_watermark = 1;
	attr.ksymbol = 1;
	/* attr.build_id is not set: many kernels leave its flag in the records of other perf
	 * sessions, which then take a device and inode for a build-id. */
	if (t->options.files)
		attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = 1;
	struct vp_perf_ring *ring = &t->cpus[number].sideband;
	int r = vp_perf_ring_open(ring, &attr, number, size);
	t->sees_bpf |= r == 0;
	attr.ksymbol = 0; /* since Linux 5.1 */
	return r == -EINVAL ? vp_perf_ring_open(ring, &attr, number, size) : r;
}

static void close_cpus(struct vp_tracer *t)
{
	for (struct traced_cpu *cpu = t->cpus; cpu < t->cpus + t->cpu_count; cpu++) {
		vp_perf_ring_close(&cpu->sideband);
		vp_switches_close(&cpu->switches);
	}
}

/* Returns true if the list of online CPUs has changed. */
static bool read_online(struct vp_tracer *t)
{
	char online[sizeof(t->online)] = "";
	if (pread(t->online_fd, online, sizeof(online) - 1, 0) < 0 || !strcmp(online, t->online))
		return false;
	memcpy(t->online, online, sizeof(online));
	return true;
}

static int open_cpus(struct vp_tracer *t)
{
	free(t->cpus);
	free(t->poll_set);
	t->cpu_count = vp_cpu_count();
	t->cpus = vp_alloc(t->cpu_count * sizeof(*t->cpus));
	t->poll_set = vp_alloc((VP_TRACER_FREE_SLOTS + RINGS_PER_CPU * (size_t)t->cpu_count) *
			       sizeof(*t->poll_set));
	for (struct traced_cpu *cpu = t->cpus; cpu < t->cpus + t->cpu_count; cpu++)
		cpu->sideband.fd = cpu->switches.ring.fd = -1;
	size_t size = LARGEST_RING;
	while (size > SMALLEST_RING && size * t->cpu_count > RING_MEMORY)
		size /= 2;
	for (int number = 0; number < (int)t->cpu_count; number++) {
		struct traced_cpu *cpu = &t->cpus[number];
		int r = open_sideband(t, number, size);
		if (r == -ENODEV)
			continue; /* offline */
		VP_TRY(r);
		if (t->options.files)
			VP_TRY(vp_switches_open(&cpu->switches, number, size));
	}
	return t->stacks ? vp_stack_sampler_open(t->stacks, t->cpu_count) : 0;
}

int vp_tracer_new(const struct vp_tracer_options *options, struct vp_tracer **out)
{
	struct vp_tracer *t = vp_alloc(sizeof(*t));
	*t = (struct vp_tracer){ .options = *options,
				 .online_fd = open(ONLINE_CPUS, O_RDONLY | O_CLOEXEC),
				 .complete_until = vp_now(),
				 .rescan_at = 1 };
	t->tasks = options->files ? vp_task_tracker_new(options->files, &t->events) : NULL;
	if (t->tasks && options->stack_period)
		t->stacks = vp_stack_sampler_new(options->port, t->tasks, options->stack_period,
						 options->cost);
	read_online(t);
	int r = open_cpus(t);
	if (r < 0)
		vp_tracer_free(t);
	else
		*out = t;
	return r;
}

void vp_tracer_free(struct vp_tracer *t)
{
	if (!t)
		return;
	close_cpus(t);
	vp_closep(&t->online_fd);
	vp_stack_sampler_free(t->stacks);
	vp_task_tracker_free(t->tasks);
	vp_buffer_clear(&t->queue);
	vp_buffer_clear(&t->bodies);
	vp_buffer_clear(&t->events);
	free(t->cpus);
	free(t->poll_set);
	free(t);
}

bool vp_tracer_sees_bpf(const struct vp_tracer *t)
{
	return t && t->sees_bpf;
}

struct pollfd *vp_tracer_poll_set(struct vp_tracer *t, size_t *count, uint64_t *deadline)
{
	struct pollfd *slot = t->poll_set + VP_TRACER_FREE_SLOTS;
	for (const struct traced_cpu *cpu = t->cpus; cpu < t->cpus + t->cpu_count; cpu++) {
		*slot++ = (struct pollfd){ .fd = cpu->switches.ring.fd, .events = POLLIN };
		*slot++ = (struct pollfd){ .fd = vp_stack_sampler_fd(t->stacks,
								     (uint32_t)(cpu - t->cpus)),
					   .events = POLLIN };
		*slot++ = (struct pollfd){ .fd = t->batch_at ? -1 : cpu->sideband.fd,
					   .events = POLLIN };
	}
	*count = (size_t)(slot - t->poll_set);
	if (t->batch_at && t->batch_at < *deadline)
		*deadline = t->batch_at;
	return t->poll_set;
}

/* A record from after the start of this round stays, since its cause may be in a ring that has
 * been read already. */
static bool enqueue(const struct vp_perf_ring_record *record, void *context)
{
	struct vp_tracer *t = context;
	if (record->body.left < sizeof(uint64_t))
		return true;
	/* Another session's build_id can leave its flag in the agent's records too. */
	const struct queued queued = {
		vp_load64(record->body.at + record->body.left - sizeof(uint64_t)),
		(uint32_t)t->bodies.len, record->type, (uint16_t)record->body.left,
		record->type == PERF_RECORD_MMAP2
			? (uint16_t)(record->misc & ~PERF_RECORD_MISC_MMAP_BUILD_ID)
			: record->misc
	};
	if (queued.time > t->queued_until)
		return false;
	t->dropped |= t->bodies.len > RING_MEMORY;
	if (!t->dropped) {
		vp_buffer_put(&t->queue, &queued, sizeof(queued));
		vp_buffer_put(&t->bodies, record->body.at, record->body.left);
	}
	return true;
}

static void fill_queue(struct vp_tracer *t)
{
	t->queued_until = vp_now();
	for (struct traced_cpu *cpu = t->cpus; cpu < t->cpus + t->cpu_count; cpu++) {
		bool was_full;
		t->options.cost->lost_records +=
			vp_perf_ring_drain(&cpu->sideband, enqueue, t, &was_full);
		t->dropped |= was_full;
	}
}

static void start_over(struct vp_tracer *t)
{
	vp_task_event_encode(
		&(struct vp_task_event){ .kind = VP_TASK_RESET, .time = t->complete_until },
		&t->events);
	if (t->tasks)
		vp_task_tracker_reset(t->tasks);
	/* The scan is delayed, or a guest that keeps overflowing the rings would be scanned without
	 * end. */
	if (!t->rescan_at)
		t->rescan_at = vp_now() + RESCAN_INTERVAL;
}

static int by_time(const void *left, const void *right)
{
	const struct queued *a = left, *b = right;
	if (a->time != b->time)
		return a->time < b->time ? -1 : 1;
	return (a->offset > b->offset) - (a->offset < b->offset);
}

static void apply(struct vp_tracer *t, const struct queued *record, const uint8_t *bodies)
{
	struct vp_task_event event;
	struct vp_file_identity identity;
	if (!vp_sideband_parse(record->type, record->misc,
			       vp_cursor_over(bodies + record->offset, record->len), &event,
			       &identity))
		return;
	event.time = record->time;
	vp_stack_sampler_take_until(t->stacks, event.time);
	size_t before = t->events.len;
	if (!t->tasks)
		vp_task_event_encode(&event, &t->events);
	else if (vp_task_tracker_apply(t->tasks, &event, &identity))
		t->looked_up_at = vp_now();
	else
		t->period_repeats += t->events.len == before;
}

static void choose_pace(struct vp_tracer *t, size_t records, uint64_t now)
{
	if (now - t->period_began > 5 * BATCH_INTERVAL) {
		t->period_began = now;
		t->period_repeats = t->period_repeats >= 2UL * RECORDS_BEFORE_BATCHING
					    ? RECORDS_BEFORE_BATCHING
					    : 0;
		t->period_records = t->batch_at && records ? RECORDS_BEFORE_BATCHING : 0;
	}
	t->period_records += records;
	bool batches = t->period_records >= RECORDS_BEFORE_BATCHING &&
		       now > t->looked_up_at + ALERT_AFTER_LOOKUP;
	t->batch_at = batches					     ? now + BATCH_INTERVAL
		      : t->period_repeats >= RECORDS_BEFORE_BATCHING ? now + ALERT_BATCH_INTERVAL
								     : 0;
}

static void take_in_sideband(struct vp_tracer *t)
{
	fill_queue(t);
	/* With one exec missing, the events around it would give a process another program's names.
	 */
	if (t->dropped) {
		fill_queue(t);
		t->queue.len = t->bodies.len = 0;
		start_over(t);
		t->dropped = false;
	}
	/* The queue fills anew while a lookup waits. */
	VP_AUTO_BUFFER queue = t->queue;
	VP_AUTO_BUFFER bodies = t->bodies;
	t->queue = t->bodies = (struct vp_buffer){ 0 };
	uint64_t until = t->queued_until;
	struct queued *records = (void *)queue.data;
	size_t count = queue.len / sizeof(*records);
	if (count)
		qsort(records, count, sizeof(*records), by_time);
	for (size_t i = 0; i < count; i++)
		apply(t, &records[i], bodies.data);
	if (t->tasks)
		vp_task_tracker_end_batch(t->tasks);
	t->had_records |= count > 0;
	vp_stack_sampler_take_until(t->stacks, until);
	t->complete_until = until;
	choose_pace(t, count, vp_now());
	if (t->queue.len)
		t->batch_at = until;
}

/* Cuts between events, so that no message exceeds a frame. */
static void send_events(struct vp_tracer *t)
{
	struct vp_cursor c = vp_buffer_cursor(&t->events);
	while (c.left) {
		const uint8_t *start = c.at;
		if (c.left <= VP_CHUNK_SIZE)
			vp_cursor_bytes(&c, c.left);
		for (struct vp_task_event event; c.left && (size_t)(c.at - start) < VP_CHUNK_SIZE;)
			vp_task_event_decode(&c, &event);
		vp_port_send(t->options.port, VP_MSG_TASKS, start, (size_t)(c.at - start));
	}
	t->events.len = 0;
}

static void send_rings(struct vp_tracer *t, bool everything)
{
	struct vp_agent_cost *cost = t->options.cost;
	if (everything || t->events.len > VP_CHUNK_SIZE / 4)
		send_events(t);
	const struct pollfd *slot = t->poll_set + VP_TRACER_FREE_SLOTS;
	for (struct traced_cpu *cpu = t->cpus; cpu < t->cpus + t->cpu_count;
	     cpu++, slot += RINGS_PER_CPU) {
		if (everything || slot[0].revents || cpu->switches.probing)
			cost->lost_records += vp_switches_send(&cpu->switches, t->options.port);
		cost->switches += cpu->switches.count;
		cpu->switches.count = 0;
	}
}

static bool stack_ring_is_filling(const struct vp_tracer *t)
{
	for (size_t cpu = 0; cpu < t->cpu_count; cpu++)
		if (t->poll_set[VP_TRACER_FREE_SLOTS + cpu * RINGS_PER_CPU + 1].revents)
			return true;
	return false;
}

void vp_tracer_serve(struct vp_tracer *t)
{
	/* A stack needs the maps of its time, so it is taken in along with the sideband. */
	bool has_stacks = stack_ring_is_filling(t);
	if (has_stacks)
		vp_stack_sampler_send(t->stacks, false);
	if (has_stacks || vp_now() >= t->batch_at)
		take_in_sideband(t);
	send_rings(t, false);
}

void vp_tracer_flush(struct vp_tracer *t)
{
	take_in_sideband(t);
	send_rings(t, true);
}

void vp_tracer_keep_flowing(struct vp_tracer *t)
{
	fill_queue(t);
	send_rings(t, true);
}

void vp_tracer_probe(struct vp_tracer *t)
{
	for (struct traced_cpu *cpu = t->cpus; cpu < t->cpus + t->cpu_count; cpu++)
		vp_switches_probe(&cpu->switches);
	if (t->stacks)
		vp_stack_sampler_enable(t->stacks);
}

uint64_t vp_tracer_sent_until(const struct vp_tracer *t, uint64_t now)
{
	uint64_t oldest = vp_stack_sampler_oldest_unsent(t ? t->stacks : NULL);
	uint64_t final = t && t->tasks ? vp_task_tracker_final_until(t->tasks) : now;
	oldest = oldest < final ? oldest : final;
	return oldest < now ? oldest : now;
}

static void scan_process(struct vp_tracer *t, uint32_t pid)
{
	take_in_sideband(t);
	vp_task_tracker_scan(t->tasks, pid);
	if (vp_task_tracker_take_cut(t->tasks) && !t->reported_cut) {
		vp_port_notice(t->options.port,
			       "some processes, such as %u, have more maps than the agent lists, "
			       "so the code at their highest addresses stays unnamed",
			       pid);
		t->reported_cut = true;
	}
}

static void scan_what_is_missing(struct vp_tracer *t)
{
	uint32_t pid;
	for (int i = 0;
	     i < SINGLE_SCANS_AT_ONCE && (pid = vp_task_tracker_next_to_scan(t->tasks, vp_now()));
	     i++)
		scan_process(t, pid);
}

void vp_tracer_judge_idleness(struct vp_tracer *t)
{
	uint64_t now = vp_now(), busy = 0;
	for (struct traced_cpu *cpu = t->cpus; cpu < t->cpus + t->cpu_count; cpu++)
		busy += vp_switches_take_busy(&cpu->switches, now);
	t->is_idle = !t->had_records && busy < (now - t->judged_at) / IDLE_DIVISOR;
	t->had_records = false;
	t->judged_at = now;
}

bool vp_tracer_is_idle(const struct vp_tracer *t)
{
	return t && t->tasks && !t->stacks && !t->rescan_at && t->is_idle && !t->had_records;
}

void vp_tracer_review(struct vp_tracer *t, bool last)
{
	take_in_sideband(t);
	/* The events of a CPU stay dead once it has been offline. */
	if (read_online(t)) {
		send_rings(t, true);
		close_cpus(t);
		start_over(t);
		vp_cpus_send(t->options.port);
		int r = open_cpus(t);
		if (r < 0) {
			close_cpus(t);
			vp_port_notice(t->options.port,
				       "the guest has no usable perf events (%s) since its CPUs "
				       "changed, so only its kernel is named",
				       strerror(-r));
		}
		vp_tracer_probe(t);
	}
	if (t->tasks && !last && !t->rescan_at)
		scan_what_is_missing(t);
	if (t->tasks)
		vp_task_tracker_check_jits(t->tasks, last);
	vp_stack_sampler_send(t->stacks, last);
	vp_stack_sampler_review(t->stacks);
}

bool vp_tracer_scan(struct vp_tracer *t, void (*progress)(void *context, uint64_t done),
		    void *context)
{
	if (!t->rescan_at || vp_now() < t->rescan_at)
		return false;
	t->rescan_at = 0;
	VP_AUTO(vp_closedirp) DIR *processes = t->tasks ? opendir("/proc") : NULL;
	uint64_t done = 0;
	for (const struct dirent *entry; processes && (entry = readdir(processes));) {
		if (!vp_pid_of_entry(entry->d_name))
			continue;
		scan_process(t, vp_pid_of_entry(entry->d_name));
		progress(context, ++done);
	}
	return true;
}
