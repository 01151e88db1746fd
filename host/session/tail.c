#include "host/session/tail.h"

#include "host/perfdata/provenance.h"
#include "host/resolve/resolver.h"
#include "host/resolve/stack_walk.h"
#include "host/session/live.h"

#include <stdatomic.h>

#define MOMENT (50 * VP_MS)

struct thread {
	uint64_t key; /* pid and tid */
	const struct vp_guest *guest;
	struct vp_vcpu *vcpu; /* NULL without a guest */
	bool has_index;	      /* without it, only its kernel samples can be resolved here */
};

struct vp_tail {
	const char *recording;
	struct vp_live_setup setup;
	GThread *thread;
	atomic_bool perf_has_ended, collector_has_stopped;

	/* The thread's own. */
	struct vp_reader *reader;
	struct vp_live *live;
	struct vp_resolver *resolver;
	struct vp_stack_walk *stacks;
	GHashTable *threads;
	int status;
	struct vp_error error;
};

static bool wait_for_perf(void *context)
{
	struct vp_tail *t = context;
	if (!t->status)
		t->status = vp_live_wait(t->live, &t->error);
	else
		vp_collector_wait(t->setup.collector, vp_now() + MOMENT);
	return !t->perf_has_ended;
}

static const struct thread *thread_of(struct vp_tail *t, struct vp_origin origin)
{
	struct thread wanted = { .key = (uint64_t)origin.pid << 32 | origin.tid };
	const struct thread *known = g_hash_table_lookup(t->threads, &wanted.key);
	if (known)
		return known;
	wanted.guest = vp_model_find(t->setup.model, origin.pid);
	uint32_t index =
		wanted.guest ? vp_vcpu_index_in(vp_guest_info(wanted.guest)->vcpu_tids, origin.tid)
			     : VP_NO_CPU;
	wanted.has_index = index != VP_NO_CPU;
	if (wanted.guest)
		wanted.vcpu = vp_resolver_add_vcpu(t->resolver, wanted.guest, index);
	if (wanted.guest && !wanted.has_index)
		vp_live_want_all_that_run(t->live, wanted.guest);
	struct thread *thread = g_memdup2(&wanted, sizeof(wanted));
	g_hash_table_add(t->threads, thread);
	return thread;
}

static int want_sampled_code(struct vp_tail *t, struct vp_origin origin, uint64_t ip,
			     struct vp_error *err)
{
	const struct thread *thread = thread_of(t, origin);
	bool in_kernel = ip >> 63;
	if (!thread->vcpu ||
	    !(in_kernel ? vp_guest_info(thread->guest)->text.is_wanted : thread->has_index))
		return 0;
	struct vp_location location;
	vp_resolve(thread->vcpu, origin.time, ip, &location);
	for (int more = 1; location.is_early && more;) {
		VP_TRY(more = vp_live_await(t->live, thread->guest, origin.time, err));
		vp_resolve(thread->vcpu, origin.time, ip, &location);
	}
	/* The profile is made from the whole capture, which may yet tell what this sample hit. */
	if (location.is_early && in_kernel)
		vp_live_want_all_text(t->live, thread->guest);
	else if (location.is_early)
		vp_live_want_all_that_run(t->live, thread->guest);
	vp_live_want_location(t->live, thread->guest, &location, origin.time);
	return 0;
}

static int want_callers(const struct vp_guest_stack *s, void *context, struct vp_error *err)
{
	(void)err;
	struct vp_tail *t = context;
	for (uint32_t i = 0; i < s->stack.depth; i++) {
		struct vp_location frame;
		vp_resolve_in_thread(t->resolver, s->guest, s->stack.tid, s->stack.time,
				     s->stack.frames[i], &frame);
		vp_live_want_location(t->live, s->guest, &frame, s->stack.time);
	}
	return 0;
}

static int end_round(struct vp_tail *t, struct vp_error *err)
{
	VP_TRY(vp_live_poll(t->live, err));
	return vp_stack_walk_on(t->stacks, VP_FOREVER, want_callers, t, err);
}

static int on_record(const struct vp_record *record, void *context, struct vp_error *err)
{
	struct vp_tail *t = context;
	if (record->type == VP_RECORD_FINISHED_ROUND)
		return end_round(t, err);
	if (record->type != PERF_RECORD_SAMPLE)
		return 0;
	const struct vp_evsel *event = vp_header_owner(vp_reader_header(t->reader), record)->event;
	if (record->size < event->at.end)
		return 0;
	struct vp_origin origin = vp_sample_origin(event, record->data);
	uint64_t ip = event->at.ip ? vp_load64(record->data + event->at.ip) : 0;
	return vp_record_is_guest(record) ? want_sampled_code(t, origin, ip, err) : 0;
}

