/* A long profile has millions of nodes, and most have one or two children. So nodes lie in blocks,
 * and the first two children are found from their parent and need no place in the hash table. */
#include "host/analysis/stack_tree.h"

#include "host/base/huge_pages.h"
#include "host/base/string_hash.h"

#define GOLDEN_RATIO 0x9e3779b97f4a7c15
#define SMALL_BLOCK ((size_t)128 << 10)
#define SMALL_BLOCKS 16
#define FIRST_SLOT_COUNT 1024

static guint hash_frame(const void *frame)
{
	return vp_string_hash(((const struct vp_tree_frame *)frame)->name);
}

static int compare_frames(const struct vp_tree_frame *a, const struct vp_tree_frame *b)
{
	int order = strcmp(a->name, b->name);
	order = order ? order : vp_compare(a->kind, b->kind);
	return order ? order : strcmp(a->file, b->file);
}

static gboolean same_frame(const void *a, const void *b)
{
	return !compare_frames(a, b);
}

static void free_event(void *event)
{
	g_free(((struct vp_tree_event *)event)->name);
	g_free(event);
}

struct vp_stack_tree *vp_stack_tree_new(void)
{
	struct vp_stack_tree *tree = g_new(struct vp_stack_tree, 1);
	*tree = (struct vp_stack_tree){
		.events = g_ptr_array_new_with_free_func(free_event),
		.frames = g_ptr_array_new_with_free_func(g_free),
		.frame_set = g_hash_table_new(hash_frame, same_frame),
		.files = g_hash_table_new(vp_string_hash, g_str_equal),
		.strings = g_string_chunk_new(1 << 16),
		.blocks = g_ptr_array_new_with_free_func(g_free),
		.slots = g_new0(struct vp_tree_node *, FIRST_SLOT_COUNT),
		.slot_count = FIRST_SLOT_COUNT,
	};
	return tree;
}

void vp_stack_tree_free(struct vp_stack_tree *tree)
{
	if (!tree)
		return;
	g_free(tree->slots);
	g_ptr_array_unref(tree->blocks);
	g_string_chunk_free(tree->strings);
	g_hash_table_unref(tree->files);
	g_hash_table_unref(tree->frame_set);
	g_ptr_array_unref(tree->frames);
	g_ptr_array_unref(tree->events);
	g_free(tree);
}

struct vp_tree_event *vp_stack_tree_add_event(struct vp_stack_tree *tree, const char *name)
{
	struct vp_tree_event *event = g_new0(struct vp_tree_event, 1);
	event->name = vp_printable(name, SIZE_MAX);
	g_ptr_array_add(tree->events, event);
	return event;
}

static const char *keep_file(struct vp_stack_tree *tree, const char *file)
{
	char *kept = g_hash_table_lookup(tree->files, file);
	if (!kept) {
		kept = g_string_chunk_insert(tree->strings, file);
		g_hash_table_add(tree->files, kept);
	}
	return kept;
}

const struct vp_tree_frame *vp_stack_tree_frame(struct vp_stack_tree *tree, enum vp_frame_kind kind,
						const char *name, const char *file)
{
	struct vp_tree_frame *frame = g_hash_table_lookup(
		tree->frame_set,
		&(struct vp_tree_frame){ .kind = kind, .name = name, .file = file });
	if (frame)
		return frame;
	frame = g_new(struct vp_tree_frame, 1);
	*frame = (struct vp_tree_frame){ kind, tree->frames->len,
					 g_string_chunk_insert(tree->strings, name),
					 keep_file(tree, file) };
	g_ptr_array_add(tree->frames, frame);
	g_hash_table_add(tree->frame_set, frame);
	return frame;
}

