/* Reports to the host which of the guest's processes have made a VM with KVM. A sample that the
 * host takes while one of them runs may bear an address of that nested guest. */
#pragma once

#include "guest-agent/channel/port.h"

struct vp_vmms;

/* Finds the VMs that exist, and begins to listen for others. The caller owns the result;
 * vp_vmms_free() accepts NULL. */
struct vp_vmms *vp_vmms_new(void);
void vp_vmms_free(struct vp_vmms *vmms);
/* Sends the list if it has changed. This must precede each heartbeat. `vmms` may be NULL. */
void vp_vmms_send(struct vp_vmms *vmms, struct vp_port *port);
