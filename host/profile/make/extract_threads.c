/* A VM's waits, its exits and the host's share of its time come from the host's records. So these
 * are written again for its own threads, and go through the same analysis as the original.
 *
 * No record is copied. Each is made anew from the fields that may stay, so a host's sample has no
 * address, and a tracepoint only numbers that are about the guest. Every other task is the one
 * thread SOMEBODY, and appears only where it takes a CPU from the VM or hands one over. */
#include "host/profile/make/extract_threads.h"

#include "common/sideband.h"
#include "host/base/tid_filter.h"
#include "host/perfdata/kvm_trace.h"
#include "host/perfdata/trace_format.h"
#include "host/perfdata/tracing_data.h"
#include "host/perfdata/writer.h"
#include "host/profile/output.h"

#include <fcntl.h>

#define SOMEBODY VP_PID_LIMIT
#define KEPT_FIELDS \
	(PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU | PERF_SAMPLE_PERIOD)
#define MAX_RAW_SIZE 1024

struct scrubber {
	const struct vp_accounting *accounting;
	const struct vp_selection *selection;
	struct vp_reader *reader;
	struct vp_kvm_trace *trace; /* may be NULL */
	bool has_all_exits;
	GHashTable *masks;  /* by a tracepoint's id: a GBytes with 0xff where its data may stay */
	GHashTable *newest; /* the time of each CPU's last record, which a loss follows */

	struct vp_header *header;
	const struct vp_evsel *marker; /* whose samples only mark a time */
	int fd;
	struct vp_writer *writer;
	struct vp_buffer record;
};

bool vp_feature_is_harmless(unsigned feature)
{
	return feature == VP_FEATURE_VERSION || feature == VP_FEATURE_ARCH ||
	       feature == VP_FEATURE_NRCPUS || feature == VP_FEATURE_EVENT_DESC ||
	       feature == VP_FEATURE_CLOCKID || feature == VP_FEATURE_CLOCK_DATA;
}

static void clear_scrubber(struct scrubber *s)
{
	vp_buffer_clear(&s->record);
	vp_writer_free(s->writer);
	vp_closep(&s->fd);
	vp_header_free(s->header);
	g_hash_table_unref(s->newest);
	g_hash_table_unref(s->masks);
	vp_kvm_trace_free(s->trace);
	vp_reader_free(s->reader);
}

static bool is_own_machine(const struct scrubber *s, uint32_t machine_pid)
{
	return vp_selection_has_pid(s->selection, vp_vmm_pid_of(machine_pid));
}

/* Returns NULL unless the thread works for one of the VMs. */
static const struct vp_thread_account *own_thread(const struct scrubber *s, uint32_t tid,
						  uint64_t time)
{
	const struct vp_thread_account *thread =
		vp_thread_accounts_find(&s->accounting->threads, tid, time);
	return thread && thread->vm && is_own_machine(s, thread->vm->pid) ? thread : NULL;
}

/* Replaces any other thread by SOMEBODY, and returns whether it is one of the VMs'. */
static bool keep_if_own(const struct scrubber *s, uint32_t *pid, uint32_t *tid, uint64_t time)
{
	const struct vp_thread_account *thread = own_thread(s, *tid, time);
	if (thread && thread->pid == *pid)
		return true;
	*pid = *tid = SOMEBODY;
	return false;
}

static enum vp_kvm_event kept_kind(const struct scrubber *s, const struct vp_evsel *event)
{
	enum vp_kvm_event kind = s->trace ? vp_kvm_trace_kind(s->trace, event) : VP_KVM_OTHER;
	return kind == VP_KVM_WAKEUP || s->has_all_exits ? kind : VP_KVM_OTHER;
}

