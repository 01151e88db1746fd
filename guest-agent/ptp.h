/* Reads the host's clock through ptp_kvm. */
#pragma once

#include "guest-agent/port.h"

struct vp_ptp {
	int fd;		 /* -1 if the guest has no such clock */
	unsigned loaded; /* a bit for each module that the agent loaded */
};

/* Loads the module if need be. */
void vp_ptp_open(struct vp_ptp *ptp);
/* Unloads what vp_ptp_open() loaded. */
void vp_ptp_close(struct vp_ptp *ptp);
void vp_ptp_send(const struct vp_ptp *ptp, struct vp_port *port);