/* The addresses of exits lie in tracepoints, whose formats perf writes only at the end. */
static bool has_tracepoints(const struct vp_reader *reader)
{
	VP_EACH(const struct vp_evsel, event, vp_reader_header(reader)->events)
		if (event->attr.type == PERF_TYPE_TRACEPOINT)
			return true;
	return false;
}

static int follow(struct vp_tail *t, struct vp_error *err)
{
	VP_TRY(vp_live_poll(t->live, err));
	struct vp_error why;
	if (!t->reader || has_tracepoints(t->reader))
		vp_live_want_all_that_run(t->live, NULL);
	bool is_followed = t->reader && vp_reader_each(t->reader, on_record, t, &why) == 0;
	if (!is_followed) {
		vp_live_want_all_that_run(t->live, NULL);
		vp_live_want_all_text(t->live, NULL);
	}
	while (!t->collector_has_stopped)
		VP_TRY(vp_live_wait(t->live, err));
	VP_TRY(end_round(t, err));
	return vp_live_finish(t->live, err);
}

static void start_model(struct vp_tail *t, struct vp_timebase timebase)
{
	t->setup.timebase = timebase;
	t->setup.model = vp_model_new();
	t->setup.decoder = vp_decoder_new(t->setup.model,
					  &(struct vp_decoder_options){ .timebase = timebase });
	t->live = vp_live_new(&t->setup);
}

static void free_model(struct vp_tail *t)
{
	vp_live_free(t->live);
	vp_decoder_free(t->setup.decoder);
	vp_model_free(t->setup.model);
}

/* The clock has to be guessed until perf's header has come. */
static void settle_clock(struct vp_tail *t, struct vp_timebase timebase)
{
	if (t->status == 0 && timebase.known == t->setup.timebase.known &&
	    timebase.clock == t->setup.timebase.clock)
		return;
	free_model(t);
	start_model(t, timebase);
}

static void *run(void *pointer)
{
	struct vp_tail *t = pointer;
	struct vp_error err;
	vp_reader_follow(t->recording, wait_for_perf, t, &t->reader, &err);
	settle_clock(t, t->reader ? vp_recording_timebase(t->reader) : VP_RAW_TIMEBASE);
	t->resolver = vp_resolver_new(t->setup.model, &(struct vp_resolver_options){ 0 });
	t->stacks = vp_stack_walk_new(t->setup.model);
	t->threads = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	int r = follow(t, &err);
	if (r < 0) {
		t->status = r;
		t->error = err;
	}
	g_hash_table_unref(t->threads);
	vp_stack_walk_free(t->stacks);
	vp_resolver_free(t->resolver);
	vp_reader_free(t->reader);
	return NULL;
}

struct vp_tail *vp_tail_start(const char *recording, struct vp_collector *collector,
			      const struct vp_capture_input *capture, uint64_t timeout)
{
	struct vp_tail *t = g_new0(struct vp_tail, 1);
	t->recording = recording;
	t->setup = (struct vp_live_setup){ .collector = collector,
					   .capture = capture,
					   .timeout = timeout };
	/* Reading the kernels' symbols would take a CPU from the VMs while they are recorded. */
	start_model(t, VP_RAW_TIMEBASE);
	t->status = vp_live_poll(t->live, &t->error);
	t->thread = g_thread_new("tail", run, t);
	return t;
}

void vp_tail_end_recording(struct vp_tail *t)
{
	t->perf_has_ended = true;
}

int vp_tail_finish(struct vp_tail *t, struct vp_error *err)
{
	t->perf_has_ended = t->collector_has_stopped = true;
	g_thread_join(t->thread);
	if (t->status < 0)
		*err = t->error;
	return t->status;
}

int vp_tail_model(struct vp_tail *t, const struct vp_timebase *timebase, struct vp_model **out,
		  struct vp_error *err)
{
	settle_clock(t, *timebase);
	*out = t->setup.model;
	return vp_live_end(t->live, err);
}

void vp_tail_free(struct vp_tail *t)
{
	if (t)
		free_model(t);
	g_free(t);
}
