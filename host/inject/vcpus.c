#include "host/inject/vcpus.h"

#include "host/analysis/exit_table.h"
#include "host/base/demangle.h"
#include "host/base/string_hash.h"
#include "host/profile/exits.h"
#include "host/profile/output.h"
#include "host/profile/sites.h"

#define KERNEL_ADDRESS (1ULL << 63)

struct vp_vcpus {
	const struct vp_reader *reader;
	const struct vp_sample_context *samples;
	struct vp_host_events *events;
	bool has_exits;
	struct vp_vcpu_states *states;
	GPtrArray *open_exits;
	struct vp_exit_table *exits;
	struct vp_sites *context;
	GHashTable *demangled;

	int status; /* of the events that are being delivered */
	struct vp_error *err;
};

static const char *function_of(struct vp_vcpus *vcpus, const struct vp_location *l)
{
	if (!l->function || l->in_kernel)
		return l->function;
	char *name = g_hash_table_lookup(vcpus->demangled, l->function);
	if (!name) {
		name = vp_demangle(l->function);
		g_hash_table_insert(vcpus->demangled, g_strdup(l->function), name);
	}
	return name;
}

static const char *process_of(const struct vp_location *l)
{
	return l->task && l->task->name[0] ? l->task->name : NULL;
}

static int count_exit(struct vp_vcpus *vcpus, struct vp_open_exit *open,
		      const struct vp_host_event *exit)
{
	struct vp_vcpu_thread *thread = NULL;
	struct vp_location l;
	VP_TRY(vp_threads_get(vcpus->samples->threads, exit->pid, exit->tid, &thread, vcpus->err));
	VP_TRY(vp_resolve_sample(vcpus->samples, thread, exit->time, exit->ip, &l, vcpus->err));
	struct vp_site found = { .process = process_of(&l),
				 .function = function_of(vcpus, &l),
				 .reason = exit->reason,
				 .in_kernel = l.in_kernel };
	struct vp_buildid_hex build_id;
	if (l.function && l.symbol && l.symbol->generated && l.symtab->id.len) {
		build_id = vp_buildid_hex(&l.symtab->id);
		found.build_id = build_id.text;
		found.size = l.symbol->size;
	}
	/* The context's copies outlast the model's names. */
	const struct vp_site *site =
		vp_sites_note(vcpus->context, exit->pid, exit->tid,
			      (struct vp_span){ exit->time, VP_FOREVER }, &found);
	const struct vp_guest_info *guest = vp_guest_info(thread->guest);
	const struct vp_exit_key key = { .vm = guest->given_name ? guest->given_name : guest->name,
					 .machine_pid = guest->pid,
					 .reason = exit->reason,
					 .function = site->function,
					 .process = site->process,
					 .in_kernel = l.in_kernel,
					 .by_profiler = exit->by_profiler };
	vp_exit_table_feed(vcpus->exits, open, exit, &key);
	return 0;
}

/* A close call holds for its own moment only. */
static struct vp_span times_of_task(const struct vp_vcpu_thread *thread,
				    const struct vp_location *l, uint64_t time)
{
	struct vp_span same = vp_vcpu_same_task(thread->vcpu, l);
	return (struct vp_span){ time,
				 !l->is_early && vp_span_has(same, time) ? same.until : time + 1 };
}

static int note_process(struct vp_vcpus *vcpus, const struct vp_host_event *sample)
{
	struct vp_vcpu_thread *thread = NULL;
	struct vp_location l;
	VP_TRY(vp_threads_get(vcpus->samples->threads, sample->pid, sample->tid, &thread,
			      vcpus->err));
	VP_TRY(vp_resolve_sample(vcpus->samples, thread, sample->time, KERNEL_ADDRESS, &l,
				 vcpus->err));
	vp_sites_note(vcpus->context, sample->pid, sample->tid,
		      times_of_task(thread, &l, sample->time),
		      &(struct vp_site){ .process = process_of(&l) });
	return 0;
}

static void on_interval(const struct vp_interval *interval, void *context)
{
	(void)context;
	vp_open_exit_add(interval->vcpu, interval);
}

static void on_event(const struct vp_host_event *event, void *context)
{
	struct vp_vcpus *vcpus = context;
	if (event->kind == VP_EVENT_SAMPLE) {
		vcpus->status = vcpus->status ? vcpus->status : note_process(vcpus, event);
		return;
	}
	struct vp_open_exit *open = vp_vcpu_states_find(vcpus->states, event->tid);
	if (!open && event->tracepoint == VP_KVM_EXIT) {
		open = g_new0(struct vp_open_exit, 1);
		g_ptr_array_add(vcpus->open_exits, open);
		vp_vcpu_states_add(vcpus->states, event->tid, open);
	}
	vp_vcpu_states_feed(vcpus->states, event);
	if (event->tracepoint == VP_KVM_EXIT && !vcpus->status)
		vcpus->status = count_exit(vcpus, open, event);
	else if (open && event->tracepoint != VP_KVM_EXIT)
		vp_exit_table_feed(vcpus->exits, open, event, NULL);
}

