/* The table of sources: the ways to learn about a guest, best first. Each writes capture frames.
 *
 * `list`, --dry-run and `doctor` probe the rows, which touches no guest. A worker opens the first
 * row that is available, and goes on to the next if that fails with VP_DEGRADE. It then calls
 * snapshot, poll for as long as it follows the guest, stop, fetch and close.
 *
 * To add a source, define a vp_source in a file of its own, and put it into the table in source.c.
 */
#pragma once

#include "common/digest.h"
#include "host/capture/file.h"
#include "host/source/connection.h"
#include "host/source/fetch_queue.h"
#include "host/source/rate_limits.h"
#include "host/source/setup_time.h"

struct vp_collect_options {
	bool follow; /* or take one snapshot */
	bool kernel_only, may_deploy, may_read_memory, whole_files;
	bool names_as_it_goes; /* so no last snapshot can confirm a name */
	bool touches_no_guest; /* only another run may be asked */
	/* A run that goes on for long gives the path of the VM's own capture, for other runs to
	 * read. Its agent then reports less often, and a failure is left to the caller to tell. */
	const char *shared_as;
	uint32_t stack_hz;
	uint64_t timeout;
};

enum vp_availability {
	VP_AVAILABLE,
	VP_NO_CHANNEL,	/* the VM lacks the device, or its socket was not given */
	VP_NOT_RUNNING, /* nothing in the guest has opened the device */
	VP_NOT_ALLOWED, /* the user has not asked for it */
	VP_UNSAFE,	/* it could harm the VM */
};

/* What can be told of a source without touching the guest. The texts are literals. */
struct vp_probe {
	enum vp_availability availability;
	const char *reason; /* a few words on why not, or on what the source is */
	const char *steps;  /* what it would do to the guest, if it is available */
	bool taints;	    /* libvirt would mark the domain for it */
};

/* What a source is given. All of it outlives the source's state. */
struct vp_source_context {
	const struct vp_vm *vm;
	struct vp_collect_options options;
	struct vp_connection *connection;
	struct vp_watchdog *watchdog;
	struct vp_capture *capture;
	uint32_t number; /* the VM's, in the capture */
	struct vp_rate_limits *limits;
	struct vp_fetch_queue *fetches;
	struct vp_setup_time *setup_time; /* may be NULL */
	int wake_fd;			  /* an eventfd that ends a poll early, or -1 */

	char access_method[1024];  /* `open` says here how it has reached the guest */
	const char *why_no_better; /* during `open`: why the row before could not be used */
	bool was_reached;	   /* a source has stored frames of this VM */
	struct vp_digest firmware; /* what its RAM last showed of that, to tell a reset since */
	/* If it is set, it is called before an agent's WELCOME is stored. */
	void (*before_welcome)(void *worker);
	void *worker;
};

/* Fills in a context, all but its connection, which the caller opens and closes. */
void vp_source_context_init(struct vp_source_context *context, const struct vp_vm *vm,
			    const struct vp_collect_options *options, struct vp_capture *capture,
			    uint32_t number);
/* Frees what vp_source_context_init() has made. */
void vp_source_context_clear(struct vp_source_context *context);

/* Adds a VM to a capture, and returns its number there. */
uint32_t vp_source_add_vm(struct vp_capture *capture, const struct vp_vm *vm);
/* If kernel text is wanted, stores whether the source can fetch it, as a vp_kernel_text_status. */
void vp_source_offer_text(const struct vp_source_context *context, uint8_t status);

struct vp_source {
	const char *name; /* the "way" in `list --json` */
	bool works_while_paused;
	bool needs_no_choice; /* it is tried also for a VM that the user has not named */
	struct vp_probe (*probe)(const struct vp_vm *vm, const struct vp_domain_facts *facts,
				 const struct vp_collect_options *options);
	/* Reaches the guest. On success `*state` is what the calls below are given. */
	int (*open)(struct vp_source_context *context, void **state, struct vp_failure *failure);
	/* Stores the guest's present state. */
	int (*snapshot)(void *state, struct vp_failure *failure);
	/* Stores what changes, for a few seconds at most or until `wake_fd` is signalled. After
	 * VP_RETRY the source is closed and opened again, and is then polled without a snapshot. */
	int (*poll)(void *state, struct vp_failure *failure);
	/* Stores the last changes. */
	int (*stop)(void *state, struct vp_failure *failure);
	/* Empties the queue of files. It is NULL for a source that has none. */
	int (*fetch)(void *state, struct vp_failure *failure);
	void (*close)(void *state);
};

extern const struct vp_source vp_shared_source, vp_running_agent_source, vp_deployed_agent_source,
	vp_memory_source, vp_qga_source;
#define VP_ACCESS_BY_MEMORY "its RAM, for kernel names only (%.900s)"
#define VP_REMEDY_MEMORY "--read-memory names a Linux guest's kernel with nothing inside it"
/* All of them, best first, ending with NULL. */
extern const struct vp_source *const vp_sources[];

/* Probes a source for a VM whose connection is open. */
struct vp_probe vp_source_probe(const struct vp_source *source,
				const struct vp_source_context *context);
/* Returns true if only the lack of --read-memory keeps the VM's RAM from being tried. */
bool vp_memory_would_serve(const struct vp_vm *vm, const struct vp_collect_options *options);
/* Returns the state of the VM's qemu-ga as a probe, for the sources that need it. */
struct vp_probe vp_probe_qga(const struct vp_vm *vm, const struct vp_domain_facts *facts);

/* Opens the first source that works, trying none after `last` unless that is NULL. A VM that the
 * user has not chosen gets only the rows that need no choice. On success the caller closes
 * `*state`. */
int vp_sources_open(struct vp_source_context *context, const struct vp_source *last,
		    const struct vp_source **source, void **state, struct vp_failure *failure);

/* How a VM would be reached. */
struct vp_plan {
	const struct vp_source *source; /* the first that would be tried, or NULL */
	char summary[256];
	char steps[1024]; /* what would be done to the guest, and what lasts */
};

/* Probes the sources. For a VM that a run would not ask, it says what choosing it would do. */
struct vp_plan vp_plan_for(const struct vp_vm *vm, const struct vp_collect_options *options);
/* Returns true if a run would ask this VM anything. */
bool vp_vm_is_asked(const struct vp_vm *vm);
