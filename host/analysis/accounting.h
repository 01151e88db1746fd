/* Reads a profile to learn its VMs, which host threads work for them, and what each one used. */
#pragma once

#include "host/analysis/host_threads.h"
#include "host/analysis/selection.h"
#include "host/base/json.h"
#include "host/perfdata/gaps.h"

enum vp_share {
	VP_SHARE_GUEST_KERNEL,
	VP_SHARE_GUEST_USER,
	VP_SHARE_VCPU,
	VP_SHARE_VHOST,
	VP_SHARE_OTHER,
	VP_SHARES
};

struct vp_vm_account {
	uint32_t pid;
	char *name;
	char *label; /* the name, with the pid if the host or another VM has that name too */
	GPtrArray *vcpus, *others; /* the vp_thread_account of the threads that work for it */
	struct vp_use use[VP_SHARES], total;
	struct vp_use agent;	       /* the part of its guest samples that is virt-perf's own */
	uint64_t interrupting_samples; /* of any event, each of which took it out of the guest */
	uint64_t stack_samples;
	/* The part of its vCPUs' time on the host that was sampled as the guest's. */
	uint64_t hidden_host_ns;
	GArray *idle_code; /* vp_idle_code, or NULL */
	bool knows_idle;   /* its threads' samples in the idle loop are told apart */

	/* From the counters. */
	struct vp_figure other_threads_ns; /* of its process, without the vCPUs */
	bool halts_in_guest;
	bool ran_unsampled; /* on a CPU that perf's -C left out, for all that is known */
	bool was_set_up;
	double profiler_part; /* of what it did, from 0 to 1: its agent's work, and reaching it */
};

struct vp_accounting {
	GPtrArray *vms; /* the busiest first */
	GHashTable *by_pid;
	struct vp_vm_names *names;
	struct vp_host_threads threads;
	GPtrArray *parties;
	GHashTable *sampled_cpus;
	struct vp_gaps *gaps;
	struct vp_use all;    /* idle time included */
	char *event;	      /* that was counted; NULL if none samples the CPU */
	unsigned event_index; /* its place in the header, or 0 */
	bool has_halves;      /* that event counts only guests, and another one the host */
	/* A clock's samples have times. Cycles get theirs from vp_cpu_time_calibrate(). */
	bool has_time, counts_cycles, counts_time;
	bool samples_some_cpus; /* as with perf's -C */
	uint64_t profiler_ns;	/* virt-perf's own CPU time by the counters, or 0 */
	uint64_t stack_period;	/* ns between a guest's own samples, or 0 */
	bool has_trace;		/* switch records or tracepoints */
	bool sees_guests, sees_host, sees_kernel, sees_user; /* what that event samples */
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
/* Returns the account of the last host thread with that tid, or NULL if the profile shows none. */
struct vp_thread_account *vp_accounting_thread(const struct vp_accounting *accounting,
					       uint32_t tid);
/* Returns the account of the VM that a machine belongs to, or NULL. */
struct vp_vm_account *vp_accounting_machine(const struct vp_accounting *accounting,
					    uint32_t machine_pid);
