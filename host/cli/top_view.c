#include "host/cli/top_view.h"

#include "host/cli/screen.h"
#include "host/report/counters.h"
#include "host/report/verdicts.h"

#define FINDINGS_SHOWN 3
#define MAX_FILTER 64

static const char help[] =
	"Up, Down, PgUp, PgDn  choose a VM, or scroll its lists\n"
	"Enter                 open the VM: its verdict, vCPUs, processes and functions\n"
	"d                     in a VM, show its devices and memory, and what was not examined\n"
	"Esc                   go back, or clear the filter\n"
	"Left, Right           sort by the column before or after\n"
	"r                     reverse the order\n"
	"/                     show only the VMs whose names hold some text\n"
	"p                     pause the screen; the recording goes on\n"
	"s                     save the last minute as a profile, in this directory\n"
	"q                     quit\n"
	"\n"
	"BEHIND     Who explains most of the steal.\n"
	"NAMES      What has names in the guest; - if --all or --vm did not choose it.\n";

struct vp_view {
	struct vp_watch *watch;
	struct vp_order order;
	GString *filter;
	bool is_typing, shows_help, is_open, shows_devices;
	uint32_t chosen; /* the pid of a VM, or 0 for whichever is first */
	int first_row, scroll, page;

	/* The verdicts of the interval that was last drawn. */
	struct vp_interval *judged;
	GPtrArray *verdicts;

	/* While it is paused. */
	struct vp_interval *frozen;
	struct vp_stack_tree *frozen_stacks;
};

struct vp_view *vp_view_new(struct vp_watch *watch, struct vp_order order)
{
	const struct vp_view view = { .watch = watch, .order = order, .filter = g_string_new("") };
	return g_memdup2(&view, sizeof(view));
}

static void resume(struct vp_view *v)
{
	g_clear_pointer(&v->frozen, vp_interval_unref);
	g_clear_pointer(&v->frozen_stacks, vp_stack_tree_free);
}

void vp_view_free(struct vp_view *v)
{
	resume(v);
	g_clear_pointer(&v->verdicts, g_ptr_array_unref);
	vp_interval_unref(v->judged);
	g_string_free(v->filter, TRUE);
	g_free(v);
}

static const struct vp_interval *shown_interval(const struct vp_view *v)
{
	return v->frozen ? v->frozen : vp_watch_latest(v->watch);
}

/* The guests' past is soon forgotten, so every VM that may yet be opened is named now. */
static void toggle_pause(struct vp_view *v)
{
	if (v->frozen || !shown_interval(v)) {
		resume(v);
		return;
	}
	v->frozen = vp_interval_ref(vp_watch_latest(v->watch));
	v->frozen_stacks =
		vp_watch_stacks(v->watch, vp_watch_named(v->watch, v->is_open ? v->chosen : 0), 0);
}

static GPtrArray *rows_of(const struct vp_view *v)
{
	const struct vp_interval *interval = shown_interval(v);
	return interval ? vp_overview_rows(interval->times, v->order, v->filter->str)
			: g_ptr_array_new();
}

static int chosen_row(const struct vp_view *v, const GPtrArray *rows)
{
	for (guint i = 0; i < rows->len; i++)
		if (((const struct vp_vm_times *)rows->pdata[i])->vm->pid == v->chosen)
			return (int)i;
	return 0;
}

/* The choice stays with its VM when the order changes. Returns false if there is no VM. */
static bool move_by(struct vp_view *v, int steps)
{
	if (v->is_open) {
		v->scroll = MAX(v->scroll + steps, 0);
		return true;
	}
	g_autoptr(GPtrArray) rows = rows_of(v);
	int row = CLAMP(chosen_row(v, rows) + steps, 0, (int)rows->len - 1);
	if (rows->len)
		v->chosen = ((const struct vp_vm_times *)rows->pdata[row])->vm->pid;
	return rows->len;
}

static void sort_by_next(struct vp_view *v, unsigned step)
{
	do
		v->order.counter = (v->order.counter + step) % VP_COUNTERS;
	while (v->order.counter && !vp_counter_rows[v->order.counter].top_heading);
	v->order.is_reversed = false;
}

