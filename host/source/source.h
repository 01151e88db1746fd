/* A source is one way to learn about a guest. It stores what it learns as capture frames, so
 * nothing downstream knows which source ran.
 *
 * Each source is a row that says what it gives and what it goes through. Code outside the table
 * decides by those two columns, and never names a row. `list`, --dry-run and `doctor` probe the
 * rows, which touches no guest. source_set.h combines the rows for one VM.
 *
 * To add a source, define a vp_source in a file of its own, and add it to table.h and table.c. */
#pragma once

#include "common/digest.h"
#include "host/capture/file.h"
#include "host/source/connection.h"
#include "host/source/fetch_queue.h"
#include "host/source/rate_limits.h"
#include "host/source/setup_time.h"
#include "host/source/wants.h"

struct vp_collect_options {
	bool follow; /* or take one snapshot */
	bool kernel_only, may_deploy, may_read_memory, whole_files;
	bool names_as_it_goes; /* so no last snapshot can confirm a name */
	bool touches_no_guest; /* only another run may be asked */
	/* The run is a `top` or `monitor`. It relays its guests to other runs, its agents report
	 * less often, and the caller reports failures. Each VM needs a readable capture of its own.
	 */
	bool is_endless;
	uint32_t stack_hz;
	uint64_t timeout;
};

/* The kinds of data that a source can give. */
enum vp_source_gives {
	VP_GIVES_KERNEL = 1 << 0, /* the symbols of the kernel, its modules and its BPF programs */
	VP_GIVES_KERNEL_TEXT = 1 << 1,
	VP_GIVES_TASKS = 1 << 2, /* processes, their maps, and which one runs */
	VP_GIVES_FILES = 1 << 3, /* the symbols and bytes of programs */
	VP_GIVES_STACKS = 1 << 4,
	VP_GIVES_COUNTERS = 1 << 5, /* the guest's own */
};

/* An agent can give every kind. */
#define VP_GIVES_ALL ((VP_GIVES_COUNTERS << 1) - 1U)

/* What a source goes through. */
enum vp_source_route {
	VP_VIA_RELAY, /* another run, which holds the VM's lock */
	VP_VIA_AGENT, /* an agent that already runs, which may be asked also in an unchosen VM */
	VP_VIA_QGA,
	VP_VIA_VMM, /* the VMM's process alone, so it needs neither the connection nor a live guest
		     */
};

enum vp_availability {
	VP_AVAILABLE,
	VP_NO_CHANNEL,	/* the VM lacks the device, or its socket was not given */
	VP_NOT_RUNNING, /* nothing in the guest has opened the device */
	VP_NOT_ALLOWED, /* the user has not asked for it */
	VP_UNSAFE,	/* it could harm the VM */
};

/* What is known of a source without touching the guest. The texts are literals. */
struct vp_probe {
	enum vp_availability availability;
	const char *reason; /* a few words on why not, or on what the source is */
	const char *steps;  /* what it would do to the guest, if it is available */
	const char *hint;   /* the option that would make it available, as a sentence, or NULL */
	bool taints;	    /* libvirt would mark the domain for it */
};

/* What a VM's sources leave for those that are opened later. Only the worker's thread uses it. */
struct vp_source_history {
	bool has_stored;	   /* a source has stored frames of this VM */
	bool agent_is_too_old;	   /* the last agent that answered was refused for its version */
	struct vp_digest firmware; /* as the guest's RAM last showed it, to detect a reset since */
};

/* What a source is given. Each open source has a copy of its own, and all that the copy points to
 * outlives the source's state. */
struct vp_source_context {
	const struct vp_vm *vm;
	struct vp_collect_options options;
	struct vp_connection *connection;
	struct vp_capture *capture;
	uint32_t number; /* the VM's, in the capture */
	struct vp_rate_limits *limits;
	struct vp_fetch_queue *fetches;
	struct vp_source_history *history;
	struct vp_setup_time *setup_time; /* may be NULL */
	struct vp_relay *relay;		  /* NULL unless the run is endless */

	/* These belong to the thread that calls the source, and so can change between two calls. */
	struct vp_watchdog *watchdog;
	int wake_fd; /* an eventfd that ends a poll early, or -1 */

