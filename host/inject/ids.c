#include "host/inject/ids.h"

#include "host/perfdata/header_out.h"

#define RESERVED_IDS 4096

void vp_ids_start(struct vp_injector *inj)
{
	inj->ids = g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref,
					 g_free);
	inj->ids_used = g_array_new(FALSE, TRUE, sizeof(guint));
}

void vp_ids_clear(struct vp_injector *inj)
{
	g_hash_table_unref(inj->ids);
	g_array_unref(inj->ids_used);
}

uint64_t vp_ids_append(struct vp_header *h, struct vp_event *event)
{
	do
		h->highest_id++;
	while (!h->highest_id || g_hash_table_contains(h->owners, &h->highest_id));
	g_array_append_val(event->ids, h->highest_id);
	return h->highest_id;
}

void vp_ids_reserve(struct vp_injector *inj, struct vp_event *event)
{
	g_array_set_size(inj->ids_used, MAX(inj->ids_used->len, event->index + 1));
	g_array_index(inj->ids_used, guint, event->index) = event->ids->len;
	for (size_t left = MIN(vp_attr_record_room(event), RESERVED_IDS); left; left--)
		vp_ids_append(inj->header, event);
}

static int mint(struct vp_injector *inj, struct vp_event *event, uint64_t *id, struct vp_error *err)
{
	const char *input = vp_reader_info(inj->reader)->name;
	if (!event->attr.sample_id_all || !(vp_header_output_type(inj->header, event) &
					    (PERF_SAMPLE_ID | PERF_SAMPLE_IDENTIFIER)))
		return vp_error_set(err, ENOTSUP,
				    "%s has guest samples, but its records cannot carry ids; "
				    "record it with 'perf record --sample-identifier'",
				    input);
	if (inj->output->layout != VP_LAYOUT_STREAM) {
		*id = vp_ids_append(inj->header, event);
		return 0;
	}
	guint *used = event->index < inj->ids_used->len
			      ? &g_array_index(inj->ids_used, guint, event->index)
			      : NULL;
	if (!used || *used == event->ids->len)
		return vp_error_set(
			err, E2BIG,
			"%s has more vCPUs than a stream has ids for; write it with -o DIRECTORY",
			input);
	*id = g_array_index(event->ids, uint64_t, (*used)++);
	return 0;
}

static void bind(struct vp_injector *inj, uint64_t id, const struct vp_machine *machine,
		 const struct vp_vcpu *vcpu)
{
	/* perf files the thread under the machine's pid among the host's, so a made-up pid must not
	 * come with a real thread. */
	uint32_t tid = machine->pid == machine->vm->guest->pid ? vcpu->tid : machine->pid;
	const uint64_t unknown = UINT64_MAX;
	uint64_t words[] = { 0, 1, id, unknown, unknown, tid, machine->pid, vcpu->number };
	words[0] = vp_record_header(VP_RECORD_ID_INDEX, 0, sizeof(words));
	struct vp_record record = vp_record_at((const uint8_t *)words);
	vp_writer_put_tool_record(inj->writer, &record);
}

int vp_ids_get(struct vp_injector *inj, struct vp_event *event, const struct vp_machine *machine,
	       const struct vp_vcpu *vcpu, uint64_t *id, struct vp_error *err)
{
	const uint32_t fields[] = { event->index, machine->pid, vcpu->number };
	g_autoptr(GBytes) key = g_bytes_new(fields, sizeof(fields));
	const uint64_t *known = g_hash_table_lookup(inj->ids, key);
	if (known) {
		*id = *known;
		return 0;
	}
	VP_TRY(mint(inj, event, id, err));
	bind(inj, *id, machine, vcpu);
	g_hash_table_insert(inj->ids, g_steal_pointer(&key), g_memdup2(id, sizeof(*id)));
	return 0;
}
