#include "host/inject/ids.h"

#include "host/perfdata/header_out.h"

#define RESERVED_IDS 4096

struct vp_spare_ids {
	GArray *left; /* by event, how many at the end of its ids are unused */
};

uint64_t vp_ids_append(struct vp_header *h, struct vp_event *event)
{
	do
		h->highest_id++;
	while (!h->highest_id || g_hash_table_contains(h->owners, &h->highest_id));
	g_array_append_val(event->ids, h->highest_id);
	return h->highest_id;
}

struct vp_spare_ids *vp_spare_ids_new(void)
{
	struct vp_spare_ids *spares = g_new(struct vp_spare_ids, 1);
	spares->left = g_array_new(FALSE, TRUE, sizeof(guint));
	return spares;
}

void vp_spare_ids_free(struct vp_spare_ids *spares)
{
	if (spares)
		g_array_unref(spares->left);
	g_free(spares);
}

void vp_spare_ids_reserve(struct vp_spare_ids *spares, struct vp_header *h, struct vp_event *event)
{
	guint count = (guint)MIN(vp_attr_record_room(event), RESERVED_IDS);
	g_array_set_size(spares->left, MAX(spares->left->len, event->index + 1));
	g_array_index(spares->left, guint, event->index) = count;
	while (count--)
		vp_ids_append(h, event);
}

uint64_t vp_spare_ids_take(struct vp_spare_ids *spares, const struct vp_event *event)
{
	guint *left = event->index < spares->left->len
			      ? &g_array_index(spares->left, guint, event->index)
			      : NULL;
	return left && *left ? g_array_index(event->ids, uint64_t, event->ids->len - (*left)--) : 0;
}
