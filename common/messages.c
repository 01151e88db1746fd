#include "common/messages.h"

#include <stdio.h>

/* Reads a field that was added to its message later, and so is absent from older captures. */
static uint64_t trailing(struct vp_cursor *c, size_t size)
{
	return c->left >= size ? vp_cursor_uint(c, size) : 0;
}

static bool trailing_digest(struct vp_cursor *c, struct vp_digest *digest)
{
	*digest = (struct vp_digest){ 0 };
	const uint8_t *bytes =
		c->left >= VP_DIGEST_SIZE ? vp_cursor_bytes(c, VP_DIGEST_SIZE) : NULL;
	if (bytes)
		memcpy(digest->bytes, bytes, VP_DIGEST_SIZE);
	return bytes;
}

void vp_hello_encode(uint16_t version, struct vp_buffer *out)
{
	vp_buffer_le16(out, version);
}

bool vp_hello_decode(struct vp_cursor *c, uint16_t *version)
{
	*version = vp_cursor_le16(c);
	return !c->overrun;
}

void vp_start_encode(const struct vp_start *m, struct vp_buffer *out)
{
	vp_buffer_le32(out, m->flags);
	vp_buffer_le32(out, m->stack_hz);
}

bool vp_start_decode(struct vp_cursor *c, struct vp_start *m)
{
	m->flags = vp_cursor_le32(c);
	m->stack_hz = vp_cursor_le32(c);
	return !c->overrun;
}

void vp_ping_encode(uint64_t token, struct vp_buffer *out)
{
	vp_buffer_le64(out, token);
}

bool vp_ping_decode(struct vp_cursor *c, uint64_t *token)
{
	*token = vp_cursor_le64(c);
	return !c->overrun;
}

void vp_fetch_encode(const struct vp_fetch *m, struct vp_buffer *out)
{
	vp_buffer_le32(out, m->file);
	vp_buffer_u8(out, m->whole);
	if (m->has_digest)
		vp_buffer_put(out, m->digest.bytes, VP_DIGEST_SIZE);
}

bool vp_fetch_decode(struct vp_cursor *c, struct vp_fetch *m)
{
	m->file = vp_cursor_le32(c);
	m->whole = vp_cursor_u8(c);
	m->has_digest = trailing_digest(c, &m->digest);
	return !c->overrun;
}

void vp_welcome_encode(const struct vp_welcome *m, struct vp_buffer *out)
{
	vp_buffer_le16(out, m->version);
	vp_buffer_le32(out, m->cpus);
	vp_buffer_le64(out, m->now);
	vp_buffer_string(out, m->agent_version);
	vp_buffer_string(out, m->arch);
	vp_buffer_string(out, m->release);
	vp_buffer_string(out, m->boot_id);
	vp_buffer_le32(out, m->features);
}

bool vp_welcome_decode(struct vp_cursor *c, struct vp_welcome *m)
{
	m->version = vp_cursor_le16(c);
	m->cpus = vp_cursor_le32(c);
	m->now = vp_cursor_le64(c);
	m->agent_version = vp_cursor_string(c);
	m->arch = vp_cursor_string(c);
	m->release = vp_cursor_string(c);
	m->boot_id = vp_cursor_string(c);
	m->features = (uint32_t)trailing(c, sizeof(m->features));
	return !c->overrun;
}

void vp_kernel_report_encode(const struct vp_kernel_report *m, struct vp_buffer *out)
{
	vp_buffer_le64(out, m->began);
	vp_buffer_le64(out, m->ended);
	vp_buffer_le64(out, m->text_start);
	vp_buffer_le64(out, m->text_end);
	vp_buffer_string(out, m->reference_symbol);
	vp_buildid_encode(&m->id, out);
}

bool vp_kernel_report_decode(struct vp_cursor *c, struct vp_kernel_report *m)
{
	m->began = vp_cursor_le64(c);
	m->ended = vp_cursor_le64(c);
	m->text_start = vp_cursor_le64(c);
	m->text_end = vp_cursor_le64(c);
	m->reference_symbol = vp_cursor_string(c);
	m->id = vp_buildid_decode(c);
	return !c->overrun;
}

