#include "host/profile/vms.h"

#include "host/profile/output.h"
#include "host/profile/tables.h"

static json_object *idle_code_json(const GArray *code)
{
	json_object *list = json_object_new_array();
	for (guint i = 0; i < code->len; i++) {
		const struct vp_idle_code *item = &g_array_index(code, struct vp_idle_code, i);
		json_object *function = json_object_new_object();
		vp_json_set_number(function, "start", item->addresses.from);
		vp_json_set_number(function, "size", item->addresses.until - item->addresses.from);
		vp_json_set_number(function, "from_ns", item->times.from);
		vp_json_set_number(function, "until_ns", item->times.until);
		vp_json_set_flag(function, "polls", item->how == VP_IDLE_POLLS);
		json_object_array_add(list, function);
	}
	return list;
}

int vp_vms_save(const GPtrArray *table, const char *directory, struct vp_error *err)
{
	json_object *rows = json_object_new_array();
	VP_EACH(const struct vp_vm_entry, entry, table) {
		json_object *row = vp_vm_row(entry->name, entry->pid, entry->vcpu_tids);
		if (entry->comm)
			vp_json_set_text(row, "comm", entry->comm);
		if (entry->uuid)
			vp_json_set_text(row, "uuid", entry->uuid);
		if (entry->idle_code)
			json_object_object_add(row, "idle", idle_code_json(entry->idle_code));
		json_object_array_add(rows, row);
	}
	return vp_table_save(directory, VP_VMS_TABLE, rows, err);
}

int vp_vms_save_guests(const GPtrArray *guests, const char *directory, struct vp_error *err)
{
	g_autoptr(GPtrArray) table = vp_vm_table_new();
	VP_EACH(const struct vp_guest, guest, guests)
		vp_vm_table_add_guest(table, guest)->idle_code = vp_idle_code_of(guest);
	return table->len ? vp_vms_save(table, directory, err) : 0;
}

static GArray *load_idle_code(json_object *list)
{
	GArray *code = g_array_new(FALSE, FALSE, sizeof(struct vp_idle_code));
	for (size_t i = 0; i < MIN(vp_json_length(list), VP_MAX_IDLE_FUNCTIONS); i++) {
		json_object *function = json_object_array_get_idx(list, i);
		uint64_t start = vp_json_number(function, "start");
		const struct vp_idle_code item = {
			{ start, vp_add_sat(start, vp_json_number(function, "size")) },
			{ vp_json_number(function, "from_ns"),
			  vp_json_number(function, "until_ns") },
			vp_json_flag(function, "polls") ? VP_IDLE_POLLS : VP_IDLE_HALTS,
		};
		g_array_append_val(code, item);
	}
	return code;
}

static void load_entry(json_object *row, GPtrArray *table)
{
	uint32_t pid = (uint32_t)vp_json_number(row, "pid");
	if (!pid || !vp_json_text(row, "vm"))
		return;
	struct vp_vm_entry *entry =
		vp_vm_table_add(table, pid, vp_json_text(row, "vm"), vp_json_text(row, "uuid"),
				vp_json_text(row, "comm"));
	json_object *tids = vp_json_member(row, "vcpu_tids", json_type_array),
		    *idle = vp_json_member(row, "idle", json_type_array);
	for (size_t i = 0; i < vp_json_length(tids); i++) {
		uint32_t tid = (uint32_t)json_object_get_uint64(json_object_array_get_idx(tids, i));
		g_array_append_val(entry->vcpu_tids, tid);
	}
	entry->idle_code = idle ? load_idle_code(idle) : NULL;
}

int vp_vms_load(const char *directory, GPtrArray *table, struct vp_error *err)
{
	g_autoptr(json_object) rows = NULL;
	int r = directory ? vp_table_load(directory, VP_VMS_TABLE, &rows, err) : 0;
	for (size_t i = 0; i < vp_json_length(rows); i++)
		load_entry(json_object_array_get_idx(rows, i), table);
	return r == -ENOENT ? 0 : r;
}
