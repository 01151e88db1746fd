#include "host/guest/replay.h"

#include "host/guest/budget.h"
#include "host/guest/kallsyms.h"

#define MAX_LEFT_WAITING 16384

struct vp_replay {
	struct vp_guest *guest;
	bool timed, keep_kallsyms;
	uint64_t task_events, symbols;

	/* Of the present connection. */
	struct vp_boot *boot;
	uint32_t cpus;
	uint64_t heard; /* everything before this time has arrived */
	bool ended_well;
	GPtrArray *files;
	GArray *waiting;
	guint left_waiting; /* after they were last put in order */
	GStringChunk *waiting_names;
	struct vp_buffer kallsyms, fetched_symbols;
	struct vp_spool *fetched_content;
};

struct vp_replay *vp_replay_new(struct vp_guest *guest, bool timed, bool keep_kallsyms)
{
	struct vp_replay *r = g_new0(struct vp_replay, 1);
	r->guest = guest;
	r->timed = timed;
	r->keep_kallsyms = keep_kallsyms;
	r->files = g_ptr_array_new();
	r->waiting = g_array_new(FALSE, FALSE, sizeof(struct vp_waiting_event));
	r->waiting_names = g_string_chunk_new(4096);
	return r;
}

void vp_replay_free(struct vp_replay *r)
{
	g_ptr_array_unref(r->files);
	g_array_unref(r->waiting);
	g_string_chunk_free(r->waiting_names);
	vp_buffer_clear(&r->kallsyms);
	vp_buffer_clear(&r->fetched_symbols);
	vp_spool_free(r->fetched_content);
	g_free(r);
}

static int malformed(const char *what, struct vp_error *err)
{
	return vp_error_set(err, EBADMSG, "it sent a malformed %s message", what);
}

static uint64_t host_time(const struct vp_replay *r, uint64_t guest_time)
{
	return vp_clock_map(r->boot->clock, guest_time);
}

static void apply_events_up_to(struct vp_replay *r, uint64_t time)
{
	vp_boot_apply_up_to(r->boot, r->waiting,
			    r->left_waiting > MAX_LEFT_WAITING ? VP_FOREVER : time);
	r->left_waiting = r->waiting->len;
	if (!r->waiting->len)
		g_string_chunk_clear(r->waiting_names);
}

static void disconnect(struct vp_replay *r)
{
	if (!r->boot)
		return;
	apply_events_up_to(r, r->heard);
	g_array_set_size(r->waiting, 0);
	vp_boot_stop_following(r->boot, r->heard);
	r->boot->watched.until = MAX(r->boot->watched.until, r->heard);
	r->boot->life.until = r->boot->watched.until;
	r->kallsyms.len = r->fetched_symbols.len = 0;
	g_clear_pointer(&r->fetched_content, vp_spool_free);
}

void vp_replay_connect(struct vp_replay *r, struct vp_boot *boot, const struct vp_welcome *welcome)
{
	disconnect(r);
	VP_EACH(struct vp_file, file, r->files)
		file->agent_id = 0;
	g_ptr_array_set_size(r->files, 0);
	r->boot = boot;
	r->cpus = MIN(welcome->cpus, VP_MAX_CPUS);
	r->heard = host_time(r, welcome->now);
	r->ended_well = false;
	/* While a guest boots, modules come and go at the same addresses. */
	boot->kernel->has_snapshot |= boot != r->guest->boots->pdata[0];
	if (!boot->watched.until)
		boot->watched.from = r->heard;
}

static void keep_kallsyms(struct vp_replay *r)
{
	struct vp_buffer *kept = &r->guest->kallsyms;
	if (!r->keep_kallsyms)
		return;
	/* Later snapshots of a boot hold only the lines with a module's name, which come last. */
	const char *text = vp_buffer_text(&r->kallsyms);
	bool has_core = strcspn(text, "\n") < strcspn(text, "[");
	const char *modules = has_core ? NULL : strstr(vp_buffer_text(kept), "\t[");
	while (modules && modules > (char *)kept->data && modules[-1] != '\n')
		modules--;
	kept->len = has_core ? 0 : modules ? (size_t)(modules - (char *)kept->data) : kept->len;
	vp_buffer_put(kept, r->kallsyms.data, r->kallsyms.len);
}

