#include "host/base/diagnostic.h"

#include "tests/unit/unit.h"

#define THREADS 4
#define STEPS 1000

static void keep(const struct vp_diagnostic *d, void *log)
{
	g_string_append_printf(log, "%d|%s|%s|%" PRIu64 "/%" PRIu64 "\n", d->kind,
			       d->subject ? d->subject : "-", d->text, d->done, d->total);
}

static void a_diagnostic_keeps_its_kind_and_vm(void **state)
{
	g_autoptr(GString) log = g_string_new(NULL);
	vp_diagnostic_set_handler(keep, log);
	vp_warn_vm("db", "lost %d records", 3);
	vp_note("done");
	vp_progress("web", "fetching", 1, 2, "files");
	vp_progress_done("web");
	vp_diagnostic_set_handler(NULL, NULL);
	vp_warn("nobody listens");
	assert_string_equal(log->str, "1|db|lost 3 records|0/0\n2|-|done|0/0\n"
				      "4|web|fetching|1/2\n5|web||0/0\n");
}

static void a_guests_text_cannot_steer_the_terminal(void **state)
{
	g_autoptr(GString) log = g_string_new(NULL);
	vp_diagnostic_set_handler(keep, log);
	vp_diagnose(VP_DIAGNOSTIC_NOTE, "a\033[2J", "%s", "b\033]0;c\r");
	vp_diagnostic_set_handler(NULL, NULL);
	assert_non_null(strstr(log->str, "[2J"));
	assert_null(strpbrk(log->str, "\033\r"));
}

static void *report_steps(void *unused)
{
	for (unsigned i = 0; i < STEPS; i++)
		vp_progress("v", "p", 1, 1, NULL);
	return unused;
}

static void a_handler_needs_no_lock_of_its_own(void **state)
{
	g_autoptr(GString) log = g_string_new(NULL);
	vp_diagnostic_set_handler(keep, log);
	GThread *threads[THREADS];
	for (size_t i = 0; i < THREADS; i++)
		threads[i] = g_thread_new(NULL, report_steps, NULL);
	for (size_t i = 0; i < THREADS; i++)
		g_thread_join(threads[i]);
	vp_diagnostic_set_handler(NULL, NULL);
	assert_int_equal(log->len, strlen("4|v|p|1/1\n") * THREADS * STEPS);
}

RUN_TESTS(cmocka_unit_test(a_diagnostic_keeps_its_kind_and_vm),
	  cmocka_unit_test(a_guests_text_cannot_steer_the_terminal),
	  cmocka_unit_test(a_handler_needs_no_lock_of_its_own))
