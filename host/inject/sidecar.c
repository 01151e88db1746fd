#include "host/inject/sidecar.h"

#include "host/base/files.h"
#include "host/profile/tables.h"

int vp_sidecar_carry_over(const char *from, const struct vp_output *output, struct vp_error *err)
{
	g_autoptr(GDir) dir = from ? g_dir_open(from, 0, NULL) : NULL;
	for (const char *name; dir && (name = g_dir_read_name(dir));) {
		if (!vp_is_sidecar(name))
			continue;
		if (output->layout != VP_LAYOUT_DIRECTORY) {
			if (g_str_has_prefix(name, "kcore_dir"))
				vp_warn("%s/%s has a place only in a directory, and is left out",
					from, name);
			continue;
		}
		g_autofree char *source = g_build_filename(from, name, NULL);
		g_autofree char *target = g_build_filename(output->staging, name, NULL);
		VP_TRY(vp_copy_tree(source, target, err));
	}
	return 0;
}

static json_object *vcpu_tids(const struct vp_guest_info *guest)
{
	json_object *tids = json_object_new_array();
	for (guint i = 0; i < guest->vcpu_tids->len; i++)
		json_object_array_add(
			tids, json_object_new_uint64(g_array_index(guest->vcpu_tids, uint32_t, i)));
	return tids;
}

int vp_sidecar_save_vms(const struct vp_model *model, const struct vp_output *output,
			struct vp_error *err)
{
	if (!vp_model_guests(model)->len)
		return 0;
	json_object *rows = json_object_new_array();
	VP_EACH(const struct vp_guest, guest, vp_model_guests(model)) {
		json_object *row = json_object_new_object();
		vp_json_set_text(row, "vm", vp_guest_info(guest)->name);
		vp_json_set_number(row, "pid", vp_guest_info(guest)->pid);
		json_object_object_add(row, "vcpu_tids", vcpu_tids(vp_guest_info(guest)));
		json_object_array_add(rows, row);
	}
	return vp_table_save(output->staging, VP_VMS_TABLE, rows, err);
}
