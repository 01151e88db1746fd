/* The one table of counters. Its rows are in rows/, in one file for each area.
 *
 * A row is all that a counter needs. Its series in a profile and in the ring, its key in the JSON,
 * its metric, its figure for --when, its line in `diff` and its column all follow from the row.
 * A row has one of three forms, each of which ends with the optional fields of vp_counter_row:
 *
 *   COUNTER(ID, "name", KIND, UNIT, SCOPE, reader, "help", .key = ...)
 *       The reader vp_READER_reader puts it into the readings.
 *   FIGURE(ID, "name", KIND, UNIT, SCOPE, "help", .of = { ... }, .per = { ... })
 *       It follows from other rows of its scope. Without `of`, the analysis sets it.
 *   DERIVED(ID, "name", UNIT, SCOPE, function, "help")
 *       It is a level that a vp_derive_fn computes.
 *
 * Files store a row's name and never its number, so rows can be added anywhere. */
#pragma once

#include "host/base/base.h"

enum vp_counter_kind {
	VP_KIND_SUM,   /* it only grows, and an interval has its growth */
	VP_KIND_LEVEL, /* an interval has its mean */
	VP_KIND_TEXT,  /* a setting, in which an empty text means none */
	VP_KIND_RATIO, /* of the sums `of` to the sums `per` */
};

/* A sum is shown for each second, so one of nanoseconds is shown in percent. */
enum vp_unit {
	VP_AS_COUNT,
	VP_AS_BYTES,
	VP_AS_NS,
	VP_AS_PERCENT,
};

/* The things that have counters. A row gives the word for one of them, the key of their list in the
 * JSON, and whether they have metrics. Those whose names come and go without bound have none. An
 * instance belongs to the VM under whose pid it is put, or with the pid 0 to the host. */
#define VP_SCOPE_ROWS(SCOPE)                                \
	SCOPE(VM, "vm", NULL, true)                         \
	SCOPE(VCPU, "vcpu", NULL, false)                    \
	SCOPE(THREAD, "thread", "threads", true)            \
	SCOPE(DISK, "disk", "disks", true)                  \
	SCOPE(INTERFACE, "interface", "interfaces", true)   \
	SCOPE(NODE, "node", "nodes", true)                  \
	SCOPE(HOST, "host", NULL, true)                     \
	SCOPE(HOST_CPU, "cpu", NULL, false)                 \
	SCOPE(DEVICE_SHARE, "device", "host_devices", true) \
	SCOPE(IO_LIMIT, "limit", "io_limits", true)         \
	SCOPE(HOST_DEVICE, "device", NULL, true)            \
	SCOPE(DEVICE_USER, "user", NULL, false)             \
	SCOPE(HOST_PROCESS, "process", NULL, false)         \
	SCOPE(HOST_IRQ, "irq", NULL, false)                 \
	SCOPE(READER, "reader", NULL, false)

enum vp_scope {
#define VP_SCOPE_ID(id, ...) VP_SCOPE_##id,
	VP_SCOPE_ROWS(VP_SCOPE_ID) VP_SCOPES
};

struct vp_scope_row {
	const char *name, *json_list;
	bool has_metrics;
};

/* What a verdict says that it has examined, or has not. */
enum vp_area {
	VP_AREA_CPU,
	VP_AREA_DISK,
	VP_AREA_NETWORK,
	VP_AREA_MEMORY,
	VP_AREA_SETUP,
	VP_AREA_GUEST,
	VP_AREAS
};

enum vp_counter {
	VP_COUNTER_NONE,
#define COUNTER(id, ...) VP_COUNTER_##id,
#define FIGURE COUNTER
#define DERIVED COUNTER
#include "host/counters/rows/all.def"
	VP_COUNTERS
};

struct vp_counter_reader;
struct vp_instance;

/* Returns an instance's figure from its other figures, or NAN. */
typedef double vp_derive_fn(const struct vp_instance *instance);

#define COUNTER(id, name, kind, unit, scope, reader, ...) \
	extern const struct vp_counter_reader vp_##reader##_reader;
#define FIGURE(...)
#define DERIVED(id, name, unit, scope, function, ...) vp_derive_fn function;
#include "host/counters/rows/all.def"

#define VP_MAX_TERMS 4

struct vp_counter_row {
	const char *name, *help;
	enum vp_counter_kind kind;
	enum vp_unit unit;
	enum vp_scope scope;
	enum vp_area area;
	const struct vp_counter_reader *reader;
	vp_derive_fn *derive;

	/* Where the reader finds the counter. Each reader's file says how that is spelled. */
	const char *key;
	/* The size of the source's unit in the row's, if that is not 1. */
	uint64_t scale;
	/* These are added up. A figure is unknown unless all of its terms are known. */
	enum vp_counter of[VP_MAX_TERMS], per[VP_MAX_TERMS];

	const char *heading;	 /* of its column in the table of its scope, such as the disks' */
	const char *top_heading; /* of its column in the list of VMs in `top` */
	/* These replace the metric that follows from its name, even if it is hidden. "" is none. */
	const char *metric, *metric_label;
	const char *stored_as; /* its name in files, if 0.2.0 gave it another */
	bool is_worst; /* a VM has the largest figure of its instances, and not their total */
	bool examines; /* its area counts as examined where this row is known */
	/* A value describes the step that has just ended, so it also holds at the reading before if
	 * that lacked it. A new sum was 0 there. */
	bool is_of_last_step;
	bool is_hidden; /* only rules and other rows read it, and no report shows it */
};

extern const struct vp_counter_row vp_counter_rows[VP_COUNTERS];
extern const struct vp_scope_row vp_scope_rows[VP_SCOPES];

/* Declares `counter` and visits each row. */
#define VP_EACH_COUNTER(counter) \
	for (enum vp_counter counter = VP_COUNTER_NONE + 1; (counter) < VP_COUNTERS; (counter)++)

/* Returns the word for an area in the JSON and the metrics. */
const char *vp_area_name(enum vp_area area);
/* Returns the row with that name, in either case, or VP_COUNTER_NONE. */
enum vp_counter vp_counter_named(const char *name);
/* Returns the name under which files store a row. */
const char *vp_counter_stored_name(enum vp_counter counter);
/* Returns the row that files store under that name, which may be NULL, or VP_COUNTER_NONE. */
enum vp_counter vp_counter_stored_as(const char *name);
/* Returns whether a row is a number that reports show for a VM, as --when and --sort need. */
bool vp_counter_is_of_vm(enum vp_counter counter);
/* Returns whether a VM's owner may be given a row of that VM. Only the numbers on its CPU time and
 * its faults are, since the rest shows the host's paths and devices, or cannot be judged without
 * those. */
bool vp_counter_is_for_owner(enum vp_counter counter);
/* Returns the unit of a row's figure as people read it. */
enum vp_unit vp_counter_shown_unit(enum vp_counter counter);

struct vp_amount {
	char text[24];
};

/* Returns a number as text, such as "1.5 MiB", "2.0 ms" or "12.5%". NAN gives "-". */
struct vp_amount vp_amount(enum vp_unit unit, double value);
