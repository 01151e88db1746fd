/* Readings on their way into series, files and rollups. */
#include "host/counters/series.h"

#include "host/analysis/counter_changes.h"
#include "host/counters/journal.h"
#include "host/counters/rollup.h"
#include "tests/unit/unit.h"

#define PID 5
#define MISSING UINT64_MAX
#define AT(second) ((uint64_t)((second)*1e9))
#define assert_about(got, wanted) \
	assert_true(fabs((got) - (wanted)) < 1e-6 * (1 + fabs((double)(wanted))))

/* Adds one steady reading for each value, at the seconds 1, 2 and so on. */
static struct vp_counters *counters_with(enum vp_counter counter, const uint64_t *values,
					 size_t count)
{
	struct vp_counters *c = vp_counters_new();
	for (size_t i = 0; i < count; i++) {
		VP_AUTO(vp_reading_freep)
		struct vp_reading *r = vp_reading_new(VP_PACE_STEADY, AT(i + 1));
		if (values[i] != MISSING)
			vp_reading_put(r, VP_OF_VM(PID), counter, values[i]);
		vp_counters_add(c, r);
	}
	return c;
}

#define COUNTERS(counter, ...) \
	counters_with(counter, (uint64_t[]){ __VA_ARGS__ }, VP_COUNT(((uint64_t[]){ __VA_ARGS__ })))

static struct vp_rollup *between(struct vp_counters *c, double from, double until)
{
	return vp_rollup_new(c, &(struct vp_span){ AT(from), AT(until) }, 1);
}

static double figure(double (*read)(const struct vp_instance *, enum vp_counter),
		     struct vp_counters *c, enum vp_counter counter, double from, double until)
{
	VP_AUTO(vp_rollup_freep) struct vp_rollup *rollup = between(c, from, until);
	return read(vp_rollup_get(rollup, PID), counter);
}

/* Takes the counters through the text of a profile's table. */
static void store_and_load(struct vp_counters **c)
{
	g_autoptr(json_object) rows = vp_counters_rows(*c, 0);
	g_autoptr(json_object) parsed = json_tokener_parse(json_object_to_json_string(rows));
	vp_counters_free(*c);
	*c = vp_counters_of_rows(parsed);
}

static void a_sum_that_restarts_gives_no_false_rate(void **state)
{
	const enum vp_counter faults = VP_COUNTER_MAJOR_FAULTS;
	VP_AUTO(vp_counters_freep) struct vp_counters *c = COUNTERS(faults, 1000, 1100, 7, 107);
	for (int pass = 0; pass < 2; pass++, store_and_load(&c)) {
		assert_about(figure(vp_instance_value, c, faults, 1, 4), 200);
		assert_about(figure(vp_instance_rate, c, faults, 1, 4), 100);
		assert_true(isnan(figure(vp_instance_value, c, faults, 2, 3)));
		assert_about(figure(vp_instance_start, c, faults, 1.5, 4), 1050);
	}
}

static void a_sum_is_known_across_readings_that_lack_it_but_not_beyond_its_ends(void **state)
{
	const enum vp_counter faults = VP_COUNTER_MAJOR_FAULTS;
	VP_AUTO(vp_counters_freep)
	struct vp_counters *c = COUNTERS(faults, MISSING, 10, MISSING, MISSING, 40, MISSING);
	for (int pass = 0; pass < 2; pass++, store_and_load(&c)) {
		assert_about(figure(vp_instance_value, c, faults, 3, 4), 10);
		assert_about(figure(vp_instance_rate, c, faults, 0, 9), 10);
		assert_true(isnan(figure(vp_instance_value, c, faults, 1, 2)));
		assert_true(isnan(figure(vp_instance_value, c, faults, 5, 6)));
	}
}

static void a_level_is_unknown_and_not_zero_where_readings_lack_it(void **state)
{
	const enum vp_counter quota = VP_COUNTER_QUOTA;
	VP_AUTO(vp_counters_freep)
	struct vp_counters *c = COUNTERS(quota, 30, MISSING, 10, 10, MISSING);
	for (int pass = 0; pass < 2; pass++, store_and_load(&c)) {
		assert_about(figure(vp_instance_value, c, quota, 1, 4), 20);
		assert_about(figure(vp_instance_last, c, quota, 1, 9), 10);
		assert_about(figure(vp_instance_peak, c, quota, 1, 9), 30);
		assert_about(figure(vp_instance_value, c, quota, 0.5, 0.9), 30);
		assert_true(isnan(figure(vp_instance_value, c, quota, 2, 3)));
		assert_true(isnan(figure(vp_instance_value, c, quota, 5, 6)));
	}
}

