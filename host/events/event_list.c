#include "host/events/namer.h"

struct vp_event_list {
	struct vp_event_stream *stream;
	struct vp_buffer packed;
};

struct vp_event_list *vp_event_list_new(void)
{
	return g_new0(struct vp_event_list, 1);
}

void vp_event_list_free(struct vp_event_list *list)
{
	if (list)
		vp_buffer_clear(&list->packed);
	g_free(list);
}

void vp_event_list_add(struct vp_event_list *list, const struct vp_event *event)
{
	list->stream = event->stream;
	vp_event_pack(event, &list->packed);
}

int vp_event_list_deliver(const struct vp_event_list *list,
			  const struct vp_event_consumer *consumer, struct vp_error *err)
{
	for (struct vp_cursor packed = vp_buffer_cursor(&list->packed); packed.left;) {
		struct vp_event event;
		vp_event_unpack(list->stream, &packed, &event);
		if (consumer->kinds & VP_EVENTS(event.kind))
			VP_TRY(consumer->take(&event, consumer->context, err));
	}
	return 0;
}
