/* What goes into a profile directory beside the data and the guests' symbols. */
#pragma once

#include "host/model/model.h"
#include "host/profile/output.h"

/* Copies what the input's directory, which may be NULL, holds beside its data. */
int vp_sidecar_carry_over(const char *from, const struct vp_output *output, struct vp_error *err);
/* Saves the VMs' names and vCPU threads, for reports. It also covers VMs without guest samples. */
int vp_sidecar_save_vms(const struct vp_model *model, const struct vp_output *output,
			struct vp_error *err);
