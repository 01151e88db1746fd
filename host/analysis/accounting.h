/* Counts the samples of a stream, and learns its VMs and which host threads work for them. */
#pragma once

#include "host/analysis/selection.h"
#include "host/analysis/thread_accounts.h"
#include "host/events/stream.h"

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
	struct vp_use agent; /* the part of its guest samples that is virt-perf's own */
	uint64_t
		unreported_period; /* of its guest samples whose task the guest has yet to report */
	uint64_t interrupting_samples; /* of any event, each of which took it out of the guest */
	uint64_t stack_samples;
	/* The part of its vCPUs' time on the host that was sampled as the guest's. */
	uint64_t hidden_host_ns;
	GArray *idle_code; /* vp_idle_code, or NULL */
	bool knows_idle;   /* its threads' samples in the idle loop are known */

	/* From the counters. */
	struct vp_figure other_threads_ns; /* of its process, without the vCPUs */
	bool halts_in_guest;
	bool ran_unsampled; /* on a CPU that perf's -C left out, for all that is known */
	bool was_set_up;
	double profiler_part; /* of what it did, from 0 to 1: its agent's work, and connecting to it
			       */
};

struct vp_accounting {
	GPtrArray *vms; /* the busiest first */
	GHashTable *by_pid;
	struct vp_vm_names *names;
	struct vp_thread_accounts threads;
	GPtrArray *parties;
	GHashTable *sampled_cpus;
	struct vp_recorded recorded;
	struct vp_gaps *gaps; /* of the whole stream; NULL for an interval */
	uint64_t lost_records;
	struct vp_use all;    /* idle time included */
	char *event;	      /* that was counted; NULL if none samples the CPU */
	unsigned event_index; /* its place in the header, or 0 */
	bool has_halves;      /* that event counts only guests, and another one the host */
	/* A clock's samples have times. Cycles get theirs from vp_cpu_time_calibrate(). */
	bool has_time, counts_cycles, counts_time;
	bool samples_some_cpus; /* as with perf's -C */
	uint64_t profiler_ns;	/* virt-perf's own CPU time by the counters, or 0 */
	uint64_t stack_period;	/* ns between a guest's own samples, or 0 */
	bool sees_guests, sees_host, sees_kernel, sees_user; /* what that event samples */
	bool hides_host_in_guest; /* its samples of all that is inside KVM_RUN are the guest's */
	bool sees_other_programs; /* than the VMs, unlike a recording with perf's -p */
	/* The one window of all figures. It is empty if the recording has no times. */
	struct vp_span window;
	uint64_t not_injected; /* guest samples without a machine */
};

/* What makes an accounting from events. */
struct vp_accountant;

/* The arguments are borrowed, and are as in vp_analysis_setup. The caller owns the result;
 * vp_accountant_free() accepts NULL. */
struct vp_accountant *vp_accountant_new(struct vp_event_stream *stream,
					const struct vp_selection *selection, const GPtrArray *vms,
					struct vp_span interval);
void vp_accountant_free(struct vp_accountant *a);
/* Takes an event, in any order. Samples count only at the selected times, but any event can show a
 * VM or a thread. Returns whether the event has counted as a guest's time. */
bool vp_accountant_feed(struct vp_accountant *a, const struct vp_event *event);
/* Returns the accounting, which the caller then owns. Call it once. */
struct vp_accounting *vp_accountant_finish(struct vp_accountant *a);

/* Frees the accounting. It accepts NULL. */
void vp_accounting_free(struct vp_accounting *accounting);
VP_DEFINE_FREEP(vp_accounting)
/* Returns the account of the last host thread with that tid, or NULL if the profile shows none. */
struct vp_thread_account *vp_accounting_thread(const struct vp_accounting *accounting,
					       uint32_t tid);
/* Returns the account of the VM whose VMM has that pid, or of one of its machines in a profile. It
 * is NULL if there is none. */
struct vp_vm_account *vp_accounting_machine(const struct vp_accounting *accounting,
					    uint32_t machine_pid);
