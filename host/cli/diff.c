#include "host/report/diff.h"

#include "host/base/files.h"
#include "host/cli/cli.h"
#include "host/report/diff_input.h"
#include "host/report/flame.h"

struct diff {
	struct vp_selection selections[VP_SIDES];
	char **vms, *time, *page;
};

static void clear_diff(struct diff *c)
{
	for (unsigned side = 0; side < VP_SIDES; side++)
		vp_selection_clear(&c->selections[side]);
	g_strfreev(c->vms);
	g_free(c->time);
	g_free(c->page);
}

static int select_side(struct diff *c, enum vp_side side, const char *profile, struct vp_error *err)
{
	struct vp_selection *selection = &c->selections[side];
	*selection = (struct vp_selection){ .profile = g_strdup(profile),
					    .vms = g_strdupv(c->vms),
					    .time = g_strdup(c->time) };
	VP_TRY(vp_finish_selection(selection, err));
	return c->page ? vp_spare_profile(selection->profile, c->page, err) : 0;
}

/* json-c takes kilobytes for each row, and there can be a million, so one is made at a time. */
static void print_json(const struct vp_comparison *comparison)
{
	const char *separator = "\n";
	putchar('[');
	VP_EACH(const struct vp_change, change, comparison->changes) {
		g_autoptr(json_object) row = vp_diff_row_json(comparison, change);
		printf("%s  %s", separator,
		       json_object_to_json_string_ext(row, JSON_C_TO_STRING_SPACED |
								   JSON_C_TO_STRING_NOSLASHESCAPE));
		separator = ",\n";
	}
	puts("\n]");
}

static void print_tables(const struct vp_comparison *comparison, unsigned top)
{
	g_autoptr(GString) text = g_string_new(NULL);
	vp_diff_format(comparison, top, text);
	fputs(text->str, stdout);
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
		VP_TRY(select_side(&c, side, (*arguments)[1 + side], err));

	VP_AUTO(vp_comparison_freep) struct vp_comparison *comparison = NULL;
	VP_TRY(vp_diff_read(c.selections, c.page, &comparison, err));
	if (c.page)
		VP_TRY(save_page(&c, comparison, err));
	if (!g_strcmp0(c.page, "-"))
		return 0;
	if (as_json)
		print_json(comparison);
	else
		print_tables(comparison, (unsigned)top);
	return 0;
}
