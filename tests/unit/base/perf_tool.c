#include "host/base/perf_tool.h"

#include "host/base/files.h"
#include "tests/unit/unit.h"

static void releases_compare_by_number(void **state)
{
	assert_true(vp_perf_release_of("6.12.9") > vp_perf_release_of("6.2.16"));
	assert_true(vp_perf_release_of("5.15.0-91-generic") < VP_PERF_RELEASE(6, 0));
	assert_int_equal(vp_perf_release_of("7.0.rc3.g1234"), VP_PERF_RELEASE(7, 0));
	assert_int_equal(vp_perf_release_of(""), 0);
}

static void a_mediated_pmu_shows_in_kvms_parameters(void **state)
{
	g_autofree char *modules = g_dir_make_tmp(NULL, NULL);
	g_autofree char *path =
		g_build_filename(modules, "kvm_amd/parameters/enable_mediated_pmu", NULL);
	struct vp_error err;
	assert_false(vp_pmu_is_mediated(modules));
	assert_int_equal(vp_save_file(path, "N\n", 2, &err), 0);
	assert_false(vp_pmu_is_mediated(modules));
	assert_int_equal(vp_save_file(path, "Y\n", 2, &err), 0);
	assert_true(vp_pmu_is_mediated(modules));
	vp_remove_tree(modules);
}

RUN_TESTS(cmocka_unit_test(releases_compare_by_number),
	  cmocka_unit_test(a_mediated_pmu_shows_in_kvms_parameters))
