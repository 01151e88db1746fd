#include "host/report/stack_tree.h"

static guint hash_frame(const void *frame)
{
	return g_str_hash(((const struct vp_tree_frame *)frame)->name);
}

static int compare_frames(const struct vp_tree_frame *a, const struct vp_tree_frame *b)
{
	int order = strcmp(a->name, b->name);
	return order ? order : vp_compare(a->kind, b->kind);
}

static gboolean same_frame(const void *a, const void *b)
{
	return !compare_frames(a, b);
}

static guint hash_node(const void *pointer)
{
	const struct vp_tree_node *node = pointer;
	return (guint)((uintptr_t)node->parent >> 4) * 2654435761U + node->frame->index;
}

static gboolean same_node(const void *left, const void *right)
{
	const struct vp_tree_node *a = left, *b = right;
	return a->parent == b->parent && a->frame == b->frame;
}

static void free_node(void *node)
{
	g_slist_free(((struct vp_tree_node *)node)->children);
	g_free(node);
}

static void free_frame(void *frame)
{
	g_free(((struct vp_tree_frame *)frame)->name);
	g_free(frame);
}

static void free_event(void *pointer)
{
	struct vp_tree_event *event = pointer;
	g_slist_free(event->root.children);
	g_free(event->name);
	g_free(event);
}

struct vp_stack_tree *vp_stack_tree_new(void)
{
	struct vp_stack_tree *tree = g_new(struct vp_stack_tree, 1);
	*tree = (struct vp_stack_tree){ g_ptr_array_new_with_free_func(free_event),
					g_ptr_array_new_with_free_func(free_frame),
					g_hash_table_new(hash_frame, same_frame),
					g_hash_table_new_full(hash_node, same_node, free_node,
							      NULL) };
	return tree;
}

void vp_stack_tree_free(struct vp_stack_tree *tree)
{
	if (!tree)
		return;
	g_hash_table_unref(tree->nodes);
	g_hash_table_unref(tree->frame_set);
	g_ptr_array_unref(tree->frames);
	g_ptr_array_unref(tree->events);
	g_free(tree);
}

struct vp_tree_event *vp_stack_tree_add_event(struct vp_stack_tree *tree, const char *name)
{
	struct vp_tree_event *event = g_new0(struct vp_tree_event, 1);
	event->name = name ? vp_printable(name, SIZE_MAX) : NULL;
	g_ptr_array_add(tree->events, event);
	return event;
}

const struct vp_tree_frame *vp_stack_tree_frame(struct vp_stack_tree *tree, enum vp_frame_kind kind,
						const char *name)
{
	struct vp_tree_frame *frame = g_hash_table_lookup(
		tree->frame_set, &(struct vp_tree_frame){ .kind = kind, .name = (char *)name });
	if (frame)
		return frame;
	frame = g_new(struct vp_tree_frame, 1);
	*frame = (struct vp_tree_frame){ kind, tree->frames->len, g_strdup(name) };
	g_ptr_array_add(tree->frames, frame);
	g_hash_table_add(tree->frame_set, frame);
	return frame;
}

static struct vp_tree_node *child_of(struct vp_stack_tree *tree, struct vp_tree_node *parent,
				     const struct vp_tree_frame *frame)
{
	const struct vp_tree_node wanted = { .parent = parent, .frame = frame };
	struct vp_tree_node *node = g_hash_table_lookup(tree->nodes, &wanted);
	if (node)
		return node;
	node = g_memdup2(&wanted, sizeof(wanted));
	parent->children = g_slist_prepend(parent->children, node);
	g_hash_table_add(tree->nodes, node);
	return node;
}

void vp_stack_tree_add(struct vp_stack_tree *tree, struct vp_tree_event *event,
		       const GPtrArray *frames, uint64_t period)
{
	struct vp_tree_node *node = &event->root;
	VP_EACH(const struct vp_tree_frame, frame, frames)
		node = child_of(tree, node, frame);
	node->own_samples++;
	node->own_period = vp_add_sat(node->own_period, period);
	if (!event->samples++)
		event->first_period = period;
	event->periods_vary |= period != event->first_period;
}

void vp_stack_tree_finish(struct vp_stack_tree *tree, struct vp_tree_event *first)
{
	g_autoptr(GHashTable) uses = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	VP_EACH(struct vp_tree_event, event, tree->events) {
		if (!event->name)
			continue;
		unsigned number = GPOINTER_TO_UINT(g_hash_table_lookup(uses, event->name)) + 1;
		g_hash_table_insert(uses, g_strdup(event->name), GUINT_TO_POINTER(number));
		if (number > 1) {
			g_autofree char *name = event->name;
			event->name = g_strdup_printf("%s#%u", name, number);
		}
	}
	guint place;
	if (g_ptr_array_find(tree->events, first, &place))
		g_ptr_array_insert(tree->events, 0, g_ptr_array_steal_index(tree->events, place));
	for (guint i = tree->events->len; i--;)
		if (!((struct vp_tree_event *)tree->events->pdata[i])->samples)
			g_ptr_array_remove_index(tree->events, i);
}

bool vp_weighs_periods(const struct vp_tree_event *event, enum vp_weight weight)
{
	return weight == VP_WEIGHT_AUTO ? event->periods_vary : weight == VP_WEIGHT_PERIOD;
}

int vp_stack_tree_choose(const struct vp_stack_tree *tree, const char *name,
			 struct vp_tree_event **out, struct vp_error *err)
{
	*out = NULL;
	g_autoptr(GString) all = g_string_new(NULL);
	VP_EACH(struct vp_tree_event, event, tree->events) {
		bool with_modifiers = name && g_str_has_prefix(event->name, name) &&
				      strchr(":/", event->name[strlen(name)]);
		if ((!*out && (!name || with_modifiers)) || !g_strcmp0(event->name, name))
			*out = event;
		g_string_append_printf(all, "%s%s", all->len ? ", " : "", event->name);
	}
	if (!tree->events->len)
		return vp_error_set(err, ENODATA, "it has no samples");
	return *out ? 0
		    : vp_error_set(err, ENOENT,
				   "it has no samples of '%s'; give --event one of: %s", name,
				   all->str);
}

static int by_name(const void *a, const void *b)
{
	return compare_frames(((const struct vp_tree_node *)a)->frame,
			      ((const struct vp_tree_node *)b)->frame);
}

static void walk(struct vp_tree_node *node, unsigned depth, vp_node_fn visit, void *context)
{
	if (depth)
		visit(node, depth, context);
	node->children = g_slist_sort(node->children, by_name);
	for (const GSList *child = node->children; child; child = child->next)
		walk(child->data, depth + 1, visit, context);
}

void vp_stack_tree_walk(struct vp_tree_event *event, vp_node_fn visit, void *context)
{
	walk(&event->root, 0, visit, context);
}