static void a_setting_takes_one_value_in_a_profile(void **state)
{
	VP_AUTO(vp_counters_freep) struct vp_counters *c = COUNTERS(VP_COUNTER_QUOTA, 7, 7, 7, 7);
	g_autoptr(json_object) rows = vp_counters_rows(c, 0);
	assert_string_equal(
		json_object_to_json_string_ext(json_object_array_get_idx(rows, 2), 0),
		"{\"pid\":5,\"tid\":0,\"name\":\"quota_ns\",\"pace\":\"steady\",\"values\":[7],"
		"\"count\":4}");
}

static struct vp_reading *reading_of_threads(unsigned second, const char *job)
{
	struct vp_reading *r = vp_reading_new(VP_PACE_STEADY, AT(second));
	vp_reading_put(r, VP_OF_NAME(PID, "iothread10"), VP_COUNTER_THREAD_RUN, AT(0.5 * second));
	vp_reading_put(r, VP_OF_NAME(PID, "iothread2"), VP_COUNTER_THREAD_RUN, AT(0.25 * second));
	vp_reading_put_text(r, VP_OF_VM(PID), VP_COUNTER_JOB, job);
	vp_reading_put(r, VP_OF_VM(PID), VP_COUNTER_QUOTA, 100 - second);
	return r;
}

static void add_reading(const struct vp_reading *reading, void *counters)
{
	vp_counters_add(counters, reading);
}

static const char *const jobs[] = { "", "backup", "backup", "", "migr\033ation", "" };

static void check_threads_and_jobs(struct vp_counters *c)
{
	VP_AUTO(vp_rollup_freep) struct vp_rollup *rollup = between(c, 3, 5);
	const struct vp_instance *vm = vp_rollup_get(rollup, PID);
	const GPtrArray *threads = vp_instance_list(vm, VP_SCOPE_THREAD);
	assert_int_equal(threads->len, 2);
	assert_string_equal(vp_instance_name(threads->pdata[0]), "iothread2");
	assert_about(vp_instance_shown(threads->pdata[0], VP_COUNTER_THREAD_RUN), 25);
	assert_about(vp_instance_shown(vm, VP_COUNTER_THREAD_RUN), 50);
	assert_string_equal(vp_instance_text(vm, VP_COUNTER_JOB), "backup");
	assert_about(vp_instance_value(vm, VP_COUNTER_JOB), 0.5);
	assert_about(vp_instance_last(vm, VP_COUNTER_QUOTA), 96);
	assert_null(vp_instance_text(vm, VP_COUNTER_URI));

	g_autoptr(GArray) steps = vp_instance_steps(threads->pdata[1], VP_COUNTER_THREAD_RUN);
	assert_int_equal(steps->len, 2);
	assert_about(vp_instance_value_in(threads->pdata[1], VP_COUNTER_THREAD_RUN,
					  g_array_index(steps, struct vp_span, 1)),
		     0.5e9);
	VP_AUTO(vp_rollup_freep) struct vp_rollup *later = between(c, 5, 6);
	assert_string_equal(vp_instance_text(vp_rollup_get(later, PID), VP_COUNTER_JOB),
			    "migr?ation");
}

static void instances_and_texts_outlast_a_journal_a_profile_and_pruning(void **state)
{
	struct vp_journal *journal = vp_journal_new();
	VP_AUTO_BUFFER bytes = { 0 };
	for (unsigned i = 0; i < VP_COUNT(jobs); i++) {
		VP_AUTO(vp_reading_freep) struct vp_reading *r = reading_of_threads(i + 1, jobs[i]);
		vp_journal_put(journal, r, &bytes);
	}
	vp_journal_free(journal);
	VP_AUTO(vp_counters_freep) struct vp_counters *c = vp_counters_new();
	vp_journal_read(vp_buffer_cursor(&bytes), add_reading, c);
	check_threads_and_jobs(c);
	store_and_load(&c);
	check_threads_and_jobs(c);
	vp_counters_prune(c, AT(3.5));
	check_threads_and_jobs(c);
	assert_true(isnan(figure(vp_instance_value, c, VP_COUNTER_THREAD_RUN, 1, 3)));
}

static void pruning_forgets_the_series_that_have_ended(void **state)
{
	VP_AUTO(vp_counters_freep)
	struct vp_counters *c = COUNTERS(VP_COUNTER_QUOTA, 1, 2, MISSING, MISSING);
	vp_counters_prune(c, AT(2));
	assert_int_equal(vp_counters_list(c)->len, 1);
	vp_counters_prune(c, AT(3));
	assert_int_equal(vp_counters_list(c)->len, 0);
}

static void count_reading(const struct vp_reading *reading, void *count)
{
	++*(unsigned *)count;
}

