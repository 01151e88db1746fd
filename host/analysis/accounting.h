/* Reads a profile to learn its VMs, which host threads work for them, and what each one used. */
#pragma once

#include "host/analysis/selection.h"
#include "host/base/json.h"
#include "host/perfdata/gaps.h"

#define VP_CPU_SET_WORDS 8

enum vp_share {
	VP_SHARE_GUEST_KERNEL,
	VP_SHARE_GUEST_USER,
	VP_SHARE_VCPU,
	VP_SHARE_VHOST,
	VP_SHARE_OTHER,
	VP_SHARES
};

struct vp_use {
	uint64_t samples, ns;
	uint64_t period; /* the sum of the samples' periods, by which perf weighs them */
};

struct vp_vm_account {
	uint32_t pid;
	char *name;
	char *label; /* the name, with the pid if the host or another VM has that name too */
	struct vp_use use[VP_SHARES], total;
	struct vp_use agent; /* the part of its guest samples that is virt-perf's own */
};

struct vp_thread_account {
	uint32_t pid, tid;
	char name[16];
	bool is_vcpu;
	struct vp_span life;		 /* as far as its fork and its exit were recorded */
	struct vp_use use;		 /* on the host */
	struct vp_use in_guest;		 /* of a vCPU */
	uint64_t cpus[VP_CPU_SET_WORDS]; /* that it was sampled on, modulo the size of the set */
	struct vp_vm_account *vm;	 /* that it works for, or NULL */
};

struct vp_accounting {
	GPtrArray *vms; /* the busiest first */
	GHashTable *by_pid, *threads;
	struct vp_gaps *gaps;
	struct vp_use all;    /* idle time included */
	char *event;	      /* that was counted; NULL if none samples the CPU */
	unsigned event_index; /* its place in the header, or 0 */
	bool has_halves;      /* that event counts only guests, and another one the host */
	bool has_time;
	bool has_trace;				      /* switch records or tracepoints */
	bool sees_guests, sees_host, sees_both_modes; /* what that event samples */
	bool hides_host_in_guest; /* its samples of all that is inside KVM_RUN are the guest's */
	bool sees_other_programs; /* than the VMs, unlike a recording with perf's -p */
	/* The one window of all figures. It is empty if the recording has no times. */
	struct vp_span window;
	uint64_t not_injected; /* guest samples without a machine */
};

/* Reads the rest of the profile. It counts the samples of the selected times, and
 * learns every VM and thread. `vms` may give the rows of its table of VMs. On success the caller
 * owns `*out`. */
int vp_accounting_read(struct vp_reader *reader, const struct vp_selection *selection,
		       json_object *vms, struct vp_accounting **out, struct vp_error *err);
/* Frees the accounting. It accepts NULL. */
void vp_accounting_free(struct vp_accounting *accounting);
VP_DEFINE_FREEP(vp_accounting)
/* Returns the account of a host thread, or NULL if the profile does not show it. */
struct vp_thread_account *vp_accounting_thread(const struct vp_accounting *accounting,
					       uint32_t tid);
/* Returns the account of the VM that a machine belongs to, or NULL. */
struct vp_vm_account *vp_accounting_machine(const struct vp_accounting *accounting,
					    uint32_t machine_pid);
/* Returns the label of the VM that a thread works for, or else "host/" and the name of its program,
 * which the caller frees. The thread 0 is the idle task. */
char *vp_accounting_owner(const struct vp_accounting *accounting, uint32_t tid);
/* Returns what a VM's thread other than a vCPU is for, such as "iothread". */
const char *vp_thread_role(const struct vp_thread_account *thread);
