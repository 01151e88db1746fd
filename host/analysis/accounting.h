/* Reads a profile to learn its VMs, which host threads work for them, and what each one used. */
#pragma once

#include "host/perfdata/gaps.h"
#include "host/perfdata/reader.h"

/* What the reports call the host where they list it beside the VMs. */
#define VP_HOST_LABEL "host"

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
	uint64_t waited_ns;
	GHashTable *waited_for; /* the label of a VM or host program, to a uint64_t of ns */
};

struct vp_thread_account {
	uint32_t pid;
	char name[16];
	bool is_vcpu;
	struct vp_use use;
	struct vp_vm_account *vm; /* that it works for, or NULL */
};

struct vp_accounting {
	GPtrArray *vms; /* the busiest first */
	GHashTable *threads;
	struct vp_gaps *gaps;
	struct vp_use all;    /* idle time included */
	char *event;	      /* that was counted; NULL if none samples the CPU */
	unsigned event_index; /* its place in the header, or 0 */
	bool has_time, has_switches;
	uint64_t not_injected; /* guest samples without a machine */
};

/* Reads the rest of the profile. On success the caller owns `*out`. */
int vp_accounting_read(struct vp_reader *reader, struct vp_accounting **out, struct vp_error *err);
/* Frees the accounting. It accepts NULL. */
void vp_accounting_free(struct vp_accounting *accounting);
VP_DEFINE_FREEP(vp_accounting)
/* Returns the account of a host thread, or NULL if the profile does not show it. */
struct vp_thread_account *vp_accounting_thread(const struct vp_accounting *accounting,
					       uint32_t tid);
/* Returns the account of the VM that a machine belongs to, or NULL. */
struct vp_vm_account *vp_accounting_machine(const struct vp_accounting *accounting,
					    uint32_t machine_pid);
