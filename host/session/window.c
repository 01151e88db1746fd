#include "host/session/window.h"

#include "host/analysis/parties.h"
#include "host/analysis/stack_builder.h"
#include "host/events/namer.h"
#include "host/perfdata/evsel_names.h"
#include "host/analysis/analysis.h"

#define HOST_HISTORY (60 * VP_SECOND)

struct vp_windows {
	const struct vp_sampler *sampler;
	struct vp_header *header;
	struct vp_fleet *fleet;
	struct vp_host_tasks *tasks;
	struct vp_event_stream *stream; /* NULL if no stacks are wanted */
	struct vp_window *newest;
};

struct guest_sample {
	struct vp_origin origin;
	uint64_t ip, period;
	unsigned event;
};

static int keep_sample(const struct vp_event *sample, void *windows, struct vp_error *err)
{
	(void)err;
	vp_event_list_add(((struct vp_windows *)windows)->newest->samples, sample);
	return 0;
}

struct vp_windows *vp_windows_new(const struct vp_sampler *sampler, struct vp_fleet *fleet,
				  bool names_host)
{
	struct vp_windows *w = g_new(struct vp_windows, 1);
	struct vp_header *header = vp_reader_header(vp_sampler_header(sampler));
	*w = (struct vp_windows){ sampler, header, fleet, vp_host_tasks_new(header),
NULL, NULL };
	if (!names_host)
		return w;
	w->stream = vp_event_stream_new((struct vp_reader *)vp_sampler_header(sampler),
					&(struct vp_event_stream_setup){ .is_live = true });
	vp_event_stream_subscribe(w->stream, &(struct vp_event_consumer){ VP_EVENTS_SAMPLED, VP_NEEDS_FRAMES, keep_sample, w });
	return w;
}

void vp_windows_free(struct vp_windows *w)
{
	if (!w)
		return;
	vp_event_stream_free(w->stream);
	vp_host_tasks_free(w->tasks);
	g_free(w);
}

static void clear_window(void *pointer)
{
	struct vp_window *window = pointer;
	vp_times_free(window->times);
	vp_buffer_clear(&window->records);
	vp_event_list_free(window->samples);
	g_array_unref(window->unseen);
}

struct vp_window *vp_window_ref(struct vp_window *window)
{
	return window ? g_rc_box_acquire(window) : NULL;
}

void vp_window_unref(struct vp_window *window)
{
	if (window)
		g_rc_box_release_full(window, clear_window);
}

static bool read_guest_sample(const struct vp_windows *w, const struct vp_record *record,
			      struct guest_sample *out)
{
	if (record->type != PERF_RECORD_SAMPLE || !vp_record_is_guest(record))
		return false;
	const struct vp_evsel *event = vp_header_owner(w->header, record)->event;
	if (record->size < event->at.end || !event->at.ip)
		return false;
	*out = (struct guest_sample){ vp_sample_origin(event, record->data),
				      vp_load64(record->data + event->at.ip),
				      event->at.period ? vp_load64(record->data + event->at.period)
						       : event->attr.sample_period,
				      event->index };
	return true;
}

/* Notes in `sampled` the threads and processes that have samples. */
static void take_records(struct vp_windows *w, struct vp_buffer *records, struct vp_window *window,
			 struct vp_buffer *sideband, GHashTable *sampled)
{
	VP_AUTO_BUFFER later = { 0 };
	struct vp_cursor batch = vp_buffer_cursor(records);
	uint32_t last_tid = 0;
	for (struct vp_record record; vp_batch_next(&batch, &record);) {
		if (record.type >= VP_RECORD_FIRST_OF_TOOL)
			continue;
		struct vp_origin origin =
			vp_record_origin(vp_header_owner(w->header, &record)->event, &record);
		if (origin.time >= window->span.until && origin.time != VP_FOREVER) {
			vp_buffer_put(&later, record.data, record.size);
			continue;
		}
		bool is_sample = record.type == PERF_RECORD_SAMPLE;
		if (!is_sample)
			vp_buffer_put(sideband, record.data, record.size);
		/* A name that has changed can be a new vCPU's. */
		if (is_sample || record.type == PERF_RECORD_LOST ||
		    (record.type == PERF_RECORD_COMM && origin.time))
			vp_buffer_put(&window->records, record.data, record.size);
		if (is_sample && origin.tid != last_tid) {
			g_hash_table_add(sampled, GUINT_TO_POINTER(origin.pid));
			g_hash_table_add(sampled, GUINT_TO_POINTER(origin.tid));
			last_tid = origin.tid;
		}
		struct guest_sample sample;
		if (read_guest_sample(w, &record, &sample) && !(sample.ip >> 63))
			g_array_append_val(window->unseen, sample);
	}
	records->len = 0;
	vp_buffer_put(records, later.data, later.len);
}

