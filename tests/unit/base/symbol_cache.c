#include "host/base/symbol_cache.h"

#include "host/base/files.h"
#include "tests/unit/unit.h"

#include <stdio.h>
#include <utime.h>

#define ENTRY_SIZE (256 << 10)

static int enter_home(void **state)
{
	*state = g_dir_make_tmp(NULL, NULL);
	g_setenv("HOME", *state, TRUE);
	g_setenv("PERF", "/bin/false", TRUE);
	return chdir(*state);
}

static int leave_home(void **state)
{
	vp_remove_tree(*state);
	g_free(*state);
	return 0;
}

static void write_entry(const char *profile, const char *id)
{
	static const char zeros[ENTRY_SIZE];
	g_autofree char *path = g_build_filename(profile, ".debug/virt-perf", id, "elf", NULL);
	struct vp_error err;
	assert_int_equal(vp_save_file(path, zeros, sizeof(zeros), &err), 0);
}

static void use(const char *profile, const char *id)
{
	struct vp_error err;
	if (profile)
		write_entry(profile, id);
	VP_AUTO(vp_closep) int held = vp_symbol_cache_hold(".debug", id, profile, &err);
	assert_true(held >= 0);
	write_entry(".", id);
}

static void assert_entries(const char *expected)
{
	g_autoptr(GPtrArray) paths = vp_list_matching(".debug/virt-perf", "*");
	g_autoptr(GString) ids = g_string_new(NULL);
	VP_EACH(const char, path, paths)
		g_string_append_printf(ids, "%s%s", ids->len ? " " : "", strrchr(path, '/') + 1);
	assert_string_equal(ids->str, expected);
}

static void an_entry_goes_with_its_last_user(void **state)
{
	use("first", "aaa");
	use("first", "bbb");
	use("second", "bbb");
	assert_int_equal(rename("second", "renamed"), 0);
	vp_symbol_cache_release("first");
	assert_entries("bbb");
	vp_symbol_cache_release("renamed");
	assert_entries("");
}

static void what_may_be_the_only_copy_stays(void **state)
{
	write_entry(".", "aaa");
	use("profile", "aaa");
	use("profile", "bbb");
	use(NULL, "bbb");
	use("source", "ccc");
	vp_symbol_cache_share("source", NULL);
	vp_symbol_cache_release("profile");
	vp_symbol_cache_release("source");
	vp_symbol_cache_trim(".debug", 0);
	assert_entries("aaa bbb ccc");
}

static void a_full_cache_drops_what_was_used_longest_ago(void **state)
{
	use("profile", "aaa");
	use("profile", "bbb");
	use("profile", "ccc");
	assert_int_equal(utime(".debug/virt-perf/bbb", &(struct utimbuf){ 1, 1 }), 0);
	vp_symbol_cache_trim(".debug", vp_tree_size(".debug/virt-perf/aaa") * 5 / 2);
	assert_entries("aaa ccc");
}

static void nothing_goes_while_another_run_writes(void **state)
{
	struct vp_error err;
	use("profile", "aaa");
	VP_AUTO(vp_closep) int held = vp_symbol_cache_hold(".debug", "aaa", "profile", &err);
	assert_true(held >= 0);
	vp_symbol_cache_release("profile");
	vp_symbol_cache_trim(".debug", 0);
	assert_entries("aaa");
}

RUN_TESTS(cmocka_unit_test_setup_teardown(an_entry_goes_with_its_last_user, enter_home, leave_home),
	  cmocka_unit_test_setup_teardown(what_may_be_the_only_copy_stays, enter_home, leave_home),
	  cmocka_unit_test_setup_teardown(a_full_cache_drops_what_was_used_longest_ago, enter_home,
					  leave_home),
	  cmocka_unit_test_setup_teardown(nothing_goes_while_another_run_writes, enter_home,
					  leave_home))
