#include "guest-agent/clock/tsc.h"

#include <sched.h>

void vp_tsc_send(struct vp_port *port)
{
	/* Each vCPU has a TSC offset of its own, so the reading counts only if this thread stayed
	 * on one CPU. */
	int cpu = sched_getcpu();
	struct vp_tsc_reading reading = { .apic_id = vp_apic_id() };
	if (!vp_tsc_pair_read(&reading.pair) || sched_getcpu() != cpu)
		return;
	VP_AUTO_BUFFER message = { 0 };
	vp_tsc_reading_encode(&reading, &message);
	vp_port_flush(port, VP_MSG_TSC, &message);
}