static void type(struct vp_view *v, int key)
{
	GString *filter = v->filter;
	const char *last = g_utf8_find_prev_char(filter->str, filter->str + filter->len);
	if (key == VP_KEY_ESCAPE)
		g_string_truncate(filter, 0);
	else if (key == VP_KEY_BACKSPACE)
		g_string_truncate(filter, last ? (size_t)(last - filter->str) : 0);
	else if (key >= ' ' && key <= UINT8_MAX && filter->len < MAX_FILTER)
		g_string_append_c(filter, (char)key);
	v->is_typing = key != VP_KEY_ESCAPE && key != VP_KEY_ENTER;
}

static void on_key_of_table(struct vp_view *v, int key)
{
	if (key == VP_KEY_ENTER) {
		v->is_open = move_by(v, 0);
		v->scroll = 0;
	} else if (key == VP_KEY_RIGHT || key == '>') {
		sort_by_next(v, 1);
	} else if (key == VP_KEY_LEFT || key == '<') {
		sort_by_next(v, VP_COUNTERS - 1);
	} else if (key == 'r') {
		v->order.is_reversed = !v->order.is_reversed;
	} else if (key == '/' || key == VP_KEY_ESCAPE) {
		g_string_truncate(v->filter, 0);
		v->is_typing = key == '/';
	}
}

static int steps_of(const struct vp_view *v, int key)
{
	switch (key) {
	case VP_KEY_UP:
	case 'k':
		return -1;
	case VP_KEY_DOWN:
	case 'j':
		return 1;
	case VP_KEY_PAGE_UP:
		return -v->page;
	case VP_KEY_PAGE_DOWN:
		return v->page;
	case VP_KEY_HOME:
		return -INT16_MAX;
	case VP_KEY_END:
		return INT16_MAX;
	default:
		return 0;
	}
}

enum vp_view_action vp_view_key(struct vp_view *v, int key)
{
	if (key == VP_KEY_RESIZE)
		return VP_VIEW_GO_ON;
	if (v->is_typing)
		type(v, key);
	else if (v->shows_help)
		v->shows_help = false;
	else if (key == 'q' || key == 's')
		return key == 'q' ? VP_VIEW_QUIT : VP_VIEW_SAVE;
	else if (key == 'h' || key == '?' || key == VP_KEY_HELP)
		v->shows_help = true;
	else if (key == 'p' || key == ' ')
		toggle_pause(v);
	else if (steps_of(v, key))
		move_by(v, steps_of(v, key));
	else if (v->is_open && key == 'd')
		v->shows_devices = !v->shows_devices;
	else if (v->is_open)
		v->is_open = key != VP_KEY_ESCAPE && key != VP_KEY_BACKSPACE && key != VP_KEY_LEFT;
	else
		on_key_of_table(v, key);
	return VP_VIEW_GO_ON;
}

void vp_view_format_title(const struct vp_interval *interval, GString *out)
{
	g_autoptr(GDateTime) end =
		g_date_time_new_from_unix_local((gint64)(interval->real_until / VP_SECOND));
	g_autofree char *clock = g_date_time_format(end, "%H:%M:%S");
	guint vms = interval->times->vms->len;
	g_string_append_printf(out, "%s, %u VM%s, the last %.1f s", clock, vms, vms == 1 ? "" : "s",
			       (double)interval->times->window_ns / VP_SECOND);
	if (interval->times->accounting->lost_records)
		g_string_append(out, ", with lost samples");
}

static void draw_title(const struct vp_view *v, struct vp_box *box)
{
	g_autoptr(GString) title =
		g_string_new(v->frozen ? "virt-perf top (PAUSED): " : "virt-perf top: ");
	if (shown_interval(v))
		vp_view_format_title(shown_interval(v), title);
	else
		g_string_append(title, vp_fleet_is_known(vp_watch_fleet(v->watch))
					       ? "taking the first samples ..."
					       : "looking for VMs ...");
	if (shown_interval(v) && !v->is_open)
		g_string_append_printf(title, ", sorted by %s%s",
				       vp_overview_heading(v->order.counter),
				       v->order.is_reversed ? " in reverse" : "");
	vp_screen_put(box, VP_STYLE_TITLE, title->str);
}

