/* One thing that happened on the host, with its VM and its thread. Every consumer gets this type,
 * whether the records come from a running perf, from a stored profile or from `perf script`.
 *
 * Names cost far more than the rest, so they are no fields: names.h finds them on demand. An event
 * is a plain value, and a copy of it can be named later. Only `record` and `chain` end with the
 * call that delivers it; a vp_event_list keeps whole events. */
#pragma once

#include "host/model/threads.h"
#include "host/perfdata/kvm_trace.h"

enum vp_event_kind {
	/* perf stores these as samples, so they have a period, an address and perhaps a chain. */
	VP_EVENT_SAMPLE,       /* of a clock, a counter, or a tracepoint that has no kind below */
	VP_EVENT_GROUP_MEMBER, /* with :S, the growth of a further counter of a sample's group */
	VP_EVENT_EXIT,
	VP_EVENT_ENTRY,
	VP_EVENT_CAUSE, /* KVM says what the last exit was for */
	VP_EVENT_WAKEUP,

	VP_EVENT_SWITCH_OUT,
	VP_EVENT_SWITCH_IN,
	VP_EVENT_LOST, /* one of perf's rings was full */
};

/* Sets of kinds. */
#define VP_EVENTS(kind) (1U << (kind))
#define VP_EVENTS_SAMPLED (VP_EVENTS(VP_EVENT_SWITCH_OUT) - 1)
#define VP_EVENTS_OF_KVM \
	(VP_EVENTS(VP_EVENT_EXIT) | VP_EVENTS(VP_EVENT_ENTRY) | VP_EVENTS(VP_EVENT_CAUSE))
#define VP_EVENTS_SWITCHES (VP_EVENTS(VP_EVENT_SWITCH_OUT) | VP_EVENTS(VP_EVENT_SWITCH_IN))
#define VP_EVENTS_ALL (VP_EVENTS(VP_EVENT_LOST + 1) - 1)

struct vp_event_stream;
struct vp_script_names;

struct vp_event {
	enum vp_event_kind kind;
	uint32_t cpu;  /* 0 unless evsel->at.cpu says that it was recorded */
	uint64_t time; /* 0 if it was not recorded */

	/* The host's thread. For a guest's sample that is the vCPU's, and where a profile does not
	 * say which vCPU it was, the tid is 0 and `thread` is NULL. `perf script` gives no thread.
	 */
	uint32_t pid, tid;
	const struct vp_thread *thread;

	/* The pid of the VMM, for a guest's sample and for KVM's events. Any other event has it
	 * once its process is known to run a VM, and 0 until then. */
	uint32_t vm_pid;
	/* inject has given the sample to this machine of the profile, and to that thread of the
	 * guest. The machine is 0 for the host's events, and for samples that were not injected. */
	uint32_t machine_pid, guest_pid, guest_tid;

	/* Of the kinds in VP_EVENTS_SAMPLED. */
	uint64_t ip;	 /* 0 if it was not recorded */
	uint64_t period; /* by which perf weighs it; with :S, the counter's growth */
	uint64_t ns;	 /* the CPU time that it stands for; 0 unless the evsel is a clock */
	bool in_guest, in_kernel;
	bool samples_cpu;      /* as vp_evsel_samples_cpu() says */
	bool is_guest_stack;   /* the guest took this sample itself */
	bool follows_own_exit; /* its interrupt caused the exit before it, as a timer's does */

	/* The tracepoints' fields are 0 unless some consumer has VP_NEEDS_FIELDS. */
	union {
		struct {
			/* Equal reasons are one pointer, which is never freed. */
			const char *reason;
			uint64_t ip; /* the guest's */
			uint64_t qualification;
			bool by_profiler; /* for the NMI of one of the recording's own samples */
		} exit;
		struct {
			enum vp_kvm_event tracepoint;
			struct vp_kvm_fields fields;
		} cause;
		struct {
			uint32_t tid, cpu; /* of the thread that is woken */
		} wakeup;
		struct {
			/* The next thread at a switch out, and the one before at a switch in. It
			 * is VP_NO_TID in a recording of only some threads. */
			uint32_t other_tid;
			bool is_preempted;
		} context_switch;
		uint64_t lost; /* how many records */
	};

	const struct vp_evsel *evsel;
	struct vp_record record; /* its data is NULL for `perf script` */

	/* The rest belongs to names.c. */
	struct vp_cursor chain;
	uint64_t model_time;
	struct vp_event_stream *stream;
	const struct vp_script_names *script;
};

/* What a consumer needs beside the events. Nobody pays for what no consumer needs. */
enum vp_event_needs {
	VP_NEEDS_ORDER = 1,  /* of time; events of one time keep the order of the recording */
	VP_NEEDS_FIELDS = 2, /* of the tracepoints */
	/* The frames of the host's samples and of injected ones, which take the recording's maps.
	 */
	VP_NEEDS_FRAMES = 4,
	/* Each event as its record comes. Otherwise events wait for up to two of perf's rounds,
	 * until all forks, names and maps before them are known. Such an event has no `thread`. */
	VP_NEEDS_NO_DELAY = 8,
};

struct vp_event_consumer {
	unsigned kinds; /* VP_EVENTS() */
	unsigned needs; /* vp_event_needs */
	/* A failure ends the call of the stream that is delivering. */
	int (*take)(const struct vp_event *event, void *context, struct vp_error *err);
	void *context;
};

/* Events of one stream that are kept for later, with their records. */
struct vp_event_list;

/* The caller owns the result; vp_event_list_free() accepts NULL. */
struct vp_event_list *vp_event_list_new(void);
void vp_event_list_free(struct vp_event_list *list);
/* Appends a copy of an event. It loses its thread and its names once the stream is pruned past it.
 */
void vp_event_list_add(struct vp_event_list *list, const struct vp_event *event);
/* Hands a consumer the events of its kinds, in the order in which they were added. */
int vp_event_list_deliver(const struct vp_event_list *list,
			  const struct vp_event_consumer *consumer, struct vp_error *err);
