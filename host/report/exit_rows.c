#include "host/report/exit_rows.h"

#include "host/base/tid_filter.h"
#include "host/profile/analyse.h"
#include "host/profile/exits.h"
#include "host/profile/input.h"
#include "host/profile/output.h"
#include "host/profile/vms.h"

struct row_naming {
	struct vp_exits *exits;
	const struct vp_selection *selection;
	const struct vp_vm_names *names;
	bool labelled;
};

static void warn_of_losses(const char *profile, const struct vp_exits *exits)
{
	uint64_t in_gaps = 0;
	VP_EACH(const struct vp_exit_row, row, exits->rows)
		in_gaps += row->in_gaps;
	if (exits->rows->len && (exits->lost_records || in_gaps))
		vp_warn("perf lost %" PRIu64 " records of %s, so exits are missing, and %" PRIu64
			" have no time. Record with a larger -m",
			exits->lost_records, profile, in_gaps);
}

/* Gives a selected VM's row the name that every report gives that VM. */
static bool name_if_selected(struct vp_exit_row *row, void *context)
{
	const struct row_naming *n = context;
	const struct vp_vm_identity *vm = vp_vm_names_find(n->names, row->machine_pid);
	if (!vm || !vp_selection_has_pid(n->selection, vm->pid))
		return false;
	row->vm = vp_exits_keep_text(n->exits, n->labelled ? vm->label : vm->name);
	return true;
}

static void add_label(GString *labels, const char *label)
{
	g_string_append_printf(labels, "%s%s", labels->len ? ", " : "", label);
}

/* A VM that was not traced must not pass for one without exits. */
static int report_untraced(const struct vp_selection *selection, const GString *labels,
			   const struct vp_exits *exits, struct vp_error *err)
{
	if (!labels->len)
		return 0;
	vp_error_set(
		err, ENODATA,
		"%s lacks the exits of %.300s, which were not traced; 'virt-perf record --exits' "
		"traces the VMs that are chosen",
		selection->profile, labels->str);
	if (selection->vms && !exits->rows->len)
		return -ENODATA;
	vp_warn("%s", err->message);
	return 0;
}

/* The table needs no data, but must not contradict what there is. If perf traced only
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
static bool is_kept_out(const char *filter, const struct vp_vm_entry *vm)
{
	return !vp_tid_filter_passes(
		filter, vm->vcpu_tids->len ? g_array_index(vm->vcpu_tids, uint32_t, 0) : vm->pid);
}

static int read_table(struct vp_selection *selection, bool labelled, struct vp_exits **out,
		      struct vp_error *err)
{
	g_autofree char *filter = NULL;
	VP_TRY(check_against_data(selection->profile, &filter, err));
	g_autoptr(GPtrArray) vms = vp_vm_table_new();
	VP_TRY(vp_exits_load(selection->profile, out, err));
	VP_TRY(vp_vms_load(selection->profile, vms, err));
	VP_AUTO(vp_vm_names_freep) struct vp_vm_names *names = vp_vm_names_new();
	vp_vm_names_add_table(names, vms);
	VP_EACH(const struct vp_exit_row, row, (*out)->rows)
		vp_vm_names_add(names, row->machine_pid, row->vm);
	vp_vm_names_finish(names);
	VP_TRY(vp_selection_choose_vms(selection, names, err));
	vp_exits_retain(*out, name_if_selected,
			&(struct row_naming){ *out, selection, names, labelled });
	g_autoptr(GHashTable) with_rows = vp_exits_pids(*out);
	g_autoptr(GString) untraced = g_string_new(NULL);
	VP_EACH(const struct vp_vm_entry, vm, vms)
		if (vp_selection_has_pid(selection, vm->pid) && is_kept_out(filter, vm) &&
		    !g_hash_table_contains(with_rows, GUINT_TO_POINTER(vm->pid)))
			add_label(untraced, vp_vm_names_find(names, vm->pid)->label);
	return report_untraced(selection, untraced, *out, err);
}

static bool has_sidecar(const struct vp_selection *selection, const char *name)
{
	g_autofree char *path = g_build_filename(selection->profile, name, NULL);
	return strcmp(selection->profile, "-") != 0 && access(path, F_OK) == 0;
}

/* The table has no times, and a file or a pipe has no table. The names are those of the sites. */
static int count_again(struct vp_selection *selection, bool labelled, struct vp_exits **out,
		       struct vp_error *err)
{
	VP_AUTO(vp_times_freep) struct vp_times *times = NULL;
	VP_TRY(vp_times_read(selection, VP_ANALYSE_TRACE, &times, err));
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
	if (times->exits->rows->len && !has_sidecar(selection, VP_SITES_TABLE))
		vp_warn("%s does not say which guest code made an exit at which time; inject the "
			"raw recording into a directory to get those names",
			selection->profile);
	*out = g_steal_pointer(&times->exits);
	vp_exits_retain(
		*out, name_if_selected,
		&(struct row_naming){ *out, selection, times->accounting->names, labelled });
	g_autoptr(GHashTable) with_rows = vp_exits_pids(*out);
	g_autoptr(GString) untraced = g_string_new(NULL);
	VP_EACH(const struct vp_vm_times, vm, times->vms)
		if (!vm->is_traced &&
		    !g_hash_table_contains(with_rows, GUINT_TO_POINTER(vm->vm->pid)))
			add_label(untraced, vm->vm->label);
	return report_untraced(selection, untraced, *out, err);
}

int vp_exit_rows_read(struct vp_selection *selection, bool labelled, struct vp_exits **out,
		      struct vp_error *err)
{
	VP_AUTO(vp_exits_freep) struct vp_exits *rows = NULL;
	if (!selection->time && has_sidecar(selection, VP_EXITS_TABLE))
		VP_TRY(read_table(selection, labelled, &rows, err));
	else
		VP_TRY(count_again(selection, labelled, &rows, err));
	*out = g_steal_pointer(&rows);
	warn_of_losses(selection->profile, *out);
	return 0;
}
