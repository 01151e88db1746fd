#include "host/profile/exits.h"

#include "host/profile/output.h"
#include "host/profile/tables.h"

static void set_cost(json_object *json, const struct vp_exits *exits,
		     const struct vp_exit_cost *cost)
{
	vp_json_set_number(json, "time_ns", cost->time_ns);
	if (!exits->has_details)
		return;
	vp_json_set_number_if(json, "handling_ns", exits->has_handling, cost->handling_ns);
	vp_json_set_number_if(json, "waiting_ns", exits->has_waiting, cost->waiting_ns);
	vp_json_set_number_if(json, "asleep_ns", exits->has_waiting, cost->asleep_ns);
	vp_json_set_number_if(json, "to_vmm", exits->has_to_vmm, cost->to_vmm);
}

static json_object *causes_json(const struct vp_exits *exits, const GArray *causes)
{
	json_object *list = json_object_new_array();
	for (guint i = 0; i < causes->len; i++) {
		const struct vp_exit_cause_row *row =
			&g_array_index(causes, struct vp_exit_cause_row, i);
		json_object *json = json_object_new_object();
		vp_json_set_text(json, "cause", row->cause);
		vp_json_set_text(json, "category", row->category);
		vp_json_set_number(json, "count", row->cost.count);
		set_cost(json, exits, &row->cost);
		json_object_array_add(list, json);
	}
	return list;
}

static json_object *row_json(const struct vp_exits *exits, const struct vp_exit_row *row)
{
	json_object *json = json_object_new_object();
	vp_json_set_text(json, "vm", row->vm);
	vp_json_set_number(json, "machine_pid", row->machine_pid);
	vp_json_set_text(json, "reason", row->reason);
	vp_json_set_flag(json, "halt", row->is_halt);
	vp_json_set_text(json, "function", row->function);
	vp_json_set_text(json, "mode", row->in_kernel ? "kernel" : "user");
	vp_json_set_text(json, "process", row->process);
	vp_json_set_number(json, "count", row->count);
	vp_json_set_number(json, "timed", row->timed.count);
	set_cost(json, exits, &row->timed);
	vp_json_set_number(json, "mean_ns", row->mean_ns);
	vp_json_set_number(json, "p99_ns", row->p99_ns);
	if (!exits->has_details)
		return json;
	vp_json_set_flag(json, "profiler", row->by_profiler);
	vp_json_set_number(json, "in_gaps", row->in_gaps);
	vp_json_set_number(json, "lost_records", exits->lost_records);
	json_object_object_add(json, "causes", causes_json(exits, row->causes));
	return json;
}

json_object *vp_exits_json(const struct vp_exits *exits)
{
	json_object *rows = json_object_new_array();
	VP_EACH(const struct vp_exit_row, row, exits->rows)
		json_object_array_add(rows, row_json(exits, row));
	return rows;
}

int vp_exits_save(const struct vp_exits *exits, const char *directory, struct vp_error *err)
{
	return vp_table_save(directory, VP_EXITS_TABLE, vp_exits_json(exits), err);
}

static struct vp_exit_cost cost_of(json_object *json, const char *count_key)
{
	return (struct vp_exit_cost){ .count = vp_json_number(json, count_key),
				      .to_vmm = vp_json_number(json, "to_vmm"),
				      .time_ns = vp_json_number(json, "time_ns"),
				      .handling_ns = vp_json_number(json, "handling_ns"),
				      .waiting_ns = vp_json_number(json, "waiting_ns"),
				      .asleep_ns = vp_json_number(json, "asleep_ns") };
}

static void load_row(struct vp_exits *exits, json_object *json)
{
	const struct vp_exit_row loaded = {
		.machine_pid = (uint32_t)vp_json_number(json, "machine_pid"),
		.vm = vp_json_text(json, "vm"),
		.reason = vp_json_text(json, "reason"),
		.function = vp_json_text(json, "function"),
		.process = vp_json_text(json, "process"),
		.is_halt = vp_json_flag(json, "halt"),
		.in_kernel = g_strcmp0(vp_json_text(json, "mode"), "user") != 0,
		.by_profiler = vp_json_flag(json, "profiler"),
		.count = vp_json_number(json, "count"),
		.in_gaps = vp_json_number(json, "in_gaps"),
		.timed = cost_of(json, "timed"),
		.mean_ns = vp_json_number(json, "mean_ns"),
		.p99_ns = vp_json_number(json, "p99_ns"),
	};
	struct vp_exit_row *row = vp_exits_add(exits, &loaded);
	json_object *causes = vp_json_member(json, "causes", json_type_array);
	for (size_t i = 0; i < vp_json_length(causes); i++) {
		json_object *item = json_object_array_get_idx(causes, i);
		const struct vp_exit_cause_row cause = {
			vp_exits_keep_text(exits, vp_json_text(item, "cause")),
			vp_exits_keep_text(exits, vp_json_text(item, "category")),
			cost_of(item, "count"),
		};
		g_array_append_val(row->causes, cause);
	}
	/* Every row repeats what holds for the whole recording. */
	exits->lost_records = vp_json_number(json, "lost_records");
	exits->has_handling = vp_json_member(json, "handling_ns", json_type_int);
	exits->has_waiting = vp_json_member(json, "waiting_ns", json_type_int);
	exits->has_to_vmm = vp_json_member(json, "to_vmm", json_type_int);
	exits->has_details = causes;
}

int vp_exits_load(const char *directory, struct vp_exits **out, struct vp_error *err)
{
	g_autoptr(json_object) rows = NULL;
	VP_TRY(vp_table_load(directory, VP_EXITS_TABLE, &rows, err));
	*out = vp_exits_new();
	for (size_t i = 0; i < vp_json_length(rows); i++)
		if (json_object_is_type(json_object_array_get_idx(rows, i), json_type_object))
			load_row(*out, json_object_array_get_idx(rows, i));
	return 0;
}
