#include "host/analysis/exit_sites.h"

#include "host/analysis/trace.h"

/* Any address of the kernel finds the task, and nothing else of the answer is used. */
#define KERNEL_ADDRESS (1ULL << 63)

struct vp_exit_sites {
	struct vp_event_stream *stream;
	struct vp_sites *sites;
	struct vp_trace *trace; /* NULL without exits */
	GHashTable *vm_names;	/* by pid */
};

static const char *process_of(const struct vp_location *l)
{
	return l->task && l->task->name[0] ? l->task->name : NULL;
}

static void note_vm(struct vp_exit_sites *x, const struct vp_event_vcpu *vcpu)
{
	if (!vcpu->guest || g_hash_table_contains(x->vm_names, GUINT_TO_POINTER(vcpu->pid)))
		return;
	const struct vp_guest_info *guest = vp_guest_info(vcpu->guest);
	g_hash_table_insert(x->vm_names, GUINT_TO_POINTER(vcpu->pid),
			    g_strdup(guest->given_name ? guest->given_name : guest->name));
}

static struct vp_site site_of_exit(const struct vp_event *exit, void *context)
{
	struct vp_exit_sites *x = context;
	struct vp_location l;
	note_vm(x, vp_event_locate(exit, &l));
	struct vp_site site = { .process = process_of(&l),
				.function = vp_event_stream_function(x->stream, &l),
				.reason = exit->exit.reason,
				.in_kernel = l.in_kernel };
	struct vp_buildid_hex build_id;
	if (l.function && l.symbol && l.symbol->generated && l.symtab->id.len) {
		build_id = vp_buildid_hex(&l.symtab->id);
		site.build_id = build_id.text;
		site.size = l.symbol->size;
	}
	/* The list's copies outlast the model's names. */
	return *vp_sites_note(x->sites, exit->pid, exit->tid,
			      (struct vp_span){ exit->time, VP_FOREVER }, &site);
}

static int take_traced(const struct vp_event *event, void *context, struct vp_error *err)
{
	struct vp_exit_sites *x = context;
	vp_trace_feed(x->trace, event);
	return event->kind == VP_EVENT_EXIT ? vp_event_stream_check(x->stream, err) : 0;
}

/* An ambiguous or early answer is valid only at its own time. */
static struct vp_span times_of_task(const struct vp_event_vcpu *vcpu, const struct vp_location *l,
				    uint64_t time)
{
	struct vp_span same = vcpu->vcpu ? vp_vcpu_same_task(vcpu->vcpu, l) : VP_ALWAYS;
	return (struct vp_span){ time,
				 !l->is_early && vp_span_has(same, time) ? same.until : time + 1 };
}

struct vp_span vp_exit_sites_settled_by(const struct vp_event_vcpu *vcpu, uint64_t time)
{
	struct vp_location l = { 0 };
	if (vcpu->vcpu)
		vp_resolve(vcpu->vcpu, time, KERNEL_ADDRESS, &l);
	return times_of_task(vcpu, &l, time);
}

static int take_host_sample(const struct vp_event *sample, void *context, struct vp_error *err)
{
	struct vp_exit_sites *x = context;
	if (sample->in_guest || !sample->samples_cpu ||
	    !vp_event_stream_recent_vcpu(x->stream, sample->pid, sample->tid))
		return 0;
	struct vp_location l;
	const struct vp_event_vcpu *vcpu = vp_event_locate(sample, &l);
	vp_sites_note(x->sites, sample->pid, sample->tid, times_of_task(vcpu, &l, sample->time),
		      &(struct vp_site){ .process = process_of(&l) });
	return vp_event_stream_check(x->stream, err);
}

struct vp_exit_sites *vp_exit_sites_new(struct vp_event_stream *stream)
{
	const struct vp_recorded *recorded = vp_event_stream_recorded(stream);
	struct vp_exit_sites *x = g_new(struct vp_exit_sites, 1);
	*x = (struct vp_exit_sites){ .stream = stream,
				     .sites = vp_sites_new(),
				     .vm_names = g_hash_table_new_full(NULL, NULL, NULL, g_free) };
	struct vp_event_consumer consumer = { VP_EVENTS(VP_EVENT_SAMPLE), VP_NEEDS_ORDER,
					      take_host_sample, x };
	if (recorded->has_exit_events) {
		x->trace =
			vp_trace_new(&(struct vp_trace_setup){ .recorded = recorded,
							       .gaps = vp_event_stream_gaps(stream),
							       .site_of = site_of_exit,
							       .context = x });
		consumer = (struct vp_event_consumer){ VP_TRACE_EVENTS, VP_TRACE_NEEDS, take_traced,
						       x };
	}
	vp_event_stream_subscribe(stream, &consumer);
	return x;
}

void vp_exit_sites_free(struct vp_exit_sites *x)
{
	if (!x)
		return;
	vp_trace_free(x->trace);
	vp_sites_free(x->sites);
	g_hash_table_unref(x->vm_names);
	g_free(x);
}

struct vp_exits *vp_exit_sites_finish_exits(struct vp_exit_sites *x)
{
	if (!x->trace)
		return NULL;
	struct vp_exits *exits = vp_trace_finish_exits(x->trace);
	VP_EACH(struct vp_exit_row, row, exits->rows)
		row->vm = vp_exits_keep_text(
			exits,
			g_hash_table_lookup(x->vm_names, GUINT_TO_POINTER(row->machine_pid)));
	return exits;
}

struct vp_sites *vp_exit_sites_sites(const struct vp_exit_sites *x)
{
	return x->sites;
}