static int keep_samples(struct vp_windows *w, struct vp_window *window,
			const struct vp_buffer *sideband, struct vp_error *err)
{
	w->newest = window;
	window->samples = vp_event_list_new();
	VP_TRY(vp_event_stream_push(w->stream, vp_buffer_cursor(sideband), err));
	struct vp_cursor records = vp_buffer_cursor(&window->records);
	for (struct vp_record record; vp_batch_next(&records, &record);)
		if (record.type == PERF_RECORD_SAMPLE)
			VP_TRY(vp_event_stream_take(w->stream, &record, NULL, err));
	vp_event_stream_prune(w->stream, vp_sub_sat(window->span.from, HOST_HISTORY));
	return vp_event_stream_flush(w->stream, VP_FOREVER, err);
}

/* Returns NULL if nothing is known of the sample's guest. */
static const struct vp_member *followed_vm(const struct vp_windows *w, const struct guest_sample *s)
{
	const struct vp_member *m = vp_fleet_find(w->fleet, s->origin.pid);
	return m && m->follower && vp_follower_guest(m->follower) ? m : NULL;
}

static void resolve(const struct vp_member *m, const struct guest_sample *s, struct vp_location *l)
{
	vp_follower_resolve(m->follower, vp_vcpu_index_in(m->vm->vcpu_tids, s->origin.tid),
			    s->origin.time, s->ip, l);
}

/* The periods of a VM's samples whose task is known by now, and of those in the agent. */
struct agent_share {
	uint64_t known, in_agent;
};

static void note_guest_sample(const struct vp_member *m, const struct guest_sample *s,
			      struct vp_accounting *accounting, struct agent_share *share)
{
	bool is_early =
		s->origin.time >= vp_guest_info(vp_follower_guest(m->follower))->known.until;
	struct vp_location l;
	if (is_early && !(s->ip >> 63))
		return;
	resolve(m, s, &l);
	if (l.in_kernel && vp_accounting_thread(accounting, s->origin.tid))
	{
		struct vp_thread_account *thread = vp_accounting_thread(accounting, s->origin.tid);
		thread->halted_period += vp_idling_of(l.function) == VP_IDLE_HALTS ? s->period : 0;
		thread->polling_period += vp_idling_of(l.function) == VP_IDLE_POLLS ? s->period : 0;
	}
	share->known += !is_early && l.task ? s->period : 0;
	share->in_agent +=
		!is_early && l.task && !strcmp(l.task->name, VP_AGENT_COMM) ? s->period : 0;
}

/* A profile tells which samples are the agent's or the idle loop's. Here the guests' models do, as
 * far as they have come. */
static void note_guest_samples(const struct vp_windows *w, const struct vp_window *window,
			       struct vp_accounting *accounting)
{
	g_autoptr(GHashTable) shares = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	VP_EACH(struct vp_vm_account, vm, accounting->vms)
		g_hash_table_insert(shares, GUINT_TO_POINTER(vm->pid),
				    g_new0(struct agent_share, 1));
	struct vp_cursor records = vp_buffer_cursor(&window->records);
	struct guest_sample s;
	for (struct vp_record record; vp_batch_next(&records, &record);) {
		const struct vp_member *m = read_guest_sample(w, &record, &s) &&
							    vp_span_has(window->span, s.origin.time)
						    ? followed_vm(w, &s)
						    : NULL;
		struct agent_share *share =
			m ? g_hash_table_lookup(shares, GUINT_TO_POINTER(s.origin.pid)) : NULL;
		/* On arm64 the host's own cycles bear the guest's address too. */
		if (share && !vp_evsel_counts_only_host(w->header->events->pdata[s.event]))
			note_guest_sample(m, &s, accounting, share);
	}
	VP_EACH(struct vp_vm_account, vm, accounting->vms) {
		const struct agent_share *share =
			g_hash_table_lookup(shares, GUINT_TO_POINTER(vm->pid));
		const struct vp_use *kernel = &vm->use[VP_SHARE_GUEST_KERNEL],
				    *user = &vm->use[VP_SHARE_GUEST_USER];
		double part = share->known ? (double)share->in_agent / (double)share->known : 0;
		vm->agent.period = (uint64_t)(part * (double)(kernel->period + user->period));
		vm->agent.ns = (uint64_t)(part * (double)(kernel->ns + user->ns));
		const struct vp_member *m =
			followed_vm(w, &(struct guest_sample){ .origin.pid = vm->pid });
		const struct vp_boot *boot =
			m ? vp_guest_last_boot(vp_follower_guest(m->follower)) : NULL;
		vm->knows_idle = boot && vp_kernel_core(vp_boot_kernel(boot));
	}
}

