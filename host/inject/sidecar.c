#include "host/inject/sidecar.h"

#include "host/base/files.h"
#include "host/base/symbol_cache.h"
#include "host/profile/vms.h"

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
	return vp_vms_save_guests(vp_model_guests(model), output->staging, err);
}