void vp_kernel_part_encode(const struct vp_kernel_part *m, struct vp_buffer *out)
{
	vp_buffer_string(out, m->name);
	vp_buffer_varint(out, m->start);
	vp_buffer_varint(out, m->size);
	vp_buffer_varint(out, m->instance);
	vp_buffer_varint(out, m->loaded_at);
	vp_buildid_encode(&m->id, out);
}

bool vp_kernel_part_decode(struct vp_cursor *c, struct vp_kernel_part *m)
{
	m->name = vp_cursor_string(c);
	m->start = vp_cursor_varint(c);
	m->size = vp_cursor_varint(c);
	m->instance = vp_cursor_varint(c);
	m->loaded_at = vp_cursor_varint(c);
	m->id = vp_buildid_decode(c);
	return !c->overrun;
}

void vp_started_encode(const struct vp_started *m, struct vp_buffer *out)
{
	vp_buffer_le32(out, m->flags);
	vp_buffer_le64(out, m->stack_period);
}

bool vp_started_decode(struct vp_cursor *c, struct vp_started *m)
{
	m->flags = vp_cursor_le32(c);
	m->stack_period = vp_cursor_le64(c);
	return !c->overrun;
}

void vp_pong_encode(const struct vp_pong *m, struct vp_buffer *out)
{
	vp_buffer_le64(out, m->token);
	vp_buffer_le64(out, m->now);
}

bool vp_pong_decode(struct vp_cursor *c, struct vp_pong *m)
{
	m->token = vp_cursor_le64(c);
	m->now = vp_cursor_le64(c);
	return !c->overrun;
}

void vp_ptp_reading_encode(const struct vp_ptp_reading *m, struct vp_buffer *out)
{
	vp_buffer_le64(out, m->guest_time);
	vp_buffer_le64(out, m->host_real_time);
	vp_buffer_le64(out, m->error);
}

bool vp_ptp_reading_decode(struct vp_cursor *c, struct vp_ptp_reading *m)
{
	m->guest_time = vp_cursor_le64(c);
	m->host_real_time = vp_cursor_le64(c);
	m->error = vp_cursor_le64(c);
	return !c->overrun;
}

void vp_tsc_reading_encode(const struct vp_tsc_reading *m, struct vp_buffer *out)
{
	vp_buffer_le64(out, m->pair.time);
	vp_buffer_le64(out, m->pair.ticks);
	vp_buffer_le64(out, m->pair.error);
	vp_buffer_le32(out, m->apic_id);
}

bool vp_tsc_reading_decode(struct vp_cursor *c, struct vp_tsc_reading *m)
{
	m->pair.time = vp_cursor_le64(c);
	m->pair.ticks = vp_cursor_le64(c);
	m->pair.error = vp_cursor_le64(c);
	m->apic_id = vp_cursor_le32(c);
	return !c->overrun;
}

void vp_heartbeat_encode(const struct vp_heartbeat *m, struct vp_buffer *out)
{
	vp_buffer_le64(out, m->time);
	vp_buffer_u8(out, m->flags);
}

bool vp_heartbeat_decode(struct vp_cursor *c, struct vp_heartbeat *m)
{
	m->time = vp_cursor_le64(c);
	m->flags = vp_cursor_u8(c);
	return !c->overrun;
}

void vp_task_event_encode(const struct vp_task_event *m, struct vp_buffer *out)
{
	const uint64_t numbers[] = { m->kind, m->time,	m->pid, m->tid,	  m->parent_tid,
				     m->file, m->start, m->len, m->offset };
	for (size_t i = 0; i < sizeof(numbers) / sizeof(numbers[0]); i++)
		vp_buffer_varint(out, numbers[i]);
	vp_buffer_string(out, m->name);
}

bool vp_task_event_decode(struct vp_cursor *c, struct vp_task_event *m)
{
	m->kind = (uint32_t)vp_cursor_varint(c);
	m->time = vp_cursor_varint(c);
	m->pid = (uint32_t)vp_cursor_varint(c);
	m->tid = (uint32_t)vp_cursor_varint(c);
	m->parent_tid = (uint32_t)vp_cursor_varint(c);
	m->file = (uint32_t)vp_cursor_varint(c);
	m->start = vp_cursor_varint(c);
	m->len = vp_cursor_varint(c);
	m->offset = vp_cursor_varint(c);
	m->name = vp_cursor_string(c);
	return !c->overrun;
}

