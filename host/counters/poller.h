/* Reads the kernel's counters of VMs. It only reads files, and touches no guest. */
#pragma once

#include "host/counters/series.h"
#include "host/vm/vm.h"

struct vp_vm_counters;

/* The VM is borrowed. The caller owns the result; vp_vm_counters_free() accepts NULL. */
struct vp_vm_counters *vp_vm_counters_new(const struct vp_vm *vm);
void vp_vm_counters_free(struct vp_vm_counters *c);
/* Returns a reading that so far holds the present time and the host's counters, which the caller
 * frees. */
GArray *vp_reading_new(void);
/* Appends the host's counters to a reading, from the text of /proc/stat. */
void vp_reading_add_host(GArray *reading, const char *stat);
/* Appends the VM's vp_counter_value items to a reading. */
void vp_vm_counters_read(struct vp_vm_counters *c, GArray *reading);

struct vp_memory_use {
	uint64_t in_swap, resident;
};

/* Returns the bytes that came back from swap between two looks at a process. A page that a balloon
 * discards leaves the swap too, but does not become resident. */
static inline uint64_t vp_swapped_in(struct vp_memory_use before, struct vp_memory_use after)
{
	return MIN(vp_sub_sat(before.in_swap, after.in_swap),
		   vp_sub_sat(after.resident, before.resident));
}

/* Takes readings again and again, in a thread. */
struct vp_counter_reader;

/* Takes the first reading before it returns. The VMs are borrowed until the reader is stopped. The
 * caller owns the result. */
struct vp_counter_reader *vp_counter_reader_start(const GPtrArray *vms);
/* Takes the last reading. */
void vp_counter_reader_stop(struct vp_counter_reader *r);
/* Returns the rows of a profile's table of counters, with times on `clock`, which the caller owns.
 * Returns NULL if no VM runs on this host. */
json_object *vp_counter_reader_rows(const struct vp_counter_reader *r, clockid_t clock);
/* Frees a reader that has been stopped. It accepts NULL. */
void vp_counter_reader_free(struct vp_counter_reader *r);
