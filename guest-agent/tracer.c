#include "guest-agent/tracer.h"

#include "common/io.h"
#include "guest-agent/proc_scan.h"
#include "guest-agent/stacks.h"
#include "guest-agent/switches.h"
#include "guest-agent/sysfs.h"

#include <stdlib.h>

#define ONLINE_CPUS "/sys/devices/system/cpu/online"
#define RINGS_PER_CPU 3
#define RING_MEMORY (6U << 20) /* for each kind, over all CPUs */
#define LARGEST_RING (2U << 20)
#define SMALLEST_RING (64U << 10)
#define RESCAN_INTERVAL VP_SECOND

struct cpu {
	struct vp_ring sideband, stacks;
	struct vp_switches switches;
};

struct vp_tracer {
	struct vp_tracer_options options;
	uint32_t cpu_count;
	struct cpu *cpus;
	struct pollfd *poll_set;
	char online[256];
	bool sees_bpf, dropped;
	struct vp_buffer events;
	uint64_t complete_until; /* no task event before this time is missing */
	uint64_t rescan_at;	 /* 0 if none is needed */
};

uint32_t vp_cpu_count(void)
{
	/* The highest number that is present, as in "0-3,8-11". */
	char list[256];
	vp_read_small(list, sizeof(list), "/sys/devices/system/cpu/present");
	const char *last = list + strlen(list);
	while (last > list && last[-1] >= '0' && last[-1] <= '9')
		last--;
	return *last ? (uint32_t)strtoul(last, NULL, 10) + 1
		     : (uint32_t)sysconf(_SC_NPROCESSORS_CONF);
}

static int open_sideband(struct vp_tracer *t, int number, size_t size)
{
	struct perf_event_attr attr = vp_ring_attr(PERF_COUNT_SW_DUMMY);
	/* Woken for each record, to get hold of a file before its process ends. */
	attr.wakeup_watermark = 1;
	attr.ksymbol = 1;
	if (t->options.files)
		attr.mmap = attr.mmap2 = attr.comm = attr.comm_exec = attr.task = attr.build_id = 1;
	struct vp_ring *ring = &t->cpus[number].sideband;
	int r = vp_ring_open(ring, &attr, number, size);
	attr.build_id = 0; /* since Linux 5.12 */
	r = r == -EINVAL ? vp_ring_open(ring, &attr, number, size) : r;
	t->sees_bpf |= r == 0;
	attr.ksymbol = 0; /* since Linux 5.1 */
	return r == -EINVAL ? vp_ring_open(ring, &attr, number, size) : r;
}

static void close_cpus(struct vp_tracer *t)
{
	for (struct cpu *cpu = t->cpus; cpu < t->cpus + t->cpu_count; cpu++) {
		vp_ring_close(&cpu->sideband);
		vp_ring_close(&cpu->stacks);
		vp_switches_close(&cpu->switches);
	}
}

static int open_cpus(struct vp_tracer *t)
{
	size_t size = LARGEST_RING;
	while (size > SMALLEST_RING && size * t->cpu_count > RING_MEMORY)
		size /= 2;
	vp_read_small(t->online, sizeof(t->online), ONLINE_CPUS);
	for (int number = 0; number < (int)t->cpu_count; number++) {
		struct cpu *cpu = &t->cpus[number];
		int r = open_sideband(t, number, size);
		if (r == -ENODEV)
			continue; /* offline */
		VP_TRY(r);
		if (t->options.files)
			VP_TRY(vp_switches_open(&cpu->switches, number, size));
		if (t->options.stack_period)
			VP_TRY(vp_stacks_open(&cpu->stacks, number, size, t->options.stack_period));
	}
	return 0;
}

int vp_tracer_new(const struct vp_tracer_options *options, struct vp_tracer **out)
{
	struct vp_tracer *t = vp_alloc(sizeof(*t));
	*t = (struct vp_tracer){ .options = *options,
				 .cpu_count = vp_cpu_count(),
				 .complete_until = vp_now(),
				 .rescan_at = 1 };
	t->cpus = vp_alloc(t->cpu_count * sizeof(*t->cpus));
	t->poll_set = vp_alloc((VP_PORT_POLL_SLOTS + RINGS_PER_CPU * (size_t)t->cpu_count) *
			       sizeof(*t->poll_set));
	for (struct cpu *cpu = t->cpus; cpu < t->cpus + t->cpu_count; cpu++)
		cpu->sideband.fd = cpu->stacks.fd = cpu->switches.ring.fd = -1;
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
	vp_buffer_clear(&t->events);
	free(t->cpus);
	free(t->poll_set);
	free(t);
}

bool vp_tracer_sees_bpf(const struct vp_tracer *t)
{
	return t && t->sees_bpf;
}

