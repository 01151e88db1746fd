#include "host/perfdata/rounds.h"

static int by_time(const void *a, const void *b)
{
	return vp_compare(vp_load64(a), vp_load64(b));
}

void vp_rounds_deliver(GArray *queue, uint64_t up_to, vp_deliver_fn deliver, void *context)
{
	size_t item_size = g_array_get_element_size(queue);
	g_array_sort(queue, by_time);
	size_t ready = vp_upper_bound(queue->data, queue->len, item_size, up_to);
	for (size_t i = 0; i < ready; i++)
		deliver(queue->data + i * item_size, context);
	if (ready)
		g_array_remove_range(queue, 0, (guint)ready);
}
