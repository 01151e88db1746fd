/* How a VM would be reached, as far as that can be told without touching it. */
#pragma once

#include "host/vm/vm.h"

struct vp_plan {
	const char *way; /* "agent", "deploy", "qemu-ga" or "none" */
	const char *summary;
	const char *steps; /* what would be done to the guest, and what lasts */
};

struct vp_plan vp_plan_for(const struct vp_vm *vm, bool may_deploy);
