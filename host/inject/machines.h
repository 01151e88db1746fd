/* The VMs of a recording, and the machines and ids under which perf is to know them. */
#pragma once

#include "host/guest/attribute.h"
#include "host/inject/injector.h"
#include "host/inject/known_code.h"

/* A piece of a map in one process; or with only `start` set, the tid of a stand-in thread. */
struct vp_told_map {
	const void *process, *map;
	uint64_t start, end, from;
};

/* perf has one kernel symbol table for a machine, so each boot is one. */
struct vp_machine {
	struct vp_vm_state *vm;
	struct vp_boot *boot; /* NULL for the machine in which nothing has a name */
	uint32_t pid;
	bool introduced;
	GHashTable *told;	  /* the processes, tasks and modules that perf has heard of */
	GHashTable *told_maps;	  /* the same for vp_told_map */
	GHashTable *told_symbols; /* region to a byte for each of its symbols */
	GHashTable *dso_names;	  /* file to its name here */
	GHashTable *dso_ids;	  /* name to the id of what has it */
	GHashTable *known_symbols;
	struct vp_recent_task *recent_tasks; /* NULL until it is needed */
};

struct vp_vm_state {
	struct vp_guest *guest;
	struct vp_vm_tally *tally;
	GPtrArray *machines, *vcpus;
	GHashTable *foreign_boots; /* whose symbols do not fit the recording */
};

/* What a thread's last sample in the kernel, or outside it, was found to be. */
struct vp_recent_task {
	uint32_t runner; /* the thread that the switches name */
	uint32_t pid, tid;
	enum vp_outcome outcome;
	struct vp_span lasts;
	struct vp_known_code code; /* of user addresses */
	uint64_t start, end;	   /* of the addresses that it holds for */
	uint64_t to_offset;	   /* added to an address, gives the offset in its file */
	const struct vp_symtab *symbols;
};

/* A time in which one thread had a vCPU, whatever the clock's error. */
struct vp_stint {
	struct vp_span span, same_error;
	uint64_t error;
	uint32_t runner;
	struct vp_recent_task *tasks; /* user, kernel */
};

#define VP_RECENT_IDS 8

struct vp_recent_id {
	const struct vp_event *event;
	uint64_t id;
};

struct vp_vcpu {
	uint64_t key; /* pid and tid */
	uint32_t tid, number;
	bool number_is_guess;
	unsigned contradictions; /* in a row */
	struct vp_vm_state *vm;

	/* Kept for the next sample. */
	struct vp_machine *machine;
	struct vp_span same_machine;
	struct vp_stint stint;
	struct vp_known_code core, other_region;
	struct vp_recent_id ids[VP_RECENT_IDS];
	struct vp_recent_task own_tasks[2]; /* while its threads are not followed */
};

void vp_machines_start(struct vp_injector *inj);
void vp_machines_clear(struct vp_injector *inj);

int vp_vcpu_of(struct vp_injector *inj, uint32_t pid, uint32_t tid, struct vp_vcpu **out,
	       struct vp_error *err);

/* NULL unless vp_vcpu_of() has given it lately. */
static inline struct vp_vcpu *vp_recent_vcpu(const struct vp_injector *inj, uint32_t pid,
					     uint32_t tid)
{
	struct vp_vcpu *vcpu = inj->recent_vcpus[tid % VP_VCPU_CACHE_SIZE];
	return vcpu && vcpu->key == ((uint64_t)pid << 32 | tid) ? vcpu : NULL;
}

/* For what a guest says about its own CPU. */
int vp_vcpu_numbered(struct vp_injector *inj, struct vp_guest *guest, uint32_t number,
		     struct vp_vcpu **out, struct vp_error *err);
/* It is not if it is unsure which of the guest's CPUs it is. `boot` may be NULL. */
bool vp_vcpu_is_followed(const struct vp_vcpu *vcpu, const struct vp_boot *boot);
/* Who ran on the vCPU. */
struct vp_attribution vp_vcpu_attribute(const struct vp_vcpu *vcpu, const struct vp_boot *boot,
					uint64_t time, uint64_t address, bool in_kernel);

/* NULL if no boot is known for that time. Narrows `*same`. */
struct vp_boot *vp_vm_boot_at(const struct vp_vm_state *vm, uint64_t time, struct vp_span *same);
/* From now on the boot names nothing, and the user hears why. */
void vp_vm_reject_boot(struct vp_vm_state *vm, struct vp_boot *boot);
struct vp_machine *vp_vm_machine(struct vp_injector *inj, struct vp_vm_state *vm,
				 struct vp_boot *boot);
