#include "host/report/verdicts.h"

#include "host/analysis/vm_times.h"
#include "host/base/string_hash.h"

#define VMS_NAMED 3

static const char *const area_words[VP_AREAS] = {
	[VP_AREA_CPU] = "CPU time",	   [VP_AREA_DISK] = "disks",
	[VP_AREA_NETWORK] = "the network", [VP_AREA_MEMORY] = "memory",
	[VP_AREA_SETUP] = "the set-up",	   [VP_AREA_GUEST] = "waits inside the guest",
};

/* Appends a list such as "CPU time, disks or memory". */
static void append_areas(GString *out, const bool areas[VP_AREAS], const char *conjunction)
{
	unsigned left = 0;
	for (enum vp_area area = 0; area < VP_AREAS; area++)
		left += areas[area];
	for (enum vp_area area = 0; area < VP_AREAS; area++)
		if (areas[area]) {
			left--;
			g_string_append_printf(out, "%s%s", area_words[area],
					       left > 1 ? ", "
					       : left	? conjunction
							: "");
		}
}

static bool has_any(const bool areas[VP_AREAS])
{
	return memchr(areas, true, VP_AREAS);
}

void vp_verdict_format_time(const struct vp_verdict *verdict, GString *out)
{
	g_string_append_printf(out, "%s %s.", verdict->vm->vm->label, verdict->time);
	if (verdict->bound_by)
		g_string_append_printf(out, " It is bound by %s.", verdict->bound_by);
	if (!verdict->findings->len && has_any(verdict->is_examined)) {
		append_areas(g_string_append(out, " No fault found in "), verdict->is_examined,
			     " or ");
		g_string_append_c(out, '.');
	}
	g_string_append_c(out, '\n');
}

/* The VMs of which the same areas were not examined, for the same reason. */
struct gap {
	char *text;
	GPtrArray *labels;
};

static void free_gap(void *pointer)
{
	struct gap *gap = pointer;
	g_free(gap->text);
	g_ptr_array_unref(gap->labels);
	g_free(gap);
}

/* Returns "AREAS, since WHY" for all areas with that reason, or NULL unless this is the first of
 * them.
 */
static char *describe_gap(const struct vp_verdict *verdict, const struct vp_unexamined *first)
{
	bool areas[VP_AREAS] = { 0 }, is_partly = false;
	VP_EACH(const struct vp_unexamined, other, verdict->unexamined) {
		if (strcmp(other->why, first->why) != 0)
			continue;
		if (other != first && !has_any(areas))
			return NULL;
		areas[other->area] = true;
		is_partly |= verdict->is_examined[other->area];
	}
	GString *text = g_string_new(is_partly ? "parts of " : "");
	append_areas(text, areas, " and ");
	g_string_append_printf(text, ", since %s", first->why);
	return g_string_free(text, FALSE);
}

void vp_verdicts_format_unexamined(const GPtrArray *verdicts, GString *out)
{
	g_autoptr(GPtrArray) gaps = g_ptr_array_new_with_free_func(free_gap);
	g_autoptr(GHashTable) by_text = g_hash_table_new(vp_string_hash, g_str_equal);
	VP_EACH(const struct vp_verdict, verdict, verdicts)
		VP_EACH(const struct vp_unexamined, unexamined, verdict->unexamined) {
			g_autofree char *text = describe_gap(verdict, unexamined);
			struct gap *gap = text ? g_hash_table_lookup(by_text, text) : NULL;
			if (text && !gap) {
				gap = g_new(struct gap, 1);
				*gap = (struct gap){ g_steal_pointer(&text), g_ptr_array_new() };
				g_ptr_array_add(gaps, gap);
				g_hash_table_insert(by_text, gap->text, gap);
			}
			if (gap)
				g_ptr_array_add(gap->labels, verdict->vm->vm->label);
		}
	VP_EACH(const struct gap, gap, gaps) {
		guint count = gap->labels->len < verdicts->len ? gap->labels->len : 0;
		g_string_append(out, "Not examined");
		for (guint i = 0; i < MIN(count, VMS_NAMED); i++)
			g_string_append_printf(out, "%s%s", i ? ", " : " of ",
					       (char *)gap->labels->pdata[i]);
		if (count > VMS_NAMED)
			g_string_append_printf(out, " and %u more", count - VMS_NAMED);
		g_string_append_printf(out, ": %s.\n", gap->text);
	}
}

