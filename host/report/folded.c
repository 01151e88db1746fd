/* The text is many times the size of the tree, so it is made piece by piece as it is written. */
#include "host/base/files.h"
#include "host/report/formats.h"

#define PIECE_SIZE (1 << 16)

struct folded_line {
	const struct vp_tree_node *node;
	uint64_t weight;
};

struct folding {
	bool by_period;
	GPtrArray *pending; /* the nodes at each level of the way from the root */
	GArray *lines;
	guint lines_written;
	struct vp_buffer piece;
};

static uint8_t folded_byte(char c)
{
	return c == ';' ? ':' : (uint8_t)c;
}

static int by_text(const void *left, const void *right)
{
	const char *a = (*(const struct vp_tree_node *const *)left)->frame->name,
		   *b = (*(const struct vp_tree_node *const *)right)->frame->name;
	for (; *a && folded_byte(*a) == folded_byte(*b); a++)
		b++;
	return folded_byte(*a) - folded_byte(*b);
}

/* Frames of different kinds or files can read the same. The pending nodes from `first` to `end`
 * have stacks that read the same, and so make one line. */
static void fold(struct folding *f, guint first, guint end)
{
	struct folded_line line = { 0 };
	guint children = f->pending->len;
	for (guint i = first; i < end; i++) {
		const struct vp_tree_node *node = f->pending->pdata[i];
		line.node = node->own_samples ? node : line.node;
		line.weight = vp_add_sat(line.weight,
					 f->by_period ? node->own_period : node->own_samples);
		for (struct vp_tree_node *child = node->first_child; child;
		     child = child->next_sibling)
			g_ptr_array_add(f->pending, child);
	}
	if (line.node)
		g_array_append_val(f->lines, line);
	qsort(&f->pending->pdata[children], f->pending->len - children, sizeof(void *), by_text);
	for (guint from = children, to = from; from < f->pending->len; from = to) {
		while (++to < f->pending->len &&
		       !by_text(&f->pending->pdata[from], &f->pending->pdata[to]))
			continue;
		fold(f, from, to);
	}
	g_ptr_array_set_size(f->pending, (gint)children);
}

static void put_stack(const struct vp_tree_node *node, struct vp_buffer *out)
{
	if (node->parent->frame) {
		put_stack(node->parent, out);
		vp_buffer_u8(out, ';');
	}
	size_t len = strlen(node->frame->name);
	uint8_t *text = vp_buffer_room(out, len);
	for (size_t i = 0; i < len; i++)
		text[i] = folded_byte(node->frame->name[i]);
	out->len += len;
}

static bool next_piece(void *folding, size_t index, struct vp_cursor *piece)
{
	(void)index;
	struct folding *f = folding;
	for (f->piece.len = 0; f->piece.len < PIECE_SIZE && f->lines_written < f->lines->len;) {
		const struct folded_line *line =
			&g_array_index(f->lines, struct folded_line, f->lines_written++);
		char weight[32];
		put_stack(line->node, &f->piece);
		vp_buffer_put(
			&f->piece, weight,
			(size_t)g_snprintf(weight, sizeof(weight), " %" PRIu64 "\n", line->weight));
	}
	*piece = vp_buffer_cursor(&f->piece);
	return piece->left;
}

int vp_save_folded(struct vp_tree_event *event, enum vp_weight weight, const char *path,
		   struct vp_error *err)
{
	g_autoptr(GPtrArray) pending = g_ptr_array_new();
	g_autoptr(GArray) lines = g_array_new(FALSE, FALSE, sizeof(struct folded_line));
	struct folding f = { .by_period = vp_weighs_periods(event, weight),
			     .pending = pending,
			     .lines = lines };
	g_ptr_array_add(pending, &event->root);
	fold(&f, 0, 1);
	int r = vp_save_output_pieces(path, next_piece, &f, err);
	vp_buffer_clear(&f.piece);
	return r;
}
