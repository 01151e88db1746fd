#include "guest-agent/trace/stacks.h"

#include "common/io.h"
#include "guest-agent/base/sysfs.h"
#include "guest-agent/trace/ring.h"
#include "guest-agent/unwind/helper.h"
#include "guest-agent/unwind/unwinder.h"

#include <stdlib.h>
#include <sys/ioctl.h>

#define MAX_HZ 10000
#define COSTLY_SHARE 20 /* one part in so many */
#define CHEAP_SHARE 50
#define ENOUGH_SAMPLES 4
#define REVIEW_INTERVAL (500 * VP_MS)
/* A sample takes the room of a whole stack copy, however little of it is used. With many CPUs the
 * rings shrink, and then the copies. */
#define RING_MEMORY (8U << 20)
#define LARGEST_RING (2U << 20)
#define SMALLEST_RING (64U << 10)
#define SAMPLES_IN_A_RING 8

struct sampled_cpu {
	struct vp_perf_ring ring;
	int64_t clock_gap; /* between the event's two clocks, outside its handler */
	struct vp_sampling_cost cost;
};

struct vp_stack_sampler {
	struct vp_port *port;
	const struct vp_task_tracker *tasks;
	struct vp_agent_cost *cost;
	struct vp_unwinder *unwinder;
	const struct vp_unwind_arch *arch; /* NULL where the kernel has to follow frame pointers */
	struct sampled_cpu *cpus;
	uint32_t cpu_count;
	uint64_t wanted_period, period, reviewed_at;
	unsigned helpers;      /* of the unwinder, at the last review */
	uint64_t empty_until;  /* the rings hold no sample before this time */
	uint64_t helper_ns;    /* as far as it is in `cost` */
	uint64_t unwinding_ns; /* the agent's and the helper's, since the last review */
	bool reported_slower;
};

struct batch {
	struct vp_stack_sampler *stacks;
	uint32_t cpu;
	uint64_t until, began_ns;
	/* `lacking` is the process whose files the next sample waits for, and `opened` the one
	 * whose files were opened last. */
	const struct vp_tracee *lacking, *opened;
	uint32_t tid;
};

/* Since Linux 6.16, throttling stops the timer from its own handler, which some kernels do not
 * survive. */
uint64_t vp_stack_sampler_shortest_period(void)
{
	char text[32];
	vp_read_small(text, sizeof(text), "/proc/sys/kernel/perf_event_max_sample_rate");
	uint64_t hz = strtoull(text, NULL, 10) / 4;
	return VP_SECOND / (hz && hz < MAX_HZ ? hz : MAX_HZ);
}

uint64_t vp_stack_sampler_next_period(uint64_t period, uint64_t wanted,
				      const struct vp_sampling_cost *cost)
{
	uint64_t each = cost->samples >= ENOUGH_SAMPLES ? cost->handler_ns / cost->samples : 0;
	each += cost->unwinding_ns;
	if (cost->overloaded || each > period / COSTLY_SHARE)
		period *= each > 2 * period / COSTLY_SHARE ? 4 : 2;
	else if (each < period / CHEAP_SHARE)
		period /= 2;
	period = period < VP_SECOND ? period : VP_SECOND;
	return period > wanted ? period : wanted;
}

struct vp_stack_sampler *vp_stack_sampler_new(struct vp_port *port,
					      const struct vp_task_tracker *tasks, uint64_t period,
					      struct vp_agent_cost *cost)
{
	struct vp_stack_sampler *s = vp_alloc(sizeof(*s));
	*s = (struct vp_stack_sampler){ .port = port,
					.tasks = tasks,
					.cost = cost,
					.unwinder = vp_unwinder_new(port),
					.arch = vp_unwind_arch_of(PERF_SAMPLE_REGS_ABI_64),
					.wanted_period = period,
					.period = period };
	return s;
}

static void close_cpus(struct vp_stack_sampler *s)
{
	while (s->cpu_count)
		vp_perf_ring_close(&s->cpus[--s->cpu_count].ring);
	free(s->cpus);
	s->cpus = NULL;
}

void vp_stack_sampler_free(struct vp_stack_sampler *s)
{
	if (!s)
		return;
	close_cpus(s);
	vp_unwinder_free(s->unwinder);
	free(s);
}

static struct perf_event_attr attr_of(const struct vp_stack_sampler *s, uint32_t ring_size)
{
	struct perf_event_attr attr = vp_perf_ring_attr(PERF_COUNT_SW_CPU_CLOCK);
	/* The kernel reads the count as the timer fires, and the time enabled after it has walked
	 * the stack. Their difference is what the sample cost. */
	attr.sample_type |= PERF_SAMPLE_TID | PERF_SAMPLE_READ | PERF_SAMPLE_CALLCHAIN;
	attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED;
	attr.sample_period = s->period;
	attr.exclude_idle = attr.disabled = 1;
	attr.wakeup_watermark = ring_size / 4;
	if (!s->arch)
		return attr;
	uint32_t copy = ring_size / SAMPLES_IN_A_RING;
	attr.sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
	attr.sample_regs_user = s->arch->perf_mask;
	attr.sample_stack_user = copy < VP_UNWIND_MAX_STACK ? copy : VP_UNWIND_MAX_STACK;
	return attr;
}

