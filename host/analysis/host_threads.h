/* The threads of the host that a recording shows, and which of them are vCPUs.
 *
 * The kernel gives the tid of a thread that has ended to another, so a tid can have several
 * accounts, each with its own life. */
#pragma once

#include "common/messages.h"
#include "host/analysis/guest_idle.h"

struct vp_use {
	uint64_t samples, ns;
	uint64_t period; /* the sum of the samples' periods, by which perf weighs them */
};

/* A number that not every recording can tell. */
struct vp_figure {
	bool is_known;
	uint64_t value;
};

struct vp_cpu_use {
	uint64_t cpu, period;
};

/* What speaks for a thread's being a vCPU, the strongest last. */
enum vp_vcpu_evidence {
	VP_VCPU_NO_EVIDENCE,
	VP_VCPU_LISTED, /* in the table of VMs, which may be older than the recording */
	VP_VCPU_SEEN_IN_GUEST,
};

struct vp_thread_account {
	uint32_t pid, tid;
	char name[16];
	bool is_vcpu, is_vhost, is_kernels;
	struct vp_span life;	/* as far as its fork and its exit were recorded */
	struct vp_use use;	/* on the host */
	struct vp_use in_guest; /* of a vCPU */
	/* The parts of that period in which the guest's idle loop halted, and polled. */
	uint64_t halted_period, polling_period;
	GArray *cpus;		  /* vp_cpu_use, by CPU; NULL if no sample tells one */
	struct vp_figure ran_ns;  /* of a vCPU, by the scheduler */
	struct vp_vm_account *vm; /* that it works for, or NULL */
	const struct vp_party *party;

	enum vp_vcpu_evidence evidence;
	bool has_record, has_inherited_name;
	struct vp_thread_account *earlier; /* with the same tid */
};

struct vp_host_threads {
	GPtrArray *all;
	GHashTable *latest; /* by tid */
};

/* These set up an empty table, and free what one holds. */
void vp_host_threads_init(struct vp_host_threads *threads);
void vp_host_threads_clear(struct vp_host_threads *threads);

/* Returns the account of a process's thread at that time, and makes one if there is none. */
struct vp_thread_account *vp_host_threads_get(struct vp_host_threads *threads, uint32_t pid,
					      uint32_t tid, uint64_t time);
/* Returns the account of whoever had that tid at that time, or NULL. */
struct vp_thread_account *vp_host_threads_find(const struct vp_host_threads *threads, uint32_t tid,
					       uint64_t time);
/* Takes a fork, an exit or a new name. The time is 0 for what perf found at its start. */
void vp_host_threads_feed(struct vp_host_threads *threads, const struct vp_task_event *event,
			  uint64_t time);
/* Decides which threads are vCPUs, once all records have been taken. */
void vp_host_threads_find_vcpus(struct vp_host_threads *threads);

/* Adds to a CPU's entry in a sorted array of vp_cpu_use, which is made if it is NULL. */
void vp_cpu_uses_add(GArray **uses, uint64_t cpu, uint64_t period);
/* Returns a CPU's period in such an array, which may be NULL. */
uint64_t vp_cpu_uses_of(const GArray *cpus, uint64_t cpu);

/* Counts the period of a vCPU's sample if the guest was idle. */
static inline void vp_thread_add_idle(struct vp_thread_account *thread, enum vp_idling how,
				      uint64_t period)
{
	thread->halted_period += how == VP_IDLE_HALTS ? period : 0;
	thread->polling_period += how == VP_IDLE_POLLS ? period : 0;
}

/* Returns what a VM's thread other than a vCPU is for, such as "iothread". */
const char *vp_thread_role(const struct vp_thread_account *thread);
