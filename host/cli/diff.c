#include "host/report/diff.h"

#include "host/base/files.h"
#include "host/cli/cli.h"
#include "host/profile/input.h"
#include "host/report/flame.h"
#include "host/report/summary.h"

struct diff {
	struct vp_selection selections[VP_SIDES];
	struct vp_profile_stacks stacks[VP_SIDES];
	char **vms, *time, *page;
	bool has_extracted;
};

static void clear_diff(struct diff *c)
{
	for (unsigned side = 0; side < VP_SIDES; side++) {
		vp_profile_stacks_clear(&c->stacks[side]);
		vp_selection_clear(&c->selections[side]);
	}
	g_strfreev(c->vms);
	g_free(c->time);
	g_free(c->page);
}

static int open_side(struct diff *c, enum vp_side side, const char *profile, struct vp_error *err)
{
	struct vp_selection *selection = &c->selections[side];
	*selection = (struct vp_selection){ .profile = g_strdup(profile),
					    .vms = g_strdupv(c->vms),
					    .time = g_strdup(c->time) };
	VP_TRY(vp_finish_selection(selection, err));
	if (c->page)
		VP_TRY(vp_spare_profile(selection->profile, c->page, err));
	VP_TRY(vp_profile_stacks_open(selection, &c->stacks[side], err));
	c->has_extracted |= vp_profile_is_extracted(c->stacks[side].reader);
	return 0;
}

static bool has_name(const struct vp_times *times, const char *name)
{
	VP_EACH(const struct vp_vm_times, vm, times->vms)
		if (!strcmp(vm->vm->name, name))
			return true;
	return false;
}

/* The VMs that an extracted profile lacks have not stopped, so they are not compared. */
static void keep_vms_of_extracted(struct diff *c, enum vp_side whole, enum vp_side extracted)
{
	struct vp_times *times = c->stacks[whole].times;
	if (c->vms || vp_profile_is_extracted(c->stacks[whole].reader) ||
	    !vp_profile_is_extracted(c->stacks[extracted].reader))
		return;
	VP_EACH(const struct vp_vm_times, vm, times->vms)
		if (has_name(c->stacks[extracted].times, vm->vm->name))
			vp_selection_choose_pid(&c->selections[whole], vm->vm->pid);
	for (guint i = times->vms->len; i--;)
		if (!vp_selection_has_pid(&c->selections[whole],
					  ((struct vp_vm_times *)times->vms->pdata[i])->vm->pid))
			g_ptr_array_remove_index(times->vms, i);
}

static bool is_on_side(const struct vp_vm_account *vm, const struct vp_accounting *side)
{
	const struct vp_vm_account *same = vp_accounting_machine(side, vm->pid);
	return same && !strcmp(same->name, vm->name);
}

/* Rows are compared by their labels. A VM that was restarted has new pids, so its processes go
 * under its name. Only those that ran side by side in both profiles stay apart. */
static void label_by_name(struct vp_accounting *side, const struct vp_accounting *other)
{
	VP_EACH(struct vp_vm_account, vm, side->vms) {
		unsigned in_both = 0;
		VP_EACH(const struct vp_vm_account, twin, side->vms)
			in_both += !strcmp(twin->name, vm->name) && is_on_side(twin, other);
		if (in_both > 1 || !strcmp(vm->name, VP_HOST_LABEL))
			continue;
		g_free(vm->label);
		vm->label = g_strdup(vm->name);
	}
}

/* An extracted profile has no stacks of the host. Without times, its shares can only be of what
 * ran in its guests. */
static void compare_guests_alone(struct diff *c)
{
	bool has_times = true;
	for (unsigned side = 0; side < VP_SIDES; side++)
		has_times &= c->stacks[side].times->accounting->has_time &&
			     c->stacks[side].times->window_ns;
	for (unsigned side = 0; side < VP_SIDES; side++) {
		struct vp_accounting *accounting = c->stacks[side].times->accounting;
		accounting->sees_host = false;
		if (has_times)
			continue;
		accounting->all.period = 0;
		VP_EACH(const struct vp_vm_times, vm, c->stacks[side].times->vms)
			accounting->all.period += vm->vm->use[VP_SHARE_GUEST_KERNEL].period +
						  vm->vm->use[VP_SHARE_GUEST_USER].period;
	}
}