int vp_stack_sampler_open(struct vp_stack_sampler *s, uint32_t cpu_count)
{
	close_cpus(s);
	uint32_t size = LARGEST_RING;
	while (size > SMALLEST_RING && size > RING_MEMORY / cpu_count)
		size /= 2;
	s->cpus = vp_alloc(cpu_count * sizeof(*s->cpus));
	while (s->cpu_count < cpu_count) {
		struct perf_event_attr attr = attr_of(s, size);
		struct vp_perf_ring *ring = &s->cpus[s->cpu_count].ring;
		ring->fd = -1;
		int r = vp_perf_ring_open(ring, &attr, (int)s->cpu_count++, size);
		if (r < 0 && r != -ENODEV)
			return r;
	}
	return 0;
}

static void reset_cost(struct sampled_cpu *cpu)
{
	uint64_t clocks[2];
	if (read(cpu->ring.fd, clocks, sizeof(clocks)) == (ssize_t)sizeof(clocks))
		cpu->clock_gap = (int64_t)(clocks[1] - clocks[0]);
	cpu->cost = (struct vp_sampling_cost){ 0 };
}

void vp_stack_sampler_enable(struct vp_stack_sampler *s)
{
	for (uint32_t i = 0; i < s->cpu_count; i++) {
		ioctl(s->cpus[i].ring.fd, PERF_EVENT_IOC_ENABLE, 0);
		reset_cost(&s->cpus[i]);
	}
	s->reviewed_at = vp_now();
}

int vp_stack_sampler_fd(const struct vp_stack_sampler *s, uint32_t cpu)
{
	return s && cpu < s->cpu_count ? s->cpus[cpu].ring.fd : -1;
}

static void count_cost(struct sampled_cpu *cpu, struct vp_cursor *c)
{
	uint64_t fired = vp_cursor_le64(c);
	int64_t spent = (int64_t)(vp_cursor_le64(c) - fired) - cpu->clock_gap;
	cpu->cost.handler_ns += spent > 0 ? (uint64_t)spent : 0;
	cpu->cost.samples++;
}

/* Without frame pointers, the user part of the kernel's chain holds arbitrary words of memory,
 * which must not leave the guest. So if there is an unwinder, that part is returned for it alone,
 * from the first caller on. */
static struct vp_cursor read_chain(const struct vp_stack_sampler *s, struct vp_cursor *c,
				   struct vp_stack *stack)
{
	uint64_t count = vp_cursor_le64(c);
	const uint8_t *words = vp_cursor_array(c, count, sizeof(uint64_t));
	struct vp_cursor chain =
		vp_cursor_over(words, words ? (size_t)count * sizeof(uint64_t) : 0);
	while (chain.left) {
		uint64_t frame = vp_cursor_le64(&chain);
		if (frame == PERF_CONTEXT_USER && s->arch) {
			vp_cursor_le64(&chain);
			break;
		}
		if (frame < PERF_CONTEXT_MAX && stack->depth < VP_STACK_MAX)
			stack->frames[stack->depth++] = frame;
	}
	return chain;
}

/* Returns false for a kernel thread. */
static bool read_user_part(const struct vp_stack_sampler *s, struct vp_cursor c,
			   struct vp_user_sample *user)
{
	if (!s->arch || (user->abi = vp_cursor_le64(&c)) == PERF_SAMPLE_REGS_ABI_NONE)
		return false;
	size_t len = s->arch->perf_count * sizeof(uint64_t);
	user->registers = vp_cursor_over(vp_cursor_bytes(&c, len), len);
	uint64_t room = vp_cursor_le64(&c);
	const uint8_t *copy = vp_cursor_bytes(&c, room);
	uint64_t used = room ? vp_cursor_le64(&c) : 0;
	user->stack = vp_cursor_over(copy, (size_t)used);
	return !c.overrun && used <= room;
}

static bool visit(const struct vp_perf_ring_record *record, void *context)
{
	struct batch *batch = context;
	struct vp_stack_sampler *s = batch->stacks;
	struct sampled_cpu *cpu = &s->cpus[batch->cpu];
	cpu->cost.overloaded |= record->type == PERF_RECORD_THROTTLE;
	if (record->type != PERF_RECORD_SAMPLE)
		return true;
	struct vp_cursor c = record->body;
	struct vp_stack stack = { .cpu = batch->cpu };
	stack.pid = vp_cursor_le32(&c);
	stack.tid = batch->tid = vp_cursor_le32(&c);
	stack.time = vp_cursor_le64(&c);
	if (stack.time >= batch->until) {
		s->empty_until = stack.time < s->empty_until ? stack.time : s->empty_until;
		return false;
	}
	if (!batch->began_ns)
		batch->began_ns = vp_clock_ns(CLOCK_THREAD_CPUTIME_ID);
	const struct vp_tracee *p = s->arch ? vp_task_tracker_find(s->tasks, stack.pid) : NULL;
	if (p && p != batch->opened && vp_unwinder_lacks_files(s->unwinder, p)) {
		batch->lacking = p;
		return false;
	}
	count_cost(cpu, &c);
	struct vp_user_sample user = { .chain = read_chain(s, &c, &stack) };
	cpu->cost.overloaded |= !vp_unwinder_add(s->unwinder, &stack,
						 read_user_part(s, c, &user) ? &user : NULL, p);
	return true;
}

