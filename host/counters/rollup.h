/* The counters of one interval, as plain figures for each instance: the host, each VM, and their
 * disks, interfaces, threads and so on. Reports and rules read counters only through this.
 *
 * What is unknown is NAN, or NULL for a text. Every function that reads accepts a NULL instance. A
 * VM also answers for a row of its disks or other instances, with their total. */
#pragma once

#include "host/counters/table.h"

#include <math.h>

struct vp_counters;
struct vp_rollup;

/* Rolls series up over some spans, which are sorted and apart. The rollup keeps a reference to
 * `counters`. With NULL it starts empty, as for a recording without counters or for a rule's test.
 * The caller owns the result; vp_rollup_free() accepts NULL. */
struct vp_rollup *vp_rollup_new(struct vp_counters *counters, const struct vp_span *spans,
				size_t count);
void vp_rollup_free(struct vp_rollup *rollup);
VP_DEFINE_FREEP(vp_rollup)
/* Returns the VM with that pid, or with 0 the host. It is added if it is not there. */
struct vp_instance *vp_rollup_get(struct vp_rollup *rollup, uint32_t pid);
/* Returns a list of the host and all VMs, in no order. The caller frees the list. */
GList *vp_rollup_owners(const struct vp_rollup *rollup);

/* Returns the instances of a scope that belong to a VM or the host, in the order of their names. */
const GPtrArray *vp_instance_list(const struct vp_instance *owner, enum vp_scope scope);
/* Returns the one of them with that name, or NULL. */
const struct vp_instance *vp_instance_find(const struct vp_instance *owner, enum vp_scope scope,
					   const char *name);
/* Returns an instance's name. That of a VM, a vCPU, a process or a host CPU is its number in
 * decimal. */
const char *vp_instance_name(const struct vp_instance *instance);

/* Returns the growth of a sum, the mean of a level, or a ratio. For a text it is the part of the
 * time, from 0 to 1, in which that was not empty. */
double vp_instance_value(const struct vp_instance *instance, enum vp_counter counter);
/* Returns a sum's growth for each second in which it was known. */
double vp_instance_rate(const struct vp_instance *instance, enum vp_counter counter);
/* These return the last and the highest value of a level. */
double vp_instance_last(const struct vp_instance *instance, enum vp_counter counter);
double vp_instance_peak(const struct vp_instance *instance, enum vp_counter counter);
/* Returns the last text that was not empty, or else "". */
const char *vp_instance_text(const struct vp_instance *instance, enum vp_counter counter);
/* Returns a figure as people read it, in the unit that vp_counter_shown_unit() gives. */
double vp_instance_shown(const struct vp_instance *instance, enum vp_counter counter);
/* Returns the same without what perf, virt-perf and its agent have caused. */
double vp_instance_shown_without_profiler(const struct vp_instance *instance,
					  enum vp_counter counter);

/* These three look into the series, and take only rows that a reader gives for that instance. */

/* Returns the vp_span items between the readings of a counter, cut to the interval. The caller
 * frees the array. Without a series that is the whole interval. */
GArray *vp_instance_steps(const struct vp_instance *instance, enum vp_counter counter);
/* Returns what vp_instance_value() would for one of those steps, or any other span. */
double vp_instance_value_in(const struct vp_instance *instance, enum vp_counter counter,
			    struct vp_span span);
/* Returns what a sum had reached when the interval began. */
double vp_instance_start(const struct vp_instance *instance, enum vp_counter counter);

/* The analysis sets its figures with these, and so does a test. */

/* Returns the owner's instance with that name, which is added if it is not there. */
struct vp_instance *vp_instance_add(struct vp_instance *owner, enum vp_scope scope,
				    const char *name);
/* Sets the growth of a sum over the whole interval, or a level. NAN makes it unknown. */
void vp_instance_set(struct vp_instance *instance, enum vp_counter counter, double value);
/* Says what the value that was set would have been without the profiler. */
void vp_instance_set_without_profiler(struct vp_instance *instance, enum vp_counter counter,
				      double value);
/* Sets a text, which is copied. */
void vp_instance_set_text(struct vp_instance *instance, enum vp_counter counter, const char *text);
