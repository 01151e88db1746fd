#include "host/report/diff_input.h"

#include "host/base/string_hash.h"
#include "host/profile/input.h"
#include "host/report/stacks.h"
#include "host/report/summary.h"

struct side {
	struct vp_selection *selection;
	struct vp_profile_stacks stacks;
	bool is_extracted;
};

static void clear_side(struct side *side)
{
	vp_profile_stacks_clear(&side->stacks);
}

static int open_side(struct side *side, struct vp_error *err)
{
	VP_TRY(vp_profile_stacks_open(side->selection, VP_ANALYSE_TRACE, &side->stacks, err));
	side->is_extracted = vp_profile_is_extracted(side->stacks.reader);
	return 0;
}

/* The VMs that an extracted profile lacks have not stopped, so they are not compared. */
static void keep_vms_of_extracted(struct side *whole, const struct side *extracted)
{
	if (whole->selection->vms || whole->is_extracted || !extracted->is_extracted)
		return;
	g_autoptr(GHashTable) names = g_hash_table_new(vp_string_hash, g_str_equal);
	VP_EACH(const struct vp_vm_times, vm, extracted->stacks.times->vms)
		g_hash_table_add(names, vm->vm->name);
	VP_EACH(const struct vp_vm_times, vm, whole->stacks.times->vms)
		if (g_hash_table_contains(names, vm->vm->name))
			vp_selection_choose_pid(whole->selection, vm->vm->pid);
	vp_times_narrow(whole->stacks.times, whole->selection);
}

/* Rows are compared by their labels. A VM that was restarted has new pids, so its processes go
 * under its name. Only processes that ran side by side in both profiles stay apart. */
static void label_by_name(struct vp_accounting *side, const struct vp_accounting *other)
{
	g_autoptr(GHashTable) in_both = g_hash_table_new(vp_string_hash, g_str_equal);
	g_autoptr(GHashTable) apart = g_hash_table_new(vp_string_hash, g_str_equal);
	VP_EACH(const struct vp_vm_account, vm, side->vms) {
		const struct vp_vm_account *same = vp_accounting_machine(other, vm->pid);
		if (same && !strcmp(same->name, vm->name) && !g_hash_table_add(in_both, vm->name))
			g_hash_table_add(apart, vm->name);
	}
	VP_EACH(struct vp_vm_account, vm, side->vms) {
		if (g_hash_table_contains(apart, vm->name) || !strcmp(vm->name, VP_HOST_LABEL))
			continue;
		g_free(vm->label);
		vm->label = g_strdup(vm->name);
	}
}

static void match_vms(struct side *side, const struct side *other)
{
	struct vp_times *times = side->stacks.times;
	keep_vms_of_extracted(side, other);
	label_by_name(times->accounting, other->stacks.times->accounting);
	vp_summary_warn(times, side->selection->profile);
}

/* An extracted profile has no stacks of the host. Without times, its shares can only be of what
 * ran in its guests. */
static void leave_out_host(struct vp_times *times, bool is_by_time)
{
	struct vp_accounting *accounting = times->accounting;
	accounting->sees_host = false;
	if (is_by_time)
		return;
	accounting->all.period = 0;
	VP_EACH(const struct vp_vm_times, vm, times->vms)
		accounting->all.period += vm->vm->use[VP_SHARE_GUEST_KERNEL].period +
					  vm->vm->use[VP_SHARE_GUEST_USER].period;
}

static int add_stacks(struct vp_comparison *comparison, enum vp_side which, struct side *side,
		      bool guests_only, struct vp_error *err)
{
	struct vp_profile_stacks *stacks = &side->stacks;
	const struct vp_stacks_options options = { .joined = !guests_only,
						   .guests_only = guests_only };
	VP_TRY(vp_profile_stacks_read(side->selection, options, stacks, err));
	if (!stacks->times->accounting->all.samples || !stacks->tree->events->len)
		return vp_error_set(err, ENODATA,
				    "%s has no samples of the CPU to compare; record cycles:HG or "
				    "cpu-clock:HG",
				    side->selection->profile);
	if (guests_only)
		leave_out_host(stacks->times, comparison->is_by_time);
	vp_comparison_add(comparison, which, stacks->tree, stacks->tree->events->pdata[0]);
	g_clear_pointer(&stacks->tree, vp_stack_tree_free);
	return 0;
}

int vp_diff_read(struct vp_selection selections[VP_SIDES], bool with_tree,
		 struct vp_comparison **out, struct vp_error *err)
{
	VP_AUTO(clear_side) struct side before = { .selection = &selections[VP_BEFORE] };
	VP_AUTO(clear_side) struct side after = { .selection = &selections[VP_AFTER] };
	VP_TRY(open_side(&before, err));
	VP_TRY(open_side(&after, err));
	match_vms(&before, &after);
	match_vms(&after, &before);

	VP_AUTO(vp_comparison_freep)
	struct vp_comparison *comparison =
		vp_comparison_new(before.stacks.times, after.stacks.times, with_tree);
	bool guests_only = before.is_extracted || after.is_extracted;
	VP_TRY(add_stacks(comparison, VP_BEFORE, &before, guests_only, err));
	VP_TRY(add_stacks(comparison, VP_AFTER, &after, guests_only, err));
	vp_comparison_finish(comparison);
	if (before.stacks.is_joined != after.stacks.is_joined)
		vp_warn("only %s says which guest code the host worked for, so compare the host's "
			"cost by VM alone",
			(before.stacks.is_joined ? &before : &after)->selection->profile);
	*out = g_steal_pointer(&comparison);
	return 0;
}