void vp_switches_cpu_encode(uint64_t cpu, struct vp_buffer *out)
{
	vp_buffer_varint(out, cpu);
}

bool vp_switches_cpu_decode(struct vp_cursor *c, uint64_t *cpu)
{
	*cpu = vp_cursor_varint(c);
	return !c->overrun;
}

void vp_switch_encode(const struct vp_switch *m, uint64_t previous, struct vp_buffer *out)
{
	vp_buffer_varint(out, m->time - previous);
	vp_buffer_varint(out, (uint32_t)(m->tid + 1));
}

bool vp_switch_decode(struct vp_cursor *c, struct vp_switch *m)
{
	m->time += vp_cursor_varint(c);
	m->tid = (uint32_t)vp_cursor_varint(c) - 1;
	return !c->overrun;
}

void vp_stack_encode(const struct vp_stack *m, struct vp_buffer *out)
{
	vp_buffer_le64(out, m->time);
	vp_buffer_le32(out, m->cpu);
	vp_buffer_le32(out, m->pid);
	vp_buffer_le32(out, m->tid);
	vp_buffer_le32(out, m->depth);
	vp_buffer_put(out, m->frames, m->depth * sizeof(m->frames[0]));
}

bool vp_stack_decode(struct vp_cursor *c, struct vp_stack *m)
{
	m->time = vp_cursor_le64(c);
	m->cpu = vp_cursor_le32(c);
	m->pid = vp_cursor_le32(c);
	m->tid = vp_cursor_le32(c);
	m->depth = vp_cursor_le32(c);
	if (m->depth == 0 || m->depth > VP_STACK_MAX)
		return false;
	for (uint32_t i = 0; i < m->depth; i++)
		m->frames[i] = vp_cursor_le64(c);
	return !c->overrun;
}

void vp_file_report_encode(const struct vp_file_report *m, struct vp_buffer *out)
{
	vp_buffer_le32(out, m->number);
	vp_buffer_u8(out, m->kind);
	vp_buildid_encode(&m->id, out);
	vp_buffer_string(out, m->path);
}

bool vp_file_report_decode(struct vp_cursor *c, struct vp_file_report *m)
{
	m->number = vp_cursor_le32(c);
	m->kind = vp_cursor_u8(c);
	m->id = vp_buildid_decode(c);
	m->path = vp_cursor_string(c);
	return !c->overrun;
}

void vp_fetched_encode(const struct vp_fetched *m, struct vp_buffer *out)
{
	vp_buffer_le32(out, m->file);
	vp_buffer_u8(out, m->whole);
	vp_buffer_u8(out, m->flags);
	if (m->flags & VP_FETCHED_SAME)
		vp_buffer_put(out, m->digest.bytes, VP_DIGEST_SIZE);
}

bool vp_fetched_decode(struct vp_cursor *c, struct vp_fetched *m)
{
	m->file = vp_cursor_le32(c);
	m->whole = vp_cursor_u8(c);
	m->flags = (uint8_t)trailing(c, sizeof(m->flags));
	m->digest = (struct vp_digest){ 0 };
	if (m->flags & VP_FETCHED_SAME && !trailing_digest(c, &m->digest))
		return false;
	return !c->overrun;
}

void vp_agent_cost_encode(const struct vp_agent_cost *m, struct vp_buffer *out)
{
	vp_buffer_le64(out, m->cpu_ns);
	vp_buffer_le64(out, m->wall_ns);
	vp_buffer_le64(out, m->switches);
	vp_buffer_le64(out, m->lost_records);
	vp_buffer_le64(out, m->lost_stacks);
	vp_buffer_le64(out, m->peak_resident_kib);
}

bool vp_agent_cost_decode(struct vp_cursor *c, struct vp_agent_cost *m)
{
	m->cpu_ns = vp_cursor_le64(c);
	m->wall_ns = vp_cursor_le64(c);
	m->switches = vp_cursor_le64(c);
	m->lost_records = vp_cursor_le64(c);
	m->lost_stacks = vp_cursor_le64(c);
	m->peak_resident_kib = vp_cursor_le64(c);
	return !c->overrun;
}

