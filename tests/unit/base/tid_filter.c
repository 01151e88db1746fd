#include "host/base/tid_filter.h"

#include "tests/unit/unit.h"

#define LOWEST 4000000 /* tids of seven digits make the longest filter */
#define STRIDE 100
#define KERNELS_LIMIT 4096

static GArray *new_tids(void)
{
	return g_array_new(FALSE, FALSE, sizeof(uint32_t));
}

static void add_run(GArray *tids, uint32_t first, uint32_t count)
{
	for (uint32_t tid = first; tid < first + count; tid++)
		g_array_append_val(tids, tid);
}

static unsigned count_passed(const char *filter, const GArray *tids)
{
	unsigned count = 0;
	for (guint i = 0; i < tids->len; i++)
		count += vp_tid_filter_passes(filter, g_array_index(tids, uint32_t, i));
	return count;
}

static void only_the_other_vms_vcpus_are_left_out(void **state)
{
	g_autoptr(GArray) wanted = new_tids();
	g_autoptr(GArray) unwanted = new_tids();
	add_run(wanted, 500, 2);
	assert_null(vp_tid_filter_new(wanted, unwanted, 900));
	add_run(unwanted, 600, 4);
	add_run(unwanted, 0, 1); /* a vCPU that is not plugged in */
	add_run(unwanted, 400, 2);
	g_autofree char *filter = vp_tid_filter_new(wanted, unwanted, 900);
	assert_string_equal(filter, "(common_pid>=1&&common_pid<=399)||"
				    "(common_pid>=402&&common_pid<=599)||"
				    "(common_pid>=604&&common_pid<=4194303)");
}

/* Every `nth` of 1,000 VMs is wanted. Returns how many vCPUs of the others pass. */
static unsigned unwanted_that_pass(unsigned nth, uint32_t newest_tid)
{
	g_autoptr(GArray) wanted = new_tids();
	g_autoptr(GArray) unwanted = new_tids();
	for (unsigned vm = 0; vm < 1000; vm++)
		add_run(vm % nth ? unwanted : wanted, LOWEST + vm * STRIDE, 16);
	g_autofree char *filter = vp_tid_filter_new(wanted, unwanted, newest_tid);
	assert_true(strlen(filter) < KERNELS_LIMIT);
	assert_int_equal(count_passed(filter, wanted), wanted->len);
	/* These are the next free tids, which a hot-plugged vCPU may get. */
	for (uint32_t tid = newest_tid + 1; tid < newest_tid + 5 * STRIDE; tid++)
		assert_true(tid % STRIDE < 16 || vp_tid_filter_passes(filter, tid));
	return count_passed(filter, unwanted);
}

static void a_thousand_neighbours_fit_and_new_vcpus_pass(void **state)
{
	assert_int_equal(unwanted_that_pass(1000, LOWEST + 1500 * STRIDE), 0);
	assert_int_equal(unwanted_that_pass(20, LOWEST + 333 * STRIDE + 50), 0);
}

static void too_many_chosen_vms_let_neighbours_in_and_lose_none(void **state)
{
	assert_in_range(unwanted_that_pass(2, LOWEST + 333 * STRIDE + 50), 1, 499 * 16);
}

static void tids_that_start_again_at_the_bottom_pass(void **state)
{
	g_autoptr(GArray) wanted = new_tids();
	g_autoptr(GArray) unwanted = new_tids();
	add_run(wanted, 20050, 1);
	for (uint32_t tid = 1000; tid < 32000; tid += STRIDE)
		add_run(unwanted, tid, 2);
	g_autofree char *filter = vp_tid_filter_new(wanted, unwanted, 32760);
	assert_true(vp_tid_filter_passes(filter, 32767));
	assert_true(vp_tid_filter_passes(filter, 301));
	assert_int_equal(count_passed(filter, unwanted), 0);
}

static char *find_in(const char *line, size_t cut)
{
	g_auto(GStrv) words = g_strsplit(line, " ", -1);
	VP_AUTO_BUFFER feature = { 0 };
	vp_buffer_put(&feature, &(uint32_t){ GUINT32_TO_LE(g_strv_length(words)) }, 4);
	for (char **word = words; *word; word++) {
		vp_buffer_put(&feature, &(uint32_t){ GUINT32_TO_LE(strlen(*word) + 1) }, 4);
		vp_buffer_put(&feature, *word, strlen(*word) + 1);
	}
	return g_strdup(vp_tid_filter_find(vp_cursor_over(feature.data, feature.len - cut)));
}

static void a_recording_tells_its_filter(void **state)
{
	const char *line = "perf record -e kvm:kvm_exit/call-graph=no/ --filter "
			   "(common_pid>=5&&common_pid<=9)";
	g_autofree char *filter = find_in(line, 0);
	assert_string_equal(filter, "(common_pid>=5&&common_pid<=9)");
	assert_null(find_in(line, 1));
	assert_null(find_in("perf record -e kvm:kvm_exit -e a:b --filter (common_pid>=5)", 0));
	assert_true(vp_tid_filter_passes(NULL, 4));
}

RUN_TESTS(cmocka_unit_test(only_the_other_vms_vcpus_are_left_out),
	  cmocka_unit_test(a_thousand_neighbours_fit_and_new_vcpus_pass),
	  cmocka_unit_test(too_many_chosen_vms_let_neighbours_in_and_lose_none),
	  cmocka_unit_test(tids_that_start_again_at_the_bottom_pass),
	  cmocka_unit_test(a_recording_tells_its_filter))
