/* Takes a guest's tasks and maps from a perf.data that was recorded inside it. */
#pragma once

#include "host/import/copied_kernel.h"
#include "host/model/model.h"
#include "host/perfdata/time_conv.h"

struct vp_guest_data {
	char *path;
	uint32_t pid;
	int64_t offset; /* host time = (guest time - offset) / scale */
	double scale;
};

/* Reads what the recording says about the kernel, and whether its times convert to TSC ticks. */
int vp_guest_data_hints(const struct vp_guest_data *data, struct vp_kernel_hints *hints,
			bool *has_ticks, struct vp_error *err);
/* Gives the boot the tasks of the recording. Files are looked for in the guest's --guestmount tree.
 */
int vp_guest_data_load(const struct vp_guest_data *data, const struct vp_time_conv *host_conv,
		       struct vp_guest *guest, struct vp_boot *boot, struct vp_error *err);
