/* Gives flame.html its data. */
#include "host/report/flame.h"

#include "flame_page.h"
#include "host/report/diff.h"
#include "host/report/exits.h"
#include "host/report/summary.h"

#define DATA_MARK "PROFILE_DATA"
#define EXITS_SHOWN 20
#define MAX_LANES 512

/* The numbers are kept as text, since json-c takes a hundred bytes for each. */
struct nodes {
	GString *numbers, *times;
	const struct vp_stack_times *slices; /* may be NULL */
	bool by_period;
	uint64_t count;
};

static void add_number(json_object *array, uint64_t number)
{
	json_object_array_add(array, json_object_new_uint64(number));
}

static void append_numbers(GString *list, const uint64_t *numbers, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		char digits[24], *at = digits + sizeof(digits);
		for (uint64_t rest = numbers[i]; rest || at == digits + sizeof(digits); rest /= 10)
			*--at = (char)('0' + rest % 10);
		if (list->len > 1)
			*--at = ',';
		g_string_append_len(list, at, digits + sizeof(digits) - at);
	}
}

/* Takes over `list`. */
static json_object *array_of(GString *list)
{
	json_object *array = json_object_new_array();
	json_object_set_serializer(array, json_object_userdata_to_json_string,
				   g_string_free(g_string_append_c(list, ']'), FALSE),
				   json_object_free_userdata);
	return array;
}

static void add_node(const struct vp_tree_node *node, unsigned depth, void *context)
{
	struct nodes *nodes = context;
	size_t fields = nodes->by_period ? 4 : 3;
	append_numbers(
		nodes->numbers,
		(uint64_t[]){ node->frame->index, depth, node->own_samples, node->own_period },
		fields);
	nodes->count++;
	const GArray *counts =
		nodes->slices && node->own_samples ? vp_stack_times_of(nodes->slices, node) : NULL;
	for (guint i = 0; counts && i < counts->len; i++) {
		const struct vp_slice_count *c = &g_array_index(counts, struct vp_slice_count, i);
		append_numbers(nodes->times,
			       (uint64_t[]){ nodes->count, c->slice, c->samples, c->period },
			       fields);
	}
}

static json_object *event_json(struct vp_tree_event *event, const struct vp_stack_times *slices,
			       enum vp_weight weight)
{
	struct nodes nodes = { g_string_new("["), g_string_new("["), slices,
			       vp_weighs_periods(event, weight), 0 };
	vp_stack_tree_walk(event, add_node, &nodes);
	json_object *json = json_object_new_object();
	vp_json_set_text(json, "name", event->name);
	vp_json_set_flag(json, "byPeriod", nodes.by_period);
	json_object_object_add(json, "nodes", array_of(nodes.numbers));
	json_object_object_add(json, "times", array_of(nodes.times));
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

static json_object *graph_json(const struct vp_stack_tree *tree,
			       const struct vp_stack_times *slices, enum vp_weight weight,
			       const char *title)
{
	json_object *data = json_object_new_object(), *frames = json_object_new_array(),
		    *events = json_object_new_array();
	g_autofree char *printable = vp_printable(title, 255);
	vp_json_set_text(data, "title", printable);
	json_object_object_add(data, "frames", frames);
	json_object_object_add(data, "events", events);
	VP_EACH(const struct vp_tree_frame, frame, tree->frames) {
		add_number(frames, frame->kind);
		json_object_array_add(frames, json_object_new_string(frame->name));
	}
	VP_EACH(struct vp_tree_event, event, tree->events)
		json_object_array_add(events, event_json(event, slices, weight));
	add_files(data, tree);
	return data;
}

static json_object *lane_json(const struct vp_vm_times *vm, const struct vp_vcpu_times *vcpu)
{
	GString *states = g_string_new("[");
	for (unsigned slice = 0; slice < VP_SLICES; slice++) {
		double whole = 0;
		for (unsigned state = 0; state < VP_VCPU_STATES; state++)
			whole += (double)vcpu->slices[slice][state];
		for (unsigned state = 0; state < VP_VCPU_UNKNOWN; state++) {
			double part = (double)vcpu->slices[slice][state] / MAX(whole, 1);
			append_numbers(states, &(uint64_t){ (uint64_t)(100 * part + 0.5) }, 1);
		}
	}
	g_autofree char *thread = vp_printable(vcpu->thread->name, 15);
	g_autofree char *name =
		thread[0] ? g_strdup_printf("%.40s %s", vm->vm->label, thread)
			  : g_strdup_printf("%.40s %u", vm->vm->label, vcpu->thread->tid);
	json_object *lane = json_object_new_object();
	vp_json_set_text(lane, "name", name);
	json_object_object_add(lane, "states", array_of(states));
	return lane;
}

static json_object *timeline_json(const struct vp_profile_stacks *stacks)
{
	const struct vp_times *times = stacks->times;
	json_object *timeline = json_object_new_object(), *lanes = json_object_new_array();
	vp_json_set_number(timeline, "slices", VP_SLICES);
	vp_json_set_number(timeline, "step", vp_stack_times_step(stacks->slices));
	json_object_object_add(timeline, "from",
			       json_object_new_double((double)times->extent.from / VP_SECOND));
	json_object_object_add(
		timeline, "seconds",
		json_object_new_double((double)(times->extent.until - times->extent.from) /
				       VP_SECOND));
	json_object_object_add(timeline, "lanes", lanes);
	VP_EACH(const struct vp_vm_times, vm, times->vms)
		VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus)
			if (vm->source != VP_TIMES_UNKNOWN && vp_json_length(lanes) < MAX_LANES)
				json_object_array_add(lanes, lane_json(vm, vcpu));
	return timeline;
}

static void add_reports(json_object *data, const struct vp_times *times)
{
	if (!times->vms->len)
		return;
	g_autoptr(GString) text = g_string_new(NULL);
	vp_summary_format_tables(times, text);
	vp_json_set_text(data, "summary", text->str);
	if (times->exits) {
		vp_exits_format(times->exits, EXITS_SHOWN, g_string_truncate(text, 0));
		vp_json_set_text(data, "exits", text->str);
	}
	bool has_findings = vp_summary_format_findings(times, g_string_truncate(text, 0));
	vp_json_set_text(data, "findings", g_strchomp(text->str));
	vp_json_set_flag(data, "isCalm", !has_findings);
}

static void write_page(json_object *data, struct vp_buffer *out)
{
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

void vp_write_flame(const struct vp_profile_stacks *stacks, const struct vp_tree_event *first,
		    enum vp_weight weight, const char *title, struct vp_buffer *out)
{
	g_autoptr(json_object) data = graph_json(stacks->tree, stacks->slices, weight, title);
	vp_json_set_text(data, "first", first->name);
	if (stacks->times->window_ns)
		json_object_object_add(data, "timeline", timeline_json(stacks));
	add_reports(data, stacks->times);
	write_page(data, out);
}

void vp_write_differential_flame(const struct vp_comparison *comparison, const char *title,
				 struct vp_buffer *out)
{
	const struct vp_tree_event *after = comparison->tree->events->pdata[VP_AFTER];
	g_autoptr(json_object) data = graph_json(comparison->tree, NULL, VP_WEIGHT_PERIOD, title);
	vp_json_set_text(data, "first", after->name);
	vp_json_set_text(data, "unit", vp_diff_unit(comparison));
	write_page(data, out);
}
