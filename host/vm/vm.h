/* The VMs that a command is about. */
#pragma once

#include "common/proc_stat.h"
#include "host/vm/domain.h"

enum vp_vm_role {
	VP_VM_BYSTANDER, /* only its name is wanted */
	VP_VM_IF_AGENT,	 /* an agent that already runs may be asked */
	VP_VM_CHOSEN,	 /* the user has named it */
};

struct vp_vm {
	char *name;
	uint32_t pid;			 /* 0 if unknown */
	bool pid_is_local;		 /* such a process runs here */
	struct vp_process_start started; /* zero unless it does */
	GArray *vcpu_tids;
	unsigned vcpus;
	enum vp_vm_role role;
	char *refusal; /* why it must not be asked after all */

	char *socket, *qga_socket; /* each may be NULL */
	char *uri, *uuid;	   /* NULL unless libvirt has it */
	struct vp_domain_facts facts;
};

/* What the command line says. The lists may be NULL. */
struct vp_targets {
	char *uri;
	gboolean all;
	char **domains, **sockets, **qga_sockets;
};

bool vp_targets_given(const struct vp_targets *targets);
void vp_targets_clear(struct vp_targets *targets);
/* Splits "PATH[,PID]". `*pid` is 0 without one. */
char *vp_split_pid(const char *argument, uint32_t *pid);
/* Touches no guest. On success the caller owns `*vms`. */
int vp_vms_find(const struct vp_targets *targets, bool with_bystanders, uint64_t limit_ns,
		GPtrArray **vms, struct vp_error *err);
struct vp_vm *vp_vm_new(const char *name, uint32_t pid, enum vp_vm_role role);
void vp_vm_free(struct vp_vm *vm);
