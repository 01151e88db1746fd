/* Reads the host's clock through ptp_kvm. */
#pragma once

#include "guest-agent/channel/port.h"

struct vp_ptp {
	int fd; /* -1 if the guest has no such clock */
	pid_t modprobe;
	unsigned present,
		loaded; /* a bit for each module that was there, and that the agent loaded */
};

/* Opens the clock, or else starts to load its module. */
void vp_ptp_open(struct vp_ptp *ptp);
/* Waits until the module has loaded, and calls `meanwhile` often. */
void vp_ptp_await(struct vp_ptp *ptp, void (*meanwhile)(void *context), void *context);
/* Unloads what vp_ptp_open() loaded. */
void vp_ptp_close(struct vp_ptp *ptp);
/* Sends a PTP message. Returns false if the guest has no such clock, or it cannot be read. */
bool vp_ptp_send(const struct vp_ptp *ptp, struct vp_port *port);
