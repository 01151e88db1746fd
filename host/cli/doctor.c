#include "host/base/json.h"
#include "host/cli/cli.h"
#include "host/doctor/checks.h"

#include <stdio.h>

static const char *const health_names[] = { "ok", "warning", "failure" };

static void print_text(const GPtrArray *results)
{
	VP_EACH(const struct vp_result, result, results) {
		printf("%-8s %s: %s: %s\n", health_names[result->health], result->subject,
		       result->check, result->detail);
		g_auto(GStrv) lines = g_strsplit(result->remedy ? result->remedy : "", "\n", -1);
		for (char **line = lines; *line; line++)
			printf("           %s\n", *line);
	}
}

static void print_json(const GPtrArray *results)
{
	g_autoptr(json_object) rows = json_object_new_array();
	VP_EACH(const struct vp_result, result, results) {
		json_object *row = json_object_new_object();
		vp_json_set_text(row, "subject", result->subject);
		vp_json_set_text(row, "check", result->check);
		vp_json_set_text(row, "status", health_names[result->health]);
		vp_json_set_text(row, "detail", result->detail);
		vp_json_set_text(row, "remedy", result->remedy);
		json_object_array_add(rows, row);
	}
	vp_json_print(rows);
}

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
	g_autoptr(GPtrArray) results = vp_results_new();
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
		print_json(results);
	else
		print_text(results);
	fflush(stdout);
	size_t failures = vp_results_failures(results);
	return failures ? vp_error_set(err, EIO, "%zu of %u checks failed", failures, results->len)
			: 0;
}