/* Texts, pointers and the holes between fields can all hold something of the host's. */
static GBytes *mask_of(const char *format, enum vp_kvm_event kind)
{
	g_autoptr(GRegex) field =
		g_regex_new("field:([^;]*);\\s*offset:([0-9]{1,4});\\s*size:([0-9]{1,3});",
			    G_REGEX_RAW, 0, NULL);
	const char *allowed = kind == VP_KVM_WAKEUP ? " (pid|target_cpu|common_type)$"
						    : "^[\\w ]+ (common_type|(?!common_)\\w+)$";
	uint8_t mask[MAX_RAW_SIZE] = { 0 };
	size_t end = 0;
	g_autoptr(GMatchInfo) match = NULL;
	for (g_regex_match(field, format, 0, &match); g_match_info_matches(match);
	     g_match_info_next(match, NULL)) {
		g_auto(GStrv) parts = g_match_info_fetch_all(match);
		size_t offset = g_ascii_strtoull(parts[2], NULL, 10),
		       size = g_ascii_strtoull(parts[3], NULL, 10);
		if (offset + size > MAX_RAW_SIZE)
			continue;
		end = MAX(end, offset + size);
		if (g_regex_match_simple(allowed, parts[1], G_REGEX_RAW, 0))
			memset(mask + offset, 0xff, size);
	}
	return g_bytes_new(mask, end);
}

/* Only the exit's print format is needed, which has the names of the reasons. */
static char *keep_format(uint64_t id, const char *format, void *context)
{
	struct scrubber *s = context;
	enum vp_kvm_event kind = kept_kind(
		s, &(struct vp_evsel){ .attr = { .type = PERF_TYPE_TRACEPOINT, .config = id } });
	if (kind == VP_KVM_OTHER)
		return NULL;
	g_hash_table_insert(s->masks, GSIZE_TO_POINTER(id), mask_of(format, kind));
	return kind == VP_KVM_EXIT
		       ? g_strdup(format)
		       : vp_format_without_print(vp_cursor_over(format, strlen(format)));
}

static GBytes *mask_for(const struct scrubber *s, const struct vp_evsel *event)
{
	return event->attr.type == PERF_TYPE_TRACEPOINT
		       ? g_hash_table_lookup(s->masks, GSIZE_TO_POINTER(event->attr.config))
		       : NULL;
}

/* An event without samples stays as a dummy, since its ids may carry switches and names. */
static struct vp_evsel *add_event(struct scrubber *s, const struct vp_evsel *like, bool has_samples,
				  const GArray *ids)
{
	struct perf_event_attr attr = like->attr;
	attr.size = sizeof(attr);
	attr.sample_type = PERF_SAMPLE_IDENTIFIER | (attr.sample_type & KEPT_FIELDS) |
			   (has_samples && mask_for(s, like) ? PERF_SAMPLE_RAW : 0);
	attr.sample_id_all = true;
	if (!has_samples) {
		attr.type = PERF_TYPE_SOFTWARE;
		attr.config = PERF_COUNT_SW_DUMMY;
		attr.config1 = 0; /* a breakpoint's address */
	}
	struct vp_evsel *event = vp_evsel_new(
		&attr, sizeof(attr), vp_cursor_over(ids->data, ids->len * sizeof(uint64_t)));
	event->name = g_strdup(has_samples ? like->name : "dummy");
	vp_header_add_event(s->header, event);
	return event;
}

static void make_header(struct scrubber *s, const struct vp_header *from)
{
	for (unsigned feature = 0; feature < VP_FEATURE_COUNT; feature++)
		if (from->features[feature] && vp_feature_is_harmless(feature))
			vp_buffer_put(vp_header_edit_feature(s->header, feature),
				      from->features[feature]->data, from->features[feature]->len);
	if (from->features[VP_FEATURE_TRACING_DATA])
		vp_tracing_data_filter(vp_header_feature(from, VP_FEATURE_TRACING_DATA),
				       keep_format, s,
				       vp_header_edit_feature(s->header, VP_FEATURE_TRACING_DATA));
	g_autoptr(GArray) ids = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	VP_EACH(const struct vp_evsel, event, from->events) {
		g_array_set_size(ids, 0);
		for (guint i = 0; i < event->ids->len; i++) {
			const struct vp_id_owner *owner = g_hash_table_lookup(
				from->owners, &g_array_index(event->ids, uint64_t, i));
			if (owner && (!owner->machine_pid || is_own_machine(s, owner->machine_pid)))
				g_array_append_val(ids, owner->id);
		}
		add_event(s, event, vp_evsel_samples_cpu(event) || mask_for(s, event), ids);
	}
	struct vp_evsel marker = *(const struct vp_evsel *)from->events->pdata[0];
	marker.attr.context_switch = false;
	g_array_set_size(ids, 1);
	g_array_index(ids, uint64_t, 0) = from->highest_id + 1;
	s->marker = add_event(s, &marker, false, ids);
}