	unsigned gives;		   /* the part of the row's `gives` that no better source gives */
	const char *access_method; /* `open` puts a literal here that says how it has connected */
	const char *why_no_better; /* during `open`: why the rows before have failed, or NULL */
	void (*claim)(struct vp_source_context *context); /* see vp_source_claim(); may be NULL */
};

struct vp_source {
	const char *name; /* the "way" in `list --json` */
	unsigned gives;	  /* vp_source_gives */
	enum vp_source_route route;

	struct vp_probe (*probe)(const struct vp_vm *vm, const struct vp_domain_facts *facts,
				 const struct vp_collect_options *options);
	/* Connects to the guest. On success `*state` is what the calls below are given. */
	int (*open)(struct vp_source_context *context, void **state, struct vp_failure *failure);
	/* Stores the guest's present state. */
	int (*snapshot)(void *state, struct vp_failure *failure);
	/* Stores what changes, for a few seconds at most or until `wake_fd` is signalled. After
	 * VP_RETRY the source is closed and opened again, and may then be polled without a
	 * snapshot.
	 */
	int (*poll)(void *state, struct vp_failure *failure);
	/* Has the next polls store the guest's whole state anew. If this is NULL, the source is
	 * closed and opened again instead. */
	void (*renew)(void *state);
	/* Stores the last changes. */
	int (*stop)(void *state, struct vp_failure *failure);
	/* Empties the fetch queue. It is NULL for a source that gives neither files nor text. */
	int (*fetch)(void *state, struct vp_failure *failure);
	void (*close)(void *state);
};

/* Fills in a context, all but its connection, which the caller opens and closes. */
void vp_source_context_init(struct vp_source_context *context, const struct vp_vm *vm,
			    const struct vp_collect_options *options, struct vp_capture *capture,
			    uint32_t number);
/* Frees what vp_source_context_init() has made. */
void vp_source_context_clear(struct vp_source_context *context);

/* Adds a VM to a capture, and returns its number there. */
uint32_t vp_source_add_vm(struct vp_capture *capture, const struct vp_vm *vm);
/* Returns what the guest is to be asked for: what the options want, and what other runs do. */
struct vp_wants vp_source_wants(const struct vp_source_context *context);
/* Ends what lesser sources give of the same kinds, and drops the requests for the files of the last
 * connection. Every source but the table's last calls this before it stores a WELCOME. */
void vp_source_claim(struct vp_source_context *context);
/* If kernel text is wanted, stores whether the source can fetch it, as a vp_kernel_text_status. */
void vp_source_offer_text(const struct vp_source_context *context, uint8_t status);
/* Returns the state of the VM's qemu-ga as a probe, for the sources that go through it. */
struct vp_probe vp_probe_qga(const struct vp_vm *vm, const struct vp_domain_facts *facts);

/* The table, best first, ending with NULL. */
extern const struct vp_source *const vp_sources[];

/* Returns the last row on that route which gives at least `gives`, or NULL. */
const struct vp_source *vp_source_find(enum vp_source_route route, unsigned gives);
/* Returns whether this run may use a source for a VM whose connection is open. */
bool vp_source_is_permitted(const struct vp_source *source,
			    const struct vp_source_context *context);
/* Probes a source for a VM whose connection is open. */
struct vp_probe vp_source_probe(const struct vp_source *source,
				const struct vp_source_context *context);
/* Returns a sentence on an option that would let a further source be tried, or NULL. */
const char *vp_sources_hint(const struct vp_vm *vm, const struct vp_collect_options *options);

/* How a run would connect to a VM. */
struct vp_access {
	const struct vp_source *source; /* the first that would be tried, or NULL */
	char summary[256];
	char steps[1024]; /* what would be done to the guest, and what lasts */
};

/* Probes the sources. For a VM that a run would not ask, it says what choosing it would do. */
struct vp_access vp_access_for(const struct vp_vm *vm, const struct vp_collect_options *options);
/* Returns true if a run would ask this VM anything. */
bool vp_vm_is_asked(const struct vp_vm *vm);
