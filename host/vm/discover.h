/* Finds the ways into a VM that is known only by its process. */
#pragma once

#include "host/vm/vm.h"

/* Searches for the libvirt daemon of each VM's pod, or else for the sockets on its QEMU's command
 * line. It does so for the VMs from index `first` on, and may replace them. No guest is touched. */
void vp_vms_discover(GPtrArray *vms, guint first, uint64_t limit_ns);