static int read_side(struct diff *c, enum vp_side side, struct vp_compared *out,
		     struct vp_error *err)
{
	struct vp_selection *selection = &c->selections[side];
	struct vp_profile_stacks *stacks = &c->stacks[side];
	const char *profile = selection->profile;
	const enum vp_side other = side == VP_BEFORE ? VP_AFTER : VP_BEFORE;
	keep_vms_of_extracted(c, side, other);
	label_by_name(stacks->times->accounting, c->stacks[other].times->accounting);
	const struct vp_stacks_options options = { .joined = !c->has_extracted,
						   .with_times = true,
						   .guests_only = c->has_extracted };
	VP_TRY(vp_profile_stacks_read(selection, options, stacks, err));
	vp_summary_warn(stacks->times, profile);
	if (!stacks->times->accounting->all.samples || !stacks->tree->events->len)
		return vp_error_set(err, ENODATA,
				    "%s has no samples of the CPU to compare; record cycles:HG or "
				    "cpu-clock:HG",
				    profile);
	*out = (struct vp_compared){ stacks->times, stacks->tree->events->pdata[0] };
	return 0;
}

static int save_page(const struct diff *c, const struct vp_comparison *comparison,
		     struct vp_error *err)
{
	g_autofree char *before = g_path_get_basename(c->selections[VP_BEFORE].profile);
	g_autofree char *after = g_path_get_basename(c->selections[VP_AFTER].profile);
	g_autofree char *title = g_strconcat("From ", before, " to ", after, NULL);
	VP_AUTO_BUFFER page = { 0 };
	vp_write_differential_flame(comparison, title, &page);
	VP_TRY(vp_save_output(c->page, page.data, page.len, err));
	vp_note("wrote %s", c->page);
	return 0;
}

int vp_cmd_diff(char ***arguments, struct vp_error *err)
{
	VP_AUTO(clear_diff) struct diff c = { 0 };
	gboolean as_json = FALSE;
	int top = 15;
	const GOptionEntry options[] = {
		VP_TEXTS("vm", &c.vms, "Only this VM; can be repeated", "NAME"),
		VP_TEXT("time", 0, &c.time, "Only this time of each, as in 10%-90%", "RANGE"),
		VP_FLAG("json", 0, &as_json, "Print every row as JSON"),
		{ "top", 0, 0, G_OPTION_ARG_INT, &top, "How many rows to show (15); 0 for all",
		  "N" },
		VP_TEXT("flame", 0, &c.page, "Also write a differential flame graph", "FILE"),
		{ 0 }
	};
	VP_TRY(vp_parse_options(&(struct vp_syntax){ "BEFORE AFTER",
						     "Compares two profiles by VM, process and "
						     "function, the largest change first.",
						     options, NULL, VP_SIDES },
				arguments, err));
	if (top < 0)
		return vp_usage_error(err, "--top takes 0 or more rows");
	if (!strcmp((*arguments)[1], "-") && !strcmp((*arguments)[2], "-"))
		return vp_usage_error(err, "only one of the two profiles can be standard input");
	for (unsigned side = 0; side < VP_SIDES; side++)
		VP_TRY(open_side(&c, side, (*arguments)[1 + side], err));
	struct vp_compared sides[VP_SIDES];
	for (unsigned side = 0; side < VP_SIDES; side++)
		VP_TRY(read_side(&c, side, &sides[side], err));
	if (c.has_extracted)
		compare_guests_alone(&c);
	bool is_joined = c.stacks[VP_BEFORE].is_joined;
	if (is_joined != c.stacks[VP_AFTER].is_joined)
		vp_warn("only %s says which guest code the host worked for, so compare the host's "
			"cost by VM alone",
			c.selections[is_joined ? VP_BEFORE : VP_AFTER].profile);

	VP_AUTO(vp_comparison_freep) struct vp_comparison *comparison = vp_comparison_new(sides);
	if (c.page)
		VP_TRY(save_page(&c, comparison, err));
	if (!g_strcmp0(c.page, "-"))
		return 0;
	g_autoptr(json_object) rows = as_json ? vp_diff_json(comparison) : NULL;
	g_autoptr(GString) text = g_string_new(NULL);
	if (!as_json)
		vp_diff_format(comparison, (unsigned)top, text);
	vp_print_either(rows, text);
	return 0;
}