static int on_kernel(struct vp_replay *r, struct vp_cursor c, struct vp_error *err)
{
	struct vp_kernel_report report;
	if (!vp_kernel_report_decode(&c, &report))
		return malformed("KERNEL", err);
	g_autoptr(GArray) parts = vp_kernel_parts_decode(c);
	for (guint i = 0; i < parts->len; i++) {
		struct vp_kernel_part *part = &g_array_index(parts, struct vp_kernel_part, i);
		/* A load before the capture began needs no clock to be placed. */
		part->loaded_at = part->loaded_at && r->timed ? host_time(r, part->loaded_at) : 0;
	}
	keep_kallsyms(r);
	VP_AUTO(vp_snapshot_freep) struct vp_snapshot *snapshot = NULL;
	int result = vp_kallsyms_parse(vp_buffer_text(&r->kallsyms), parts, &snapshot, err);
	vp_buffer_clear(&r->kallsyms);
	if (result == -EPERM) {
		vp_guest_set_problem(&r->guest->problem,
				     "the guest hides its kernel addresses; for kernel "
				     "names, set sysctl kernel.kptr_restrict to 0 or 1 in it");
		return 0;
	}
	VP_TRY(result);
	if (snapshot->core)
		snapshot->core->symbols->id = report.id;
	if (report.text_start) {
		r->boot->reference_symbol =
			strcmp(report.reference_symbol, "_stext") ? "_text" : "_stext";
		r->boot->text = (struct vp_span){ report.text_start, report.text_end };
	}
	struct vp_span taken = { host_time(r, report.began), host_time(r, report.ended) };
	apply_events_up_to(r, taken.from);
	size_t before = r->boot->kernel->symbol_count;
	vp_kernel_apply(r->boot->kernel, snapshot, taken);
	if (r->task_events > VP_MAX_TASK_EVENTS)
		vp_kernel_forget_generated(r->boot->kernel, taken.from);
	r->symbols += r->boot->kernel->symbol_count - before;
	return 0;
}

static int on_heartbeat(struct vp_replay *r, struct vp_cursor c, struct vp_error *err)
{
	uint64_t time = host_time(r, vp_cursor_le64(&c));
	uint8_t flags = vp_cursor_u8(&c);
	if (c.overrun)
		return malformed("HEARTBEAT", err);
	r->heard = MAX(r->heard, time);
	/* Events far ahead of the heartbeats must not be sorted again at each one. */
	if (r->waiting->len >= 2 * r->left_waiting)
		apply_events_up_to(r, r->heard);
	if (flags & VP_HEARTBEAT_SAME_KERNEL)
		r->boot->kernel->confirmed = time;
	r->ended_well = flags & VP_HEARTBEAT_LAST;
	return 0;
}

static int on_started(struct vp_replay *r, struct vp_cursor c)
{
	uint32_t flags = vp_cursor_le32(&c);
	uint64_t stack_period = vp_cursor_le64(&c);
	if (!(flags & VP_START_TASKS))
		return 0;
	if (!r->timed) {
		vp_guest_set_problem(&r->guest->task_problem,
				     "the recording has no clock to join the guest's "
				     "on; give 'perf record' the option -k CLOCK_MONOTONIC_RAW");
	} else if (!vp_clock_is_empty(r->boot->clock)) {
		vp_boot_set_cpus(r->boot, r->cpus);
		r->boot->stack_period = stack_period;
	}
	return 0;
}

static struct vp_file *file_numbered(const struct vp_replay *r, uint32_t number)
{
	return number && number <= r->files->len ? r->files->pdata[number - 1] : NULL;
}