static GPtrArray *table_of(const struct vp_windows *w, uint64_t since, GHashTable *tids)
{
	g_autoptr(json_object) vms = vp_fleet_table(w->fleet, since);
	GPtrArray *table = vp_vm_table_new();
	for (size_t i = 0; i < vp_json_length(vms); i++) {
		json_object *row = json_object_array_get_idx(vms, i), *vcpus = vp_json_member(row, "vcpu_tids", json_type_array);
		struct vp_vm_entry *entry = vp_vm_table_add(table, (uint32_t)vp_json_number(row, "pid"), vp_json_text(row, "vm"), NULL, NULL);
		for (size_t vcpu = 0; vcpu < vp_json_length(vcpus); vcpu++) {
			uint32_t tid = (uint32_t)json_object_get_uint64(json_object_array_get_idx(vcpus, vcpu));
			g_array_append_val(entry->vcpu_tids, tid);
			g_hash_table_add(tids, GUINT_TO_POINTER(tid));
		}
	}
	return table;
}

static int count(const struct vp_event *event, void *accountant, struct vp_error *err)
{
	(void)err;
	vp_accountant_feed(accountant, event);
	return 0;
}

/* The window becomes a small recording of its own, so no state is carried from one to the next. */
static int account(struct vp_windows *w, struct vp_window *window, GHashTable *sampled,
		   struct vp_counters **counters, struct vp_error *err)
{
	struct vp_cursor preamble = vp_sampler_preamble(w->sampler);
	VP_AUTO_BUFFER recording = { 0 };
	vp_buffer_put(&recording, preamble.at, preamble.left);
	vp_buffer_put(&recording, window->records.data, window->records.len);
	g_autoptr(GPtrArray) vms = table_of(w, window->span.from, sampled);
	GHashTableIter each;
	g_hash_table_iter_init(&each, sampled);
	for (void *tid; g_hash_table_iter_next(&each, &tid, NULL);)
		vp_host_tasks_put_name(w->tasks, GPOINTER_TO_UINT(tid), &recording);
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	VP_TRY(vp_reader_open_memory("perf's output", vp_buffer_cursor(&recording), &reader, err));
	VP_AUTO(vp_event_stream_freep) struct vp_event_stream *stream = vp_event_stream_new(reader, NULL);
	VP_AUTO(vp_selection_clear) struct vp_selection selection = vp_selection_of_span(window->span);
	struct vp_accountant *accountant = vp_accountant_new(stream, &selection, vms, (struct vp_span){ 0 });
	vp_event_stream_subscribe(stream, &(struct vp_event_consumer){ VP_EVENTS_SAMPLED, 0, count, accountant });
	int r = vp_event_stream_read(stream, NULL, err);
	window->times = vp_times_new(vp_accountant_finish(accountant), 0);
	vp_accountant_free(accountant);
	VP_TRY(r);
	window->times->accounting->window = window->span;
	VP_TRY(vp_times_select(window->times, &selection, err));
	note_guest_samples(w, window, window->times->accounting);
	vp_times_finish(window->times, g_steal_pointer(counters), &selection);
	return 0;
}

static void look_for_strangers(struct vp_windows *w, const struct vp_times *times)
{
	uint32_t key = 0;
	VP_EACH(const struct vp_vm_times, vm, times->vms) {
		const struct vp_member *m = vp_fleet_find(w->fleet, vm->vm->pid);
		VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus)
			if (!m ||
			    vp_vcpu_index_in(m->vm->vcpu_tids, vcpu->thread->tid) == VP_NO_CPU)
				key = MAX(key, vcpu->thread->tid);
	}
	if (key)
		vp_fleet_doubt(w->fleet, key);
}

