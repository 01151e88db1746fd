/* Samples call stacks on one CPU, on a software clock. */
#pragma once

#include "guest-agent/port.h"
#include "guest-agent/ring.h"

int vp_stacks_open(struct vp_ring *ring, int cpu, size_t ring_size, uint64_t period_ns);
/* Returns the number of stacks that were dropped. */
uint64_t vp_stacks_send(struct vp_ring *ring, int cpu, struct vp_port *port);
