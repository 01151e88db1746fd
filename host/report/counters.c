#include "host/report/counters.h"

static bool has_column(enum vp_counter counter, enum vp_scope scope, enum vp_area area)
{
	return vp_counter_rows[counter].scope == scope && vp_counter_rows[counter].area == area && vp_counter_rows[counter].heading;
}

void vp_counters_add_headings(GString *headings, enum vp_scope scope, enum vp_area area)
{
	VP_EACH_COUNTER(counter)
		if (has_column(counter, scope, area))
			g_string_append_printf(headings, "\t%s%s",
					       vp_counter_rows[counter].kind == VP_KIND_TEXT ? "" : ">",
					       vp_counter_rows[counter].heading);
}

void vp_counters_add_cell(struct vp_table *table, const struct vp_instance *instance,
			  enum vp_counter counter)
{
	const char *text = vp_instance_text(instance, counter);
	if (vp_counter_rows[counter].kind == VP_KIND_TEXT)
		vp_table_add(table, "%s", text && text[0] ? text : "-");
	else
		vp_table_add(table, "%s",
			     vp_amount(vp_counter_shown_unit(counter), vp_instance_shown(instance, counter))
				     .text);
}

void vp_counters_add_cells(struct vp_table *table, const struct vp_instance *instance,
			   enum vp_scope scope, enum vp_area area)
{
	VP_EACH_COUNTER(counter)
		if (has_column(counter, scope, area))
			vp_counters_add_cell(table, instance, counter);
}

static bool has_known_cell(const struct vp_instance *instance, enum vp_scope scope, enum vp_area area)
{
	VP_EACH_COUNTER(counter)
		if (has_column(counter, scope, area) && !isnan(vp_instance_value(instance, counter)))
			return true;
	return false;
}

bool vp_counters_format(const GPtrArray *vms, enum vp_scope scope, enum vp_area area, bool names_vms,
			GString *out)
{
	bool is_of_vm = scope == VP_SCOPE_VM, has_lines = false;
	g_autofree char *heading = g_ascii_strup(vp_scope_rows[scope].name, -1);
	g_autoptr(GString) headings = g_string_new(names_vms && !is_of_vm ? "VM\t" : "");
	vp_counters_add_headings(g_string_append(headings, heading), scope, area);
	VP_AUTO(vp_table_freep) struct vp_table *table = vp_table_new(headings->str);
	VP_EACH(const struct vp_vm_times, vm, vms) {
		const GPtrArray *list = vp_instance_list(vm->counters, scope);
		for (guint i = 0; i < (is_of_vm ? 1 : list->len); i++) {
			const struct vp_instance *instance = is_of_vm ? vm->counters : list->pdata[i];
			if (!has_known_cell(instance, scope, area))
				continue;
			if (names_vms || is_of_vm)
				vp_table_add(table, "%s", vm->vm->label);
			if (!is_of_vm)
				vp_table_add(table, "%s", vp_instance_name(instance));
			vp_counters_add_cells(table, instance, scope, area);
			has_lines = true;
		}
	}
	if (has_lines)
		vp_table_format(table, out);
	return has_lines;
}

static json_object *value_json(const struct vp_instance *instance, enum vp_counter counter)
{
	if (vp_counter_rows[counter].kind == VP_KIND_TEXT) {
		const char *text = vp_instance_text(instance, counter);
		return text ? json_object_new_string(text) : NULL;
	}
	double value = vp_instance_value(instance, counter);
	if (!isfinite(value))
		return NULL;
	return value == floor(value) && fabs(value) < 0x1p63 ? json_object_new_int64((int64_t)value)
							     : json_object_new_double(value);
}

static json_object *with_counters(json_object *object, const struct vp_instance *instance,
				  enum vp_scope scope)
{
	VP_EACH_COUNTER(counter)
		if (vp_counter_rows[counter].scope == scope && !vp_counter_rows[counter].is_hidden)
			json_object_object_add_ex(object, vp_counter_rows[counter].name,
						  value_json(instance, counter),
						  JSON_C_OBJECT_ADD_KEY_IS_NEW | JSON_C_OBJECT_KEY_IS_CONSTANT);
	return object;
}

void vp_counters_set_json(json_object *row, const struct vp_instance *vm)
{
	json_object_object_add(row, "counters", with_counters(json_object_new_object(), vm, VP_SCOPE_VM));
	for (enum vp_scope scope = 0; scope < VP_SCOPES; scope++) {
		if (!vp_scope_rows[scope].json_list)
			continue;
		json_object *list = json_object_new_array();
		const GPtrArray *instances = vp_instance_list(vm, scope);
		VP_EACH(const struct vp_instance, instance, instances) {
			json_object *object = json_object_new_object();
			vp_json_set_text(object, "name", vp_instance_name(instance));
			json_object_array_add(list, with_counters(object, instance, scope));
		}
		json_object_object_add(row, vp_scope_rows[scope].json_list, list);
	}
}

json_object *vp_counters_host_json(const struct vp_instance *host)
{
	return with_counters(json_object_new_object(), host, VP_SCOPE_HOST);
}
