#include "host/source/memory_writer.h"

#include "common/messages.h"
#include "host/source/rate_limits.h"

#define MAX_PARTS_SIZE (VP_FRAME_MAX - 4096)

struct vp_memory_writer {
	struct vp_capture *capture;
	uint32_t vm;
	struct vp_rate_limits *limits;
	struct vp_failure excess;
	bool is_past_limit;

	/* These describe the present boot. */
	struct vp_kernel_report report;
	uint64_t began; /* the boot's clock is the host's, less this */
	uint64_t snapshot_at;
	bool has_events; /* since that snapshot */
};

struct vp_memory_writer *vp_memory_writer_new(struct vp_capture *capture, uint32_t vm)
{
	struct vp_memory_writer *w = g_new(struct vp_memory_writer, 1);
	*w = (struct vp_memory_writer){ capture, vm, .limits = vp_rate_limits_new() };
	return w;
}

void vp_memory_writer_free(struct vp_memory_writer *w)
{
	vp_rate_limits_free(w->limits);
	g_free(w);
}

int vp_memory_writer_check(const struct vp_memory_writer *w, struct vp_failure *failure)
{
	if (!w->is_past_limit)
		return 0;
	*failure = w->excess;
	return -EIO;
}

/* Stores a payload in as many frames as it needs, and empties it. */
static void flush(struct vp_memory_writer *w, uint16_t type, struct vp_buffer *payload)
{
	for (size_t at = 0, len; at < payload->len && !w->is_past_limit; at += len) {
		len = MIN(payload->len - at, VP_FRAME_MAX);
		w->is_past_limit =
			vp_rate_limits_charge(w->limits, type, len, vp_now(), &w->excess) < 0;
		if (!w->is_past_limit)
			vp_capture_put(w->capture, w->vm, type, payload->data + at, len);
	}
	payload->len = 0;
}

static uint64_t guest_time(const struct vp_memory_writer *w, uint64_t time)
{
	return vp_sub_sat(time, w->began);
}

static void store_clock(const struct vp_memory_writer *w)
{
	uint64_t now = vp_now();
	vp_capture_put_clock(w->capture, w->vm, guest_time(w, now), now, 0, VP_CLOCK_HOST);
}

static void store_snapshot(struct vp_memory_writer *w, const struct vp_code_set *code)
{
	VP_AUTO_BUFFER text = { 0 };
	VP_AUTO_BUFFER report = { 0 };
	w->report.began = w->report.ended = guest_time(w, code->seen_at);
	vp_kernel_report_encode(&w->report, &report);
	VP_EACH(const struct vp_loaded_code, item, code->items) {
		vp_buffer_put(&text, item->kallsyms.data, item->kallsyms.len);
		if (text.len >= VP_CHUNK_SIZE)
			flush(w, VP_MSG_KALLSYMS, &text);
		if (report.len < MAX_PARTS_SIZE)
			vp_kernel_part_encode(
				&(struct vp_kernel_part){ item->is_module ? item->name : "",
							  item->start, .size = item->size },
				&report);
	}
	flush(w, VP_MSG_KALLSYMS, &text);
	flush(w, VP_MSG_KERNEL, &report);
	w->snapshot_at = code->seen_at;
	w->has_events = false;
}

void vp_memory_writer_begin(struct vp_memory_writer *w, const struct vp_ram_kernel_info *info,
			    const char *boot_id, uint64_t began,
			    const struct vp_kallsyms_table *symbols, const struct vp_code_set *code)
{
	w->began = began;
	w->report = (struct vp_kernel_report){ .text_start = info->text.from,
					       .text_end = info->text.until,
					       .reference_symbol = info->reference_symbol,
					       .id = info->id };
	VP_AUTO_BUFFER payload = { 0 };
	vp_welcome_encode(&(struct vp_welcome){ .version = VP_PROTOCOL_VERSION,
						.now = guest_time(w, code->seen_at),
						.agent_version = "",
						.arch = info->arch,
						.release = info->release,
						.boot_id = boot_id },
			  &payload);
	flush(w, VP_MSG_WELCOME, &payload);
	store_clock(w);
	for (size_t next = 0; vp_kallsyms_table_print(symbols, &next, VP_CHUNK_SIZE, &payload);)
		flush(w, VP_MSG_KALLSYMS, &payload);
	store_snapshot(w, code);
}

static bool has(const struct vp_code_set *set, const struct vp_loaded_code *item)
{
	return g_hash_table_contains(set->by_identity, item->identity);
}

static bool has_other_modules(const struct vp_code_set *set, const struct vp_code_set *other)
{
	VP_EACH(const struct vp_loaded_code, item, set->items)
		if (item->is_module && !has(other, item))
			return true;
	return false;
}

/* Code counts as there only from the first time that it was seen to the last. */
static void store_events(struct vp_memory_writer *w, enum vp_task_event_kind kind,
			 const struct vp_code_set *with, const struct vp_code_set *without)
{
	VP_AUTO_BUFFER events = { 0 };
	VP_EACH(const struct vp_loaded_code, item, with->items) {
		if (has(without, item))
			continue;
		vp_task_event_encode(&(struct vp_task_event){ .kind = kind,
							      .time = guest_time(w, with->seen_at),
							      .start = item->start,
							      .len = item->size,
							      .name = item->name },
				     &events);
		w->has_events = true;
		if (events.len >= VP_CHUNK_SIZE)
			flush(w, VP_MSG_TASKS, &events);
	}
	flush(w, VP_MSG_TASKS, &events);
}

void vp_memory_writer_update(struct vp_memory_writer *w, const struct vp_code_set *earlier,
			     const struct vp_code_set *code)
{
	if (has_other_modules(earlier, code) || has_other_modules(code, earlier)) {
		store_snapshot(w, code);
		return;
	}
	store_events(w, VP_TASK_KSYMBOL_REMOVE, earlier, code);
	store_events(w, VP_TASK_KSYMBOL_ADD, code, earlier);
}

void vp_memory_writer_settle(struct vp_memory_writer *w, const struct vp_code_set *code)
{
	if (w->has_events)
		store_snapshot(w, code);
}

void vp_memory_writer_put_text(struct vp_memory_writer *w, uint64_t address, struct vp_cursor bytes)
{
	VP_AUTO_BUFFER payload = { 0 };
	vp_text_piece_encode(&(struct vp_text_piece){ VP_KERNEL_TEXT_OK, address, bytes },
			     &payload);
	flush(w, VP_MSG_TEXT, &payload);
}

bool vp_memory_writer_has_room(const struct vp_memory_writer *w)
{
	return !w->is_past_limit && vp_rate_limits_allow_fetch(w->limits, vp_now());
}

void vp_memory_writer_validate(struct vp_memory_writer *w, uint64_t time, uint8_t flags)
{
	VP_AUTO_BUFFER payload = { 0 };
	flags |= time >= w->snapshot_at ? VP_HEARTBEAT_SAME_KERNEL : 0;
	vp_heartbeat_encode(&(struct vp_heartbeat){ guest_time(w, time), flags }, &payload);
	flush(w, VP_MSG_HEARTBEAT, &payload);
	store_clock(w);
}
