/* What each thread of the host has used, and which of them are vCPUs.
 *
 * The model has the threads, and an account is kept for each that has events. When the events end,
 * the accounts copy their threads' names and lives, so that they outlast the model. */
#pragma once

#include "host/analysis/guest_idle.h"
#include "host/model/threads.h"

struct vp_use {
	uint64_t samples, ns;
	uint64_t period; /* the sum of the samples' periods, by which perf weighs them */
};

/* A number that not every recording gives. */
struct vp_figure {
	bool is_known;
	uint64_t value;
};

struct vp_cpu_use {
	uint64_t cpu, period;
};

/* The evidence that a thread is a vCPU, the strongest last. */
enum vp_vcpu_evidence {
	VP_VCPU_NO_EVIDENCE,
	VP_VCPU_LISTED, /* in the table of VMs, which may be older than the recording */
	VP_VCPU_SEEN_IN_GUEST,
};

struct vp_thread_account {
	uint32_t pid, tid;
	uint64_t number; /* of its vp_thread */
	char name[VP_MAX_COMM + 1];
	bool is_vcpu, is_vhost, is_kernel_thread;
	struct vp_span life;	/* as far as its fork and its exit were recorded */
	struct vp_use use;	/* on the host */
	struct vp_use in_guest; /* of a vCPU */
	/* The parts of that period in which the guest's idle loop halted, and polled. */
	uint64_t halted_period, polling_period;
	GArray *cpus;		  /* vp_cpu_use, by CPU; NULL if no sample names one */
	struct vp_figure ran_ns;  /* of a vCPU, by the scheduler */
	struct vp_vm_account *vm; /* that it works for, or NULL */
	const struct vp_party *party;

	struct vp_thread_account *earlier; /* with the same tid */

	/* These count only until the accounts are closed. */
	const struct vp_thread *thread;
	enum vp_vcpu_evidence evidence;
	bool has_host_sample;
};

#define VP_RECENT_ACCOUNTS 4096

struct vp_thread_accounts {
	GPtrArray *all;

	/* The rest belongs to thread_accounts.c. */
	GHashTable *by_number, *latest_by_tid;
	struct vp_thread_account **recent; /* NULL once they are closed */
};

/* These set up an empty list, and free what one holds. */
void vp_thread_accounts_init(struct vp_thread_accounts *accounts);
void vp_thread_accounts_clear(struct vp_thread_accounts *accounts);

/* Returns the account of a thread, or NULL if it has none. `thread` may be NULL. */
struct vp_thread_account *vp_thread_accounts_of(const struct vp_thread_accounts *accounts,
						const struct vp_thread *thread);
/* Does the same, but opens an account if there is none. */
struct vp_thread_account *vp_thread_accounts_open(struct vp_thread_accounts *accounts,
						  const struct vp_thread *thread);

/* Does the same again, and is fast enough for every event. */
static inline struct vp_thread_account *vp_thread_accounts_get(struct vp_thread_accounts *accounts,
							       const struct vp_thread *thread)
{
	struct vp_thread_account **recent = &accounts->recent[thread->number % VP_RECENT_ACCOUNTS];
	if (!*recent || (*recent)->thread != thread)
		*recent = vp_thread_accounts_open(accounts, thread);
	return *recent;
}

/* Ends the events: adds the first thread of each process, copies the names and lives from the
 * model, and decides which threads are vCPUs. */
void vp_thread_accounts_close(struct vp_thread_accounts *accounts,
			      const struct vp_thread_table *threads);
/* Returns the closed account of whoever had that tid at that time, or NULL. */
struct vp_thread_account *vp_thread_accounts_find(const struct vp_thread_accounts *accounts,
						  uint32_t tid, uint64_t time);

/* Adds to a CPU's entry in a sorted array of vp_cpu_use, which is made if it is NULL. */
void vp_cpu_uses_add(GArray **uses, uint64_t cpu, uint64_t period);
/* Returns a CPU's period in such an array, which may be NULL. */
uint64_t vp_cpu_uses_of(const GArray *cpus, uint64_t cpu);

/* Returns what a VM's thread other than a vCPU is for, such as "iothread". */
const char *vp_thread_role(const struct vp_thread_account *thread);
