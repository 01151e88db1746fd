#include "guest-agent/stacks.h"

#include "common/io.h"
#include "guest-agent/sysfs.h"

#include <stdlib.h>
#include <sys/ioctl.h>

#define MAX_HZ 10000
#define COSTLY_SHARE 20 /* one part in so many */
#define CHEAP_SHARE 100
#define ENOUGH_SAMPLES 4

struct batch {
	struct vp_stacks *stacks;
	struct vp_port *port;
	struct vp_buffer *pending;
};

/* Since Linux 6.16, throttling stops the timer from its own handler, which some kernels do not
 * survive. */
uint64_t vp_stacks_shortest_period(void)
{
	char text[32];
	vp_read_small(text, sizeof(text), "/proc/sys/kernel/perf_event_max_sample_rate");
	uint64_t hz = strtoull(text, NULL, 10) / 4;
	return VP_SECOND / (hz && hz < MAX_HZ ? hz : MAX_HZ);
}

uint64_t vp_stacks_next_period(uint64_t period, uint64_t wanted,
			       const struct vp_sampling_cost *cost)
{
	uint64_t each = cost->samples >= ENOUGH_SAMPLES ? cost->handler_ns / cost->samples : 0;
	if (cost->overloaded || each > period / COSTLY_SHARE)
		period = period < VP_SECOND / 2 ? 2 * period : VP_SECOND;
	else if (each < period / CHEAP_SHARE)
		period /= 2;
	return period > wanted ? period : wanted;
}

int vp_stacks_open(struct vp_stacks *s, int cpu, size_t ring_size, uint64_t period_ns)
{
	struct perf_event_attr attr = vp_ring_attr(PERF_COUNT_SW_CPU_CLOCK);
	/* The kernel reads the count as the timer fires, and the time enabled after it has walked
	 * the stack. Their difference is what the sample cost. */
	attr.sample_type |= PERF_SAMPLE_TID | PERF_SAMPLE_READ | PERF_SAMPLE_CALLCHAIN;
	attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED;
	attr.sample_period = period_ns;
	attr.exclude_idle = 1;
	attr.wakeup_watermark = (uint32_t)ring_size / 4;
	VP_TRY(vp_ring_open(&s->ring, &attr, cpu, ring_size));
	s->cpu = cpu;
	vp_stacks_take_cost(s);
	return 0;
}

struct vp_sampling_cost vp_stacks_take_cost(struct vp_stacks *s)
{
	struct vp_sampling_cost cost = s->cost;
	uint64_t clocks[2];
	if (s->ring.fd >= 0 && read(s->ring.fd, clocks, sizeof(clocks)) == (ssize_t)sizeof(clocks))
		s->clock_gap = (int64_t)(clocks[1] - clocks[0]);
	s->cost = (struct vp_sampling_cost){ 0 };
	return cost;
}

void vp_stacks_set_period(const struct vp_stacks *s, uint64_t period_ns)
{
	if (s->ring.fd >= 0)
		ioctl(s->ring.fd, PERF_EVENT_IOC_PERIOD, &period_ns);
}

static bool visit(const struct vp_ring_record *record, void *context)
{
	struct batch *batch = context;
	struct vp_stacks *s = batch->stacks;
	s->cost.overloaded |= record->type == PERF_RECORD_THROTTLE;
	if (record->type != PERF_RECORD_SAMPLE)
		return true;
	struct vp_cursor c = record->body;
	struct vp_stack stack = { .cpu = (uint32_t)s->cpu };
	stack.pid = vp_cursor_le32(&c);
	stack.tid = vp_cursor_le32(&c);
	stack.time = vp_cursor_le64(&c);
	uint64_t fired = vp_cursor_le64(&c);
	int64_t spent = (int64_t)(vp_cursor_le64(&c) - fired) - s->clock_gap;
	s->cost.handler_ns += spent > 0 ? (uint64_t)spent : 0;
	s->cost.samples++;
	vp_cursor_le64(&c);
	while (c.left && stack.depth < VP_STACK_MAX) {
		uint64_t frame = vp_cursor_le64(&c);
		if (frame < PERF_CONTEXT_MAX)
			stack.frames[stack.depth++] = frame;
	}
	if (stack.depth)
		vp_stack_encode(&stack, batch->pending);
	if (batch->pending->len > VP_CHUNK_SIZE)
		vp_port_flush(batch->port, VP_MSG_STACKS, batch->pending);
	return true;
}

uint64_t vp_stacks_send(struct vp_stacks *s, struct vp_port *port)
{
	VP_AUTO_BUFFER pending = { 0 };
	bool was_full;
	uint64_t lost =
		vp_ring_drain(&s->ring, visit, &(struct batch){ s, port, &pending }, &was_full);
	vp_port_flush(port, VP_MSG_STACKS, &pending);
	s->cost.overloaded |= was_full;
	return lost;
}
