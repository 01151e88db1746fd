#include "host/inject/vcpus.h"

#include "host/analysis/trace.h"
#include "host/base/demangle.h"
#include "host/base/string_hash.h"
#include "host/profile/exits.h"
#include "host/profile/output.h"
#include "host/profile/sites.h"

#define KERNEL_ADDRESS (1ULL << 63)

struct vp_vcpus {
	const struct vp_reader *reader;
	const struct vp_sample_context *samples;
	struct vp_event_stream *stream;
	bool has_exits;
	struct vp_trace *trace;
	GHashTable *vm_names;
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

static int find_site(struct vp_vcpus *vcpus, const struct vp_event *exit, struct vp_site *out)
{
	struct vp_vcpu_thread *thread = NULL;
	struct vp_location l;
	VP_TRY(vp_threads_get(vcpus->samples->threads, exit->pid, exit->tid, &thread, vcpus->err));
	VP_TRY(vp_resolve_sample(vcpus->samples, thread, exit->time, exit->exit.ip, &l, vcpus->err));
	struct vp_site found = { .process = process_of(&l),
				 .function = function_of(vcpus, &l),
.reason = exit->exit.reason,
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
	g_hash_table_insert(vcpus->vm_names, GUINT_TO_POINTER(exit->pid), guest->given_name ? guest->given_name : guest->name);
	*out = *site;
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

static int note_process(struct vp_vcpus *vcpus, const struct vp_event *sample)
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

static struct vp_site site_of(const struct vp_event *exit, void *context)
{
	struct vp_vcpus *vcpus = context;
	struct vp_site site = { 0 };
	vcpus->status = vcpus->status ? vcpus->status : find_site(vcpus, exit, &site);
	return site;
}

static int take(const struct vp_event *event, void *context, struct vp_error *err)
{
	struct vp_vcpus *vcpus = context;
	vcpus->err = err;
	if (!vcpus->has_exits)
		return note_process(vcpus, event);
	vp_trace_feed(vcpus->trace, event);
	return vcpus->status;
}

struct vp_vcpus *vp_vcpus_new(const struct vp_reader *reader, struct vp_sample_context *samples)
{
	struct vp_vcpus *vcpus = g_new(struct vp_vcpus, 1);
	struct vp_event_stream *stream = vp_event_stream_new((struct vp_reader *)reader, &(struct vp_event_stream_setup){ .ignores_host = true });
	vp_event_stream_subscribe(stream, &(struct vp_event_consumer){ VP_TRACE_EVENTS, VP_TRACE_NEEDS, take, vcpus });
	const struct vp_recorded *recorded = vp_event_stream_recorded(stream);
	*vcpus = (struct vp_vcpus){
		.reader = reader,
		.samples = samples,
		.stream = stream,
		.has_exits = recorded->has_exit_events,
		.trace = vp_trace_new(&(struct vp_trace_setup){ .recorded = recorded, .gaps = vp_event_stream_gaps(stream), .site_of = site_of, .context = vcpus }),
		.vm_names = g_hash_table_new(NULL, NULL),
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
	vp_trace_free(vcpus->trace);
	vp_event_stream_free(vcpus->stream);
	g_hash_table_unref(vcpus->vm_names);
	g_hash_table_unref(vcpus->demangled);
	g_free(vcpus);
}

/* Without exits, each host sample on a vCPU thread asks for the guest's process, unless an earlier
 * answer still holds. */
static bool needs_host_sample(struct vp_vcpus *vcpus, struct vp_origin origin)
{
	struct vp_vcpu_thread *thread =
		vp_threads_recent(vcpus->samples->threads, origin.pid, origin.tid);
	if (!thread || vp_span_has(thread->context_times, origin.time))
		return false;
	struct vp_location l;
	vp_resolve(thread->vcpu, origin.time, KERNEL_ADDRESS, &l);
	thread->context_times = times_of_task(thread, &l, origin.time);
	return true;
}

int vp_vcpus_note(struct vp_vcpus *vcpus, const struct vp_id_owner *owner,
		  const struct vp_record *record, struct vp_error *err)
{
	vcpus->err = err;
	bool is_cpu_sample =
		record->type == PERF_RECORD_SAMPLE && vp_evsel_samples_cpu(owner->event);
	if (vcpus->has_exits || (is_cpu_sample && !vp_record_is_guest(record) && needs_host_sample(vcpus, vp_sample_origin(owner->event, record->data))))
		VP_TRY(vp_event_stream_take(vcpus->stream, record, NULL, err));
	return 0;
}

bool vp_vcpus_has_exits(const struct vp_vcpus *vcpus)
{
	return vcpus->has_exits;
}

int vp_vcpus_settle(struct vp_vcpus *vcpus, uint64_t time, struct vp_error *err)
{
	vcpus->err = err;
	return vp_event_stream_flush(vcpus->stream, time, err);
}

int vp_vcpus_save(struct vp_vcpus *vcpus, const char *directory, struct vp_error *err)
{
	g_autofree char *exits = g_build_filename(directory, VP_EXITS_TABLE, NULL);
	g_autofree char *sites = g_build_filename(directory, VP_SITES_TABLE, NULL);
	if (access(exits, F_OK) == 0 || access(sites, F_OK) == 0)
		return 0;
	VP_AUTO(vp_exits_freep) struct vp_exits *rows = vp_trace_finish_exits(vcpus->trace);
	VP_EACH(struct vp_exit_row, row, rows->rows)
		row->vm = g_hash_table_lookup(vcpus->vm_names, GUINT_TO_POINTER(row->machine_pid));
	if (vcpus->has_exits)
		VP_TRY(vp_exits_save(rows, directory, err));
	return vp_sites_save(vcpus->context, directory, err);
}
