/* An interval's events are kept, and analysed only at its end. By then the guests have reported on
 * most of them, and a VM that was found meanwhile has its name and its idle functions. */
#include "host/session/interval.h"

#include "host/analysis/analysis.h"
#include "host/analysis/stack_builder.h"

/* Finding a guest's idle functions reads all its symbols, so it is done once for each kernel. */
struct known_idle_code {
	uint64_t boot_id, boot_from;
	const struct vp_region *core;
	GArray *code; /* may be NULL */
};

struct vp_intervals {
	struct vp_event_stream *stream;
	bool gives_stacks;
	struct vp_span span; /* of the present interval, which is endless until it is closed */
	struct vp_event_list *present, *next;
	GHashTable *idle_code; /* by pid */
};

static void clear_interval(void *pointer)
{
	struct vp_interval *interval = pointer;
	vp_times_free(interval->times);
	vp_event_list_free(interval->samples);
}

struct vp_interval *vp_interval_ref(struct vp_interval *interval)
{
	return interval ? g_rc_box_acquire(interval) : NULL;
}

void vp_interval_unref(struct vp_interval *interval)
{
	if (interval)
		g_rc_box_release_full(interval, clear_interval);
}

static void free_idle_code(void *pointer)
{
	struct known_idle_code *known = pointer;
	g_clear_pointer(&known->code, g_array_unref);
	g_free(known);
}

static GHashTable *new_idle_code_table(void)
{
	return g_hash_table_new_full(NULL, NULL, NULL, free_idle_code);
}

static int keep(const struct vp_event *event, void *context, struct vp_error *err)
{
	(void)err;
	const struct vp_intervals *intervals = context;
	bool is_later = event->time >= intervals->span.until && event->time != VP_FOREVER;
	vp_event_list_add(is_later ? intervals->next : intervals->present, event);
	return 0;
}

struct vp_intervals *vp_intervals_new(struct vp_event_stream *stream, uint64_t time,
				      bool gives_stacks)
{
	struct vp_intervals *intervals = g_new(struct vp_intervals, 1);
	*intervals = (struct vp_intervals){ .stream = stream,
					    .gives_stacks = gives_stacks,
					    .span = { time, VP_FOREVER },
					    .present = vp_event_list_new(),
					    .next = vp_event_list_new(),
					    .idle_code = new_idle_code_table() };
	vp_event_stream_subscribe(
		stream,
		&(struct vp_event_consumer){ VP_EVENTS_SAMPLED | VP_EVENTS(VP_EVENT_LOST),
					     gives_stacks ? VP_NEEDS_FRAMES : 0, keep, intervals });
	return intervals;
}

void vp_intervals_free(struct vp_intervals *intervals)
{
	if (!intervals)
		return;
	vp_event_list_free(intervals->present);
	vp_event_list_free(intervals->next);
	g_hash_table_unref(intervals->idle_code);
	g_free(intervals);
}

void vp_intervals_close(struct vp_intervals *intervals, uint64_t time)
{
	intervals->span.until = time;
}

static struct known_idle_code *idle_code_of(const struct vp_guest *guest,
					    struct known_idle_code *before)
{
	const struct vp_boot *boot = vp_guest_last_boot(guest);
	struct known_idle_code now = { 0 };
	if (boot)
		now = (struct known_idle_code){ vp_boot_info(boot)->id,
						vp_boot_info(boot)->life.from,
						vp_kernel_core(vp_boot_kernel(boot)), NULL };
	bool is_same = before && before->boot_id == now.boot_id &&
		       before->boot_from == now.boot_from && before->core == now.core;
	now.code = is_same ? g_steal_pointer(&before->code) : vp_idle_code_of(guest);
	return g_memdup2(&now, sizeof(now));
}

static GPtrArray *table_of_vms(struct vp_intervals *intervals, const GPtrArray *guests)
{
	GPtrArray *table = vp_vm_table_new();
	g_autoptr(GHashTable) before = intervals->idle_code;
	intervals->idle_code = new_idle_code_table();
	VP_EACH(const struct vp_guest, guest, guests) {
		struct vp_vm_entry *entry = vp_vm_table_add_guest(table, guest);
		void *pid = GUINT_TO_POINTER(entry->pid);
		struct known_idle_code *known =
			idle_code_of(guest, g_hash_table_lookup(before, pid));
		g_hash_table_insert(intervals->idle_code, pid, known);
		entry->idle_code = known->code ? g_array_ref(known->code) : NULL;
	}
	return table;
}

int vp_intervals_finish(struct vp_intervals *intervals, const GPtrArray *guests,
			struct vp_counters *counters, uint64_t real_until, struct vp_interval **out,
			struct vp_error *err)
{
	struct vp_interval interval = { .span = intervals->span, .real_until = real_until };
	VP_TRY(vp_event_stream_flush(intervals->stream, interval.span.until - 1, err));
	g_autoptr(GPtrArray) vms = table_of_vms(intervals, guests);
	VP_AUTO(vp_selection_clear)
	struct vp_selection selection = vp_selection_of_span(interval.span);
	VP_AUTO(vp_analysis_freep)
	struct vp_analysis *analysis =
		vp_analysis_new(&(struct vp_analysis_setup){ .stream = intervals->stream,
							     .selection = &selection,
							     .vms = vms,
							     .parts = VP_ANALYSE_HOT_CODE,
							     .interval = interval.span });
	const struct vp_event_consumer consumer = vp_analysis_consumer(analysis);
	VP_TRY(vp_event_list_deliver(intervals->present, &consumer, err));
	VP_TRY(vp_analysis_finish(analysis, counters, &interval.times, err));

	if (intervals->gives_stacks)
		interval.samples = intervals->present;
	else
		vp_event_list_free(intervals->present);
	intervals->present = intervals->next;
	intervals->next = vp_event_list_new();
	intervals->span = (struct vp_span){ interval.span.until, VP_FOREVER };
	*out = g_rc_box_dup(sizeof(interval), &interval);
	return 0;
}

struct vp_stack_tree *vp_intervals_stacks(const struct vp_intervals *intervals,
					  const struct vp_interval *interval, uint32_t pid)
{
	VP_AUTO(vp_selection_clear)
	struct vp_selection selection = vp_selection_of_span(interval->span);
	if (pid)
		vp_selection_choose_pid(&selection, pid);
	VP_AUTO(vp_stack_builder_freep)
	struct vp_stack_builder *builder =
		vp_stack_builder_new(vp_event_stream_header(intervals->stream),
				     &(struct vp_stack_builder_setup){ .times = interval->times,
								       .selection = &selection });
	const struct vp_event_consumer consumer = vp_stack_builder_consumer(builder);
	/* The builder never fails. */
	vp_event_list_deliver(interval->samples, &consumer, &(struct vp_error){ "" });
	return vp_stack_builder_finish(builder);
}
