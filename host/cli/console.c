#include "host/cli/console.h"

#include <signal.h>
#include <sys/ioctl.h>

#define PREFIX "virt-perf: "
/* Times are in microseconds, as GLib's are. A phase shorter than a moment is never shown. */
#define MOMENT (500 * G_TIME_SPAN_MILLISECOND)
#define TICK (200 * G_TIME_SPAN_MILLISECOND)
#define PLAIN_INTERVAL (3 * G_TIME_SPAN_SECOND)

/* The phase that one subject is in. */
struct activity {
	char *subject, *phase, *unit;
	uint64_t done, total;
	gint64 began, due;
};

static struct {
	GMutex lock;
	GCond changed;
	GThread *ticker; /* shows progress also while the thread that reported it is blocked */
	GPtrArray *activities;
	enum vp_verbosity verbosity;
	bool is_terminal, line_is_drawn, ticker_ends;
} console = { .verbosity = VP_NORMAL };

static void free_activity(void *pointer)
{
	struct activity *activity = pointer;
	g_free(activity->subject);
	g_free(activity->phase);
	g_free(activity->unit);
	g_free(activity);
}

static void describe(const struct activity *a, gint64 now, GString *line)
{
	g_string_append_printf(line, "%s%s%s", a->subject ? a->subject : "", a->subject ? ": " : "",
			       a->phase);
	if (!g_strcmp0(a->unit, VP_UNIT_BYTES)) {
		g_string_append_printf(line, ", %.1f", (double)a->done / 1e6);
		if (a->total)
			g_string_append_printf(line, " of %.1f", (double)a->total / 1e6);
		g_string_append(line, " MB");
	} else if (a->unit) {
		g_string_append_printf(line, ", %" PRIu64, a->done);
		if (a->total)
			g_string_append_printf(line, " of %" PRIu64, a->total);
		g_string_append_printf(line, " %s", a->unit);
	}
	if (now - a->began >= G_TIME_SPAN_SECOND)
		g_string_append_printf(line, " (%d s)",
				       (int)((now - a->began) / G_TIME_SPAN_SECOND));
}

static void erase_line(void)
{
	if (console.line_is_drawn)
		fputs("\r\033[K", stderr);
	console.line_is_drawn = false;
}

/* A line that wraps could not be rewritten, so it is cut to the terminal's width. */
static void draw_line(gint64 now)
{
	g_autoptr(GString) line = g_string_new(NULL);
	VP_EACH(const struct activity, activity, console.activities) {
		if (now < activity->due)
			continue;
		g_string_append(line, line->len ? "; " : PREFIX);
		describe(activity, now, line);
	}
	if (!line->len)
		return;
	struct winsize size = { 0 };
	long width = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
	g_autofree char *shown =
		g_utf8_substring(line->str, 0, MIN(width - 1, g_utf8_strlen(line->str, -1)));
	fprintf(stderr, "\r%s\033[K", shown);
	console.line_is_drawn = true;
}

static void print_due_lines(gint64 now)
{
	VP_EACH(struct activity, activity, console.activities) {
		if (now < activity->due)
			continue;
		g_autoptr(GString) line = g_string_new(PREFIX);
		describe(activity, now, line);
		fprintf(stderr, "%s ...\n", line->str);
		activity->due = now + PLAIN_INTERVAL;
	}
}

static void *tick(void *unused)
{
	/* An interrupt has to reach the thread whose read it is meant to end. */
	sigset_t all;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	g_mutex_lock(&console.lock);
	while (!console.ticker_ends) {
		gint64 now = g_get_monotonic_time();
		if (console.is_terminal)
			draw_line(now);
		else
			print_due_lines(now);
		if (console.activities->len)
			g_cond_wait_until(&console.changed, &console.lock, now + TICK);
		else
			g_cond_wait(&console.changed, &console.lock);
	}
	g_mutex_unlock(&console.lock);
	return unused;
}

static struct activity *activity_of(const char *subject)
{
	VP_EACH(struct activity, activity, console.activities)
		if (!g_strcmp0(activity->subject, subject))
			return activity;
	return NULL;
}

static void update_activity(const struct vp_diagnostic *progress)
{
	struct activity *activity = activity_of(progress->subject);
	if (!activity) {
		activity = g_new0(struct activity, 1);
		activity->subject = g_strdup(progress->subject);
		g_ptr_array_add(console.activities, activity);
		g_cond_signal(&console.changed);
	}
	if (g_strcmp0(activity->phase, progress->text) != 0) {
		bool is_first = !activity->phase;
		g_free(activity->phase);
		activity->phase = g_strdup(progress->text);
		activity->began = g_get_monotonic_time();
		/* On a terminal, a subject that is on the line stays there. */
		if (is_first || !console.is_terminal)
			activity->due = activity->began + MOMENT;
	}
	g_free(activity->unit);
	activity->unit = g_strdup(progress->unit);
	activity->done = progress->done;
	activity->total = progress->total;
	if (!console.ticker && !console.ticker_ends)
		console.ticker = g_thread_new("progress", tick, NULL);
}

static enum vp_verbosity needed_for(enum vp_diagnostic_kind kind)
{
	if (kind == VP_DIAGNOSTIC_ERROR)
		return VP_QUIET;
	return kind == VP_DIAGNOSTIC_DETAIL ? VP_VERBOSE : VP_NORMAL;
}

static void handle(const struct vp_diagnostic *d, void *unused)
{
	(void)unused;
	g_mutex_lock(&console.lock);
	bool is_wanted = needed_for(d->kind) <= console.verbosity;
	if (d->kind == VP_DIAGNOSTIC_PROGRESS_END) {
		if (g_ptr_array_remove(console.activities, activity_of(d->subject)))
			erase_line();
	} else if (is_wanted && d->kind == VP_DIAGNOSTIC_PROGRESS) {
		update_activity(d);
	} else if (is_wanted) {
		erase_line();
		fprintf(stderr, PREFIX "%s%s%s%s\n",
			d->kind == VP_DIAGNOSTIC_WARNING ? "warning: " : "",
			d->subject ? d->subject : "", d->subject ? ": " : "", d->text);
	}
	g_mutex_unlock(&console.lock);
}

void vp_console_open(void)
{
	if (!console.activities)
		console.activities = g_ptr_array_new_with_free_func(free_activity);
	console.is_terminal = isatty(STDERR_FILENO) && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
	vp_diagnostic_set_handler(handle, NULL);
}

void vp_console_end_progress(void)
{
	g_mutex_lock(&console.lock);
	console.ticker_ends = true;
	g_cond_signal(&console.changed);
	GThread *ticker = g_steal_pointer(&console.ticker);
	erase_line();
	g_mutex_unlock(&console.lock);
	if (ticker)
		g_thread_join(ticker);
}

void vp_set_verbosity(enum vp_verbosity level)
{
	g_mutex_lock(&console.lock);
	console.verbosity = level;
	g_mutex_unlock(&console.lock);
}

enum vp_verbosity vp_verbosity(void)
{
	return console.verbosity;
}

void vp_json_print(json_object *json)
{
	puts(json_object_to_json_string_ext(json, JSON_C_TO_STRING_PRETTY |
							  JSON_C_TO_STRING_SPACED |
							  JSON_C_TO_STRING_NOSLASHESCAPE));
}

void vp_table_print(const struct vp_table *table, FILE *to)
{
	g_autoptr(GString) text = g_string_new(NULL);
	vp_table_format(table, text);
	fputs(text->str, to);
}
