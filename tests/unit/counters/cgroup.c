#include "host/counters/cgroup.h"

#include "host/base/files.h"
#include "tests/unit/unit.h"

/* Returns the throttled time of the threads 8 and 9 among those files, or -1 if it is unknown. */
static int64_t throttled_among(const char *const files[][2], size_t count)
{
	g_autofree char *root = g_dir_make_tmp(NULL, NULL);
	for (size_t i = 0; i < count; i++) {
		g_autofree char *path = g_build_filename(root, files[i][0], NULL);
		struct vp_error err;
		assert_int_equal(vp_save_file(path, files[i][1], strlen(files[i][1]), &err), 0);
	}
	g_autoptr(GArray) tids = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	g_array_append_vals(tids, (uint32_t[]){ 8, 0, 9 }, 3);
	g_autoptr(GPtrArray) quotas = vp_cgroup_quotas(root, 7, tids);
	uint64_t ns = 0;
	bool is_known = quotas;
	for (guint i = 0; is_known && i < quotas->len; i++) {
		uint64_t own = 0;
		is_known = vp_cgroup_throttled(quotas->pdata[i], &own);
		ns += own;
	}
	vp_remove_tree(root);
	return is_known ? (int64_t)ns : -1;
}

static void each_quota_above_a_vcpu_counts_once(void **state)
{
	static const char *const files[][2] = {
		{ "proc/7/task/8/cgroup", "0::/vm/vcpu0\n" },
		{ "proc/7/task/9/cgroup", "0::/vm/vcpu1\n" },
		{ "sys/fs/cgroup/vm/cpu.max", "50000 100000\n" },
		{ "sys/fs/cgroup/vm/cpu.stat",
		  "usage_usec 9\nnr_throttled 4\nthrottled_usec 100\n" },
		{ "sys/fs/cgroup/vm/vcpu0/cpu.max", "20000 100000\n" },
		{ "sys/fs/cgroup/vm/vcpu0/cpu.stat", "usage_usec 9\nthrottled_usec 20\n" },
		{ "sys/fs/cgroup/vm/vcpu1/cpu.max", "max 100000\n" },
		{ "sys/fs/cgroup/vm/vcpu1/cpu.stat", "usage_usec 9\nthrottled_usec 3\n" },
	};
	assert_int_equal(throttled_among(files, VP_COUNT(files)), 120000);
	assert_int_equal(throttled_among(files, 2), -1);
}

static void version_1_comes_before_an_empty_version_2(void **state)
{
	static const char *const files[][2] = {
		{ "proc/7/task/8/cgroup", "0::/other\n5:cpuset:/\n4:cpuacct,cpu:/vm\n" },
		{ "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n" },
		{ "sys/fs/cgroup/cpu/vm/cpu.cfs_quota_us", "50000\n" },
		{ "sys/fs/cgroup/cpu/vm/cpu.stat", "nr_periods 9\nthrottled_time 777\n" },
	};
	assert_int_equal(throttled_among(files, VP_COUNT(files)), 777);
}

RUN_TESTS(cmocka_unit_test(each_quota_above_a_vcpu_counts_once),
	  cmocka_unit_test(version_1_comes_before_an_empty_version_2))
