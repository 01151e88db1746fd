#include "host/inject/sidecar.h"

#include "host/analysis/guest_idle.h"
#include "host/base/files.h"
#include "host/base/symbol_cache.h"
#include "host/profile/tables.h"

int vp_sidecar_carry_over(const char *from, const struct vp_output *output, struct vp_error *err)
{
	if (from)
		vp_symbol_cache_share(from, output->layout == VP_LAYOUT_DIRECTORY ? output->staging
										  : NULL);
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

int vp_sidecar_save_vms(const struct vp_model *model, const struct vp_output *output,
			struct vp_error *err)
{
	if (!vp_model_guests(model)->len)
		return 0;
	json_object *rows = json_object_new_array();
	VP_EACH(const struct vp_guest, guest, vp_model_guests(model)) {
		const struct vp_guest_info *info = vp_guest_info(guest);
		json_object *row = vp_vm_row(info->given_name ? info->given_name : info->name,
					     info->pid, info->vcpu_tids);
		vp_json_set_text(row, "comm", info->name);
		if (info->uuid)
			vp_json_set_text(row, "uuid", info->uuid);
		vp_idle_code_save(guest, row);
		json_object_array_add(rows, row);
	}
	return vp_table_save(output->staging, VP_VMS_TABLE, rows, err);
}
