#include "host/profile/exit_table.h"

#include "host/base/files.h"
#include "host/report/exits.h"
#include "tests/unit/unit.h"

static void keep_text(const struct vp_diagnostic *d, void *said)
{
	g_string_append(said, d->text);
}

static void the_profilers_exits_and_gaps_are_shown(void **state)
{
	g_autofree char *directory = g_dir_make_tmp(NULL, NULL);
	g_autoptr(GString) text = g_string_new(NULL);
	struct vp_exit_table *table = vp_exit_table_new();
	struct vp_exit_key key = { .vm = "web", .reason = "nmi" };
	struct vp_error err;
	vp_exit_row_add_time(vp_exit_table_count(table, &key), 2000);
	vp_exit_row_add_gap(vp_exit_table_count(table, &key));
	key.by_profiler = true;
	vp_exit_row_add_time(vp_exit_table_count(table, &key), 1000);
	vp_exit_table_set_lost(table, 40);
	assert_int_equal(vp_exit_table_save(table, directory, &err), 0);
	vp_diagnostic_set_handler(keep_text, text);
	assert_int_equal(vp_exits_format(directory, 0, text, &err), 0);
	vp_diagnostic_set_handler(NULL, NULL);
	assert_true(g_regex_match_simple("lost 40 records.* 1 have no time.*nmi +2 +2.0 us +2.0 us"
					 ".*nmi\\* +1 +1.0 us.*profiler's own",
					 text->str, G_REGEX_DOTALL, 0));
	vp_exit_table_free(table);
	vp_remove_tree(directory);
}

RUN_TESTS(cmocka_unit_test(the_profilers_exits_and_gaps_are_shown))