struct vp_vcpus *vp_vcpus_new(const struct vp_reader *reader, struct vp_sample_context *samples)
{
	struct vp_vcpus *vcpus = g_new(struct vp_vcpus, 1);
	struct vp_host_events *events =
		vp_host_events_new(vp_reader_header(reader), on_event, vcpus);
	const struct vp_recorded *recorded = vp_host_events_recorded(events);
	const struct vp_gaps *gaps = vp_host_events_gaps(events);
	*vcpus = (struct vp_vcpus){
		.reader = reader,
		.samples = samples,
		.events = events,
		.has_exits = recorded->has_exit_events,
		.states = vp_vcpu_states_new(recorded, gaps, on_interval, NULL),
		.open_exits = g_ptr_array_new_with_free_func(g_free),
		.exits = vp_exit_table_new(recorded, gaps),
		.context = vp_sites_new(),
		.demangled = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, g_free),
	};
	samples->notes_host_samples = !vcpus->has_exits;
	if (recorded->only_some_exits)
		vp_warn("-F or -c made perf record only some of the exits, so their counts and "
			"times are off. Give the rate to the CPU's event alone, as in -e "
			"cycles/freq=499/HG");
	return vcpus;
}

void vp_vcpus_free(struct vp_vcpus *vcpus)
{
	if (!vcpus)
		return;
	vp_sites_free(vcpus->context);
	vp_exit_table_free(vcpus->exits);
	vp_vcpu_states_free(vcpus->states);
	vp_host_events_free(vcpus->events);
	g_ptr_array_unref(vcpus->open_exits);
	g_hash_table_unref(vcpus->demangled);
	g_free(vcpus);
}

/* Without exits, each host sample on a vCPU thread asks for the guest's process, unless an earlier
 * answer still holds. */
static void note_host_sample(struct vp_vcpus *vcpus, struct vp_origin origin)
{
	struct vp_vcpu_thread *thread =
		vp_threads_recent(vcpus->samples->threads, origin.pid, origin.tid);
	if (!thread || vp_span_has(thread->context_times, origin.time))
		return;
	struct vp_location l;
	vp_resolve(thread->vcpu, origin.time, KERNEL_ADDRESS, &l);
	thread->context_times = times_of_task(thread, &l, origin.time);
	vp_host_events_add(vcpus->events, &(struct vp_host_event){ .time = origin.time,
								   .kind = VP_EVENT_SAMPLE,
								   .pid = origin.pid,
								   .tid = origin.tid });
}

int vp_vcpus_note(struct vp_vcpus *vcpus, const struct vp_id_owner *owner,
		  const struct vp_record *record, struct vp_error *err)
{
	vcpus->err = err;
	bool is_cpu_sample =
		record->type == PERF_RECORD_SAMPLE && vp_evsel_samples_cpu(owner->event);
	if (is_cpu_sample && !vcpus->has_exits && !vp_record_is_guest(record))
		note_host_sample(vcpus, vp_sample_origin(owner->event, record->data));
	else if (vcpus->has_exits && !vp_host_events_take(vcpus->events, owner, record))
		return vp_reader_damaged(vcpus->reader, record, err);
	return vcpus->status;
}

bool vp_vcpus_has_exits(const struct vp_vcpus *vcpus)
{
	return vcpus->has_exits;
}

int vp_vcpus_settle(struct vp_vcpus *vcpus, uint64_t time, struct vp_error *err)
{
	vcpus->err = err;
	vp_host_events_deliver(vcpus->events, time);
	return vcpus->status;
}

int vp_vcpus_save(struct vp_vcpus *vcpus, const char *directory, struct vp_error *err)
{
	g_autofree char *exits = g_build_filename(directory, VP_EXITS_TABLE, NULL);
	g_autofree char *sites = g_build_filename(directory, VP_SITES_TABLE, NULL);
	if (access(exits, F_OK) == 0 || access(sites, F_OK) == 0)
		return 0;
	VP_AUTO(vp_exits_freep) struct vp_exits *rows = vp_exit_table_finish(vcpus->exits);
	if (vcpus->has_exits)
		VP_TRY(vp_exits_save(rows, directory, err));
	return vp_sites_save(vcpus->context, directory, err);
}
