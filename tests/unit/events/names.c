/* Guests that were not injected. stream.c has the names that come from a recording's own records.
 */
#include "tests/unit/events/made_up_stream.h"
#include "tests/unit/made_up_guest.h"

#define GUEST_USER .mode = PERF_RECORD_MISC_GUEST_USER, .ip = CODE + 8

/* Its pid is 100, and its CPUs run the programs "a" and "b", each of which is one function. */
static struct made_up two_programs(void)
{
	struct made_up m = made_up_guest(2, 0);
	for (uint32_t cpu = 0; cpu < 2; cpu++) {
		const char *function = cpu ? "_ZN1b4spinEv" : "work";
		struct vp_symtab *table = vp_symtab_new();
		vp_symtab_add(table, 0, 0x100, function, strlen(function));
		table->segments[table->segment_count++] = (struct vp_segment){ .size = 0x1000 };
		vp_symtab_finish(table);
		struct vp_dso *file = add_file(&m, VP_FILE_ELF, cpu ? "/bin/b" : "/bin/a");
		vp_dsos_set_symbols(vp_boot_dsos(m.boot), file, vp_symbols_new(table));
		exec(&m, 1, 10 + cpu, cpu ? "b" : "a");
		map_dso(&m, 1, 10 + cpu, file, CODE, 0x1000);
		add_switch(&m, cpu, 1, 10 + cpu);
	}
	return m;
}

static void start_with(struct fixture *f, struct vp_guest_source guests, unsigned needs)
{
	f->describe = describe_names;
	start(f, &(struct vp_event_stream_setup){ .guests = guests, .is_live = true },
	      VP_EVENTS_SAMPLED, needs);
}

static void list_threads(struct made_up *m, uint32_t first, uint32_t second)
{
	g_array_append_vals(vp_guest_info(m->guest)->vcpu_tids, (uint32_t[]){ first, second }, 2);
}

static void a_guests_sample_gets_its_process_and_function_and_not_the_vmms_chain(void **state)
{
	AUTO_MADE_UP m = two_programs();
	list_threads(&m, 102, 101);
	AUTO_FIXTURE f = { 0 };
	start_with(&f, (struct vp_guest_source){ .model = m.model }, VP_NEEDS_FRAMES);
	SAMPLE(&f, 10, 100, 102, GUEST_USER, .rest = WORDS(0x1000, 0x2000));
	SAMPLE(&f, 11, 100, 101, GUEST_USER);
	SAMPLE(&f, 12, 100, 102, .mode = PERF_RECORD_MISC_GUEST_KERNEL, .ip = CODE + 0x800);
	SAMPLE(&f, 13, 200, 201, GUEST_USER);
	expect_all(&f, "a:work b:b::spin a:[a] ?:[unknown]");
}

static void a_thread_that_is_not_listed_goes_by_its_own_name_even_without_delay(void **state)
{
	AUTO_MADE_UP m = two_programs();
	AUTO_FIXTURE f = { 0 };
	start_with(&f, (struct vp_guest_source){ .model = m.model }, VP_NEEDS_NO_DELAY);
	add_comm(&f, 0, 100, 101, "CPU 1/KVM");
	add_comm(&f, 5, 100, 102, "CPU 0/KVM");
	for (uint32_t tid = 101; tid <= 103; tid++)
		SAMPLE(&f, 10, 100, tid, GUEST_USER);
	expect_delivered(&f, "b:b::spin a:work ?:[unknown]");
	const struct vp_event_vcpu *third = vp_event_stream_recent_vcpu(f.stream, 100, 103);
	assert_false(third->has_index);
	assert_int_equal(third->index, 2);
}

static int give_tids(void *tids, uint32_t pid, bool needs_all, GArray **out, struct vp_error *err)
{
	assert_true(needs_all);
	*out = g_array_ref(tids);
	return 0;
}

