#include "host/inject/companions.h"

#include "host/base/files.h"
#include "host/inject/machines.h"
#include "host/profile/tables.h"

int vp_companions_carry_over(const struct vp_injector *inj, struct vp_error *err)
{
	const char *from = vp_reader_info(inj->reader)->directory;
	g_autoptr(GDir) dir = from ? g_dir_open(from, 0, NULL) : NULL;
	for (const char *name; dir && (name = g_dir_read_name(dir));) {
		if (!vp_is_companion(name))
			continue;
		if (inj->output->layout != VP_LAYOUT_DIRECTORY) {
			if (g_str_has_prefix(name, "kcore_dir") && !vp_injector_is_dry(inj))
				vp_warn("%s/%s has a place only in a directory, and is left out",
					from, name);
			continue;
		}
		g_autofree char *source = g_build_filename(from, name, NULL);
		g_autofree char *target = g_build_filename(inj->output->staging, name, NULL);
		VP_TRY(vp_copy_tree(source, target, err));
	}
	return 0;
}

static json_object *vcpu_tids(const struct vp_guest *guest)
{
	json_object *tids = json_object_new_array();
	for (guint i = 0; i < guest->vcpu_tids->len; i++)
		json_object_array_add(
			tids, json_object_new_uint64(g_array_index(guest->vcpu_tids, uint32_t, i)));
	return tids;
}

int vp_companions_save_vms(const struct vp_injector *inj, struct vp_error *err)
{
	if (!inj->guests->list->len || inj->tally->injected_before)
		return 0;
	json_object *rows = json_object_new_array();
	VP_EACH(const struct vp_guest, guest, inj->guests->list) {
		json_object *row = json_object_new_object();
		vp_json_set_text(row, "vm", guest->name);
		vp_json_set_number(row, "pid", guest->pid);
		json_object_object_add(row, "vcpu_tids", vcpu_tids(guest));
		json_object_array_add(rows, row);
	}
	return vp_table_save(inj->output->staging, VP_VMS_TABLE, rows, err);
}
