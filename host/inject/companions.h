/* What goes into a profile directory beside the data and the guests' symbols. */
#pragma once

#include "host/inject/injector.h"

/* Copies what the input's directory holds beside its data. */
int vp_companions_carry_over(const struct vp_injector *inj, struct vp_error *err);
/* The VMs' names and vCPU threads, for reports. It also covers VMs without guest samples. */
int vp_companions_save_vms(const struct vp_injector *inj, struct vp_error *err);
