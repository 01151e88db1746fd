#include "host/report/diff.h"

#include "host/base/files.h"
#include "host/cli/cli.h"
#include "host/report/flame.h"
#include "host/report/summary.h"

struct diff {
	struct vp_selection selections[VP_SIDES];
	struct vp_profile_stacks stacks[VP_SIDES];
	char **vms, *time, *page;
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

static int read_side(struct diff *c, enum vp_side side, const char *profile,
		     struct vp_compared *out, struct vp_error *err)
{
	struct vp_selection *selection = &c->selections[side];
	struct vp_profile_stacks *stacks = &c->stacks[side];
	*selection = (struct vp_selection){ .profile = g_strdup(profile),
					    .vms = g_strdupv(c->vms),
					    .time = g_strdup(c->time) };
	VP_TRY(vp_finish_selection(selection, err));
	if (c->page)
		VP_TRY(vp_spare_profile(selection->profile, c->page, err));
	VP_TRY(vp_profile_stacks_read(
		selection, (struct vp_stacks_options){ .joined = true, .with_times = true }, stacks,
		err));
	vp_summary_warn(stacks->times, selection->profile);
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
	struct vp_compared sides[VP_SIDES];
	for (unsigned side = 0; side < VP_SIDES; side++)
		VP_TRY(read_side(&c, side, (*arguments)[1 + side], &sides[side], err));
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