/* An honest guest can get there too in a long recording, so its kernel keeps its names. */
static bool has_room_for_tasks(struct vp_replay *r)
{
	if (r->task_events == VP_MAX_TASK_EVENTS) {
		apply_events_up_to(r, r->heard);
		g_array_set_size(r->waiting, 0);
		vp_boot_apply(r->boot,
			      &(struct vp_task_event){ .kind = VP_TASK_RESET, .time = r->heard },
			      NULL);
		vp_guest_set_problem(&r->guest->task_problem,
				     "it is past the limit of %d forks, execs and maps, so its "
				     "later processes stay unnamed; record for a shorter time",
				     VP_MAX_TASK_EVENTS);
	}
	return r->task_events++ < VP_MAX_TASK_EVENTS;
}

static int on_tasks(struct vp_replay *r, struct vp_cursor c, struct vp_error *err)
{
	while (c.left) {
		struct vp_waiting_event waiting;
		if (!vp_task_event_decode(&c, &waiting.event))
			return malformed("TASKS", err);
		if (!has_room_for_tasks(r))
			continue;
		waiting.time = waiting.event.time = host_time(r, waiting.event.time);
		waiting.file = file_numbered(r, waiting.event.file);
		waiting.event.name = g_string_chunk_insert_len(
			r->waiting_names, waiting.event.name,
			(gssize)strnlen(waiting.event.name, VP_MAX_KERNEL_NAME));
		g_array_append_val(r->waiting, waiting);
	}
	return 0;
}

static int on_switches(struct vp_replay *r, struct vp_cursor c, struct vp_error *err)
{
	uint64_t cpu = vp_cursor_varint(&c), time = 0;
	while (c.left) {
		time += vp_cursor_varint(&c);
		uint32_t tid = (uint32_t)(vp_cursor_varint(&c) - 1);
		vp_boot_add_switch(r->boot, cpu, host_time(r, time), tid);
	}
	return c.overrun ? malformed("SWITCHES", err) : 0;
}

static int on_stacks(struct vp_replay *r, struct vp_cursor c, struct vp_error *err)
{
	while (c.left) {
		struct vp_stack stack;
		if (!vp_stack_decode(&c, &stack))
			return malformed("STACKS", err);
		stack.time = host_time(r, stack.time);
		vp_boot_add_stack(r->boot, &stack);
	}
	return 0;
}

static int on_file(struct vp_replay *r, struct vp_cursor c, struct vp_error *err)
{
	uint32_t number = vp_cursor_le32(&c);
	uint8_t kind = vp_cursor_u8(&c);
	struct vp_buildid id = vp_buildid_decode(&c);
	const char *path = vp_cursor_string(&c);
	if (c.overrun || number != r->files->len + 1)
		return malformed("FILE", err);
	if (r->boot->files->len >= VP_MAX_FILES)
		return vp_past_limit("files", VP_MAX_FILES, err);
	struct vp_file *file = vp_boot_add_file(r->boot, MIN(kind, VP_FILE_GONE), path);
	file->id = id;
	file->agent_id = number;
	g_ptr_array_add(r->files, file);
	return 0;
}

static int on_fetched(struct vp_replay *r, struct vp_cursor c, struct vp_error *err)
{
	struct vp_file *file = file_numbered(r, vp_cursor_le32(&c));
	bool whole = vp_cursor_u8(&c);
	VP_AUTO_BUFFER encoded = r->fetched_symbols;
	r->fetched_symbols = (struct vp_buffer){ 0 };
	if (!file || file->symbols)
		return malformed("FETCHED", err);
	if (whole && !file->content)
		file->content = g_steal_pointer(&r->fetched_content);
	g_clear_pointer(&r->fetched_content, vp_spool_free);
	if (!encoded.len)
		return 0;
	VP_TRY(vp_symtab_decode(vp_buffer_cursor(&encoded), &file->symbols, err));
	r->symbols += vp_symtab_count(file->symbols);
	return 0;
}