static void the_rank_of_a_thread_counts_only_with_all_threads_in_view(void **state)
{
	for (guint count = 1; count <= 2; count++) {
		AUTO_MADE_UP m = two_programs();
		g_autoptr(GArray) tids = g_array_new(FALSE, FALSE, sizeof(uint32_t));
		g_array_append_vals(tids, (uint32_t[]){ 101, 102 } + 2 - count, count);
		AUTO_FIXTURE f = { 0 };
		start_with(&f,
			   (struct vp_guest_source){
				   .model = m.model, .list_vcpus = give_tids, .context = tids },
			   0);
		SAMPLE(&f, 10, 100, 102, GUEST_USER);
		expect_all(&f, count == 2 ? "b:b::spin" : "?:[unknown]");
		assert_int_equal(vp_guest_task_problems(m.guest)->len, count == 1);
	}
}

static void a_guest_is_found_anew_once_it_has_been_forgotten(void **state)
{
	AUTO_MADE_UP m = two_programs();
	AUTO_FIXTURE f = { 0 };
	start_with(&f, (struct vp_guest_source){ .model = m.model }, 0);
	SAMPLE(&f, 10, 100, 101, GUEST_USER);
	expect_all(&f, "?:[unknown]");
	list_threads(&m, 101, 102);
	vp_event_stream_forget_guest(f.stream, 100);
	assert_null(vp_event_stream_recent_vcpu(f.stream, 100, 101));
	SAMPLE(&f, 11, 100, 101, GUEST_USER);
	expect_all(&f, "a:work");
}

/* The guest reports ten more nanoseconds each time, up to 30. */
static int move_watermark(void *made_up, const struct vp_guest *guest,
			  const struct vp_location *location, uint64_t time, struct vp_error *err)
{
	uint64_t *watermark = &vp_guest_info(guest)->known.until;
	if (time == 666)
		return vp_error_set(err, EIO, "the capture is gone");
	if (!location->is_early || *watermark == 30)
		return 0;
	*watermark += 10;
	vp_model_touch(((struct made_up *)made_up)->model);
	return *watermark < 30;
}

static void an_early_sample_waits_for_the_watermark_as_long_as_the_source_does(void **state)
{
	AUTO_MADE_UP m = two_programs();
	list_threads(&m, 101, 102);
	vp_guest_info(m.guest)->known.until = 0;
	AUTO_FIXTURE f = { 0 };
	start_with(
		&f,
		(struct vp_guest_source){ .model = m.model, .wait = move_watermark, .context = &m },
		0);
	SAMPLE(&f, 25, 100, 101, GUEST_USER);
	SAMPLE(&f, 35, 100, 101, GUEST_USER);
	expect_all(&f, "a:work ?:[unknown]");

	struct vp_location l;
	struct vp_error err;
	vp_event_stream_locate(f.stream, 100, 101, 666, CODE, &l);
	assert_true(l.is_early);
	assert_int_equal(vp_event_stream_check(f.stream, &err), -EIO);
	assert_string_equal(err.message, "the capture is gone");
}

static void describe_location(const struct vp_event *e, GString *out)
{
	struct vp_location l;
	vp_event_locate(e, &l);
	const char *function = vp_event_stream_function(e->stream, &l);
	g_string_append_printf(out, "%s:%s", l.task->name, function ? function : "?");
}

static void an_exit_has_the_guests_code_and_a_hosts_sample_only_its_task(void **state)
{
	AUTO_MADE_UP m = two_programs();
	list_threads(&m, 101, 102);
	AUTO_FIXTURE f = { 0 };
	start_with(&f, (struct vp_guest_source){ .model = m.model }, VP_NEEDS_FIELDS);
	f.describe = describe_location;
	SAMPLE(&f, 10, 100, 102, .id = EXIT, .rest = WORDS(EXIT, 12, CODE));
	SAMPLE(&f, 11, 100, 102, .ip = CODE);
	expect_all(&f, "b:b::spin b:?");
}

RUN_TESTS(cmocka_unit_test(a_guests_sample_gets_its_process_and_function_and_not_the_vmms_chain),
	  cmocka_unit_test(a_thread_that_is_not_listed_goes_by_its_own_name_even_without_delay),
	  cmocka_unit_test(the_rank_of_a_thread_counts_only_with_all_threads_in_view),
	  cmocka_unit_test(a_guest_is_found_anew_once_it_has_been_forgotten),
	  cmocka_unit_test(an_early_sample_waits_for_the_watermark_as_long_as_the_source_does),
	  cmocka_unit_test(an_exit_has_the_guests_code_and_a_hosts_sample_only_its_task))
