#include "host/inject/survey.h"

#include "common/sideband.h"
#include "host/base/vcpu_name.h"

#define MAX_ADDRESSES 65536

struct thread {
	uint32_t pid, number;
	bool has_guest_samples;
};

struct address {
	uint64_t ip, time;
	uint32_t pid;
};

struct pass {
	struct vp_survey *survey;
	struct vp_header *header;
};

static struct thread *thread_of(struct vp_survey *s, uint32_t pid, uint32_t tid)
{
	struct thread *thread = g_hash_table_lookup(s->threads, GUINT_TO_POINTER(tid));
	if (!thread || thread->pid != pid) {
		thread = g_new(struct thread, 1);
		*thread = (struct thread){ .pid = pid, .number = VP_NO_NUMBER };
		g_hash_table_insert(s->threads, GUINT_TO_POINTER(tid), thread);
	}
	return thread;
}

static void note_kernel(struct vp_survey *s, const struct vp_task_event *map)
{
	struct vp_kernel_hints hints = { 0 };
	if (vp_kernel_hints_from_mmap(map->name, map->offset, &hints))
		g_hash_table_insert(s->kernels, GUINT_TO_POINTER(map->pid),
				    g_memdup2(&hints, sizeof(hints)));
}

struct vp_recording_facts vp_survey_facts(const struct vp_survey *s, uint32_t pid)
{
	struct vp_recording_facts facts = s->facts;
	const struct vp_kernel_hints *hints =
		g_hash_table_lookup(s->kernels, GUINT_TO_POINTER(pid));
	hints = hints ? hints : g_hash_table_lookup(s->kernels, GUINT_TO_POINTER(0));
	if (hints)
		facts.hints = *hints;
	return facts;
}

void vp_survey_note(struct vp_survey *s, const struct vp_record *record)
{
	struct vp_task_event event;
	struct vp_file_identity identity;
	uint32_t number;
	if (record->type == VP_RECORD_TIME_CONV)
		s->facts.conv = vp_time_conv_parse(record);
	if (record->type != PERF_RECORD_COMM && !vp_record_is_guest(record))
		return;
	if (!vp_sideband_parse(record->type, record->misc, vp_record_body(record), &event,
			       &identity))
		return;
	if (event.kind == VP_TASK_COMM && !vp_record_is_guest(record) &&
	    vp_vcpu_name_parse(event.name, &number))
		thread_of(s, event.pid, event.tid)->number = number;
	else if (event.kind == VP_TASK_MAP)
		note_kernel(s, &event);
}

static int visit(const struct vp_record *record, void *context, struct vp_error *err)
{
	(void)err;
	struct pass *pass = context;
	struct vp_survey *s = pass->survey;
	if (record->type != PERF_RECORD_SAMPLE) {
		vp_survey_note(s, record);
		return 0;
	}
	const struct vp_id_owner *owner =
		vp_record_is_guest(record) ? vp_header_owner(pass->header, record) : NULL;
	if (!owner || owner->machine_pid || record->size < owner->event->at.end)
		return 0;
	struct vp_origin origin = vp_sample_origin(owner->event, record->data);
	thread_of(s, origin.pid, origin.tid)->has_guest_samples = s->has_guest_samples = true;
	if (owner->event->at.ip && s->addresses->len < MAX_ADDRESSES) {
		struct address address = { vp_load64(record->data + owner->event->at.ip),
					   origin.time, origin.pid };
		g_array_append_val(s->addresses, address);
	}
	return 0;
}

int vp_survey_start(struct vp_survey *s, struct vp_reader *reader, struct vp_error *err)
{
	s->threads = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	s->kernels = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	s->addresses = g_array_new(FALSE, FALSE, sizeof(struct address));
	struct pass pass = { s, vp_reader_header(reader) };
	for (;;) {
		struct vp_cursor batch;
		VP_TRY(vp_reader_peek(reader, &batch, err));
		if (!batch.left)
			return 0;
		for (struct vp_record record; vp_batch_next(&batch, &record);)
			visit(&record, &pass, err);
	}
}

void vp_survey_clear(struct vp_survey *s)
{
	g_clear_pointer(&s->threads, g_hash_table_unref);
	g_clear_pointer(&s->kernels, g_hash_table_unref);
	g_clear_pointer(&s->addresses, g_array_unref);
}

int vp_survey_complete(struct vp_survey *s, const struct vp_reader *reader, struct vp_error *err)
{
	if (s->complete || !vp_reader_info(reader)->rereadable)
		return 0;
	VP_AUTO(vp_reader_freep) struct vp_reader *again = NULL;
	VP_TRY(vp_reader_reopen(reader, &again, err));
	g_array_set_size(s->addresses, 0);
	s->complete = true;
	return vp_reader_each(again, visit, &(struct pass){ s, vp_reader_header(again) }, err);
}

static int by_number(const void *a, const void *b)
{
	return vp_compare(vp_load32(a), vp_load32(b));
}

/* The tids of `*only_pid`, or without one the pids. */
static GArray *list_sampled(const struct vp_survey *s, const uint32_t *only_pid)
{
	GArray *list = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	g_autoptr(GHashTable) listed = g_hash_table_new(NULL, NULL);
	GHashTableIter each;
	g_hash_table_iter_init(&each, s->threads);
	for (void *tid, *value; g_hash_table_iter_next(&each, &tid, &value);) {
		const struct thread *thread = value;
		uint32_t item = only_pid ? GPOINTER_TO_UINT(tid) : thread->pid;
		if (thread->has_guest_samples && (!only_pid || thread->pid == *only_pid) &&
		    g_hash_table_add(listed, GUINT_TO_POINTER(item)))
			g_array_append_val(list, item);
	}
	g_array_sort(list, by_number);
	return list;
}

GArray *vp_survey_vms(const struct vp_survey *s)
{
	return list_sampled(s, NULL);
}

GArray *vp_survey_vcpus(const struct vp_survey *s, uint32_t pid)
{
	return list_sampled(s, &pid);
}

uint32_t vp_survey_vcpu_number(const struct vp_survey *s, uint32_t tid)
{
	const struct thread *thread = g_hash_table_lookup(s->threads, GUINT_TO_POINTER(tid));
	return thread ? thread->number : VP_NO_NUMBER;
}

bool vp_survey_contradicts(const struct vp_survey *s, uint32_t pid, const struct vp_boot *boot)
{
	const struct vp_region *core = boot->kernel->core;
	unsigned fitting = 0, foreign = 0;
	for (guint i = 0; core && i < s->addresses->len; i++) {
		const struct address *a = &g_array_index(s->addresses, struct address, i);
		if (a->pid != pid || !vp_span_has(boot->life, a->time) ||
		    vp_span_has(boot->watched, a->time))
			continue;
		fitting += a->ip >= core->start && a->ip < core->end;
		foreign += vp_kernel_contradicts(boot->kernel, a->ip);
	}
	return foreign >= 3 && foreign * 20 > fitting;
}