static struct vp_box take_bottom(struct vp_box *box, int lines)
{
	lines = CLAMP(lines, 0, box->height);
	box->height -= lines;
	return (struct vp_box){ box->top + box->height, box->left, lines, box->width };
}

/* A wrapped line is seldom full. */
static int lines_for(const struct vp_box *box, const char *text)
{
	return (int)strlen(text) / MAX(box->width * 7 / 8, 1) + 1;
}

static void draw_footer(const struct vp_view *v, struct vp_box *box)
{
	struct vp_box line = take_bottom(box, 1);
	g_autofree char *filter = vp_printable(v->filter->str, MAX_FILTER);
	g_autofree char *keys =
		v->is_typing	? g_strdup_printf("Filter: %s_", filter)
		: v->shows_help ? g_strdup("Any key goes back")
		: v->is_open
			? g_strdup("Esc back  Up/Down scroll  d devices  p pause  s save  h help  "
				   "q quit")
			: g_strdup_printf("Enter open  Left/Right sort  / filter%s%s  p pause  "
					  "s save  h help  q quit",
					  filter[0] ? ": " : "", filter);
	vp_screen_put(&line, VP_STYLE_CHOSEN, keys);
	g_autofree char *message = vp_screen_message();
	if (!message)
		return;
	struct vp_box above = take_bottom(box, MIN(lines_for(box, message), 3));
	vp_screen_wrap(&above, VP_STYLE_ALERT, message);
}

/* A paused interval is judged only once, since its counters' series go on and are pruned. */
static const GPtrArray *verdicts_of(struct vp_view *v)
{
	struct vp_interval *interval = (struct vp_interval *)shown_interval(v);
	if (interval != v->judged) {
		g_clear_pointer(&v->verdicts, g_ptr_array_unref);
		vp_interval_unref(v->judged);
		v->judged = vp_interval_ref(interval);
		v->verdicts = vp_verdicts(interval->times);
	}
	return v->verdicts;
}

static void wrap_lines(struct vp_box *box, enum vp_style style, GString *text)
{
	g_auto(GStrv) lines = g_strsplit(text->str, "\n", -1);
	for (char **line = lines; *line && **line; line++)
		vp_screen_wrap(box, style, *line);
	g_string_truncate(text, 0);
}

static void draw_table(struct vp_view *v, struct vp_box *box)
{
	const struct vp_times *times = shown_interval(v)->times;
	g_autoptr(GPtrArray) rows = rows_of(v);
	g_autoptr(GString) text = g_string_new(NULL);
	vp_overview_format(v->watch, rows, v->order, (unsigned)box->width, text);
	const char *line = vp_screen_put(box, VP_STYLE_HEADING, text->str);
	int chosen = chosen_row(v, rows);
	v->page = MAX(box->height, 1);
	v->first_row = MIN(v->first_row, MAX((int)rows->len - v->page, 0));
	v->first_row = CLAMP(v->first_row, chosen - v->page + 1, chosen);
	for (int row = 0; row < (int)rows->len; row++)
		line = vp_screen_put(row < v->first_row ? &(struct vp_box){ 0 } : box,
				     row == chosen ? VP_STYLE_CHOSEN : VP_STYLE_PLAIN, line);
	if (!rows->len)
		vp_screen_put(box, VP_STYLE_PLAIN,
			      times->vms->len ? "No VM's name holds the filter's text."
					      : "No VM is running.");
	vp_screen_put(box, VP_STYLE_PLAIN, "");
	vp_verdicts_format_findings(verdicts_of(v), FINDINGS_SHOWN, g_string_truncate(text, 0));
	wrap_lines(box, VP_STYLE_ALERT, text);
}

