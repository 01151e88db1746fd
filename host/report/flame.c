#include "flame_page.h"
#include "host/base/json.h"
#include "host/report/formats.h"

#define DATA_MARK "PROFILE_DATA"

struct nodes {
	json_object *numbers;
	bool by_period;
};

static void add_number(json_object *array, uint64_t number)
{
	json_object_array_add(array, json_object_new_uint64(number));
}

static void add_node(const struct vp_tree_node *node, unsigned depth, void *context)
{
	const struct nodes *nodes = context;
	add_number(nodes->numbers, node->frame->index);
	add_number(nodes->numbers, depth);
	add_number(nodes->numbers, node->own_samples);
	if (nodes->by_period)
		add_number(nodes->numbers, node->own_period);
}

static json_object *event_json(struct vp_tree_event *event, enum vp_weight weight)
{
	json_object *json = json_object_new_object();
	struct nodes nodes = { json_object_new_array(), vp_weighs_periods(event, weight) };
	vp_stack_tree_walk(event, add_node, &nodes);
	vp_json_set_text(json, "name", event->name);
	vp_json_set_flag(json, "byPeriod", nodes.by_period);
	json_object_object_add(json, "nodes", nodes.numbers);
	return json;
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

	/* The JSON stands in a script element, which any '<' could end. */
	g_auto(GStrv) pieces =
		g_strsplit(json_object_to_json_string_ext(data, JSON_C_TO_STRING_PLAIN), "<", -1);
	g_autofree char *json = g_strjoinv("\\u003c", pieces);
	static const char page[] = VP_FLAME_PAGE;
	const char *mark = strstr(page, DATA_MARK), *rest = mark + strlen(DATA_MARK);
	vp_buffer_put(out, page, (size_t)(mark - page));
	vp_buffer_put(out, json, strlen(json));
	vp_buffer_put(out, rest, strlen(rest));
}
