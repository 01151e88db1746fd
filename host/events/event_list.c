#include "host/events/namer.h"

struct vp_event_list {
	GArray *events;
	struct vp_buffer records; /* of the events, in their order */
	GArray *chain_offsets;	  /* uint16_t, from the start of each record */
};

struct vp_event_list *vp_event_list_new(void)
{
	struct vp_event_list *list = g_new0(struct vp_event_list, 1);
	list->events = g_array_new(FALSE, FALSE, sizeof(struct vp_event));
	list->chain_offsets = g_array_new(FALSE, FALSE, sizeof(uint16_t));
	return list;
}

void vp_event_list_free(struct vp_event_list *list)
{
	if (!list)
		return;
	g_array_unref(list->events);
	g_array_unref(list->chain_offsets);
	vp_buffer_clear(&list->records);
	g_free(list);
}

void vp_event_list_add(struct vp_event_list *list, const struct vp_event *event)
{
	uint16_t offset = event->chain.left ? (uint16_t)(event->chain.at - event->record.data) : 0;
	g_array_append_vals(list->events, event, 1);
	g_array_append_val(list->chain_offsets, offset);
	vp_buffer_put(&list->records, event->record.data, event->record.size);
}

int vp_event_list_deliver(const struct vp_event_list *list,
			  const struct vp_event_consumer *consumer, struct vp_error *err)
{
	struct vp_cursor records = vp_buffer_cursor(&list->records);
	for (guint i = 0; i < list->events->len; i++) {
		struct vp_event event = g_array_index(list->events, struct vp_event, i);
		if (event.record.size) {
			event.record.data = vp_cursor_bytes(&records, event.record.size);
			event.chain.at =
				event.record.data + g_array_index(list->chain_offsets, uint16_t, i);
		}
		if (event.time < vp_event_stream_pruned_before(event.stream))
			event.thread = NULL;
		if (consumer->kinds & VP_EVENTS(event.kind))
			VP_TRY(consumer->take(&event, consumer->context, err));
	}
	return 0;
}