/* Files are opened between two drains, because opening them drains the other rings meanwhile. */
static void drain(struct batch *batch)
{
	struct vp_stack_sampler *s = batch->stacks;
	struct sampled_cpu *cpu = &s->cpus[batch->cpu];
	do {
		if ((batch->opened = batch->lacking))
			vp_unwinder_open_files(s->unwinder, batch->lacking, batch->tid);
		batch->lacking = NULL;
		bool was_full;
		uint64_t lost = vp_perf_ring_drain(&cpu->ring, visit, batch, &was_full);
		s->cost->lost_stacks += lost;
		cpu->cost.overloaded |= lost || was_full;
	} while (batch->lacking);
}

void vp_stack_sampler_take_until(struct vp_stack_sampler *s, uint64_t time)
{
	if (!s || time <= s->empty_until)
		return;
	s->empty_until = vp_now();
	struct batch batch = { .stacks = s, .until = time };
	for (; batch.cpu < s->cpu_count; batch.cpu++)
		drain(&batch);
	if (batch.began_ns)
		s->unwinding_ns += vp_clock_ns(CLOCK_THREAD_CPUTIME_ID) - batch.began_ns;
}

static void count_helper(struct vp_stack_sampler *s)
{
	uint64_t spent = vp_unwinder_cpu_ns(s->unwinder) - s->helper_ns;
	s->helper_ns += spent;
	s->unwinding_ns += spent;
	s->cost->cpu_ns += spent;
}

void vp_stack_sampler_send(struct vp_stack_sampler *s, bool last)
{
	if (s && last) {
		vp_unwinder_finish(s->unwinder);
		count_helper(s);
	} else if (s) {
		vp_unwinder_collect(s->unwinder);
	}
}

uint64_t vp_stack_sampler_oldest_unsent(const struct vp_stack_sampler *s)
{
	return s ? vp_unwinder_oldest(s->unwinder) : UINT64_MAX;
}

/* All CPUs share the period of the one on which sampling costs most. */
static uint64_t choose_period(struct vp_stack_sampler *s, uint64_t elapsed)
{
	uint64_t wanted = vp_stack_sampler_shortest_period(), period = 0, samples = 0;
	wanted = wanted > s->wanted_period ? wanted : s->wanted_period;
	for (uint32_t i = 0; i < s->cpu_count; i++)
		samples += s->cpus[i].cost.samples;
	/* The first sample of a program is costly, which is no burden on a guest that is nearly
	 * idle. */
	uint64_t of_one_busy_cpu = elapsed / s->period + 1;
	uint64_t each = s->unwinding_ns / (samples > of_one_busy_cpu ? samples : of_one_busy_cpu);
	for (uint32_t i = 0; i < s->cpu_count; i++) {
		s->cpus[i].cost.unwinding_ns = each;
		uint64_t next = vp_stack_sampler_next_period(s->period, wanted, &s->cpus[i].cost);
		period = next > period ? next : period;
	}
	/* A helper that hung had no room at any rate, which says nothing of the next one. */
	bool is_replaced = s->helpers && vp_unwinder_helpers(s->unwinder) != s->helpers;
	s->helpers = vp_unwinder_helpers(s->unwinder);
	return is_replaced ? wanted : period ? period : s->period;
}

void vp_stack_sampler_review(struct vp_stack_sampler *s)
{
	uint64_t now = vp_now();
	if (!s || now < s->reviewed_at + REVIEW_INTERVAL)
		return;
	count_helper(s);
	uint64_t period = choose_period(s, now - s->reviewed_at);
	s->reviewed_at = now;
	s->unwinding_ns = 0;
	for (uint32_t i = 0; i < s->cpu_count; i++) {
		if (period != s->period)
			ioctl(s->cpus[i].ring.fd, PERF_EVENT_IOC_PERIOD, &period);
		reset_cost(&s->cpus[i]);
	}
	if (period == s->period)
		return;
	s->period = period;
	VP_AUTO_BUFFER message = { 0 };
	vp_stack_period_encode(&(struct vp_stack_period){ now, period }, &message);
	vp_port_flush(s->port, VP_MSG_STACK_PERIOD, &message);
	if (!s->reported_slower)
		vp_port_notice(s->port, "sampling stacks costs the guest too much, so it takes "
					"fewer of them for a while");
	s->reported_slower = true;
}