static int on_stopped(struct vp_replay *r, struct vp_cursor c, struct vp_error *err)
{
	return vp_agent_cost_decode(&c, &r->guest->cost) ? 0 : malformed("STOPPED", err);
}

static int collect(struct vp_buffer *into, struct vp_cursor c, uint64_t limit, const char *what,
		   struct vp_error *err)
{
	if (into->len + c.left > limit)
		return vp_past_limit(what, limit / VP_MIB, err);
	vp_buffer_put(into, c.at, c.left);
	return 0;
}

static int dispatch(struct vp_replay *r, uint16_t type, struct vp_cursor c, struct vp_error *err)
{
	switch (type) {
	case VP_MSG_KALLSYMS:
		return collect(&r->kallsyms, c, VP_MAX_KALLSYMS_BYTES, "MiB of kallsyms", err);
	case VP_MSG_KERNEL:
		return on_kernel(r, c, err);
	case VP_MSG_STARTED:
		return on_started(r, c);
	case VP_MSG_HEARTBEAT:
		return on_heartbeat(r, c, err);
	case VP_MSG_TASKS:
		return on_tasks(r, c, err);
	case VP_MSG_SWITCHES:
		return on_switches(r, c, err);
	case VP_MSG_STACKS:
		return on_stacks(r, c, err);
	case VP_MSG_FILE:
		return on_file(r, c, err);
	case VP_MSG_SYMBOLS:
		return collect(&r->fetched_symbols, c, VP_SYMTAB_MAX_BYTES,
			       "MiB of symbols for a file", err);
	case VP_MSG_BINARY:
		if (!r->fetched_content)
			r->fetched_content = vp_spool_new(r->boot->scratch);
		vp_spool_append(r->fetched_content, 0, c.at, c.left);
		return 0;
	case VP_MSG_FETCHED:
		return on_fetched(r, c, err);
	case VP_MSG_STOPPED:
		return on_stopped(r, c, err);
	case VP_MSG_NOTICE:
		vp_guest_set_problem(&r->guest->task_problem, "the agent says: %.200s",
				     vp_cursor_string(&c));
		return 0;
	default:
		return 0;
	}
}

int vp_replay_message(struct vp_replay *r, uint16_t type, struct vp_cursor payload,
		      struct vp_error *err)
{
	if (!r->boot)
		return 0;
	VP_TRY(dispatch(r, type, payload, err));
	if (r->boot->kernel->regions->len > VP_MAX_REGIONS)
		return vp_past_limit("modules and BPF programs", VP_MAX_REGIONS, err);
	return r->symbols > VP_MAX_SYMBOLS ? vp_past_limit("symbols", VP_MAX_SYMBOLS, err) : 0;
}

/* A file that was gone before the agent could open it may have turned up elsewhere. */
static void share_symbols_by_build_id(const struct vp_boot *boot)
{
	g_autoptr(GHashTable) by_id = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	VP_EACH(struct vp_file, file, boot->files)
		if (file->id.len && file->kind == VP_FILE_ELF &&
		    (file->symbols ||
		     !g_hash_table_contains(by_id, vp_buildid_hex(&file->id).text)))
			g_hash_table_insert(by_id, g_strdup(vp_buildid_hex(&file->id).text), file);
	VP_EACH(struct vp_file, file, boot->files)
		if (file->id.len && !file->symbols &&
		    (file->kind == VP_FILE_GONE || !file->agent_id))
			file->twin = g_hash_table_lookup(by_id, vp_buildid_hex(&file->id).text);
}

void vp_replay_finish(struct vp_replay *r, bool goes_on)
{
	disconnect(r);
	/* A capture that ended in order is taken to hold afterwards too. */
	if (r->boot && (r->ended_well || goes_on))
		r->boot->life.until = VP_FOREVER;
	VP_EACH(struct vp_boot, boot, r->guest->boots) {
		vp_kernel_finish(boot->kernel, r->timed);
		share_symbols_by_build_id(boot);
	}
}
