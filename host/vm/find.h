/* Turns the targets on the command line into VMs: libvirt's, those behind sockets, and the rest. */
#pragma once

#include "host/vm/vm.h"

/* What the command line says. The lists may be NULL. */
struct vp_targets {
	char *uri;
	gboolean all;
	char **domains, **processes, **sockets, **qga_sockets, **vsocks;
};

/* Returns true if the user has chosen any VM. */
bool vp_targets_given(const struct vp_targets *targets);
/* Frees what the targets hold. */
void vp_targets_clear(struct vp_targets *targets);
/* Splits "PATH[,PID]", and returns the path for the caller to free. `*pid` is 0 without one. */
char *vp_split_pid(const char *argument, uint32_t *pid);
/* Adds the running VM that a word stands for to the targets. Fails with -ESRCH if there is none,
 * and with -ENOTUNIQ if there are several. */
int vp_targets_choose(struct vp_targets *targets, const char *word, uint64_t limit_ns,
		      struct vp_error *err);
/* Finds the VMs without touching any guest. On success the caller owns `*vms`. A socket that is
 * missing gives a VM with a refusal, and is an error only if no other VM is chosen. A word of
 * `domains` that is not the name of its running VM is replaced by the UUID, so that the targets
 * outlast a restart. */
int vp_vms_find(const struct vp_targets *targets, bool with_bystanders, uint64_t limit_ns,
		GPtrArray **vms, struct vp_error *err);
