/* What the rules for disks and networks share. */
#pragma once

#include "host/counters/rollup.h"
#include "host/findings/table.h"

/* A guest is held up if it waits for this part of the interval. */
#define VP_HELD_UP 0.3

/* Returns the value of a counter, or 0 if it is unknown. It is for evidence that only adds. */
static inline double vp_known(const struct vp_instance *instance, enum vp_counter counter)
{
	return fmax(vp_instance_value(instance, counter), 0);
}

static inline double vp_length_of(struct vp_span span)
{
	return (double)(span.until - span.from);
}

/* Returns the time in which the VM's vCPUs had nothing to do, added up. */
static inline double vp_idle_time(const struct vp_figures *f)
{
	double all = fmax(vp_instance_value(f->vm, VP_COUNTER_VCPUS), 1) * f->window;
	return fmax(all - f->demand + fmax(f->polling, 0) + fmax(f->idle_in_guest, 0), 0);
}

#define VP_MOST_DEVICES 64

/* How a VM fares with one disk. The times are of the wall clock. */
struct vp_disk_wait {
	const struct vp_instance *disk;
	const char *name;
	double held;	  /* in which a request was outstanding, by the best evidence */
	double pressure;  /* the VM's I/O pressure, if this is the disk to which it is due */
	double busy;	  /* of the busiest device below it; NAN if there is none */
	double on_device; /* the part of its requests' time that was spent there; or NAN */
	const struct vp_instance *devices[VP_MOST_DEVICES]; /* from the top down */
	size_t device_count;
};

/* Returns the waits for one of the VM's disks. */
struct vp_disk_wait vp_disk_wait_of(const struct vp_figures *f, const struct vp_instance *disk);
/* Returns the load of the VM on a host device for each second, as vp_io_load() weighs it. */
double vp_own_load(const struct vp_figures *f, const struct vp_instance *device);
/* Adds a finding whose evidence is the wait for that disk, and returns it. */
struct vp_vm_finding *vp_found_disk_wait(struct vp_judging *j, const struct vp_disk_wait *wait,
					 double lost_ns);
/* Returns the path of a host device, which lasts as long as the finding, as a word of the shell. */
const char *vp_device_path(struct vp_vm_finding *finding, const struct vp_instance *device);
