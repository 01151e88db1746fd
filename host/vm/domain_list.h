/* Finds libvirt's running domains and their processes. */
#pragma once

#include "host/vm/vm.h"

/* Adds every running domain, with the role that the targets give it. */
int vp_domains_list(const struct vp_targets *targets, uint64_t limit_ns, GPtrArray *vms,
		    struct vp_error *err);
