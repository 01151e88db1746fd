#include "host/cli/cli.h"
#include "host/doctor/checks.h"

#include <stdio.h>

int vp_cmd_doctor(char ***arguments, struct vp_error *err)
{
	VP_AUTO(vp_guest_options_clear) struct vp_guest_options guests = { 0 };
	gboolean as_json = FALSE;
	const GOptionEntry options[] = { VP_FLAG("json", 0, &as_json, "Print JSON"), { 0 } };
	VP_TRY(vp_parse_options(
		&(struct vp_syntax){
			NULL,
			"Checks the host and the chosen guests, and says how to mend each problem.",
			options, &guests, 0 },
		arguments, err));
	g_autoptr(json_object) results = json_object_new_array();
	g_autoptr(GPtrArray) vms = NULL;
	vp_check_host(results);
	if (vp_guest_options_find(&guests, !vp_targets_given(&guests.targets), &vms, err) < 0)
		vp_result_add(
			results, "host", "targets", VP_FAILURE,
			"virt-perf list    # and if libvirt is down: sudo systemctl start libvirtd",
			"%s", err->message);
	for (guint i = 0; vms && guests.dry_run && i < vms->len; i++)
		((struct vp_vm *)vms->pdata[i])->role = VP_VM_BYSTANDER;
	const struct vp_collect_options collect = vp_guest_options_collect(&guests);
	if (vms) {
		vp_check_guests(vms, &collect, results);
		vp_check_settings(vms, results);
	}
	if (as_json)
		vp_json_print(results);
	else
		vp_results_print(results);
	fflush(stdout);
	size_t failures = vp_results_failures(results);
	return failures ? vp_error_set(err, EIO, "%zu of %zu checks failed", failures,
				       vp_json_length(results))
			: 0;
}