static void a_journal_is_small_and_opens_up_to_any_cut(void **state)
{
	struct vp_journal *journal = vp_journal_new();
	VP_AUTO_BUFFER bytes = { 0 };
	size_t ends[2];
	for (unsigned i = 0; i < 2; i++) {
		VP_AUTO(vp_reading_freep)
		struct vp_reading *r = vp_reading_new(VP_PACE_FAST, i + 1);
		for (uint32_t pid = 1; pid <= 50; pid++)
			vp_reading_put(r, VP_OF_VM(pid), VP_COUNTER_EXITS,
				       AT(pid) + (pid == 9 ? i : 0));
		vp_journal_put(journal, r, &bytes);
		ends[i] = bytes.len;
	}
	vp_journal_free(journal);
	assert_in_range(ends[1] - ends[0], 1, 20);
	for (size_t len = 0; len <= bytes.len; len++) {
		unsigned count = 0;
		vp_journal_read(vp_cursor_over(bytes.data, len), count_reading, &count);
		assert_int_equal(count, (len >= ends[0]) + (len >= ends[1]));
	}
	/* The sanitizers judge these. */
	for (size_t at = 0; at < bytes.len; at++) {
		VP_AUTO(vp_counters_freep) struct vp_counters *c = vp_counters_new();
		bytes.data[at] ^= 0x85;
		vp_journal_read(vp_buffer_cursor(&bytes), add_reading, c);
		bytes.data[at] ^= 0x85;
	}
}

static void the_counters_in_a_ring_of_0_2_0_open(void **state)
{
	static const uint64_t entries[][4] = { { 0, 0, 0, 100 },  { PID, 0, 6, 10 },
					       { PID, 8, 14, 3 }, { 0, 0, 0, 200 },
					       { PID, 0, 6, 50 }, { PID, 8, 14, 2 } };
	VP_AUTO_BUFFER bytes = { 0 };
	for (size_t i = 0; i < VP_COUNT(entries); i++)
		for (size_t field = 0; field < 4; field++)
			vp_buffer_uint(&bytes, entries[i][field], field < 2 ? 4 : 8);
	vp_buffer_le32(&bytes, PID);
	VP_AUTO(vp_counters_freep) struct vp_counters *c = vp_counters_new();
	vp_journal_read(vp_buffer_cursor(&bytes), add_reading, c);
	uint64_t exits = 0, cpu = 0;
	assert_true(vp_counters_add_growth(c, PID, 0, VP_COUNTER_EXITS, (struct vp_span){ 0, 150 },
					   &exits));
	assert_int_equal(exits, 20);
	assert_true(vp_counters_level(c, PID, 8, VP_COUNTER_CPU, 200, &cpu));
	assert_int_equal(cpu, 2);
	assert_int_equal(vp_counters_span(c, PID, 0, VP_COUNTER_EXITS).until, 200);
}

static void rows_that_claim_more_than_the_times_are_cut(void **state)
{
	g_autoptr(json_object) rows = json_tokener_parse(
		"[{'pid':5,'name':'major_faults','values':[1,2,3,4],'count':4000000000},"
		"{'pid':5,'name':'quota_ns','values':[1],'first':4000000000},"
		"{'pid':5,'name':'job','values':[null,{}]},{'name':'later','values':[1]},"
		"{'pid':5,'name':'exits','pace':'later','values':[1]},7,"
		"{'name':'time','values':[1000000000,2000000000]}]");
	VP_AUTO(vp_counters_freep) struct vp_counters *c = vp_counters_of_rows(rows);
	assert_int_equal(vp_counters_list(c)->len, 2);
	assert_about(figure(vp_instance_value, c, VP_COUNTER_MAJOR_FAULTS, 0, 9), 1);
}

static struct vp_instance *add_disk(struct vp_instance *vm, const char *name, double reads,
				    double ns)
{
	struct vp_instance *disk = vp_instance_add(vm, VP_SCOPE_DISK, name);
	vp_instance_set(disk, VP_COUNTER_DISK_READS, reads);
	vp_instance_set(disk, VP_COUNTER_DISK_READ_NS, ns);
	return disk;
}

static void a_vm_has_the_total_of_its_disks_and_a_ratio_of_those(void **state)
{
	VP_AUTO(vp_rollup_freep) struct vp_rollup *rollup = between(NULL, 0, 2);
	struct vp_instance *vm = vp_rollup_get(rollup, PID);
	assert_true(isnan(vp_instance_value(vm, VP_COUNTER_DISK_READS)));
	add_disk(vm, "vda", 90, 90);
	add_disk(vm, "vdb", 10, 1010);
	vp_instance_add(vm, VP_SCOPE_DISK, "sda");
	assert_about(vp_instance_shown(vm, VP_COUNTER_DISK_READS), 50);
	assert_about(vp_instance_shown(vm, VP_COUNTER_DISK_READ_LATENCY), 11);
	assert_true(
		isnan(vp_instance_value(add_disk(vm, "vdc", 0, 0), VP_COUNTER_DISK_READ_LATENCY)));
	assert_true(isnan(vp_instance_value(vm, VP_COUNTER_DISK_REQUESTS)));
}