static struct vp_buffer *begin_record(struct scrubber *s)
{
	s->record.len = 0;
	vp_buffer_zeros(&s->record, VP_RECORD_HEADER_SIZE);
	return &s->record;
}

static void end_record(struct scrubber *s, uint32_t type, uint16_t misc)
{
	vp_store(s->record.data, vp_record_header(type, misc, s->record.len), 8);
	vp_writer_put_records(s->writer, s->record.data, s->record.len);
}

static void begin_sample(struct scrubber *s, const struct vp_evsel *event,
			 const struct vp_origin *origin, uint64_t ip, uint64_t period)
{
	const struct vp_sample_offsets *at = &event->at;
	const uint64_t fields[][2] = {
		{ at->identifier, origin->id },
		{ at->ip, ip },
		{ at->tid, origin->pid | (uint64_t)origin->tid << 32 },
		{ at->time, origin->time },
		{ at->cpu, origin->cpu },
		{ at->period, period },
	};
	begin_record(s);
	for (size_t i = 0; i < VP_COUNT(fields); i++)
		if (fields[i][0])
			vp_buffer_le64(&s->record, fields[i][1]);
}

static void put_marker(struct scrubber *s, uint64_t time, uint32_t cpu)
{
	const struct vp_origin origin = { time, g_array_index(s->marker->ids, uint64_t, 0),
					  SOMEBODY, SOMEBODY, cpu };
	begin_sample(s, s->marker, &origin, 0, 0);
	end_record(s, PERF_RECORD_SAMPLE, PERF_RECORD_MISC_KERNEL);
}

static void put_raw(struct vp_buffer *out, struct vp_cursor raw, GBytes *mask)
{
	gsize size = 0;
	const uint8_t *bits = g_bytes_get_data(mask, &size);
	size_t padding = -(size + sizeof(uint32_t)) & 7;
	vp_buffer_le32(out, size + padding);
	for (size_t i = 0; i < size; i++)
		vp_buffer_u8(out, vp_cursor_u8(&raw) & bits[i]);
	vp_buffer_zeros(out, padding);
}

static void scrub_sample(struct scrubber *s, const struct vp_id_owner *owner,
			 const struct vp_record *sample, struct vp_origin origin)
{
	const struct vp_evsel *event = owner->event;
	GBytes *mask = mask_for(s, event);
	struct vp_cursor raw = { 0 };
	if (sample->size < event->at.end ||
	    (mask ? !vp_sample_raw(event, sample, &raw) : !vp_evsel_samples_cpu(event)))
		return;
	bool is_own = owner->machine_pid ? is_own_machine(s, owner->machine_pid)
					 : keep_if_own(s, &origin.pid, &origin.tid, origin.time);
	uint16_t mode = (uint16_t)vp_record_cpumode(sample);
	if (mask && kept_kind(s, event) == VP_KVM_WAKEUP) {
		uint64_t woken = vp_kvm_trace_fields(s->trace, event, raw).number;
		if (!own_thread(s, (uint32_t)woken, origin.time))
			return;
		/* Whoever woke it can be a neighbour, also in its guest. */
		const GArray *ids =
			((struct vp_evsel *)s->header->events->pdata[event->index])->ids;
		if (!ids->len)
			return;
		origin = (struct vp_origin){ origin.time, g_array_index(ids, uint64_t, 0), SOMEBODY,
					     SOMEBODY, origin.cpu };
		mode = PERF_RECORD_MISC_KERNEL;
	} else if (!is_own) {
		return;
	}
	bool has_guests_ip = owner->machine_pid && !mask && event->at.ip;
	begin_sample(s, s->header->events->pdata[event->index], &origin,
		     has_guests_ip ? vp_load64(sample->data + event->at.ip) : 0,
		     event->at.period ? vp_load64(sample->data + event->at.period) : 0);
	if (mask)
		put_raw(&s->record, raw, mask);
	end_record(s, PERF_RECORD_SAMPLE, mode);
}

