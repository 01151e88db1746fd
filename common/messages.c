#include "common/messages.h"

void vp_welcome_encode(const struct vp_welcome *m, struct vp_buffer *out)
{
	vp_buffer_le16(out, m->version);
	vp_buffer_le32(out, m->cpus);
	vp_buffer_le64(out, m->now);
	vp_buffer_string(out, m->agent_version);
	vp_buffer_string(out, m->arch);
	vp_buffer_string(out, m->release);
	vp_buffer_string(out, m->boot_id);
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