static void a_comparison_has_settings_first_and_leaves_noise_out(void **state)
{
	VP_AUTO(vp_rollup_freep) struct vp_rollup *rollup = between(NULL, 0, 1);
	struct vp_instance *before = vp_rollup_get(rollup, 1), *after = vp_rollup_get(rollup, 2);
	vp_instance_set_text(add_disk(before, "vda", 1000, 1), VP_COUNTER_DISK_CACHE, "none");
	vp_instance_set_text(add_disk(after, "vda", 100, 0.1), VP_COUNTER_DISK_CACHE,
			     "writethrough");
	vp_instance_set(before, VP_COUNTER_MAJOR_FAULTS, 1);
	vp_instance_set(after, VP_COUNTER_MAJOR_FAULTS, 5);
	vp_instance_set(vp_instance_add(before, VP_SCOPE_THREAD, "vhost:7"), VP_COUNTER_THREAD_RUN,
			4e8);
	vp_instance_set(vp_instance_add(after, VP_SCOPE_THREAD, "vhost:9"), VP_COUNTER_THREAD_RUN,
			8e8);
	g_autoptr(GArray) changes = vp_counter_changes(before, after);
	g_autoptr(GString) text = g_string_new(NULL);
	for (guint i = 0; i < changes->len; i++) {
		const struct vp_counter_change *change =
			&g_array_index(changes, struct vp_counter_change, i);
		if (change->size > 0)
			g_string_append_printf(text, "%s/%s ",
					       change->instance ? change->instance : "",
					       vp_counter_rows[change->counter].name);
	}
	assert_string_equal(text->str, "vda/disk_cache vda/disk_reads /thread_run_ns ");
}

static void the_rows_are_consistent(void **state)
{
	VP_EACH_COUNTER(counter)
	{
		const struct vp_counter_row *row = &vp_counter_rows[counter];
		assert_int_equal(vp_counter_named(row->name), counter);
		if (row->reader)
			assert_int_equal(vp_counter_stored_as(vp_counter_stored_name(counter)),
					 counter);
		assert_true(g_str_has_suffix(row->help, "."));
		assert_int_equal(row->kind == VP_KIND_RATIO, row->per[0] != VP_COUNTER_NONE);
		assert_true(!row->top_heading || vp_counter_is_of_vm(counter));
		for (size_t i = 0; i < VP_MAX_TERMS; i++)
			assert_true(!row->of[i] || vp_counter_rows[row->of[i]].scope == row->scope);
	}
}

static void amounts_have_units_that_suit_them(void **state)
{
	assert_string_equal(vp_amount(VP_AS_BYTES, 999).text, "999 B");
	assert_string_equal(vp_amount(VP_AS_BYTES, 3 << 19).text, "1.5 MiB");
	assert_string_equal(vp_amount(VP_AS_NS, 2e6).text, "2.0 ms");
	assert_string_equal(vp_amount(VP_AS_COUNT, 0.4).text, "0.4");
	assert_string_equal(vp_amount(VP_AS_COUNT, 1234.4).text, "1234");
	assert_string_equal(vp_amount(VP_AS_PERCENT, NAN).text, "-");
}

RUN_TESTS(cmocka_unit_test(a_sum_that_restarts_gives_no_false_rate),
	  cmocka_unit_test(a_sum_is_known_across_readings_that_lack_it_but_not_beyond_its_ends),
	  cmocka_unit_test(a_level_is_unknown_and_not_zero_where_readings_lack_it),
	  cmocka_unit_test(a_setting_takes_one_value_in_a_profile),
	  cmocka_unit_test(instances_and_texts_outlast_a_journal_a_profile_and_pruning),
	  cmocka_unit_test(pruning_forgets_the_series_that_have_ended),
	  cmocka_unit_test(a_journal_is_small_and_opens_up_to_any_cut),
	  cmocka_unit_test(the_counters_in_a_ring_of_0_2_0_open),
	  cmocka_unit_test(rows_that_claim_more_than_the_times_are_cut),
	  cmocka_unit_test(a_vm_has_the_total_of_its_disks_and_a_ratio_of_those),
	  cmocka_unit_test(a_comparison_has_settings_first_and_leaves_noise_out),
	  cmocka_unit_test(the_rows_are_consistent),
	  cmocka_unit_test(amounts_have_units_that_suit_them))
