#include "host/report/counters.h"

static bool has_column(enum vp_counter counter, enum vp_scope scope, enum vp_area area)
{
	return vp_counter_rows[counter].scope == scope && vp_counter_rows[counter].area == area &&
	       vp_counter_rows[counter].heading;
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
			     vp_amount(vp_counter_shown_unit(counter),
				       vp_instance_shown(instance, counter))
				     .text);
}

void vp_counters_add_cells(struct vp_table *table, const struct vp_instance *instance,
			   enum vp_scope scope, enum vp_area area)
{
	VP_EACH_COUNTER(counter)
	if (has_column(counter, scope, area))
		vp_counters_add_cell(table, instance, counter);
}

static bool has_known_cell(const struct vp_instance *instance, enum vp_scope scope,
			   enum vp_area area)
{
	VP_EACH_COUNTER(counter)
	if (has_column(counter, scope, area) && !isnan(vp_instance_value(instance, counter)))
		return true;
	return false;
}

/* One table of counters. */
struct counter_listing {
	enum vp_scope scope;
	enum vp_area area;
	struct vp_table *table;
	bool has_lines;
};

static struct counter_listing begin_listing(enum vp_scope scope, enum vp_area area, bool names_vms)
{
	g_autofree char *heading = g_ascii_strup(vp_scope_rows[scope].name, -1);
	g_autoptr(GString) headings = g_string_new(names_vms && scope != VP_SCOPE_VM ? "VM\t" : "");
	vp_counters_add_headings(g_string_append(headings, heading), scope, area);
	return (struct counter_listing){ scope, area, vp_table_new(headings->str), false };
}

/* `vm` is NULL in a table without that column. */
static void add_line(struct counter_listing *l, const char *vm, const char *name,
		     const struct vp_instance *instance)
{
	if (!has_known_cell(instance, l->scope, l->area))
		return;
	if (vm)
		vp_table_add(l->table, "%s", vm);
	vp_table_add(l->table, "%s", name);
	vp_counters_add_cells(l->table, instance, l->scope, l->area);
	l->has_lines = true;
}

static void add_lines(struct counter_listing *l, const char *vm, const struct vp_instance *owner)
{
	const GPtrArray *instances = vp_instance_list(owner, l->scope);
	VP_EACH(const struct vp_instance, instance, instances)
		add_line(l, vm, vp_instance_name(instance), instance);
}

static bool end_listing(struct counter_listing *l, GString *out)
{
	if (l->has_lines)
		vp_table_format(l->table, out);
	vp_table_free(l->table);
	return l->has_lines;
}

bool vp_counters_format(const GPtrArray *vms, enum vp_scope scope, enum vp_area area,
			bool names_vms, GString *out)
{
	struct counter_listing l = begin_listing(scope, area, names_vms);
	VP_EACH(const struct vp_vm_times, vm, vms)
		if (scope == VP_SCOPE_VM)
			add_line(&l, NULL, vm->vm->label, vm->counters);
		else
			add_lines(&l, names_vms ? vm->vm->label : NULL, vm->counters);
	return end_listing(&l, out);
}

bool vp_counters_format_host(const struct vp_instance *host, enum vp_scope scope, enum vp_area area,
			     GString *out)
{
	struct counter_listing l = begin_listing(scope, area, false);
	add_lines(&l, NULL, host);
	return end_listing(&l, out);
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
		json_object_object_add_ex(
			object, vp_counter_rows[counter].name, value_json(instance, counter),
			JSON_C_OBJECT_ADD_KEY_IS_NEW | JSON_C_OBJECT_KEY_IS_CONSTANT);
	return object;
}

/* What a VM does on one of the host's devices comes with what all do there. */
static json_object *instance_json(const struct vp_instance *instance, enum vp_scope scope,
				  const struct vp_instance *host)
{
	json_object *object = json_object_new_object();
	vp_json_set_text(object, "name", vp_instance_name(instance));
	if (scope == VP_SCOPE_DEVICE_SHARE)
		with_counters(
			object,
			vp_instance_find(host, VP_SCOPE_HOST_DEVICE, vp_instance_name(instance)),
			VP_SCOPE_HOST_DEVICE);
	return with_counters(object, instance, scope);
}

void vp_counters_set_json(json_object *row, const struct vp_instance *vm,
			  const struct vp_instance *host)
{
	json_object_object_add(row, "counters",
			       with_counters(json_object_new_object(), vm, VP_SCOPE_VM));
	for (enum vp_scope scope = 0; scope < VP_SCOPES; scope++) {
		if (!vp_scope_rows[scope].json_list)
			continue;
		json_object *list = json_object_new_array();
		const GPtrArray *instances = vp_instance_list(vm, scope);
		VP_EACH(const struct vp_instance, instance, instances)
			json_object_array_add(list, instance_json(instance, scope, host));
		json_object_object_add(row, vp_scope_rows[scope].json_list, list);
	}
	json_object_object_add(row, "host_counters",
			       with_counters(json_object_new_object(), host, VP_SCOPE_HOST));
}
