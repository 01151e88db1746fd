#include "host/base/files.h"
#include "host/base/loop.h"
#include "host/cli/screen.h"
#include "host/cli/top_view.h"
#include "host/cli/watch_options.h"
#include "host/recorder/recorder.h"
#include "host/recorder/saver.h"
#include "host/report/summary.h"

#include <poll.h>

#define KEEP (60 * VP_SECOND)
#define RING_SIZE (1ULL << 30)
#define FIRST_INTERVAL_ON_SCREEN (700 * VP_MS)
/* Names come at any time, so the screen is drawn more often than its figures change. */
#define DRAW_INTERVAL (500 * VP_MS)

struct top {
	struct vp_watch_options options;
	char *sort, *count_text;
	gboolean as_json;

	struct vp_order order;
	char *folder, *ring;
	struct vp_watch_setup setup;
	struct vp_recorder *recorder;
	struct vp_watch *watch; /* the recorder's */
	struct vp_view *view;	/* NULL without a screen */
	bool has_quit;
	struct vp_saver *saver;	   /* NULL unless a profile is being saved */
	unsigned count, intervals; /* a count of 0 has no end */
};

static void clear_top(struct top *t)
{
	vp_recorder_free(t->recorder);
	if (t->folder)
		vp_remove_tree(t->folder);
	vp_watch_options_clear(&t->options);
	g_strfreev(t->setup.perf_argv);
	g_free(t->sort);
	g_free(t->count_text);
	g_free(t->folder);
	g_free(t->ring);
}

static int parse_order(struct top *t, struct vp_error *err)
{
	t->order.counter = t->sort ? vp_counter_named(t->sort) : VP_COUNTER_VM_CPU;
	if (t->sort && !vp_counter_is_of_vm(t->order.counter) &&
	    g_ascii_strcasecmp(t->sort, "vm") != 0)
		return vp_usage_error(
			err,
			"--sort takes vm, cpu, guest, host, steal, polling, throttled, "
			"exits or another figure of virt-perf-counters(7), not '%s'",
			t->sort);
	return 0;
}

static int parse(struct top *t, char ***arguments, struct vp_error *err)
{
	const GOptionEntry options[] = {
		VP_TEXT("count", 'n', &t->count_text, "End after this many intervals", "N"),
		VP_FLAG("json", 0, &t->as_json, "Print a line of JSON for each interval"),
		VP_TEXT("sort", 0, &t->sort, "The column to sort by (cpu)", "COLUMN"),
		VP_WATCH_OPTIONS(&t->options, "The time that the figures cover (2)",
				 "Samples a second on each CPU (49)"),
		{ 0 },
	};
	VP_TRY(vp_parse_options(
		&(struct vp_syntax){
			NULL,
			"Shows where each VM's time goes, and which code it runs. Without "
			"a terminal it prints tables.",
			options, &t->options.guests, 0 },
		arguments, err));
	VP_TRY(vp_parse_count("--count", t->count_text, (struct vp_span){ 1, INT_MAX }, &t->count,
			      err));
	VP_TRY(parse_order(t, err));
	t->setup = (struct vp_watch_setup){ .frequency = 49, .interval = 2 * VP_SECOND };
	return vp_watch_options_apply(&t->options, &t->setup, err);
}

static int start(struct top *t, struct vp_error *err)
{
	VP_TRY(vp_ring_make_scratch_folder(&t->folder, err));
	t->ring = g_build_filename(t->folder, VP_RING, NULL);
	const struct vp_recorder_setup setup = { .ring = t->ring, .keep = KEEP, .size = RING_SIZE };
	VP_TRY(vp_recorder_start(&setup, &t->setup, &t->recorder, err));
	t->watch = vp_recorder_watch(t->recorder);
	return 0;
}

static bool goes_on(const struct top *t)
{
	return !vp_interrupted() && !t->has_quit && (!t->count || t->intervals < t->count);
}

