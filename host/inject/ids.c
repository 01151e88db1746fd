#include "host/inject/ids.h"

#include "host/perfdata/header_out.h"

#define RESERVED_IDS 4096

struct vp_spare_ids {
	GPtrArray *unused; /* for each event, a GArray of ids that are taken from its end */
};

uint64_t vp_ids_append(struct vp_header *h, struct vp_evsel *evsel)
{
	do
		h->highest_id++;
	while (!h->highest_id || g_hash_table_contains(h->owners, &h->highest_id));
	g_array_append_val(evsel->ids, h->highest_id);
	return h->highest_id;
}

struct vp_spare_ids *vp_spare_ids_new(void)
{
	struct vp_spare_ids *spares = g_new(struct vp_spare_ids, 1);
	spares->unused = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
	return spares;
}

void vp_spare_ids_free(struct vp_spare_ids *spares)
{
	if (spares)
		g_ptr_array_unref(spares->unused);
	g_free(spares);
}

static GArray *unused_of(struct vp_spare_ids *spares, unsigned evsel_index)
{
	while (spares->unused->len <= evsel_index)
		g_ptr_array_add(spares->unused, g_array_new(FALSE, FALSE, sizeof(uint64_t)));
	return spares->unused->pdata[evsel_index];
}

void vp_spare_ids_reserve(struct vp_spare_ids *spares, struct vp_header *h, struct vp_evsel *evsel)
{
	GArray *unused = unused_of(spares, evsel->index);
	g_array_set_size(unused, (guint)MIN(vp_attr_record_room(evsel), RESERVED_IDS));
	for (guint i = unused->len; i--;)
		g_array_index(unused, uint64_t, i) = vp_ids_append(h, evsel);
}

uint64_t vp_spare_ids_take(struct vp_spare_ids *spares, const struct vp_evsel *evsel)
{
	GArray *unused = unused_of(spares, evsel->index);
	if (!unused->len)
		return 0;
	uint64_t id = g_array_index(unused, uint64_t, unused->len - 1);
	g_array_set_size(unused, unused->len - 1);
	return id;
}

void vp_spare_ids_return(struct vp_spare_ids *spares, unsigned evsel_index, uint64_t id)
{
	g_array_prepend_val(unused_of(spares, evsel_index), id);
}
