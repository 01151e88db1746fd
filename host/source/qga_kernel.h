/* Reads a guest kernel's files through qemu-ga alone, and stores them as an agent would send them.
 */
#pragma once

#include "host/capture/file.h"
#include "host/source/qga.h"

struct vp_qga_kernel {
	struct vp_qga *qga;
	struct vp_capture *capture;
	uint32_t vm;
	char boot_id[64];      /* empty before the first snapshot */
	uint32_t modules_hash; /* of that snapshot */
};

/* `last` says that the capture ends in order. */
int vp_qga_kernel_snapshot(struct vp_qga_kernel *k, bool last, struct vp_error *err);
/* Notes that the guest is still in the same boot, with the same modules, or takes a snapshot. */
int vp_qga_kernel_check(struct vp_qga_kernel *k, struct vp_error *err);
