#include "host/analysis/guest_idle.h"

/* Each sample is compared with all of them, and a guest chooses its symbols. */
#define MAX_FUNCTIONS 64

enum vp_idling vp_idling_of(const char *function)
{
	static const char *const halting[] = { "native_safe_halt",
					       "pv_native_safe_halt",
					       "default_idle",
					       "mwait_idle",
					       "intel_idle",
					       "intel_idle_irq",
					       "intel_idle_hlt",
					       "intel_idle_ibrs",
					       "intel_idle_xstate",
					       "mwait_idle_with_hints",
					       "acpi_processor_ffh_cstate_enter",
					       "acpi_safe_halt",
					       "acpi_idle_do_entry",
					       "cpu_do_idle",
					       NULL };
	static const char *const polling[] = { "poll_idle", "cpu_idle_poll", NULL };
	if (!function ||
	    !(strstr(function, "idle") || strstr(function, "halt") || strstr(function, "cstate")))
		return VP_NOT_IDLE;
	/* The compiler adds suffixes such as .isra.0 and .constprop.0. */
	g_autofree char *name = g_strndup(function, strcspn(function, "."));
	return g_strv_contains(halting, name)	? VP_IDLE_HALTS
	       : g_strv_contains(polling, name) ? VP_IDLE_POLLS
						: VP_NOT_IDLE;
}

static void add_boot(const struct vp_boot *boot, json_object *list)
{
	const struct vp_boot_info *info = vp_boot_info(boot);
	const struct vp_region *core =
		info->is_rejected ? NULL : vp_kernel_core(vp_boot_kernel(boot));
	for (size_t i = 0;
	     core && i < vp_symtab_count(core->symbols) && vp_json_length(list) < MAX_FUNCTIONS;
	     i++) {
		const struct vp_symbol *symbol = vp_symtab_at(core->symbols, i);
		enum vp_idling how = vp_idling_of(vp_symtab_name(core->symbols, symbol));
		if (how == VP_NOT_IDLE)
			continue;
		json_object *function = json_object_new_object();
		vp_json_set_number(function, "start", symbol->start);
		vp_json_set_number(function, "size", symbol->size);
		vp_json_set_number(function, "from_ns", info->life.from);
		vp_json_set_number(function, "until_ns", info->life.until);
		vp_json_set_flag(function, "polls", how == VP_IDLE_POLLS);
		json_object_array_add(list, function);
	}
}

void vp_idle_code_save(const struct vp_guest *guest, json_object *row)
{
	g_autoptr(json_object) list = json_object_new_array();
	VP_EACH(const struct vp_boot, boot, vp_guest_boots(guest))
		add_boot(boot, list);
	if (vp_json_length(list))
		json_object_object_add(row, "idle", g_steal_pointer(&list));
}

GArray *vp_idle_code_load(json_object *row)
{
	json_object *list = vp_json_member(row, "idle", json_type_array);
	GArray *code = list ? g_array_new(FALSE, FALSE, sizeof(struct vp_idle_code)) : NULL;
	for (size_t i = 0; i < MIN(vp_json_length(list), MAX_FUNCTIONS); i++) {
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
