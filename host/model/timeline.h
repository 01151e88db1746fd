/* Which thread ran on each of a guest's CPUs, and the stacks that the guest sampled there.
 *
 * A busy guest switches half a million times a second, so the timeline cannot live in memory. Each
 * CPU has a spool of (time, tid) entries. An entry says that the thread runs from that time until
 * the next entry's. Only the index of the spool's blocks is in memory: 24 bytes for every 1,365
 * switches.
 *
 * A lookup is a binary search in that index, and another in one block. Samples come nearly in
 * order, so the answer is mostly a step or two from the last. The caller keeps that position, with
 * its copy of the block, in a vp_timeline_cursor. A query therefore changes nothing in the
 * timeline, and readers that are at different times do not disturb each other.
 *
 * Where records were dropped, or nobody followed the guest, the tid is VP_TID_UNKNOWN. The last
 * entry lasts for ever. The guest's watermark says up to which time that entry is valid.
 *
 * The timeline counts CPUs as the guest does. The host knows a vCPU by its index in the VMM, and
 * hot-plugging makes the two differ, so the timeline also keeps which was which. */
#pragma once

#include "common/messages.h"
#include "host/model/spool.h"

#define VP_NO_CPU UINT32_MAX

struct vp_timeline;

/* A position in the switches or the stacks of one CPU. Zero-initialise it. */
struct vp_timeline_cursor {
	struct vp_spool_reader reader;
	size_t block, item;
};

/* The caller owns the result. */
struct vp_timeline *vp_timeline_new(struct vp_scratch *scratch);
void vp_timeline_free(struct vp_timeline *t);

/* Makes sure that there are at least `count` CPUs. */
void vp_timeline_set_cpus(struct vp_timeline *t, uint32_t count);
/* Notes that from `time` on the vCPU with that index is the guest's CPU `cpu`. */
void vp_timeline_number_vcpu(struct vp_timeline *t, uint32_t index, uint32_t cpu, uint64_t time);
/* Notes that `tid` runs from `time` on. A CPU that the guest does not have is ignored. */
void vp_timeline_add_switch(struct vp_timeline *t, uint64_t cpu, uint64_t time, uint32_t tid);
/* Adds up to this many in one go. */
#define VP_SWITCHES_AT_ONCE 64
void vp_timeline_add_switches(struct vp_timeline *t, uint64_t cpu, const struct vp_switch *switches,
			      size_t count);
/* Adds a stack that stands for `period` nanoseconds. A CPU that the guest lacks is ignored. */
void vp_timeline_add_stack(struct vp_timeline *t, struct vp_stack *stack, uint64_t period);
/* Notes that it is unknown from `time` on what runs on any CPU. */
void vp_timeline_interrupt(struct vp_timeline *t, uint64_t time);
/* Forgets what no query from `before` on needs. A guest chooses its times, and can make them so
 * late that pruning never frees them. So while more than `max_bytes` are left, what it reports
 * counts as unknown. */
void vp_timeline_prune(struct vp_timeline *t, uint64_t before, uint64_t max_bytes);

/* Returns whether switches or stacks had to be left out. */
bool vp_timeline_overflowed(const struct vp_timeline *t);
/* Returns the number of CPUs, which is 0 if the guest's tasks were not followed. */
uint32_t vp_timeline_cpus(const struct vp_timeline *t);
/* Returns whether the guest has said which vCPU is which of its CPUs. */
bool vp_timeline_numbers_vcpus(const struct vp_timeline *t);
/* Returns the guest's number for a vCPU, or VP_NO_CPU. Narrows `*same` to where that holds. */
uint32_t vp_timeline_cpu_of(const struct vp_timeline *t, uint32_t index, uint64_t time,
			    struct vp_span *same);
/* Returns the index of the vCPU that was the guest's CPU `cpu`, or that number if it is unknown. */
uint32_t vp_timeline_vcpu_of(const struct vp_timeline *t, uint32_t cpu, uint64_t time);
/* Returns the thread that ran, or VP_TID_UNKNOWN. Narrows `*same` to its scheduling interval. */
uint32_t vp_timeline_running(const struct vp_timeline *t, uint32_t cpu, uint64_t time,
			     struct vp_timeline_cursor *cursor, struct vp_span *same);
/* Takes the CPU's next stack, unless there is none before `until`. */
bool vp_timeline_next_stack(const struct vp_timeline *t, uint32_t cpu, uint64_t until,
			    struct vp_timeline_cursor *cursor, struct vp_stack *stack,
			    uint64_t *period);

/* Frees what a cursor holds, and makes it new. */
void vp_timeline_cursor_clear(struct vp_timeline_cursor *cursor);
