/* Accounts for every nanosecond of each VM's vCPUs, over the one window of a profile. */
#pragma once

#include "host/analysis/accounting.h"
#include "host/analysis/vcpu_states.h"
#include "host/profile/counters.h"

/* A timeline cuts the window into this many slices. */
#define VP_SLICES 200

/* Where the states' times come from, the best last. */
enum vp_times_source {
	VP_TIMES_UNKNOWN,
	VP_TIMES_SWITCHES, /* the wait after a wake-up counts as sleep */
	VP_TIMES_COUNTERS,
	VP_TIMES_TRACE, /* switches and wake-ups */
};

/* A number that not every recording can tell. */
struct vp_figure {
	bool is_known;
	uint64_t value;
};

struct vp_vcpu_times {
	const struct vp_thread_account *thread;
	uint64_t ns[VP_VCPU_STATES];
	uint64_t slices[][VP_VCPU_STATES];
};

struct vp_vm_times {
	const struct vp_vm_account *vm;
	enum vp_times_source source;
	bool has_guest_time; /* otherwise all time on a CPU stands under the host */
	GPtrArray *vcpus;    /* by tid */
	uint64_t ns[VP_VCPU_STATES];

	/* From switch records, or NULL: whoever kept its vCPUs waiting, to a uint64_t of ns. */
	GHashTable *behind;
	struct vp_figure halt_polling_ns, throttled_ns;
	struct vp_figure exits, device_exits, major_faults, swapped_in_bytes;
};

struct vp_times {
	struct vp_accounting *accounting;
	uint64_t window_ns;	 /* what is selected of the accounting's window */
	struct vp_span extent;	 /* from the first to the last moment of that */
	GPtrArray *vms;		 /* the selected ones, the busiest first */
	bool has_host;		 /* the host is selected too */
	bool has_only_some_cpus; /* its switch records are those of perf's -C */
	json_object *exits;	 /* the rows of their exits, or NULL if none were recorded */
	unsigned slice_count;	 /* VP_SLICES, or 0 where there is no timeline */

	/* In a profile that a rule of `monitor` has triggered, the part in which the rule held. */
	struct vp_times *incident;
	char *rule;
};

/* Reads the rest of a profile, and learns its VMs, their samples and the window. On success the
 * caller owns `*out`. */
int vp_times_count_samples(struct vp_reader *reader, struct vp_selection *selection,
			   struct vp_times **out, struct vp_error *err);
/* Adds the vCPUs' states and the exits, from the profile's counters and from a second pass. */
int vp_times_add_states(struct vp_times *times, const struct vp_reader *reader,
			const struct vp_selection *selection, struct vp_error *err);
/* Opens the selected profile, and does both. */
int vp_times_read(struct vp_selection *selection, struct vp_times **out, struct vp_error *err);
/* Does the same for a window of a recording that is still being made, whose table of VMs and whose
 * counters are not on disk. */
int vp_times_of_window(struct vp_reader *reader, json_object *vms,
		       const struct vp_counters *counters, struct vp_span window,
		       struct vp_times **out, struct vp_error *err);
/* Frees the times. It accepts NULL. */
void vp_times_free(struct vp_times *times);
VP_DEFINE_FREEP(vp_times)

/* Returns the times of the VM with that pid, or NULL. */
const struct vp_vm_times *vp_times_find(const struct vp_times *times, uint32_t pid);
/* Returns the part of its vCPUs' known time that a VM spent in a state, from 0 to 1. */
double vp_vm_times_share(const struct vp_vm_times *vm, enum vp_vcpu_state state);
/* Returns the time of a slice. */
struct vp_span vp_times_slice(const struct vp_times *times, unsigned index);
/* Returns the slice that a time falls in, or the nearest one. */
unsigned vp_times_slice_at(const struct vp_times *times, uint64_t time);
