#include "guest-agent/stacks.h"

#include "common/messages.h"

struct batch {
	struct vp_port *port;
	uint32_t cpu;
	struct vp_buffer *pending;
};

int vp_stacks_open(struct vp_ring *ring, int cpu, size_t ring_size, uint64_t period_ns)
{
	struct perf_event_attr attr = vp_ring_attr(PERF_COUNT_SW_CPU_CLOCK);
	attr.sample_type |= PERF_SAMPLE_TID | PERF_SAMPLE_CALLCHAIN;
	attr.sample_period = period_ns;
	attr.exclude_idle = 1;
	attr.wakeup_watermark = (uint32_t)ring_size / 4;
	return vp_ring_open(ring, &attr, cpu, ring_size);
}

static void visit(const struct vp_ring_record *record, void *context)
{
	if (record->type != PERF_RECORD_SAMPLE)
		return;
	struct batch *batch = context;
	struct vp_cursor c = record->body;
	struct vp_stack stack = { .cpu = batch->cpu };
	stack.pid = vp_cursor_le32(&c);
	stack.tid = vp_cursor_le32(&c);
	stack.time = vp_cursor_le64(&c);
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
}

uint64_t vp_stacks_send(struct vp_ring *ring, int cpu, struct vp_port *port)
{
	VP_AUTO_BUFFER pending = { 0 };
	bool was_full;
	uint64_t lost = vp_ring_drain(ring, visit, &(struct batch){ port, (uint32_t)cpu, &pending },
				      &was_full);
	vp_port_flush(port, VP_MSG_STACKS, &pending);
	return lost;
}
