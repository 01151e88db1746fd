#include "host/report/formats.h"

static int by_text(const void *a, const void *b, void *unused)
{
	(void)unused;
	return strcmp(a, b);
}

/* Frames of different kinds can read the same, so lines are merged by their text. */
static void add_line(const struct vp_tree_node *node, unsigned depth, void *lines)
{
	(void)depth;
	if (!node->own_samples)
		return;
	GString *stack = g_string_new(NULL);
	for (const struct vp_tree_node *at = node; at->frame; at = at->parent) {
		g_autofree char *name = g_strdelimit(g_strdup(at->frame->name), ";", ':');
		if (at != node)
			g_string_prepend_c(stack, ';');
		g_string_prepend(stack, name);
	}
	size_t samples = GPOINTER_TO_SIZE(g_tree_lookup(lines, stack->str)) + node->own_samples;
	g_tree_insert(lines, g_string_free(stack, FALSE), GSIZE_TO_POINTER(samples));
}

static gboolean put_line(void *stack, void *samples, void *out)
{
	g_autofree char *line =
		g_strdup_printf("%s %zu\n", (char *)stack, GPOINTER_TO_SIZE(samples));
	vp_buffer_put(out, line, strlen(line));
	return FALSE;
}

void vp_write_folded(struct vp_tree_event *event, struct vp_buffer *out)
{
	g_autoptr(GTree) lines = g_tree_new_full(by_text, NULL, g_free, NULL);
	vp_stack_tree_walk(event, add_line, lines);
	g_tree_foreach(lines, put_line, out);
}
