#include "host/report/diff.h"

#include "host/base/table.h"

static const char *const level_names[VP_LEVELS] = { "vm", "process", "function" };

const char *vp_diff_unit(const struct vp_comparison *c)
{
	return c->is_by_time ? "of one CPU" : "of all samples";
}

static double shown(const struct vp_change *change, enum vp_side side, enum vp_measure measure)
{
	return change->rates[side][measure] / (measure == VP_MEASURE_EXITS ? 1 : VP_SECOND / 100.0);
}

static void add_row(struct vp_table *table, const struct vp_change *change)
{
	for (unsigned measure = 0; measure < VP_MEASURES; measure++) {
		double before = shown(change, VP_BEFORE, measure),
		       after = shown(change, VP_AFTER, measure);
		int digits = measure != VP_MEASURE_EXITS;
		if (!vp_change_has(change, measure) || before + after <= 0) {
			vp_table_add(table, "-");
			vp_table_add(table, "%s", "");
			continue;
		}
		vp_table_add(table, "%.*f", digits, after);
		vp_table_add(table, "(%+.*f)", digits, after - before);
	}
	for (unsigned level = 0; level <= change->level; level++)
		vp_table_add(table, "%s", change->names[level]);
}

static void format_level(const struct vp_comparison *c, enum vp_level level, unsigned top,
			 GString *out)
{
	static const char *const names[VP_LEVELS] = { "VM", "VM\tPROCESS",
						      "VM\tPROCESS\tFUNCTION" };
	g_autofree char *headings =
		g_strconcat(">GUEST\t\t>HOST\t\t>WAITING\t\t>EXITS/S\t\t", names[level], NULL);
	VP_AUTO(vp_table_freep) struct vp_table *table = vp_table_new(headings);
	unsigned listed = 0;
	VP_EACH(const struct vp_change, change, c->changes)
		if (change->level == level && (++listed <= top || !top))
			add_row(table, change);
	g_string_append_c(out, '\n');
	vp_table_format(table, out);
	if (top && listed > top)
		g_string_append_printf(out, "and %u more rows; --top 0 shows all\n", listed - top);
}

static const GArray *counters_of(const struct vp_comparison *c, const struct vp_change *change)
{
	return change->level == VP_LEVEL_VM
		       ? g_hash_table_lookup(c->counters, change->names[VP_LEVEL_VM])
		       : NULL;
}

static void add_counter(struct vp_table *table, const char *vm,
			const struct vp_counter_change *change)
{
	const struct vp_counter_row *row = &vp_counter_rows[change->counter];
	enum vp_unit unit = vp_counter_shown_unit(change->counter);
	for (unsigned side = 0; side < VP_SIDES; side++)
		if (change->texts[side])
			vp_table_add(table, "%s",
				     change->texts[side][0] ? change->texts[side] : "-");
		else
			vp_table_add(table, "%s%s", vp_amount(unit, change->shown[side]).text,
				     row->kind == VP_KIND_SUM && unit != VP_AS_PERCENT ? "/s" : "");
	vp_table_add(table, "%s", vm);
	vp_table_add(table, "%s", change->instance ? change->instance : "-");
	vp_table_add(table, "%s", row->name);
}

/* The table of VMs has the shares of their vCPUs' time already. */
static bool is_worth_a_line(const struct vp_counter_change *change)
{
	const struct vp_counter_row *row = &vp_counter_rows[change->counter];
	return change->size > 0 && (row->area != VP_AREA_CPU || row->reader);
}

/* A change to one VM can bring many of its counters along, so each VM gets `top` lines. */
static void format_counters(const struct vp_comparison *c, unsigned top, GString *out)
{
	VP_AUTO(vp_table_freep)
	struct vp_table *table = vp_table_new(">BEFORE\t>AFTER\tVM\tOF\tCOUNTER");
	unsigned vms = 0, left_out = 0;
	VP_EACH(const struct vp_change, change, c->changes) {
		const GArray *counters = counters_of(c, change);
		unsigned lines = 0;
		for (guint i = 0; counters && i < counters->len; i++) {
			const struct vp_counter_change *counter =
				&g_array_index(counters, struct vp_counter_change, i);
			if (!is_worth_a_line(counter))
				continue;
			if (top && (lines >= top || vms >= top))
				left_out++;
			else
				add_counter(table, change->names[VP_LEVEL_VM], counter);
			lines++;
		}
		vms += lines > 0;
	}
	if (vms)
		vp_table_format(table, g_string_append_c(out, '\n'));
	if (left_out)
		g_string_append_printf(out, "and %u more rows; --top 0 shows all\n", left_out);
}

void vp_diff_format(const struct vp_comparison *c, unsigned top, GString *out)
{
	g_string_append_printf(out, "Percent %s after, with the change since before",
			       vp_diff_unit(c));
	if (c->is_by_time)
		g_string_append_printf(out, ". The windows are %s and %s",
				       vp_duration(c->window_ns[VP_BEFORE]).text,
				       vp_duration(c->window_ns[VP_AFTER]).text);
	g_string_append(out, ".\n");
	for (unsigned level = 0; level < VP_LEVELS; level++)
		format_level(c, level, top, out);
	format_counters(c, top, out);
}

static json_object *side_json(const struct vp_change *change, enum vp_side side)
{
	static const char *const keys[VP_MEASURES] = { "guest_percent", "host_percent",
						       "waiting_percent", "exits_per_second" };
	json_object *json = json_object_new_object();
	for (unsigned measure = 0; measure < VP_MEASURES; measure++)
		json_object_object_add(
			json, keys[measure],
			change->is_known[side][measure]
				? json_object_new_double(shown(change, side, measure))
				: NULL);
	return json;
}

static json_object *counters_json(const GArray *changes)
{
	static const char *const keys[VP_SIDES] = { "before", "after" };
	json_object *list = json_object_new_array();
	for (guint i = 0; i < changes->len; i++) {
		const struct vp_counter_change *change =
			&g_array_index(changes, struct vp_counter_change, i);
		json_object *row = json_object_new_object();
		vp_json_set_text(row, "name", vp_counter_rows[change->counter].name);
		vp_json_set_text(row, "instance", change->instance);
		for (unsigned side = 0; side < VP_SIDES; side++)
			json_object_object_add(
				row, keys[side],
				change->texts[side] ? json_object_new_string(change->texts[side])
						    : json_object_new_double(change->shown[side]));
		json_object_array_add(list, row);
	}
	return list;
}

json_object *vp_diff_row_json(const struct vp_comparison *c, const struct vp_change *change)
{
	json_object *row = json_object_new_object();
	vp_json_set_text(row, "level", level_names[change->level]);
	for (unsigned level = 0; level < VP_LEVELS; level++)
		vp_json_set_text(row, level_names[level], change->names[level]);
	vp_json_set_text(row, "percent_of", c->is_by_time ? "cpu" : "samples");
	json_object_object_add(row, "before", side_json(change, VP_BEFORE));
	json_object_object_add(row, "after", side_json(change, VP_AFTER));
	if (counters_of(c, change))
		json_object_object_add(row, "counters", counters_json(counters_of(c, change)));
	return row;
}
