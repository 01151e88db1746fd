#include "host/base/json.h"
#include "host/base/table.h"
#include "host/cli/cli.h"

static json_object *to_json(const struct vp_vm *vm, const struct vp_access *access)
{
	json_object *row = json_object_new_object();
	vp_json_set_text(row, "name", vm->name);
	vp_json_set_text(row, "uuid", vm->uuid);
	json_object_object_add(row, "pid", vm->pid ? json_object_new_uint64(vm->pid) : NULL);
	vp_json_set_number(row, "vcpus", vm->vcpus);
	vp_json_set_flag(row, "libvirt", vm->uuid);
	vp_json_set_text(row, "way", access->source ? access->source->name : "none");
	vp_json_set_text(row, "detail", access->summary);
	return row;
}

int vp_cmd_list(char ***arguments, struct vp_error *err)
{
	VP_AUTO(vp_guest_options_clear) struct vp_guest_options guests = { 0 };
	gboolean as_json = FALSE;
	const GOptionEntry options[] = { VP_FLAG("json", 0, &as_json, "Print JSON"), { 0 } };
	VP_TRY(vp_parse_options(
		&(struct vp_syntax){
			NULL, "Lists the running VMs, and how each can be reached. Touches none.",
			options, &guests, 0 },
		arguments, err));
	g_autoptr(GPtrArray) vms = NULL;
	VP_TRY(vp_guest_options_find(
		&guests, guests.targets.all || !vp_targets_given(&guests.targets), &vms, err));
	g_autoptr(json_object) rows = json_object_new_array();
	VP_AUTO(vp_table_freep)
	struct vp_table *table = vp_table_new("VM\t>PID\t>VCPUS\tREACHED THROUGH");
	const struct vp_collect_options collect = vp_guest_options_collect(&guests);
	VP_EACH(const struct vp_vm, vm, vms) {
		struct vp_access access = vp_access_for(vm, &collect);
		json_object_array_add(rows, to_json(vm, &access));
		vp_table_add(table, "%s", vm->name);
		vp_table_add(table, "%u", vm->pid);
		vp_table_add(table, "%u", vm->vcpus);
		vp_table_add(table, "%s%s", access.source ? "" : "nothing: ", access.summary);
	}
	if (as_json)
		vp_json_print(rows);
	else if (vms->len)
		vp_table_print(table, stdout);
	else
		vp_note("no VM is running%s",
			geteuid() ? " that this user can see; try sudo, or --connect qemu:///system"
				  : "");
	return 0;
}