void vp_verdict_format_gaps(const struct vp_verdict *verdict, GString *out)
{
	bool areas[VP_AREAS] = { 0 };
	VP_EACH(const struct vp_unexamined, unexamined, verdict->unexamined)
		areas[unexamined->area] = true;
	if (!has_any(areas))
		return;
	append_areas(g_string_append(out, "Not examined in full: "), areas, " and ");
	g_string_append(out, ".\n");
}

bool vp_verdicts_format_findings(const GPtrArray *verdicts, guint limit, GString *out)
{
	g_autoptr(GPtrArray) findings = vp_verdicts_rank(verdicts);
	for (guint i = 0; i < MIN(findings->len, limit); i++) {
		const struct vp_vm_finding *finding = findings->pdata[i];
		g_autofree char *sentence = vp_finding_sentence(finding, finding->vm->vm->label);
		g_string_append_printf(out, "%s.", sentence);
		/* Nothing follows a command, so that it can be copied up to the end of the line. */
		if (finding->remedy)
			g_string_append_printf(out, " Run%s: %s",
					       finding->remedy_in_guest ? " in the guest" : "",
					       finding->remedy);
		g_string_append_c(out, '\n');
	}
	if (findings->len > limit)
		g_string_append_printf(out, "%u more finding%s less; --json has all.\n",
				       findings->len - limit,
				       findings->len - limit > 1 ? "s cost" : " costs");
	return findings->len;
}

void vp_verdicts_format_calm(const GPtrArray *verdicts, GString *out)
{
	bool areas[VP_AREAS] = { 0 };
	VP_EACH(const struct vp_verdict, verdict, verdicts)
		for (enum vp_area area = 0; area < VP_AREAS; area++)
			areas[area] |= verdict->is_examined[area];
	if (!has_any(areas))
		return;
	append_areas(g_string_append(out, "Nothing stands out in "), areas, " or ");
	g_string_append(out, ".\n");
}

static json_object *findings_json(const GPtrArray *findings, const char *label, bool are_symptoms)
{
	json_object *list = json_object_new_array();
	VP_EACH(const struct vp_vm_finding, finding, findings) {
		json_object *row = json_object_new_object();
		g_autofree char *text = vp_finding_sentence(finding, label);
		vp_json_set_text(row, "kind", finding->kind);
		vp_json_set_number(row, "time_ns", finding->lost_ns);
		vp_json_set_text(row, "text", text);
		vp_json_set_text(row, "instance", finding->instance);
		vp_json_set_text(row, "evidence", finding->evidence);
		vp_json_set_text(row, "cause", finding->cause);
		vp_json_set_text(row, "advice", finding->advice);
		vp_json_set_text(row, "remedy", finding->remedy);
		vp_json_set_text(row, "remedy_in",
				 !finding->remedy	    ? NULL
				 : finding->remedy_in_guest ? "guest"
							    : "host");
		if (!are_symptoms)
			json_object_object_add(row, "symptoms",
					       findings_json(finding->symptoms, label, true));
		json_object_array_add(list, row);
	}
	return list;
}

void vp_verdict_set_json(json_object *row, const struct vp_verdict *verdict)
{
	json_object *json = json_object_new_object(), *examined = json_object_new_array(),
		    *unexamined = json_object_new_array();
	g_autofree char *time = g_strconcat(verdict->vm->vm->label, " ", verdict->time, NULL);
	vp_json_set_text(json, "time", time);
	vp_json_set_text(json, "bound_by",
			 verdict->bound_by ? vp_area_name(verdict->bound_area) : NULL);
	for (enum vp_area area = 0; area < VP_AREAS; area++)
		if (verdict->is_examined[area])
			json_object_array_add(examined, json_object_new_string(vp_area_name(area)));
	VP_EACH(const struct vp_unexamined, gap, verdict->unexamined) {
		json_object *entry = json_object_new_object();
		vp_json_set_text(entry, "area", vp_area_name(gap->area));
		vp_json_set_text(entry, "why", gap->why);
		json_object_array_add(unexamined, entry);
	}
	json_object_object_add(json, "examined", examined);
	json_object_object_add(json, "unexamined", unexamined);
	json_object_object_add(row, "findings",
			       findings_json(verdict->findings, verdict->vm->vm->label, false));
	json_object_object_add(row, "verdict", json);
}