void vp_notice_encode(const char *text, struct vp_buffer *out)
{
	vp_buffer_string(out, text);
}

bool vp_notice_decode(struct vp_cursor *c, const char **text)
{
	*text = vp_cursor_string(c);
	return !c->overrun;
}

void vp_cpu_report_encode(const struct vp_cpu_report *m, struct vp_buffer *out)
{
	vp_buffer_varint(out, m->cpu);
	vp_buffer_varint(out, (uint32_t)(m->firmware_index + 1));
	vp_buffer_varint(out, (uint32_t)(m->apic_id + 1));
}

bool vp_cpu_report_decode(struct vp_cursor *c, struct vp_cpu_report *m)
{
	m->cpu = (uint32_t)vp_cursor_varint(c);
	m->firmware_index = (uint32_t)vp_cursor_varint(c) - 1;
	m->apic_id = (uint32_t)vp_cursor_varint(c) - 1;
	return !c->overrun;
}

void vp_released_encode(uint32_t file, struct vp_buffer *out)
{
	vp_buffer_varint(out, file);
}

bool vp_released_decode(struct vp_cursor *c, uint32_t *file)
{
	*file = (uint32_t)vp_cursor_varint(c);
	return !c->overrun;
}

void vp_vmm_list_encode(const struct vp_vmm_list *m, struct vp_buffer *out)
{
	vp_buffer_le64(out, m->from);
	vp_buffer_u8(out, m->is_complete);
}

bool vp_vmm_list_decode(struct vp_cursor *c, struct vp_vmm_list *m)
{
	m->from = vp_cursor_le64(c);
	m->is_complete = vp_cursor_u8(c) & 1;
	return !c->overrun;
}

void vp_vmm_encode(uint32_t pid, struct vp_buffer *out)
{
	vp_buffer_varint(out, pid);
}

bool vp_vmm_decode(struct vp_cursor *c, uint32_t *pid)
{
	*pid = (uint32_t)vp_cursor_varint(c);
	return !c->overrun;
}

void vp_stack_period_encode(const struct vp_stack_period *m, struct vp_buffer *out)
{
	vp_buffer_le64(out, m->time);
	vp_buffer_le64(out, m->period);
}

bool vp_stack_period_decode(struct vp_cursor *c, struct vp_stack_period *m)
{
	m->time = vp_cursor_le64(c);
	m->period = vp_cursor_le64(c);
	return !c->overrun;
}

void vp_start_progress_encode(const struct vp_start_progress *m, struct vp_buffer *out)
{
	vp_buffer_u8(out, m->phase);
	vp_buffer_le64(out, m->done);
}

bool vp_start_progress_decode(struct vp_cursor *c, struct vp_start_progress *m)
{
	m->phase = vp_cursor_u8(c);
	m->done = vp_cursor_le64(c);
	return !c->overrun;
}

void vp_os_release_encode(const struct vp_os_release *m, struct vp_buffer *out)
{
	vp_buffer_string(out, m->id);
	vp_buffer_string(out, m->id_like);
}

bool vp_os_release_decode(struct vp_cursor *c, struct vp_os_release *m)
{
	snprintf(m->id, sizeof(m->id), "%s", vp_cursor_string(c));
	snprintf(m->id_like, sizeof(m->id_like), "%s", vp_cursor_string(c));
	return !c->overrun;
}

void vp_text_request_encode(const struct vp_text_request *m, struct vp_buffer *out)
{
	vp_buffer_le64(out, m->start);
	vp_buffer_le32(out, m->size);
}

bool vp_text_request_decode(struct vp_cursor *c, struct vp_text_request *m)
{
	m->start = vp_cursor_le64(c);
	m->size = vp_cursor_le32(c);
	return !c->overrun;
}

void vp_text_piece_encode(const struct vp_text_piece *m, struct vp_buffer *out)
{
	vp_buffer_u8(out, m->status);
	vp_buffer_le64(out, m->start);
	vp_buffer_put(out, m->bytes.at, m->bytes.left);
}

bool vp_text_piece_decode(struct vp_cursor *c, struct vp_text_piece *m)
{
	m->status = vp_cursor_u8(c);
	m->start = vp_cursor_le64(c);
	m->bytes = *c;
	vp_cursor_bytes(c, c->left);
	return !c->overrun;
}
