/* What a recording's evsels mean to the analysis: which of them shows where the CPUs were, what
 * that one can see, and what each is called. */
#pragma once

#include "host/events/stream.h"

struct vp_cpu_event {
	char *name;	/* printable; NULL if no event samples the CPU */
	unsigned index; /* of its evsel, or 0 */
	/* It counts only guests, and another event counts the host, as with cycles:G,cycles:H. */
	bool has_halves;
	bool is_clock, counts_cycles;
	bool sees_guests, sees_host, sees_kernel, sees_user;
	bool samples_some_cpus; /* as with perf's -C */
	uint64_t stack_period;	/* ns between a guest's own samples, or 0 */
};

/* What one evsel's samples mean. */
enum vp_evsel_role {
	VP_EVSEL_COUNTED = 1,	/* it is that event, its other half, or either on other cores */
	VP_EVSEL_HOST_ONLY = 2, /* it stops while a guest runs */
	VP_EVSEL_HAS_CPU = 4,	/* its samples say on which CPU they were taken */
};

/* Returns the vp_evsel_role flags of each evsel, as guint8 by its index. The caller frees them. */
GArray *vp_evsel_roles(const struct vp_event_stream *s);
/* Describes the event. Call it at the stream's end, since only then does a profile show which ids
 * are the host's. The caller frees the name. */
struct vp_cpu_event vp_cpu_event_of(const struct vp_event_stream *s);

/* What a report calls one evsel. */
struct vp_evsel_label {
	char *name;
	bool is_clock;
	/* On a hybrid CPU perf makes one evsel for each kind of core. These are the index of the
	 * first of them, and the name of all together. Otherwise they are its own index and NULL.
	 */
	unsigned first_index;
	char *name_on_all_cores;
};

/* Returns a vp_evsel_label for each evsel, by its index. The caller frees the array. */
GArray *vp_evsel_labels(const struct vp_header *header);