static int count_rows(const GString *list)
{
	int lines = 0;
	for (const char *at = list->str; (at = strchr(at, '\n')); at++)
		lines++;
	return lines - 1;
}

/* The first line is the heading, which stays. */
static void draw_list(struct vp_box box, const GString *list, int scroll)
{
	const char *line = vp_screen_put(&box, VP_STYLE_HEADING, list->str);
	scroll = MIN(scroll, count_rows(list) - box.height);
	for (int row = 0; line[0]; row++)
		line = vp_screen_put(row < scroll ? &(struct vp_box){ 0 } : &box, VP_STYLE_PLAIN,
				     line);
}

/* Returns how far they can be scrolled. */
static int draw_side_by_side(struct vp_box box, const GString *left, const GString *right,
			     int scroll)
{
	int half = box.width / 2;
	draw_list((struct vp_box){ box.top, 0, box.height, half - 1 }, left, scroll);
	draw_list((struct vp_box){ box.top, half + 1, box.height, box.width - half - 1 }, right,
		  scroll);
	return MAX(count_rows(left), count_rows(right)) - (box.height - 1);
}

static void draw_lists(struct vp_view *v, struct vp_box box, const struct vp_vm_times *vm)
{
	VP_AUTO(vp_stack_tree_freep)
	struct vp_stack_tree *fresh =
		v->frozen
			? NULL
			: vp_watch_stacks(v->watch, vp_watch_named(v->watch, v->chosen), v->chosen);
	g_autoptr(GString) vcpus = g_string_new(NULL);
	vp_overview_format_vcpus(v->watch, vm, vcpus);
	GString *lists[VP_HOT_LISTS];
	for (enum vp_hot_list list = 0; list < VP_HOT_LISTS; list++)
		vp_overview_format_hot(fresh ? fresh : v->frozen_stacks, vm, list,
				       lists[list] = g_string_new(NULL));
	int upper = MIN(MAX(count_rows(vcpus), count_rows(lists[VP_HOT_PROCESSES])) + 1,
			box.height * 2 / 5);
	struct vp_box lower = take_bottom(&box, box.height - upper - 1);
	take_bottom(&box, 1);
	int above = draw_side_by_side(box, vcpus, lists[VP_HOT_PROCESSES], v->scroll);
	int below =
		draw_side_by_side(lower, lists[VP_HOT_IN_GUEST], lists[VP_HOT_ON_HOST], v->scroll);
	v->scroll = CLAMP(v->scroll, 0, MAX(MAX(above, below), 0));
	v->page = MAX(lower.height - 1, 1);
	for (enum vp_hot_list list = 0; list < VP_HOT_LISTS; list++)
		g_string_free(lists[list], TRUE);
}

static const char *why_no_names(const struct vp_view *v)
{
	const struct vp_guest *guest = vp_watch_guest(v->watch, v->chosen);
	enum vp_names names = vp_watch_names(v->watch, v->chosen);
	if (names == VP_NAMES_NOT_ASKED)
		return "Its code has no names, since it was not chosen. Start top with --all or "
		       "--vm NAME.";
	if (names == VP_NAMES_COMING)
		return "Its names are on their way.";
	return guest && names != VP_NAMES_ALL ? vp_guest_problem(guest) : NULL;
}

static void draw_verdict(struct vp_view *v, struct vp_box *box, const struct vp_vm_times *vm)
{
	const GPtrArray *all = verdicts_of(v);
	g_autoptr(GPtrArray) own = g_ptr_array_new();
	g_autoptr(GString) text = g_string_new(NULL);
	VP_EACH(struct vp_verdict, verdict, all)
		if (verdict->vm == vm) {
			g_ptr_array_add(own, verdict);
			vp_verdict_format_time(verdict, text);
		}
	wrap_lines(box, VP_STYLE_PLAIN, text);
	vp_verdicts_format_findings(own, FINDINGS_SHOWN, text);
	wrap_lines(box, VP_STYLE_ALERT, text);
	/* The reasons can fill a small screen, so they are on the page of devices. */
	if (v->shows_devices)
		vp_verdicts_format_unexamined(own, text);
	else if (own->len)
		vp_verdict_format_gaps(own->pdata[0], text);
	wrap_lines(box, VP_STYLE_PLAIN, text);
}