struct pollfd *vp_tracer_poll_set(struct vp_tracer *t, size_t *count)
{
	struct pollfd *slot = t->poll_set + VP_PORT_POLL_SLOTS;
	for (const struct cpu *cpu = t->cpus; cpu < t->cpus + t->cpu_count; cpu++) {
		*slot++ = (struct pollfd){ .fd = cpu->switches.ring.fd, .events = POLLIN };
		*slot++ = (struct pollfd){ .fd = cpu->stacks.fd, .events = POLLIN };
		*slot++ = (struct pollfd){ .fd = cpu->sideband.fd, .events = POLLIN };
	}
	*count = (size_t)(slot - t->poll_set);
	return t->poll_set;
}

static void on_sideband(const struct vp_ring_record *record, void *context)
{
	struct vp_tracer *t = context;
	struct vp_task_event event;
	struct vp_file_identity identity;
	if (t->dropped || record->body.left < 8 ||
	    !vp_sideband_parse(record->type, record->misc, record->body, &event, &identity))
		return;
	event.time = vp_load64(record->body.at + record->body.left - 8);
	if (event.kind == VP_TASK_MAP) {
		event.file = vp_files_identify(t->options.files, &event, &identity);
		event.name = "";
	}
	vp_task_event_encode(&event, &t->events);
}

static void start_over(struct vp_tracer *t)
{
	vp_task_event_encode(&(struct vp_task_event){ .kind = VP_TASK_RESET,
						      .time = t->complete_until,
						      .name = "" },
			     &t->events);
	/* Not at once, or a guest that keeps overflowing the rings would be scanned without end. */
	if (!t->rescan_at)
		t->rescan_at = vp_now() + RESCAN_INTERVAL;
}

static void drain_sideband_once(struct vp_tracer *t)
{
	for (struct cpu *cpu = t->cpus; cpu < t->cpus + t->cpu_count; cpu++) {
		bool was_full;
		t->options.cost->lost_records +=
			vp_ring_drain(&cpu->sideband, on_sideband, t, &was_full);
		t->dropped |= was_full;
	}
}

/* With one exec missing, the events around it would give a process another program's names. */
static void drain_sideband(struct vp_tracer *t)
{
	uint64_t began = vp_now();
	size_t kept = t->events.len;
	drain_sideband_once(t);
	if (t->dropped) {
		drain_sideband_once(t);
		t->events.len = kept;
		start_over(t);
		t->dropped = false;
	}
	t->complete_until = began;
}

/* Cuts between events, so that no message exceeds a frame. */
static void send_events(struct vp_tracer *t)
{
	struct vp_cursor c = vp_buffer_cursor(&t->events);
	while (c.left) {
		const uint8_t *start = c.at;
		for (struct vp_task_event event; c.left && (size_t)(c.at - start) < VP_CHUNK_SIZE;)
			vp_task_event_decode(&c, &event);
		vp_port_send(t->options.port, VP_MSG_TASKS, start, (size_t)(c.at - start));
	}
	t->events.len = 0;
}

static void drain(struct vp_tracer *t, bool everything)
{
	struct vp_agent_cost *cost = t->options.cost;
	drain_sideband(t);
	if (everything || t->events.len > VP_CHUNK_SIZE / 4)
		send_events(t);
	const struct pollfd *slot = t->poll_set + VP_PORT_POLL_SLOTS;
	for (struct cpu *cpu = t->cpus; cpu < t->cpus + t->cpu_count;
	     cpu++, slot += RINGS_PER_CPU) {
		if (everything || slot[0].revents)
			cost->lost_records += vp_switches_send(&cpu->switches, t->options.port);
		if (everything || slot[1].revents)
			cost->lost_stacks +=
				vp_stacks_send(&cpu->stacks, (int)(cpu - t->cpus), t->options.port);
		cost->switches += cpu->switches.count;
		cpu->switches.count = 0;
	}
}

void vp_tracer_serve(struct vp_tracer *t)
{
	drain(t, false);
}

void vp_tracer_flush(struct vp_tracer *t)
{
	drain(t, true);
}

void vp_tracer_probe(const struct vp_tracer *t)
{
	for (struct cpu *cpu = t->cpus; cpu < t->cpus + t->cpu_count; cpu++)
		vp_switches_probe(&cpu->switches);
}

static void serve_during_scan(void *t)
{
	vp_tracer_serve(t);
}

bool vp_tracer_catch_up(struct vp_tracer *t)
{
	/* The events of a CPU stay dead once it has been offline. */
	char online[sizeof(t->online)];
	vp_read_small(online, sizeof(online), ONLINE_CPUS);
	if (strcmp(online, t->online) != 0) {
		close_cpus(t);
		start_over(t);
		if (open_cpus(t) < 0)
			close_cpus(t);
		vp_tracer_probe(t);
	}
	if (!t->rescan_at || vp_now() < t->rescan_at)
		return false;
	t->rescan_at = 0;
	if (t->options.files)
		vp_proc_scan(t->options.files, &t->events, serve_during_scan, t);
	return true;
}
