#include "host/base/isolation.h"

#include "host/base/files.h"
#include "tests/unit/unit.h"

#define CPUS "devices/system/cpu/"

/* `files` are pairs of a path and its text, and end with NULL. */
static struct vp_isolation read_made_up(const char *const *files)
{
	g_autofree char *sys = g_dir_make_tmp(NULL, NULL);
	struct vp_error err;
	for (; *files; files += 2) {
		g_autofree char *path = g_build_filename(sys, files[0], NULL);
		assert_int_equal(vp_save_file(path, files[1], strlen(files[1]), &err), 0);
	}
	struct vp_isolation isolation = vp_isolation_read(sys);
	vp_remove_tree(sys);
	return isolation;
}

static void an_ordinary_host_has_no_isolated_cpus(void **state)
{
	VP_AUTO(vp_isolation_clear)
	struct vp_isolation host =
		read_made_up((const char *[]){ CPUS "online", "0-63\n", CPUS "isolated", "\n",
					       CPUS "nohz_full", "          (null)\n", NULL });
	assert_null(host.isolated);
	assert_null(host.housekeeping);
	assert_false(host.is_tickless);
}

static void every_way_to_isolate_a_cpu_counts(void **state)
{
	VP_AUTO(vp_isolation_clear)
	struct vp_isolation host = read_made_up(
		(const char *[]){ CPUS "online", "0-9,12-15\n", CPUS "isolated", "2-3,8-11\n",
				  CPUS "nohz_full", "3-4,15\n", "fs/cgroup/cpuset.cpus.isolated",
				  "6\n", CPUS "cpu0/cpufreq/cpuinfo_max_freq", "2100000\n", NULL });
	assert_string_equal(host.isolated, "2-4,6,8-9,15");
	assert_string_equal(host.housekeeping, "0-1,5,7,12-14");
	assert_true(host.is_tickless);
	assert_int_equal(host.cpu_hz, 2100000000);
}

static void isolated_cpus_that_are_offline_need_no_list(void **state)
{
	VP_AUTO(vp_isolation_clear)
	struct vp_isolation host = read_made_up(
		(const char *[]){ CPUS "online", "0-3\n", CPUS "isolated", "4-99999\n", NULL });
	assert_null(host.housekeeping);
}

RUN_TESTS(cmocka_unit_test(an_ordinary_host_has_no_isolated_cpus),
	  cmocka_unit_test(every_way_to_isolate_a_cpu_counts),
	  cmocka_unit_test(isolated_cpus_that_are_offline_need_no_list))
