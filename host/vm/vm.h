/* The VMs that a command is about. */
#pragma once

#include "common/proc_stat.h"
#include "host/model/vm_identity.h"
#include "host/vm/domain.h"
#include "host/vm/socket.h"
#include "host/vm/vsock.h"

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
	GArray *vcpu_tids; /* uint32_t, by the VMM's vCPU index; 0 where none is plugged */
	GArray *vcpu_ids;  /* KVM's, in the same order; empty unless KVM has numbered the threads */
	char *kvm_directory;  /* in debugfs, or NULL */
	bool is_known_by_pid; /* neither the host's libvirt nor a socket has led to it */
	unsigned vcpus;
	enum vp_vm_role role;
	char *refusal; /* why it must not be asked after all */

	struct vp_socket *socket, *qga_socket; /* each may be NULL */
	struct vp_vsock *vsock;		       /* NULL unless it was given */
	char *uri, *uuid;		       /* NULL unless libvirt has it */
	int pod_daemon; /* the socket behind `uri` if that libvirt runs in a pod, or -1 */
	struct vp_domain_facts facts;
	unsigned further_owners;
};

/* Returns a VM with what /proc says of `pid`, which may be 0. The caller frees it. */
struct vp_vm *vp_vm_new(const char *name, uint32_t pid, enum vp_vm_role role);
/* Adds an owner, who also calls vp_vm_free(). All owners must be in one thread. */
struct vp_vm *vp_vm_ref(struct vp_vm *vm);
void vp_vm_free(struct vp_vm *vm);
/* Returns who a vp_vm is. The texts stay the VM's. */
struct vp_vm_identity vp_vm_identity_of(const void *vm);
