/* Reads a profile to learn its VMs, which host threads work for them, and what each one used. */
#pragma once

#include "host/perfdata/reader.h"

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
};

struct vp_census_vm {
	uint32_t pid;
	char *name;
	struct vp_use use[VP_SHARES], total;
	uint64_t waited_ns;
	GHashTable *waited_for; /* the name of a VM or host program, to a uint64_t of ns */
};

struct vp_census_thread {
	uint32_t pid;
	char name[16];
	bool is_vcpu;
	struct vp_use use;
	struct vp_census_vm *vm; /* that it works for, or NULL */
};

struct vp_census {
	GPtrArray *vms; /* the busiest first */
	GHashTable *threads;
	struct vp_use all; /* idle time included */
	char *event;	   /* that was counted; NULL if none samples the CPU */
	bool has_time, has_switches;
	uint64_t not_injected; /* guest samples without a machine */
};

int vp_census_take(struct vp_reader *reader, struct vp_census **out, struct vp_error *err);
void vp_census_free(struct vp_census *census);
VP_DEFINE_FREEP(vp_census)
/* Each may give NULL. */
struct vp_census_thread *vp_census_thread(const struct vp_census *census, uint32_t tid);
struct vp_census_vm *vp_census_machine(const struct vp_census *census, uint32_t machine_pid);
