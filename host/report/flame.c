#include "flame_page.h"
#include "host/base/json.h"
#include "host/report/formats.h"

#define DATA_MARK "PROFILE_DATA"

struct nodes {
	GString *numbers; /* as text, since json-c takes a hundred bytes for each */
	bool by_period;
};

static void add_number(json_object *array, uint64_t number)
{
	json_object_array_add(array, json_object_new_uint64(number));
}

static void add_node(const struct vp_tree_node *node, unsigned depth, void *context)
{
	const struct nodes *nodes = context;
	char text[80];
	g_snprintf(text, sizeof(text), "%s%u,%u,%" PRIu64, nodes->numbers->len > 1 ? "," : "",
		   node->frame->index, depth, node->own_samples);
	g_string_append(nodes->numbers, text);
	g_snprintf(text, sizeof(text), ",%" PRIu64, node->own_period);
	g_string_append(nodes->numbers, nodes->by_period ? text : "");
}

static json_object *event_json(struct vp_tree_event *event, enum vp_weight weight)
{
	json_object *json = json_object_new_object(), *numbers = json_object_new_array();
	struct nodes nodes = { g_string_new("["), vp_weighs_periods(event, weight) };
	vp_stack_tree_walk(event, add_node, &nodes);
	json_object_set_serializer(numbers, json_object_userdata_to_json_string,
				   g_string_free(g_string_append_c(nodes.numbers, ']'), FALSE),
				   json_object_free_userdata);
	vp_json_set_text(json, "name", event->name);
	vp_json_set_flag(json, "byPeriod", nodes.by_period);
	json_object_object_add(json, "nodes", numbers);
	return json;
}

/* "files" has each name once, and "fileOfFrame" each frame's place in that. */
static void add_files(json_object *data, const struct vp_stack_tree *tree)
{
	json_object *files = json_object_new_array(), *places = json_object_new_array();
	g_autoptr(GHashTable) listed = g_hash_table_new(NULL, NULL);
	VP_EACH(const struct vp_tree_frame, frame, tree->frames) {
		if (!g_hash_table_contains(listed, frame->file)) {
			g_hash_table_insert(listed, (char *)frame->file,
					    GUINT_TO_POINTER(g_hash_table_size(listed)));
			json_object_array_add(files, json_object_new_string(frame->file));
		}
		add_number(places, GPOINTER_TO_UINT(g_hash_table_lookup(listed, frame->file)));
	}
	json_object_object_add(data, "files", files);
	json_object_object_add(data, "fileOfFrame", places);
}

void vp_write_flame(const struct vp_stack_tree *tree, const struct vp_tree_event *first,
		    enum vp_weight weight, const char *title, struct vp_buffer *out)
{
	g_autoptr(json_object) data = json_object_new_object();
	json_object *frames = json_object_new_array(), *events = json_object_new_array();
	g_autofree char *printable = vp_printable(title, 255);
	vp_json_set_text(data, "title", printable);
	vp_json_set_text(data, "first", first->name);
	json_object_object_add(data, "frames", frames);
	json_object_object_add(data, "events", events);
	VP_EACH(const struct vp_tree_frame, frame, tree->frames) {
		add_number(frames, frame->kind);
		json_object_array_add(frames, json_object_new_string(frame->name));
	}
	VP_EACH(struct vp_tree_event, event, tree->events)
		json_object_array_add(events, event_json(event, weight));
	add_files(data, tree);

	static const char page[] = VP_FLAME_PAGE;
	const char *mark = strstr(page, DATA_MARK), *rest = mark + strlen(DATA_MARK);
	vp_buffer_put(out, page, (size_t)(mark - page));
	/* The JSON stands in a script element, which any '<' could end. */
	for (const char *json = json_object_to_json_string_ext(data, JSON_C_TO_STRING_PLAIN);
	     *json;) {
		size_t plain = strcspn(json, "<");
		vp_buffer_put(out, json, plain);
		json += plain;
		for (; *json == '<'; json++)
			vp_buffer_put(out, "\\u003c", 6);
	}
	vp_buffer_put(out, rest, strlen(rest));
}