static void print_interval(const struct top *t, const struct vp_interval *interval)
{
	if (t->as_json) {
		g_autoptr(json_object) rows = vp_summary_json(interval->times);
		puts(json_object_to_json_string_ext(rows, JSON_C_TO_STRING_PLAIN |
								  JSON_C_TO_STRING_NOSLASHESCAPE));
		return;
	}
	g_autoptr(GString) text = g_string_new(t->intervals > 1 ? "\n" : "");
	g_autoptr(GPtrArray) rows = vp_overview_rows(interval->times, t->order, "");
	vp_view_format_title(interval, text);
	vp_overview_format(t->watch, rows, t->order, 0, g_string_append_c(text, '\n'));
	if (rows->len)
		vp_summary_format_findings(interval->times, text);
	fputs(text->str, stdout);
}

static int print_all(struct top *t, struct vp_error *err)
{
	VP_TRY(start(t, err));
	while (goes_on(t)) {
		int has_interval = vp_watch_step(t->watch, VP_FOREVER, err);
		VP_TRY(has_interval);
		t->intervals += has_interval > 0;
		if (has_interval)
			print_interval(t, vp_watch_latest(t->watch));
		if (fflush(stdout) == 0)
			continue;
		clearerr(stdout);
		return errno == EPIPE ? 0 : vp_error_errno(err, "cannot write to standard output");
	}
	return 0;
}

static void finish_saving(struct top *t)
{
	g_autofree char *profile = NULL;
	struct vp_error why;
	if (vp_saver_finish(g_steal_pointer(&t->saver), &profile, &why) < 0)
		vp_complain("%s", why.message);
	else
		vp_note("wrote %s; see it with: perf report -i %s", profile, profile);
}

static void start_saving(struct top *t)
{
	struct vp_error why;
	if (t->saver || !vp_watch_latest(t->watch))
		return;
	if (vp_saver_start(t->folder, "", 0, &t->saver, &why) < 0)
		vp_complain("%s", why.message);
	else
		vp_note("saving the last %.0f s ...",
			(double)vp_recorder_kept(t->recorder) / VP_SECOND);
}

static int take_keys(void *top, uint64_t now, struct vp_error *err)
{
	(void)now, (void)err;
	struct top *t = top;
	for (int key; !t->has_quit && (key = vp_screen_key());) {
		enum vp_view_action action = vp_view_key(t->view, key);
		t->has_quit = action == VP_VIEW_QUIT;
		if (action == VP_VIEW_SAVE)
			start_saving(t);
	}
	/* A terminal that has gone is readable for ever, and gives no key. */
	t->has_quit |= poll(&(struct pollfd){ .fd = STDIN_FILENO }, 1, 0) > 0;
	return 1;
}

static int show_all(struct top *t, struct vp_error *err)
{
	t->setup.gives_stacks = true;
	t->setup.first_interval = MIN(t->setup.interval, FIRST_INTERVAL_ON_SCREEN);
	VP_TRY(start(t, err));
	t->view = vp_view_new(t->watch, t->order);
	VP_AUTO(vp_handler_freep) struct vp_handler *keys = vp_handler_new(take_keys, t);
	vp_handler_set_fd(keys, STDIN_FILENO);
	int r = 0;
	while (r >= 0 && goes_on(t)) {
		if (t->saver && vp_saver_has_ended(t->saver))
			finish_saving(t);
		vp_view_draw(t->view);
		r = vp_watch_step(t->watch, vp_now() + DRAW_INTERVAL, err);
		t->intervals += r > 0;
		/* ncurses reports a resize as a key, without any input. */
		take_keys(t, 0, NULL);
	}
	vp_view_free(t->view);
	return MIN(r, 0);
}

int vp_cmd_top(char ***arguments, struct vp_error *err)
{
	VP_AUTO(clear_top) struct top t = { 0 };
	VP_TRY(parse(&t, arguments, err));
	if (t.options.guests.dry_run)
		return vp_watch_print_access(&t.options, &t.setup, err);
	vp_catch_interrupts();
	bool has_screen = !t.as_json && vp_screen_open();
	int r = has_screen ? show_all(&t, err) : print_all(&t, err);
	if (has_screen)
		vp_screen_close();
	/* The last interval stays to be read. */
	if (has_screen && t.count && t.intervals == t.count) {
		t.intervals = 0;
		print_interval(&t, vp_watch_latest(t.watch));
	}
	vp_forget_interrupts();
	vp_recorder_free(g_steal_pointer(&t.recorder));
	if (t.saver)
		finish_saving(&t);
	return r;
}