/* Each of these appends the body of a record, or returns false if the record is to be left out. */

static bool scrub_switch(struct scrubber *s, const struct vp_record *record,
			 const struct vp_origin *origin)
{
	bool is_own = origin->tid != SOMEBODY;
	if (record->type == PERF_RECORD_SWITCH)
		return is_own;
	struct vp_cursor body = vp_record_body(record);
	uint32_t pid = vp_cursor_le32(&body), tid = vp_cursor_le32(&body);
	is_own |= keep_if_own(s, &pid, &tid, origin->time);
	vp_buffer_le32(&s->record, pid);
	vp_buffer_le32(&s->record, tid);
	return is_own;
}

/* A name of the host's stays only if it shows what the thread is for. */
static bool has_role(const char *name)
{
	struct vp_thread_account named = { .tid = 1 }, unnamed = { .tid = 1 };
	g_strlcpy(named.name, name, sizeof(named.name));
	return strcmp(vp_thread_role(&named), vp_thread_role(&unnamed)) != 0;
}

static bool scrub_task(struct scrubber *s, const struct vp_id_owner *owner,
		       const struct vp_record *record, uint64_t time)
{
	struct vp_task_event task;
	struct vp_file_identity identity;
	if (!vp_sideband_parse(record->type, record->misc, vp_record_body(record), &task,
			       &identity) ||
	    (owner->machine_pid
		     ? !is_own_machine(s, owner->machine_pid) || record->type != PERF_RECORD_COMM
		     : !keep_if_own(s, &task.pid, &task.tid, time)))
		return false;
	if (record->type == PERF_RECORD_COMM) {
		vp_buffer_le64(&s->record, task.pid | (uint64_t)task.tid << 32);
		vp_buffer_string(&s->record,
				 owner->machine_pid || has_role(task.name) ? task.name : "");
		vp_buffer_align(&s->record, 8);
		return true;
	}
	keep_if_own(s, &task.parent_pid, &task.parent_tid, time);
	vp_buffer_le64(&s->record, task.pid | (uint64_t)task.parent_pid << 32);
	vp_buffer_le64(&s->record, task.tid | (uint64_t)task.parent_tid << 32);
	vp_buffer_le64(&s->record, time);
	return true;
}

static bool scrub_loss(struct scrubber *s, const struct vp_record *record,
		       const struct vp_origin *origin)
{
	uint64_t since =
		GPOINTER_TO_SIZE(g_hash_table_lookup(s->newest, GUINT_TO_POINTER(origin->cpu)));
	struct vp_cursor body = vp_record_body(record);
	if (record->type == PERF_RECORD_LOST) {
		/* A marker outside the window would widen it. */
		if (vp_span_has(s->accounting->window, since))
			put_marker(s, since, origin->cpu);
		vp_buffer_le64(begin_record(s), vp_cursor_le64(&body));
	}
	vp_buffer_le64(&s->record, vp_cursor_le64(&body));
	return true;
}