/* Returns the slot that has such a node, or the empty one where it belongs. */
static struct vp_tree_node **slot_for(const struct vp_stack_tree *tree,
				      const struct vp_tree_node *parent,
				      const struct vp_tree_frame *frame)
{
	uint64_t hash = ((uintptr_t)parent * GOLDEN_RATIO ^ (uintptr_t)frame) * GOLDEN_RATIO;
	for (size_t i = hash >> 32 ^ hash >> 48;; i++) {
		struct vp_tree_node **slot = &tree->slots[i & (tree->slot_count - 1)];
		if (!*slot || ((*slot)->parent == parent && (*slot)->frame == frame))
			return slot;
	}
}

static void double_slots(struct vp_stack_tree *tree)
{
	g_autofree struct vp_tree_node **old = tree->slots;
	tree->slot_count *= 2;
	tree->slots = vp_alloc_table(tree->slot_count * sizeof(void *));
	for (size_t i = 0; i < tree->slot_count / 2; i++)
		if (old[i])
			*slot_for(tree, old[i]->parent, old[i]->frame) = old[i];
}

static struct vp_tree_node *new_node(struct vp_stack_tree *tree, const struct vp_tree_node *parent,
				     const struct vp_tree_frame *frame)
{
	if (!tree->nodes_left) {
		size_t size = tree->blocks->len < SMALL_BLOCKS ? SMALL_BLOCK : 2 * VP_HUGE_PAGE;
		tree->next_node = vp_alloc_table(size);
		tree->nodes_left = size / sizeof(struct vp_tree_node);
		g_ptr_array_add(tree->blocks, tree->next_node);
	}
	tree->nodes_left--;
	struct vp_tree_node *node = tree->next_node++;
	*node = (struct vp_tree_node){ .parent = parent, .frame = frame };
	return node;
}

struct vp_tree_node *vp_stack_tree_child(struct vp_stack_tree *tree, struct vp_tree_node *parent,
					 const struct vp_tree_frame *frame)
{
	struct vp_tree_node *first = parent->first_child;
	if (!first)
		return parent->first_child = new_node(tree, parent, frame);
	if (first->frame == frame)
		return first;
	struct vp_tree_node *second = first->next_sibling;
	if (!second)
		return first->next_sibling = new_node(tree, parent, frame);
	if (second->frame == frame)
		return second;
	struct vp_tree_node **slot = slot_for(tree, parent, frame);
	if (*slot)
		return *slot;
	struct vp_tree_node *node = *slot = new_node(tree, parent, frame);
	node->next_sibling = second->next_sibling;
	second->next_sibling = node;
	if (++tree->slots_used > tree->slot_count / 3)
		double_slots(tree);
	return node;
}

void vp_stack_tree_count(struct vp_tree_event *event, struct vp_tree_node *node, uint64_t period)
{
	node->own_samples++;
	node->own_period = vp_add_sat(node->own_period, period);
	if (!event->samples++)
		event->first_period = period;
	event->periods_vary |= period != event->first_period;
}

void vp_stack_tree_finish(struct vp_stack_tree *tree, struct vp_tree_event *first)
{
	g_autoptr(GHashTable) uses =
		g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL);
	VP_EACH(struct vp_tree_event, event, tree->events) {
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
	return compare_frames((*(const struct vp_tree_node *const *)a)->frame,
			      (*(const struct vp_tree_node *const *)b)->frame);
}

/* `pending` has the children of each node on the way from the root. */
static void walk(const struct vp_tree_node *node, unsigned depth, GPtrArray *pending,
		 vp_node_fn visit, void *context)
{
	if (depth)
		visit(node, depth, context);
	guint first = pending->len;
	for (struct vp_tree_node *child = node->first_child; child; child = child->next_sibling)
		g_ptr_array_add(pending, child);
	if (pending->len - first > 1)
		qsort(&pending->pdata[first], pending->len - first, sizeof(void *), by_name);
	for (guint i = first; i < pending->len; i++)
		walk(pending->pdata[i], depth + 1, pending, visit, context);
	g_ptr_array_set_size(pending, (gint)first);
}

void vp_stack_tree_walk(struct vp_tree_event *event, vp_node_fn visit, void *context)
{
	g_autoptr(GPtrArray) pending = g_ptr_array_new();
	walk(&event->root, 0, pending, visit, context);
}
