/* One VM as the rules for findings see it. Its times leave out what the profiler has caused. */
#pragma once

#include "host/analysis/findings.h"

struct vp_subject {
	const struct vp_times *times;
	const struct vp_vm_times *vm;
	const GPtrArray *exits; /* its vp_exit_total by every grouping, without halts; or NULL */
	double window;		/* in nanoseconds, like the rest */
	double running;		/* of its vCPUs, on a CPU */
	double demand;		/* that, and their waiting */
	GArray *findings;
};

/* Returns `part` in percent of `whole`, and at most 100. */
double vp_percent_of(double part, double whole);
/* Returns whether a loss is large both against `whole` and against one CPU. */
bool vp_stands_out(const struct vp_subject *s, double lost_ns, double whole);
/* Adds a finding, whose sentence starts with the VM's name, and returns it. */
struct vp_vm_finding *VP_PRINTF(4) vp_subject_add(const struct vp_subject *s, const char *kind,
						  double lost_ns, const char *format, ...);

/* These apply the rules on waiting for a CPU, and those on the host's work for a vCPU. */
void vp_examine_waits(const struct vp_subject *s);
void vp_examine_exits(const struct vp_subject *s);
