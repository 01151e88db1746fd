/* What a reader of counters is given, and what it can call.
 *
 * A reader is a vp_counter_reader named vp_NAME_reader. The poller runs every reader that a row of
 * the table names. These readers need no code for a new counter, only a row with a `.key`:
 *
 *   libvirt  a typed parameter of the bulk statistics or of the job: "balloon.current",
 *            "block.#.rd.reqs", "state.state" or "job.memory_dirty_rate"
 *   xml      an XPath in the live XML. For a disk or an interface it starts at that element, as
 *            "driver/@cache" does. Without a match a text is empty, and a number is unknown.
 *   kvm      the name of one of KVM's statistics, or several of which the first that exists
 *            counts: "mmio_exits|mmio_exit_user"
 *   file     "PATH" or "PATH:FIELD". The path starts with "$proc/" or "$cgroup/" for a VM, and with
 *            "/" for the host: "$proc/status:VmSwap", "$cgroup/io.pressure:some total"
 */
#pragma once

#include "host/counters/reading.h"

#include <libvirt/libvirt.h>
#include <libxml/tree.h>

/* A list of libvirt's typed parameters, which may be empty. */
struct vp_parameters {
	virTypedParameterPtr items;
	int count;
};

/* A VM as its readers see it. All of it is borrowed for the length of one call. */
struct vp_polled_vm {
	uint32_t pid;
	const char *name;
	const char *proc;	   /* its directory in /proc */
	char **command_line;	   /* the VMM's words, of which there may be none */
	const char *kvm_directory; /* in debugfs, or NULL */
	const GArray *vcpu_tids;   /* uint32_t by the vCPU's index; 0 where none is plugged */

	/* A reader of the fast pace gets none of the following. */
	const char *cgroup;	 /* the directory of version 2 that has all its threads, or NULL */
	const char *uri;	 /* NULL without libvirt, and for a libvirt in a pod */
	const char *domain;	 /* its name in libvirt, or NULL */
	const char *no_libvirt;	 /* why `stats` lacks what QEMU counts, or NULL */
	xmlDocPtr xml;		 /* its live XML, or NULL */
	unsigned xml_generation; /* changes whenever `xml` does */
	struct vp_parameters stats, job;
	const char *job_name; /* such as "backup" or "migration"; "" for none, NULL if unknown */
};

/* One run of one reader. */
struct vp_poll {
	const struct vp_counter_reader *reader;
	struct vp_reading *reading;
	const char *root; /* stands before /proc and /sys; "" except in tests */
	void *state;	  /* the reader's own, from one run to the next; NULL at first */
};

/* Each function may be NULL. A reader's functions never run at the same time. */
struct vp_counter_reader {
	const char *name;
	enum vp_pace pace;
	void (*begin)(struct vp_poll *poll);
	/* `*state` is the reader's own for that VM, and NULL at first. */
	void (*read_vm)(struct vp_poll *poll, const struct vp_polled_vm *vm, void **state);
	void (*end)(struct vp_poll *poll);
	GDestroyNotify free_state, free_vm_state;
};

/* Declares `counter` and visits each row of a reader. */
#define VP_EACH_COUNTER_OF(counter, of_reader) \
	VP_EACH_COUNTER(counter)               \
	if (vp_counter_rows[counter].reader == (of_reader))

/* Puts a number that is in the unit of its source, and so applies the row's scale. */
void vp_poll_put(struct vp_poll *poll, struct vp_owner owner, enum vp_counter counter,
		 uint64_t number);
/* Keeps for the verdict why a part of an area could not be read, for one VM or with the pid 0 for
 * all. The text is a clause such as "libvirt does not manage it". It holds for this reading only.
 */
void VP_PRINTF(4) vp_poll_unread(struct vp_poll *poll, uint32_t pid, enum vp_area area,
				 const char *format, ...);

/* Gives the number after `field` at the start of a line, as in "VmSwap: 12 kB" or "pgfault 7". A
 * field of two words finds KEY=NUMBER on the line of the first, as "some total" does. With NULL the
 * number opens the text. Returns false if there is none, or if `text` is NULL. */
bool vp_text_number(const char *text, const char *field, uint64_t *out);
/* Returns where a field of /proc/PID/stat begins, as proc(5) numbers them from 3 on, or "". */
const char *vp_stat_field(const char *stat, unsigned number);
/* Returns the number that is the word with that index, among words that single spaces part. */
uint64_t vp_number_at(const char *text, unsigned index);
/* Returns the nanoseconds of the ticks in which /proc counts CPU time. */
uint64_t vp_ns_of_ticks(uint64_t ticks);

/* Returns the CPU flags of the host as words, or NULL. The caller frees them. */
char *vp_cpu_flags(const char *root);
/* Returns the list of CPUs that the thread with that directory may run on, or NULL. The caller
 * frees it. */
char *vp_thread_cpus(const char *directory);

/* Returns the string value of an XPath that starts at a node or a document, which the caller frees.
 * It is empty without a match. */
char *vp_xml_text(void *node, const char *xpath);
/* Returns the xmlNodePtr items that match an XPath. The caller frees the array. */
GPtrArray *vp_xml_nodes(void *node, const char *xpath);
/* Gives a typed parameter of any integer type. Returns false if there is none, or it is negative.
 */
bool vp_parameter_number(const virTypedParameter *parameter, uint64_t *out);
/* Does the same for the one with that name. */
bool vp_parameters_number(const struct vp_parameters *parameters, const char *name, uint64_t *out);
