#include "host/report/formats.h"

struct folding {
	GTree *lines; /* a uint64_t for each stack */
	bool by_period;
};

static int by_text(const void *a, const void *b, void *unused)
{
	(void)unused;
	return strcmp(a, b);
}

/* Frames of different kinds can read the same, so lines are merged by their text. */
static void add_line(const struct vp_tree_node *node, unsigned depth, void *context)
{
	(void)depth;
	const struct folding *folding = context;
	if (!node->own_samples)
		return;
	GString *stack = g_string_new(NULL);
	for (const struct vp_tree_node *at = node; at->frame; at = at->parent) {
		g_autofree char *name = g_strdelimit(g_strdup(at->frame->name), ";", ':');
		if (at != node)
			g_string_prepend_c(stack, ';');
		g_string_prepend(stack, name);
	}
	const uint64_t *before = g_tree_lookup(folding->lines, stack->str);
	uint64_t weight = vp_add_sat(before ? *before : 0,
				     folding->by_period ? node->own_period : node->own_samples);
	g_tree_insert(folding->lines, g_string_free(stack, FALSE),
		      g_memdup2(&weight, sizeof(weight)));
}

static gboolean put_line(void *stack, void *weight, void *out)
{
	g_autofree char *line =
		g_strdup_printf("%s %" PRIu64 "\n", (char *)stack, *(uint64_t *)weight);
	vp_buffer_put(out, line, strlen(line));
	return FALSE;
}

void vp_write_folded(struct vp_tree_event *event, enum vp_weight weight, struct vp_buffer *out)
{
	g_autoptr(GTree) lines = g_tree_new_full(by_text, NULL, g_free, g_free);
	vp_stack_tree_walk(event, add_line,
			   &(struct folding){ lines, vp_weighs_periods(event, weight) });
	g_tree_foreach(lines, put_line, out);
}
