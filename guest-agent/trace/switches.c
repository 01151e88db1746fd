#include "guest-agent/trace/switches.h"

#include "common/messages.h"

#include <sys/ioctl.h>

#define PROBE_PERIOD 2000000 /* ns */

int vp_switches_open(struct vp_switches *s, int cpu, size_t ring_size)
{
	struct perf_event_attr attr = vp_perf_ring_attr(PERF_COUNT_SW_DUMMY);
	attr.context_switch = 1;
	attr.wakeup_watermark = (uint32_t)ring_size / 4;
	VP_TRY(vp_perf_ring_open(&s->ring, &attr, cpu, ring_size));
	s->cpu = cpu;

	attr = vp_perf_ring_attr(PERF_COUNT_SW_CPU_CLOCK);
	attr.sample_type |= PERF_SAMPLE_TID;
	attr.sample_period = PROBE_PERIOD;
	attr.disabled = 1;
	s->probe = vp_event_open(&attr, cpu);
	ioctl(s->probe, PERF_EVENT_IOC_SET_OUTPUT, s->ring.fd);
	return 0;
}

void vp_switches_close(struct vp_switches *s)
{
	if (s->ring.fd >= 0)
		vp_closep(&s->probe);
	vp_perf_ring_close(&s->ring);
	vp_buffer_clear(&s->pending);
}

/* PERF_EVENT_IOC_REFRESH would stop the timer after one sample. On Linux 6.16 and 6.17 that makes
 * the timer's handler wait for itself, and hangs the guest. */
void vp_switches_probe(struct vp_switches *s)
{
	s->probing = s->ring.fd >= 0 && ioctl(s->probe, PERF_EVENT_IOC_ENABLE, 0) == 0;
}

static void count_busy(struct vp_switches *s, uint64_t time)
{
	if (time <= s->counted_until)
		return;
	s->busy_ns += s->last_tid ? time - s->counted_until : 0;
	s->counted_until = time;
}

uint64_t vp_switches_take_busy(struct vp_switches *s, uint64_t now)
{
	count_busy(s, now);
	uint64_t busy = s->busy_ns;
	s->busy_ns = 0;
	return busy;
}

static void put(struct vp_switches *s, uint64_t time, uint32_t tid)
{
	time = time > s->last_time ? time : s->last_time;
	bool first = !s->pending.len;
	if (first)
		vp_switches_cpu_encode((uint64_t)s->cpu, &s->pending);
	vp_switch_encode(&(struct vp_switch){ time, tid }, first ? 0 : s->last_time, &s->pending);
	count_busy(s, time);
	s->last_time = time;
	s->last_tid = tid;
}

static bool visit(const struct vp_perf_ring_record *record, void *context)
{
	struct vp_switches *s = context;
	/* A switch out names the next thread, and has the layout of the probe's sample. */
	bool is_switch = record->type == PERF_RECORD_SWITCH_CPU_WIDE &&
			 record->misc & PERF_RECORD_MISC_SWITCH_OUT;
	if ((is_switch || record->type == PERF_RECORD_SAMPLE) && record->body.left >= 16)
		put(s, vp_load64(record->body.at + 8), vp_load32(record->body.at + 4));
	else if (record->type == PERF_RECORD_LOST)
		put(s, s->last_time, VP_TID_UNKNOWN);
	s->count += is_switch;
	return true;
}

uint64_t vp_switches_send(struct vp_switches *s, struct vp_port *port)
{
	bool was_full;
	uint64_t lost = vp_perf_ring_drain(&s->ring, visit, s, &was_full);
	if (s->probing && s->pending.len)
		s->probing = ioctl(s->probe, PERF_EVENT_IOC_DISABLE, 0) < 0;
	if (was_full) {
		lost += vp_perf_ring_drain(&s->ring, visit, s, &(bool){ false });
		put(s, s->last_time, VP_TID_UNKNOWN);
		vp_switches_probe(s);
	}
	/* Times do not compress, and trying would be most of the agent's work. */
	if (s->pending.len)
		vp_port_send_uncompressed(port, VP_MSG_SWITCHES, s->pending.data, s->pending.len);
	s->pending.len = 0;
	return lost;
}
