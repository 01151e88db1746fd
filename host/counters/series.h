/* The kernel's counters that are read while perf runs, and their table in a profile. Each row is
 * one counter of one VM or vCPU thread, with a value for each time in the row called "time". A row
 * starts late or ends early if its thread or file was not there all the time. */
#pragma once

#include "host/base/json.h"

/* A ring stores these numbers, so new ones go at the end. */
enum vp_counter {
	VP_COUNTER_TIME,
	/* Of a vCPU thread, from the scheduler. */
	VP_COUNTER_RUN,
	VP_COUNTER_WAIT,
	/* Of a VM, from its cgroups and its process. */
	VP_COUNTER_THROTTLED,
	VP_COUNTER_MAJOR_FAULTS,
	VP_COUNTER_SWAPPED_IN,
	/* Of a VM, from KVM and under KVM's names. */
	VP_COUNTER_EXITS,
	VP_COUNTER_POLL_SUCCESS,
	VP_COUNTER_POLL_FAIL,
	VP_COUNTER_IO_EXITS,
	VP_COUNTER_MMIO_EXITS,
	VP_COUNTER_HALT_EXITS,
	VP_COUNTER_IRQ_EXITS,
	/* Of a vCPU thread: the part of its run time in the guest, and the CPU that it was last on.
	 */
	VP_COUNTER_GUEST,
	VP_COUNTER_CPU,
	/* Of a VM. */
	VP_COUNTER_OTHER_THREADS,
	VP_COUNTER_BECAME_RESIDENT,
	VP_COUNTER_HALTS_IN_GUEST, /* 1 if an idle vCPU keeps its CPU, as with cpu-pm=on */
	VP_COUNTER_SETUP,	   /* the time for which virt-perf kept it busy to reach it */
	/* Of the host, whose pid is 0. For the last, the tid is a CPU's number plus one. */
	VP_COUNTER_HOST_CPUS,
	VP_COUNTER_HOST_IDLE,
	VP_COUNTER_PROFILER, /* the CPU time of virt-perf itself */
	VP_COUNTER_HOST_IRQ,
	VP_COUNTERS
};

/* A reading is a list of these that starts with the time. */
struct vp_counter_value {
	uint32_t pid, tid; /* the tid is 0 for a counter of the whole VM */
	uint64_t counter, value;
};

/* Returns the time of a reading. */
static inline uint64_t vp_reading_time(const GArray *reading)
{
	return g_array_index(reading, struct vp_counter_value, 0).value;
}

/* Appends a value to a reading. */
static inline void vp_reading_put(GArray *reading, uint32_t pid, uint32_t tid,
				  enum vp_counter counter, uint64_t value)
{
	g_array_append_vals(reading, &(struct vp_counter_value){ pid, tid, counter, value }, 1);
}

struct vp_counters;

/* Returns the name of a counter's rows. */
const char *vp_counter_name(enum vp_counter counter);

/* Returns counters without readings, which the caller frees; vp_counters_free() accepts NULL. */
struct vp_counters *vp_counters_new(void);
void vp_counters_free(struct vp_counters *counters);
VP_DEFINE_FREEP(vp_counters)
/* Adds the values of one or more readings. */
void vp_counters_add(struct vp_counters *counters, const GArray *values);
/* Drops every other reading, but neither the first nor the last. Their number must be odd. */
void vp_counters_thin_out(struct vp_counters *counters);
/* Returns the rows of the table, which the caller owns. `offset` is added to the times. */
json_object *vp_counters_rows(const struct vp_counters *counters, uint64_t offset);

/* On success the caller owns `*out`. Fails with -ENOENT if the profile has no counters. */
int vp_counters_load(const char *directory, struct vp_counters **out, struct vp_error *err);
/* Keeps the table's rows beside a raw recording, as RECORDING.counters.json. */
int vp_counters_save_beside(const char *recording, json_object *rows, struct vp_error *err);
/* Gives those rows, which the caller owns, and leaves `*rows` alone if there are none. */
int vp_counters_load_beside(const char *recording, json_object **rows, struct vp_error *err);

/* Returns the time from a counter's first reading to its last, which is empty if it has none. */
struct vp_span vp_counters_span(const struct vp_counters *counters, uint32_t pid, uint32_t tid,
				enum vp_counter counter);
/* Adds to `*sum` how much a counter grew in `span`, interpolated between its readings. Returns
 * false if there is no such counter. */
bool vp_counters_add_growth(const struct vp_counters *counters, uint32_t pid, uint32_t tid,
			    enum vp_counter counter, struct vp_span span, uint64_t *sum);
/* Gives the value at that time of a counter that is a level and no sum, such as VP_COUNTER_CPU.
 * Returns false if there is no such counter. */
bool vp_counters_level(const struct vp_counters *counters, uint32_t pid, uint32_t tid,
		       enum vp_counter counter, uint64_t time, uint64_t *out);
/* Returns the time of the first reading after `time`, or VP_FOREVER. */
uint64_t vp_counters_next_reading(const struct vp_counters *counters, uint64_t time);
