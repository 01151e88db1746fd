/* The table of the kernel's counters that `record` reads while perf runs. Each row is one counter
 * of one VM or vCPU thread, with a value for each time in the row called "time". A row ends early
 * if its thread or file went away. */
#pragma once

#include "host/base/json.h"

#define VP_COUNTER_TIME "time"
/* Of a vCPU thread, from the scheduler. */
#define VP_COUNTER_RUN "run_ns"
#define VP_COUNTER_WAIT "wait_ns"
/* Of a VM, from its cgroups and its process. */
#define VP_COUNTER_THROTTLED "throttled_ns"
#define VP_COUNTER_MAJOR_FAULTS "major_faults"
#define VP_COUNTER_SWAPPED_IN "swapped_in_bytes"
/* Of a VM, from KVM and under KVM's names. */
#define VP_COUNTER_EXITS "exits"
#define VP_COUNTER_POLL_SUCCESS "halt_poll_success_ns"
#define VP_COUNTER_POLL_FAIL "halt_poll_fail_ns"
#define VP_COUNTER_IO_EXITS "io_exits"
#define VP_COUNTER_MMIO_EXITS "mmio_exits"

struct vp_counters;

/* On success the caller owns `*out`. Fails with -ENOENT if the profile has no counters. */
int vp_counters_load(const char *directory, struct vp_counters **out, struct vp_error *err);
/* Keeps the table's rows beside a raw recording, as RECORDING.counters.json. */
int vp_counters_save_beside(const char *recording, json_object *rows, struct vp_error *err);
/* Gives those rows, which the caller owns, and leaves `*rows` alone if there are none. */
int vp_counters_load_beside(const char *recording, json_object **rows, struct vp_error *err);
/* Frees the counters. It accepts NULL. */
void vp_counters_free(struct vp_counters *counters);
VP_DEFINE_FREEP(vp_counters)

/* Returns the time from a counter's first reading to its last, which is empty if it has none. */
struct vp_span vp_counters_span(const struct vp_counters *counters, uint32_t pid, uint32_t tid,
				const char *name);
/* Adds to `*sum` how much a counter grew in `span`, interpolated between its readings. `tid` is 0
 * for a counter of the whole VM. Returns false if there is no such counter, or `counters` is NULL.
 */
bool vp_counters_add_growth(const struct vp_counters *counters, uint32_t pid, uint32_t tid,
			    const char *name, struct vp_span span, uint64_t *sum);
