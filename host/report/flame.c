#include "flame_page.h"
#include "host/report/formats.h"

#define DATA_MARK "PROFILE_DATA"

/* For JSON inside a script element, which any '<' could end. The text has no control characters. */
static void append_string(GString *json, const char *text)
{
	g_string_append_c(json, '"');
	for (; *text; text++)
		if (strchr("\"\\<>&", *text))
			g_string_append_printf(json, "\\u%04x", *text);
		else
			g_string_append_c(json, *text);
	g_string_append_c(json, '"');
}

static void separate(GString *json)
{
	if (json->str[json->len - 1] != '[')
		g_string_append_c(json, ',');
}

static void append_node(const struct vp_tree_node *node, unsigned depth, void *json)
{
	separate(json);
	g_string_append_printf(json, "%u,%u,%" PRIu64, node->frame->index, depth,
			       node->own_samples);
}

void vp_write_flame(const struct vp_stack_tree *tree, const struct vp_tree_event *first,
		    const char *title, struct vp_buffer *out)
{
	g_autoptr(GString) json = g_string_new("{\"title\":");
	g_autofree char *printable = vp_printable(title, 255);
	append_string(json, printable);
	g_string_append(json, ",\"first\":");
	append_string(json, first->name);
	g_string_append(json, ",\"frames\":[");
	VP_EACH(const struct vp_tree_frame, frame, tree->frames) {
		separate(json);
		g_string_append_printf(json, "%u,", frame->kind);
		append_string(json, frame->name);
	}
	g_string_append(json, "],\"events\":[");
	VP_EACH(struct vp_tree_event, event, tree->events) {
		separate(json);
		g_string_append(json, "{\"name\":");
		append_string(json, event->name);
		g_string_append(json, ",\"nodes\":[");
		vp_stack_tree_walk(event, append_node, json);
		g_string_append(json, "]}");
	}
	g_string_append(json, "]}");

	static const char page[] = VP_FLAME_PAGE;
	const char *mark = strstr(page, DATA_MARK), *rest = mark + strlen(DATA_MARK);
	vp_buffer_put(out, page, (size_t)(mark - page));
	vp_buffer_put(out, json->str, json->len);
	vp_buffer_put(out, rest, strlen(rest));
}