/* Draws the tables of the VM's instances in those areas, from line `scroll` on. Returns how many
 * lines they have. */
static int draw_counters(struct vp_box *box, const GPtrArray *vm, enum vp_area first,
			 enum vp_area last, int scroll)
{
	int lines = 0;
	g_autoptr(GString) table = g_string_new(NULL);
	for (enum vp_area area = first; area <= last; area++)
		for (enum vp_scope scope = area == VP_AREA_CPU; scope < VP_SCOPES; scope++) {
			if (!vp_counters_format(vm, scope, area, false,
						g_string_truncate(table, 0)))
				continue;
			for (const char *line = g_string_append_c(table, '\n')->str; line[0];)
				line = vp_screen_put(lines++ < scroll ? &(struct vp_box){ 0 } : box,
						     line == table->str ? VP_STYLE_HEADING
									: VP_STYLE_PLAIN,
						     line);
		}
	return lines;
}

static void draw_details(struct vp_view *v, struct vp_box *box, const GPtrArray *vm)
{
	struct vp_box nowhere = { 0 };
	if (v->shows_devices) {
		int lines = draw_counters(&nowhere, vm, VP_AREA_CPU, VP_AREAS - 1, 0);
		v->page = MAX(box->height, 1);
		v->scroll = CLAMP(v->scroll, 0, MAX(lines - box->height, 0));
		draw_counters(box, vm, VP_AREA_CPU, VP_AREAS - 1, v->scroll);
		return;
	}
	/* Its disks and interfaces come first if they leave room for the lists. */
	if (draw_counters(&nowhere, vm, VP_AREA_DISK, VP_AREA_NETWORK, 0) <= box->height * 2 / 5)
		draw_counters(box, vm, VP_AREA_DISK, VP_AREA_NETWORK, 0);
	draw_lists(v, *box, vm->pdata[0]);
}

static void draw_help(struct vp_box *box)
{
	g_autoptr(GString) text = g_string_new(help);
	VP_EACH_COUNTER(counter)
	if (vp_counter_rows[counter].top_heading)
		g_string_append_printf(text, "%-10s %s\n", vp_counter_rows[counter].top_heading,
				       vp_counter_rows[counter].help);
	for (const char *line = text->str; line[0];)
		line = vp_screen_put(box, VP_STYLE_PLAIN, line);
}

static void draw_vm(struct vp_view *v, struct vp_box *box)
{
	const struct vp_times *times = shown_interval(v)->times;
	const struct vp_vm_times *vm = vp_times_find(times, v->chosen);
	if (!vm) {
		vp_screen_put(box, VP_STYLE_PLAIN,
			      "This VM has stopped, or has moved to another host.");
		return;
	}
	g_autoptr(GPtrArray) row = g_ptr_array_new();
	g_ptr_array_add(row, (void *)vm);
	g_autoptr(GString) text = g_string_new(NULL);
	vp_overview_format(v->watch, row, v->order, (unsigned)box->width, text);
	vp_screen_put(box, VP_STYLE_PLAIN, vp_screen_put(box, VP_STYLE_HEADING, text->str));
	draw_verdict(v, box, vm);
	if (why_no_names(v))
		vp_screen_wrap(box, VP_STYLE_PLAIN, why_no_names(v));
	vp_screen_put(box, VP_STYLE_PLAIN, "");
	draw_details(v, box, row);
}

void vp_view_draw(struct vp_view *v)
{
	struct vp_box box = vp_screen_begin();
	draw_title(v, &box);
	draw_footer(v, &box);
	vp_screen_put(&box, VP_STYLE_PLAIN, "");
	if (v->shows_help)
		draw_help(&box);
	else if (shown_interval(v))
		(v->is_open ? draw_vm : draw_table)(v, &box);
	vp_screen_end();
}
