#include "host/analysis/exit_table.h"

#include "host/profile/exits.h"
#include "host/report/exits.h"
#include "tests/unit/unit.h"

static void exit_for(struct vp_exit_table *table, const struct vp_exit_key *key, uint64_t time,
		     uint64_t ns, uint64_t address)
{
	struct vp_open_exit open = { 0 };
	const struct vp_host_event events[] = {
		{ .time = time, .tracepoint = VP_KVM_EXIT, .reason = key->reason },
		{ .time = time, .tracepoint = VP_KVM_MMIO, .fields.number = address },
		{ .time = time + ns, .tracepoint = VP_KVM_ENTRY },
	};
	for (size_t i = 0; i < VP_COUNT(events); i++)
		vp_exit_table_feed(table, &open, &events[i], key);
}

static void lose_records_until(struct vp_gaps *gaps, uint64_t time)
{
	const struct perf_event_attr attr = { .sample_type = PERF_SAMPLE_TIME, .sample_id_all = 1 };
	struct vp_evsel *event = vp_evsel_new(&attr, sizeof(attr), vp_cursor_over(NULL, 0));
	const uint64_t words[] = { vp_record_header(PERF_RECORD_LOST, 0, 32), 0, 40, time };
	const struct vp_record record = vp_record_at((const uint8_t *)words);
	vp_gaps_see(gaps, event, &record);
	vp_evsel_free(event);
}

static void the_profilers_exits_and_gaps_are_shown(void **state)
{
	VP_AUTO(vp_gaps_freep) struct vp_gaps *gaps = vp_gaps_new();
	const struct vp_recorded recorded = { 0 };
	VP_AUTO(vp_exit_table_freep)
	struct vp_exit_table *table = vp_exit_table_new(&recorded, gaps);
	struct vp_exit_key key = { .vm = "web", .reason = "nmi" };
	lose_records_until(gaps, 500);
	exit_for(table, &key, 100, 900, 0);
	exit_for(table, &key, 2000, 2000, 0);
	key.by_profiler = true;
	exit_for(table, &key, 5000, 1000, 0);
	VP_AUTO(vp_exits_freep) struct vp_exits *exits = vp_exit_table_finish(table);
	g_autoptr(json_object) rows = vp_exits_json(exits);
	assert_int_equal(vp_json_number(json_object_array_get_idx(rows, 0), "in_gaps"), 1);
	assert_int_equal(vp_json_number(json_object_array_get_idx(rows, 0), "lost_records"), 40);
	g_autoptr(GString) text = g_string_new(NULL);
	vp_exits_format(exits, 0, text);
	assert_true(g_regex_match_simple(
		"nmi +2 +- +- +2.0 us.*nmi\\* +1 +- +- +1.0 us.*profiler's own", text->str,
		G_REGEX_DOTALL, 0));
}

static void a_guest_cannot_grow_a_row_by_choosing_addresses(void **state)
{
	VP_AUTO(vp_gaps_freep) struct vp_gaps *gaps = vp_gaps_new();
	const struct vp_recorded recorded = { 0 };
	VP_AUTO(vp_exit_table_freep)
	struct vp_exit_table *table = vp_exit_table_new(&recorded, gaps);
	for (uint64_t i = 0; i < 1000; i++)
		exit_for(table, &(struct vp_exit_key){ .vm = "web", .reason = "npf" }, 10 * i, 5,
			 i);
	VP_AUTO(vp_exits_freep) struct vp_exits *exits = vp_exit_table_finish(table);
	g_autoptr(json_object) rows = vp_exits_json(exits);
	json_object *causes =
		vp_json_member(json_object_array_get_idx(rows, 0), "causes", json_type_array);
	assert_int_equal(vp_json_length(causes), 33);
	assert_null(vp_json_text(json_object_array_get_idx(causes, 0), "cause"));
	assert_int_equal(vp_json_number(json_object_array_get_idx(causes, 0), "count"), 1000 - 32);
}

static void a_guest_cannot_grow_the_table_by_choosing_names(void **state)
{
	VP_AUTO(vp_gaps_freep) struct vp_gaps *gaps = vp_gaps_new();
	const struct vp_recorded recorded = { 0 };
	VP_AUTO(vp_exit_table_freep)
	struct vp_exit_table *table = vp_exit_table_new(&recorded, gaps);
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
	const uint64_t count = 13000;
	for (uint64_t i = 1; i <= count; i++) {
		char *name = g_strdup_printf("n%" PRIu64, i);
		g_ptr_array_add(names, name);
		exit_for(table,
			 &(struct vp_exit_key){
				 .vm = "web", .reason = "npf", .function = name, .process = name },
			 i * count, i, 0);
	}
	VP_AUTO(vp_exits_freep) struct vp_exits *exits = vp_exit_table_finish(table);
	g_autoptr(json_object) rows = vp_exits_json(exits);
	assert_int_equal(vp_json_length(rows), 12001);
	json_object *rest = json_object_array_get_idx(rows, 0);
	assert_null(vp_json_text(rest, "process"));
	assert_int_equal(vp_json_number(rest, "count"), 1000);
	assert_int_equal(vp_json_number(rest, "time_ns"), 1000 * 1001 / 2);
	assert_in_range(vp_json_number(rest, "p99_ns"), 990, 1000);
	assert_string_equal(vp_json_text(json_object_array_get_idx(rows, 1), "function"), "n13000");
}

RUN_TESTS(cmocka_unit_test(a_guest_cannot_grow_the_table_by_choosing_names),
	  cmocka_unit_test(the_profilers_exits_and_gaps_are_shown),
	  cmocka_unit_test(a_guest_cannot_grow_a_row_by_choosing_addresses))