int vp_windows_next(struct vp_windows *w, struct vp_buffer *records, struct vp_span span,
		    struct vp_counters *series, struct vp_window **out, struct vp_error *err)
{
	struct vp_window *window = g_rc_box_new0(struct vp_window);
	window->span = span;
	window->real_until = vp_clock_ns(CLOCK_REALTIME) - (vp_now() - window->span.until);
	window->unseen = g_array_new(FALSE, FALSE, sizeof(struct guest_sample));
	VP_AUTO_BUFFER sideband = { 0 };
	g_autoptr(GHashTable) sampled = g_hash_table_new(NULL, NULL);
	take_records(w, records, window, &sideband, sampled);
	vp_host_tasks_feed(w->tasks, vp_buffer_cursor(&sideband));

	VP_AUTO(vp_counters_freep) struct vp_counters *counters = vp_counters_ref(series);
	int r = account(w, window, sampled, &counters, err);
	if (r == 0 && w->stream)
		r = keep_samples(w, window, &sideband, err);
	if (r < 0) {
		vp_window_unref(window);
		return r;
	}
	vp_buffer_clear(&window->records);
	look_for_strangers(w, window->times);
	*out = window;
	return 0;
}

void vp_windows_put_state(const struct vp_windows *w, struct vp_cursor later, struct vp_buffer *out)
{
	vp_host_tasks_put_all(w->tasks, out);
	vp_buffer_put(out, later.at, later.left);
}

void vp_windows_want_files(struct vp_windows *w, struct vp_window *window)
{
	struct guest_sample *samples = (void *)window->unseen->data;
	guint kept = 0;
	for (guint i = 0; i < window->unseen->len; i++) {
		const struct vp_member *m = followed_vm(w, &samples[i]);
		struct vp_location l;
		if (m && samples[i].origin.time >=
				 vp_guest_info(vp_follower_guest(m->follower))->known.until)
			samples[kept++] = samples[i];
		else if (m)
			resolve(m, &samples[i], &l);
	}
	g_array_set_size(window->unseen, kept);
}

struct naming {
	const struct vp_windows *windows;
	struct vp_event_consumer builder;
	GHashTable *frames;
};

static int name_guest_sample(const struct vp_event *sample, void *context, struct vp_error *err)
{
	const struct naming *n = context;
	if (!sample->in_guest)
		return n->builder.take(sample, n->builder.context, err);
	const struct guest_sample s = {
		.origin = { .time = sample->time, .pid = sample->pid, .tid = sample->tid },
		.ip = sample->ip
	};
	const struct vp_member *m = followed_vm(n->windows, &s);
	struct vp_location l = { .in_kernel = s.ip >> 63 };
	if (m)
		resolve(m, &s, &l);
	const char *file = l.is_mapped && l.map.dso			    ? l.map.dso->path
			   : l.region && l.region->kind == VP_REGION_MODULE ? l.region->name
									    : NULL;
	struct vp_script_names names = { .comm = l.task && l.task->name[0] ? l.task->name : NULL,
					 .depth = 1 };
	names.frames[0] = vp_stack_frames_get(n->frames, true, l.in_kernel,
					      vp_event_stream_function(sample->stream, &l), file);
	struct vp_event named = *sample;
	named.script = &names;
	return n->builder.take(&named, n->builder.context, err);
}

struct vp_stack_tree *vp_windows_stacks(struct vp_windows *w, const struct vp_window *window,
					uint32_t pid, uint64_t needed_from)
{
	(void)needed_from;
	VP_AUTO(vp_selection_clear)
	struct vp_selection selection = vp_selection_of_span(window->span);
	if (pid)
		vp_selection_choose_pid(&selection, pid);
	VP_AUTO(vp_stack_builder_freep)
	struct vp_stack_builder *builder = vp_stack_builder_new(
		w->header, &(struct vp_stack_builder_setup){ .times = window->times,
							     .selection = &selection });
	g_autoptr(GHashTable) frames = vp_stack_frames_new();
	struct naming naming = { w, vp_stack_builder_consumer(builder), frames };
	struct vp_error never;
	vp_event_list_deliver(window->samples, &(struct vp_event_consumer){ VP_EVENTS_SAMPLED, 0, name_guest_sample, &naming }, &never);
	return vp_stack_builder_finish(builder);
}
