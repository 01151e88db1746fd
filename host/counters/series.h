/* The values of the counters over time.
 *
 * A series is one counter of one instance. It has a value for each reading of its pace, from the
 * first that had it to the last. Between two readings a sum grows evenly, and a level or a text
 * holds. A series can have holes, in which it is unknown: a sum where it has started again, and a
 * level or a text where readings lacked it. */
#pragma once

#include "host/base/json.h"
#include "host/counters/reading.h"

struct vp_counters;

/* Returns counters without readings. The caller has one reference to them. */
struct vp_counters *vp_counters_new(void);
/* Adds a reference. All holders must be in one thread. */
struct vp_counters *vp_counters_ref(struct vp_counters *counters);
/* Drops a reference. It accepts NULL. */
void vp_counters_free(struct vp_counters *counters);
VP_DEFINE_FREEP(vp_counters)
/* Adds a reading. One that is not later than the last of its pace is ignored. */
void vp_counters_add(struct vp_counters *counters, const struct vp_reading *reading);
/* Forgets the readings that no time from `time` on needs. */
void vp_counters_prune(struct vp_counters *counters, uint64_t time);

/* Returns the rows of a profile's table, which the caller owns. docs/protocol.md describes them.
 * `offset` is added to the times. */
json_object *vp_counters_rows(const struct vp_counters *counters, uint64_t offset);
/* Returns the counters in such rows, with one reference. It skips what it does not understand. */
struct vp_counters *vp_counters_of_rows(json_object *rows);
/* The name of the rows that hold the times. */
#define VP_TIME_ROW "time"

/* What one series did in some spans. */
struct vp_series_part {
	double known_ns;   /* 0 if it is unknown in all of them */
	double value;	   /* as vp_instance_value() describes it */
	double last, peak; /* of a level */
	const char *text;  /* the last that was not empty, or ""; it lasts until the next pruning */
};

struct vp_series;

/* Returns every vp_series. */
const GPtrArray *vp_counters_list(const struct vp_counters *counters);
/* Returns the series of one counter, or NULL. */
const struct vp_series *vp_counters_find(const struct vp_counters *counters, struct vp_owner owner,
					 enum vp_counter counter);
/* Returns the owner and the counter of a series. */
const struct vp_counter_value *vp_series_key(const struct vp_series *series);
/* Returns what a series did in some spans, which are sorted and apart. */
struct vp_series_part vp_series_part(const struct vp_series *series, const struct vp_span *spans,
				     size_t count);
/* Returns a number's value at a time, or at the nearest one that the series has. */
uint64_t vp_series_at(const struct vp_series *series, uint64_t time);
/* Returns the time of the first reading of its pace after `time`, or VP_FOREVER. */
uint64_t vp_series_next_reading(const struct vp_series *series, uint64_t time);

/* The following are for the accounting of vCPUs, which asks often and needs whole numbers. They
 * know only counters of the host, a VM or a vCPU that have at least two readings. */

/* Returns the time from a counter's first reading to its last, which is empty if it has none. */
struct vp_span vp_counters_span(const struct vp_counters *counters, uint32_t pid, uint32_t tid,
				enum vp_counter counter);
/* Adds to `*sum` how much a counter grew in `span`. Returns false if there is no such counter. */
bool vp_counters_add_growth(const struct vp_counters *counters, uint32_t pid, uint32_t tid,
			    enum vp_counter counter, struct vp_span span, uint64_t *sum);
/* Gives a level at that time. Returns false if there is no such counter. */
bool vp_counters_level(const struct vp_counters *counters, uint32_t pid, uint32_t tid,
		       enum vp_counter counter, uint64_t time, uint64_t *out);
/* Returns the time of the first fast reading after `time`, or VP_FOREVER. */
uint64_t vp_counters_next_reading(const struct vp_counters *counters, uint64_t time);
