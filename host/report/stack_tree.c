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

struct vp_tree_event *vp_stack_tree_event(struct vp_stack_tree *tree, const char *name)
{
	VP_EACH(struct vp_tree_event, known, tree->events)
		if (!strcmp(known->name, name))
			return known;
	struct vp_tree_event *event = g_new0(struct vp_tree_event, 1);
	event->name = g_strdup(name);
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

struct vp_tree_node *vp_stack_tree_child(struct vp_stack_tree *tree, struct vp_tree_node *parent,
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
