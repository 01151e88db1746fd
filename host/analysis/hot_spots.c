#include "host/analysis/hot_spots.h"

struct flattening {
	const char *vm;
	enum vp_hot_list list;
	bool is_in_vm;
	const struct vp_tree_frame *process;
	double total;
	GArray *spots;
	GHashTable *places; /* a frame to its index + 1 */
};

static void visit(const struct vp_tree_node *node, unsigned depth, void *context)
{
	struct flattening *f = context;
	if (depth == 1)
		f->is_in_vm = !strcmp(node->frame->name, f->vm);
	if (depth == VP_TREE_GROUP_LEVELS)
		f->process = node->frame;
	if (!f->is_in_vm || !node->own_period)
		return;
	f->total += (double)node->own_period;
	bool in_guest = node->frame->kind >= VP_FRAME_GUEST_KERNEL;
	if (f->list == (in_guest ? VP_HOT_ON_HOST : VP_HOT_IN_GUEST))
		return;
	const struct vp_tree_frame *frame = f->list == VP_HOT_PROCESSES ? f->process : node->frame;
	guint place = GPOINTER_TO_UINT(g_hash_table_lookup(f->places, frame));
	if (!place) {
		place = g_array_append_vals(f->spots, &(struct vp_hot_spot){ frame, 0 }, 1)->len;
		g_hash_table_insert(f->places, (void *)frame, GUINT_TO_POINTER(place));
	}
	g_array_index(f->spots, struct vp_hot_spot, place - 1).share += (double)node->own_period;
}

static int hottest_first(const void *left, const void *right)
{
	const struct vp_hot_spot *a = left, *b = right;
	int order = (a->share < b->share) - (a->share > b->share);
	return order ? order : strcmp(a->frame->name, b->frame->name);
}

GArray *vp_hot_spots(struct vp_tree_event *event, const char *vm, enum vp_hot_list list)
{
	g_autoptr(GHashTable) places = g_hash_table_new(NULL, NULL);
	struct flattening f = { .vm = vm,
				.list = list,
				.spots = g_array_new(FALSE, FALSE, sizeof(struct vp_hot_spot)),
				.places = places };
	vp_stack_tree_walk(event, visit, &f);
	for (guint i = 0; i < f.spots->len; i++)
		g_array_index(f.spots, struct vp_hot_spot, i).share /= f.total;
	g_array_sort(f.spots, hottest_first);
	return f.spots;
}
