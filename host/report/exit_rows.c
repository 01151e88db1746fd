#include "host/report/exit_rows.h"

#include "host/analysis/vm_times.h"
#include "host/base/tid_filter.h"
#include "host/profile/input.h"
#include "host/profile/output.h"
#include "host/profile/tables.h"

static uint32_t pid_of(json_object *row)
{
	return (uint32_t)vp_json_number(row, "machine_pid");
}

static void warn_of_losses(const char *profile, json_object *rows)
{
	uint64_t lost = 0, in_gaps = 0;
	for (size_t i = 0; i < vp_json_length(rows); i++) {
		lost = vp_json_number(json_object_array_get_idx(rows, i), "lost_records");
		in_gaps += vp_json_number(json_object_array_get_idx(rows, i), "in_gaps");
	}
	if (lost || in_gaps)
		vp_warn("perf lost %" PRIu64 " records of %s, so exits are missing, and %" PRIu64
			" have no time. Record with a larger -m",
			lost, profile, in_gaps);
}

/* Returns the rows of the selected VMs, under the names that every report gives them. */
static json_object *selected_rows(json_object *all, const struct vp_selection *selection,
				  const struct vp_vm_names *names, bool labelled)
{
	json_object *rows = json_object_new_array();
	for (size_t i = 0; i < vp_json_length(all); i++) {
		json_object *row = json_object_array_get_idx(all, i);
		const struct vp_vm_identity *vm = vp_vm_names_find(names, pid_of(row));
		if (!vm || !json_object_is_type(row, json_type_object) ||
		    !vp_selection_has_pid(selection, vm->pid))
			continue;
		vp_json_set_text(row, "vm", labelled ? vm->label : vm->name);
		json_object_array_add(rows, json_object_get(row));
	}
	return rows;
}

static bool has_rows_of(json_object *rows, uint32_t pid)
{
	for (size_t i = 0; i < vp_json_length(rows); i++)
		if (pid_of(json_object_array_get_idx(rows, i)) == pid)
			return true;
	return false;
}

static void add_label(GString *labels, const char *label)
{
	g_string_append_printf(labels, "%s%s", labels->len ? ", " : "", label);
}

/* A VM that was not traced must not pass for one without exits. */
static int tell_of_untraced(const struct vp_selection *selection, const GString *labels,
			    json_object *rows, struct vp_error *err)
{
	if (!labels->len)
		return 0;
	vp_error_set(
		err, ENODATA,
		"%s lacks the exits of %.300s, which were not traced; 'virt-perf record --exits' "
		"traces the VMs that are chosen",
		selection->profile, labels->str);
	if (selection->vms && !vp_json_length(rows))
		return -ENODATA;
	vp_warn("%s", err->message);
	return 0;
}

/* The table needs no data, but must not contradict what there is. If perf was told to trace only
 * some VMs, the caller owns that filter in `*filter`. */
static int check_against_data(const char *profile, char **filter, struct vp_error *err)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	int r = vp_reader_open(profile, &reader, err);
	if (r < 0)
		return r == -ENOENT ? 0 : r;
	*filter = g_strdup(vp_tid_filter_find(
		vp_header_feature(vp_reader_header(reader), VP_FEATURE_CMDLINE)));
	return vp_profile_check(reader, err);
}

/* Where a VM's vCPUs were unknown, the filter has kept out all its threads. */
static bool is_kept_out(const char *filter, json_object *vm)
{
	json_object *tids = vp_json_member(vm, "vcpu_tids", json_type_array);
	return !vp_tid_filter_passes(
		filter,
		(uint32_t)(vp_json_length(tids)
				   ? json_object_get_uint64(json_object_array_get_idx(tids, 0))
				   : vp_json_number(vm, "pid")));
}

static int read_table(struct vp_selection *selection, bool labelled, json_object **out,
		      struct vp_error *err)
{
	g_autofree char *filter = NULL;
	VP_TRY(check_against_data(selection->profile, &filter, err));
	g_autoptr(json_object) all = NULL;
	g_autoptr(json_object) vms = NULL;
	VP_TRY(vp_table_load(selection->profile, VP_EXITS_TABLE, &all, err));
	int r = vp_table_load(selection->profile, VP_VMS_TABLE, &vms, err);
	VP_TRY(r == -ENOENT ? 0 : r);
	VP_AUTO(vp_vm_names_freep) struct vp_vm_names *names = vp_vm_names_new();
	vp_vm_names_add_rows(names, vms);
	for (size_t i = 0; i < vp_json_length(all); i++) {
		json_object *row = json_object_array_get_idx(all, i);
		vp_vm_names_add(names, pid_of(row), vp_json_text(row, "vm"));
	}
	vp_vm_names_finish(names);
	VP_TRY(vp_selection_choose_vms(selection, names, err));
	*out = selected_rows(all, selection, names, labelled);
	g_autoptr(GString) untraced = g_string_new(NULL);
	for (size_t i = 0; i < vp_json_length(vms); i++) {
		json_object *row = json_object_array_get_idx(vms, i);
		const struct vp_vm_identity *vm =
			vp_vm_names_find(names, (uint32_t)vp_json_number(row, "pid"));
		if (vm && vp_selection_has_pid(selection, vm->pid) && is_kept_out(filter, row) &&
		    !has_rows_of(all, vm->pid))
			add_label(untraced, vm->label);
	}
	return tell_of_untraced(selection, untraced, *out, err);
}

static bool has_sidecar(const struct vp_selection *selection, const char *name)
{
	g_autofree char *path = g_build_filename(selection->profile, name, NULL);
	return strcmp(selection->profile, "-") != 0 && access(path, F_OK) == 0;
}

/* The table has no times, and a file or a pipe has no table. The names are the guest context's. */
static int count_again(struct vp_selection *selection, bool labelled, json_object **out,
		       struct vp_error *err)
{
	VP_AUTO(vp_times_freep) struct vp_times *times = NULL;
	VP_TRY(vp_times_read(selection, &times, err));
	if (!times->exits && has_sidecar(selection, VP_EXITS_TABLE))
		return vp_error_set(err, ENODATA,
				    "%s has only the totals of its exits; leave out --time, or "
				    "extract it again from the whole profile",
				    selection->profile);
	if (!times->exits)
		return vp_error_set(err, ENOENT,
				    "%s has no table of exits, and no exits to count. Use "
				    "'virt-perf record --exits', or record kvm:kvm_exit and "
				    "kvm:kvm_entry",
				    selection->profile);
	if (vp_json_length(times->exits) && !has_sidecar(selection, VP_SITES_TABLE))
		vp_warn("%s does not say which guest code made an exit at which time; inject the "
			"raw recording into a directory to get those names",
			selection->profile);
	*out = selected_rows(times->exits, selection, times->accounting->names, labelled);
	g_autoptr(GString) untraced = g_string_new(NULL);
	VP_EACH(const struct vp_vm_times, vm, times->vms)
		if (!vm->is_traced && !has_rows_of(*out, vm->vm->pid))
			add_label(untraced, vm->vm->label);
	return tell_of_untraced(selection, untraced, *out, err);
}

int vp_exit_rows_read(struct vp_selection *selection, bool labelled, json_object **out,
		      struct vp_error *err)
{
	g_autoptr(json_object) rows = NULL;
	if (!selection->time && has_sidecar(selection, VP_EXITS_TABLE))
		VP_TRY(read_table(selection, labelled, &rows, err));
	else
		VP_TRY(count_again(selection, labelled, &rows, err));
	*out = g_steal_pointer(&rows);
	warn_of_losses(selection->profile, *out);
	return 0;
}
