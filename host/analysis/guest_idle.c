#include "host/analysis/guest_idle.h"

/* The compiler adds suffixes such as .isra.0 and .constprop.0. Every symbol of a kernel comes
 * through here, so the first letter is compared without a call. */
static bool is_among(const char *function, const char *const *names)
{
	for (; *names; names++)
		if (function[0] == (*names)[0] && g_str_has_prefix(function, *names) &&
		    strchr(".", function[strlen(*names)]))
			return true;
	return false;
}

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
	if (!function)
		return VP_NOT_IDLE;
	return is_among(function, halting)   ? VP_IDLE_HALTS
	       : is_among(function, polling) ? VP_IDLE_POLLS
					     : VP_NOT_IDLE;
}

static void add_boot(const struct vp_boot *boot, GArray *code)
{
	const struct vp_boot_info *info = vp_boot_info(boot);
	const struct vp_region *core =
		info->is_rejected ? NULL : vp_kernel_core(vp_boot_kernel(boot));
	size_t count = core ? vp_symtab_count(core->symbols) : 0;
	for (size_t i = 0; i < count && code->len < VP_MAX_IDLE_FUNCTIONS; i++) {
		const struct vp_symbol *symbol = vp_symtab_at(core->symbols, i);
		uint64_t start = symbol->start + core->bias;
		const struct vp_idle_code function = {
			{ start, vp_add_sat(start, symbol->size) },
			info->life,
			vp_idling_of(vp_symtab_name(core->symbols, symbol)),
		};
		if (function.how != VP_NOT_IDLE)
			g_array_append_val(code, function);
	}
}

GArray *vp_idle_code_of(const struct vp_guest *guest)
{
	g_autoptr(GArray) code = g_array_new(FALSE, FALSE, sizeof(struct vp_idle_code));
	VP_EACH(const struct vp_boot, boot, vp_guest_boots(guest))
		add_boot(boot, code);
	return code->len ? g_steal_pointer(&code) : NULL;
}