static void scrub_other(struct scrubber *s, const struct vp_id_owner *owner,
			const struct vp_record *record, struct vp_origin origin)
{
	if (!owner->machine_pid)
		keep_if_own(s, &origin.pid, &origin.tid, origin.time);
	begin_record(s);
	bool stays = false;
	if (record->type == PERF_RECORD_SWITCH || record->type == PERF_RECORD_SWITCH_CPU_WIDE)
		stays = !owner->machine_pid && scrub_switch(s, record, &origin);
	else if (record->type == PERF_RECORD_COMM || record->type == PERF_RECORD_FORK ||
		 record->type == PERF_RECORD_EXIT)
		stays = scrub_task(s, owner, record, origin.time);
	else if (record->type == PERF_RECORD_LOST || record->type == PERF_RECORD_LOST_SAMPLES)
		stays = !owner->machine_pid && scrub_loss(s, record, &origin);
	if (!stays)
		return;
	const struct vp_evsel *event = s->header->events->pdata[owner->event->index];
	vp_trailer_put(event->attr.sample_type, &origin, &s->record);
	end_record(s, record->type, record->misc);
}

static int scrub(const struct vp_record *record, void *context, struct vp_error *err)
{
	(void)err;
	struct scrubber *s = context;
	uint32_t machine_pid = vp_id_index_machine(record);
	if (record->type == VP_RECORD_FINISHED_ROUND ||
	    (machine_pid && is_own_machine(s, machine_pid)))
		vp_writer_put_tool_record(s->writer, record);
	if (record->type >= VP_RECORD_FIRST_OF_TOOL)
		return 0;
	const struct vp_id_owner *owner = vp_header_owner(vp_reader_header(s->reader), record);
	struct vp_origin origin = vp_record_origin(owner->event, record);
	if (record->type == PERF_RECORD_SAMPLE)
		scrub_sample(s, owner, record, origin);
	else
		scrub_other(s, owner, record, origin);
	if (origin.time && origin.time != VP_FOREVER)
		g_hash_table_insert(s->newest, GUINT_TO_POINTER(origin.cpu),
				    GSIZE_TO_POINTER(origin.time));
	return 0;
}

bool vp_extract_has_all_exits(const struct vp_reader *profile,
			      const struct vp_accounting *accounting,
			      const struct vp_selection *selection)
{
	const char *filter = vp_tid_filter_find(
		vp_header_feature(vp_reader_header(profile), VP_FEATURE_CMDLINE));
	VP_EACH(const struct vp_thread_account, thread, accounting->threads.all)
		if (thread->is_vcpu && thread->vm &&
		    vp_selection_has_pid(selection, thread->vm->pid) &&
		    !vp_tid_filter_passes(filter, thread->tid))
			return false;
	return true;
}

int vp_extract_threads(const struct vp_reader *profile, const struct vp_accounting *accounting,
		       const struct vp_selection *selection, const char *directory, bool compress,
		       struct vp_error *err)
{
	VP_AUTO(clear_scrubber)
	struct scrubber s = {
		.accounting = accounting,
		.selection = selection,
		.has_all_exits = vp_extract_has_all_exits(profile, accounting, selection),
		.trace = vp_kvm_trace_new(vp_reader_header(profile)),
		.masks = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_bytes_unref),
		.newest = g_hash_table_new(NULL, NULL),
		.header = vp_header_new(),
		.fd = -1,
	};
	make_header(&s, vp_reader_header(profile));
	VP_TRY(vp_reader_reopen(profile, &s.reader, err));
	g_autofree char *path = g_build_filename(directory, VP_THREADS_DATA, NULL);
	s.fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (s.fd < 0)
		return vp_error_errno(err, "cannot create %s", path);
	s.writer =
		vp_writer_new(s.header, &(struct vp_writer_options){ s.fd, path, false, compress });
	put_marker(&s, accounting->window.from, 0);
	VP_TRY(vp_reader_each(s.reader, scrub, &s, err));
	put_marker(&s, accounting->window.until, 0);
	VP_TRY(vp_writer_finish(s.writer, err));
	return close(vp_take_fd(&s.fd)) < 0 ? vp_error_errno(err, "cannot write %s", path) : 0;
}
