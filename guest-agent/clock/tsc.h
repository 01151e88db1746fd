/* Reports the TSC, from which a KVM host can compute the time without ptp_kvm. */
#pragma once

#include "guest-agent/channel/port.h"

/* Sends a TSC message, if this architecture has that counter. */
void vp_tsc_send(struct vp_port *port);
