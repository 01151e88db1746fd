#include "tests/unit/events/made_up_stream.h"

#define GUEST_KERNEL PERF_RECORD_MISC_GUEST_KERNEL
#define HIGH 0xffffffffc0000000

static void describe_time(const struct vp_event *e, GString *out)
{
	g_string_append_printf(out, "%" PRIu64, e->time);
}

static void events_wait_for_the_round_after_theirs_and_come_in_order(void **state)
{
	AUTO_FIXTURE f = { .describe = describe_time };
	start(&f, NULL, VP_EVENTS_ALL, VP_NEEDS_ORDER);
	SAMPLE(&f, 10, 1, 1);
	SAMPLE(&f, 30, 1, 1);
	SAMPLE(&f, 20, 2, 2);
	end_round(&f);
	expect_delivered(&f, "");
	SAMPLE(&f, 40, 1, 1);
	SAMPLE(&f, 25, 2, 2);
	end_round(&f);
	expect_delivered(&f, "10 20 25 30");
	/* A record that comes too late is still delivered, with its own time. */
	SAMPLE(&f, 5, 2, 2);
	expect_all(&f, "5 40");
}

static void a_consumer_without_delay_gets_only_its_kinds_and_at_once(void **state)
{
	AUTO_FIXTURE f = { .describe = describe_time };
	start(&f, &(struct vp_event_stream_setup){ .ignores_host = true },
	      VP_EVENTS(VP_EVENT_SAMPLE), VP_NEEDS_NO_DELAY);
	add_comm(&f, 0, 1, 1, "init");
	SAMPLE(&f, 30, 1, 1);
	add_record(&f, PERF_RECORD_SWITCH, 0, 25, 0, vp_cursor_over(NULL, 0), NULL);
	SAMPLE(&f, 20, 1, 1);
	expect_delivered(&f, "30 20");
	expect_all(&f, "");
	assert_int_equal(vp_thread_table_all(vp_event_stream_threads(f.stream))->len, 0);
}

static int count_in_order(const struct vp_event *event, void *count, struct vp_error *err)
{
	assert_int_equal(event->time, ++*(uint64_t *)count);
	return 0;
}

static void a_recording_without_rounds_does_not_wait_as_a_whole(void **state)
{
	AUTO_FIXTURE f = { 0 };
	start(&f, NULL, 0, 0);
	uint64_t count = 0;
	vp_event_stream_subscribe(f.stream,
				  &(struct vp_event_consumer){ VP_EVENTS_ALL, VP_NEEDS_ORDER,
							       count_in_order, &count });
	static const uint64_t chain[8000];
	for (uint64_t time = 1; time <= 1200; time++) {
		SAMPLE(&f, time % 2 ? time + 1 : time - 1, 1, 1,
		       .rest = vp_cursor_over(chain, sizeof(chain)));
		push(&f);
	}
	assert_in_range(count, 1, 1199);
	flush(&f);
	assert_int_equal(count, 1200);
}

static void describe_fields(const struct vp_event *e, GString *out)
{
	if (e->kind == VP_EVENT_EXIT)
		g_string_append_printf(out, "exit(%s,%" PRIx64 ")", e->exit.reason, e->exit.ip);
	else if (e->kind == VP_EVENT_CAUSE && e->cause.tracepoint == VP_KVM_MSR)
		g_string_append_printf(out, "msr(%" PRIx64 ",%d)", e->cause.fields.number,
				       e->cause.fields.is_write);
	else if (e->kind == VP_EVENT_WAKEUP)
		g_string_append_printf(out, "wake(%u,%u)", e->wakeup.tid, e->wakeup.cpu);
	else if (e->kind == VP_EVENT_SWITCH_OUT || e->kind == VP_EVENT_SWITCH_IN)
		g_string_append_printf(
			out, "%s(%d,%d)", e->kind == VP_EVENT_SWITCH_IN ? "in" : "out",
			(int)e->context_switch.other_tid, e->context_switch.is_preempted);
	else if (e->kind == VP_EVENT_LOST)
		g_string_append_printf(out, "lost(%" PRIu64 ")", e->lost);
	else
		g_string_append_printf(out, "sample(%" PRIu64 ",%d,%d)", e->ns, e->in_kernel,
				       e->follows_own_exit);
	g_string_append_printf(out, "@%u/%u", e->vm_pid, e->thread->tid);
}

static int keep(const struct vp_event *event, void *list, struct vp_error *err)
{
	vp_event_list_add(list, event);
	return 0;
}

static void each_kind_has_its_fields_also_when_it_is_kept(void **state)
{
	AUTO_FIXTURE f = { .describe = describe_fields };
	start(&f, NULL, VP_EVENTS_ALL, VP_NEEDS_ORDER | VP_NEEDS_FIELDS);
	struct vp_event_list *list = vp_event_list_new();
	vp_event_stream_subscribe(f.stream,
				  &(struct vp_event_consumer){ VP_EVENTS_ALL, 0, keep, list });
	SAMPLE(&f, 1, 100, 101, .id = EXIT, .rest = WORDS(EXIT, 12, 0xabc));
	/* The mode is that of an earlier moment. */
	SAMPLE(&f, 2, 100, 101, .mode = GUEST_KERNEL, .ip = 0x1000);
	SAMPLE(&f, 3, 100, 101, .id = MSR, .rest = WORDS(MSR, 0x6e0, 1));
	add_record(&f, PERF_RECORD_SWITCH_CPU_WIDE,
		   PERF_RECORD_MISC_SWITCH_OUT | PERF_RECORD_MISC_SWITCH_OUT_PREEMPT, 4,
		   PAIR(100, 101), WORDS(PAIR(7, 8)), NULL);
	SAMPLE(&f, 5, 7, 8, .id = WAKEUP, .rest = WORDS(WAKEUP, 101, 3));
	add_record(&f, PERF_RECORD_LOST, 0, 9, PAIR(7, 8), WORDS(CLOCK, 42), NULL);
	add_record(&f, PERF_RECORD_SWITCH, 0, 10, PAIR(100, 101), vp_cursor_over(NULL, 0), NULL);
	const char *wanted = "exit(HLT,abc)@100/101 sample(1000,0,1)@100/101 msr(6e0,1)@100/101 "
			     "out(8,1)@100/101 wake(101,3)@0/8 lost(42)@0/8 in(-1,0)@100/101";
	expect_all(&f, wanted);
	assert_true(vp_gaps_between(vp_event_stream_gaps(f.stream), 6, 7));
	assert_true(vp_event_stream_recorded(f.stream)->has_exit_events);
	assert_false(vp_event_stream_recorded(f.stream)->wakeups);

	struct vp_error err;
	const struct vp_event_consumer again = { VP_EVENTS_ALL, 0, describe_event, &f };
	assert_int_equal(vp_event_list_deliver(list, &again, &err), 0);
	expect_delivered(&f, wanted);
	vp_event_list_free(list);
}

static void describe_period(const struct vp_event *e, GString *out)
{
	g_string_append_printf(out, "%u=%" PRIu64, e->evsel->index + 1, e->period);
}

static void a_group_gives_the_growth_of_each_counter(void **state)
{
	AUTO_FIXTURE f = { .describe = describe_period };
	start(&f, NULL, VP_EVENTS_SAMPLED, 0);
	SAMPLE(&f, 1, 1, 1, .id = LEADER, .rest = WORDS(2, 100, LEADER, 7, FOLLOWER));
	SAMPLE(&f, 2, 1, 1, .id = LEADER, .rest = WORDS(2, 250, LEADER, 7, FOLLOWER));
	expect_all(&f, "6=7 5=100 5=150");
}

static void describe_place(const struct vp_event *e, GString *out)
{
	g_string_append_printf(out, "%u/%d/%u,", e->vm_pid, e->thread ? (int)e->thread->tid : -1,
			       e->guest_tid);
	describe_names(e, out);
}

static void an_injected_sample_has_its_vm_its_vcpu_and_its_own_comm(void **state)
{
	AUTO_FIXTURE f = { .describe = describe_place };
	start(&f, NULL, VP_EVENTS_SAMPLED, VP_NEEDS_FRAMES);
	bind_id(&f, GUEST_ID, 100, 101);
	const uint16_t user = PERF_RECORD_MISC_GUEST_USER;
	add_record(&f, PERF_RECORD_COMM, user, 1, 0, WORDS(PAIR(5, 5)), "web/kworker/0:1");
	add_record(&f, PERF_RECORD_MMAP, user, 1, 0, WORDS(PAIR(5, 5), 0x1000, 0x1000, 0),
		   "/bin/a");
	add_comm(&f, 1, 5, 5, "of/the-host");
	SAMPLE(&f, 2, 5, 5, .id = GUEST_ID, .mode = user, .ip = 0x1800);
	SAMPLE(&f, 3, 5, 5, .ip = 0x1800);
	expect_all(&f, "100/101/5,kworker/0:1:[a] 0/5/0,of/the-host:[unknown]");
	const GPtrArray *vms = vp_event_stream_vms(f.stream);
	assert_int_equal(vms->len, 1);
	assert_string_equal(((struct vp_recorded_vm *)vms->pdata[0])->name, "web");
}

static void the_ids_of_guests_do_not_count_as_cpus(void **state)
{
	for (int has_own_index = 0; has_own_index <= 1; has_own_index++) {
		AUTO_FIXTURE f = { .reader = made_up_reader(false, 2) };
		start(&f, NULL, 0, 0);
		const struct vp_recorded *recorded = vp_event_stream_recorded(f.stream);
		add_record(&f, PERF_RECORD_SWITCH_CPU_WIDE, 0, 1, 0, WORDS(0), NULL);
		push(&f);
		assert_true(recorded->all_cpus);
		bind_id(&f, has_own_index ? CLOCK : GUEST_ID, has_own_index ? 0 : 100, 101);
		push(&f);
		assert_false(recorded->all_cpus);
		assert_true(recorded->some_cpus);
	}
}

static int refuse(const struct vp_event *event, void *context, struct vp_error *err)
{
	return vp_error_set(err, ENOSPC, "no room");
}

static void damage_and_a_consumers_failure_end_the_call(void **state)
{
	AUTO_FIXTURE f = { 0 };
	start(&f, NULL, 0, VP_NEEDS_FRAMES);
	vp_event_stream_subscribe(f.stream,
				  &(struct vp_event_consumer){ VP_EVENTS_ALL, 0, refuse, NULL });
	struct vp_error err;
	const struct vp_cursor damaged[] = {
		WORDS(vp_record_header(PERF_RECORD_SAMPLE, 0, 16), CLOCK),
		WORDS(vp_record_header(PERF_RECORD_SAMPLE, 0, 56), CLOCK, 0, 0, 0, 0, 9),
	};
	for (size_t i = 0; i < VP_COUNT(damaged); i++) {
		assert_int_equal(vp_event_stream_push(f.stream, damaged[i], &err), -EBADMSG);
		assert_non_null(strstr(err.message, "in is damaged"));
	}
	SAMPLE(&f, 7, 1, 1);
	const struct vp_record sample = vp_record_at(f.records.data);
	struct vp_event event;
	assert_int_equal(vp_event_stream_take(f.stream, &sample, &event, &err), 1);
	assert_int_equal(event.time, 7);
	assert_int_equal(vp_event_stream_read(f.stream, NULL, &err), -ENOSPC);
	assert_string_equal(err.message, "no room");
}

static void a_sample_has_the_name_and_the_maps_of_its_own_time(void **state)
{
	AUTO_FIXTURE f = { .describe = describe_names };
	start(&f, NULL, VP_EVENTS_SAMPLED, VP_NEEDS_ORDER | VP_NEEDS_FRAMES);
	add_record(&f, PERF_RECORD_MMAP, PERF_RECORD_MISC_KERNEL, 0, 0,
		   WORDS(PAIR(-1, 0), HIGH, 0x2000, 0), "[kvm]");
	add_comm(&f, 0, 10, 10, "sh");
	add_map(&f, 0, 10, 0x1000, "/no/sh");
	const struct vp_cursor chain = WORDS(PERF_CONTEXT_KERNEL, HIGH + 0x1000, HIGH + 8,
					     PERF_CONTEXT_USER, 0x1008, 0x9000);
	for (uint64_t time = 10; time <= 50; time += 20)
		SAMPLE(&f, time, 11, 11, .rest = chain);
	SAMPLE(&f, 51, 11, 11, .ip = 0x1008, .rest = WORDS(PERF_CONTEXT_GUEST, 0x9000));
	SAMPLE(&f, 52, 11, 11, .ip = 0x1008, .mode = PERF_RECORD_MISC_HYPERVISOR);
	end_round(&f);
	/* These are in another CPU's ring, which perf has read later. */
	add_task(&f, PERF_RECORD_FORK, 5, 11, 10);
	add_comm(&f, 20, 11, 11, "ls");
	add_map(&f, 21, 11, 0x1000, "/no/ls");
	add_ksymbol(&f, 22, HIGH + 0x1000, false, "bpf_prog_a");
	add_ksymbol(&f, 40, HIGH + 0x1000, true, "bpf_prog_a");
	end_round(&f);
	expect_delivered(&f, "sh:[kvm]<[kvm]<[sh]<[unknown] ls:bpf_prog_a<[kvm]<[ls]<[unknown] "
			     "ls:[kvm]<[kvm]<[ls]<[unknown] ls:[ls] ls:[unknown]");
}

static const struct vp_event_stream_setup monitor = { .is_live = true, .keeps_state = true };

static void a_later_piece_can_be_read_after_the_state(void **state)
{
	AUTO_FIXTURE first = { 0 };
	start(&first, &monitor, 0, 0);
	add_record(&first, PERF_RECORD_MMAP, PERF_RECORD_MISC_KERNEL, 0, 0,
		   WORDS(PAIR(-1, 0), HIGH + 0x8000, 0x1000, 0), "[kvm]");
	add_comm(&first, 0, 10, 12, "worker");
	add_comm(&first, 0, 10, 10, "sh");
	add_map(&first, 2, 10, 0x1000, "/no/covered");
	add_map(&first, 3, 10, 0x1000, "/no/sh");
	add_map(&first, 3, 10, 0x5000, "//anon");
	add_task(&first, PERF_RECORD_FORK, 4, 11, 10);
	add_task(&first, PERF_RECORD_FORK, 4, 13, 10);
	add_task(&first, PERF_RECORD_EXIT, 5, 13, 10);
	add_ksymbol(&first, 6, HIGH, false, "bpf_prog_stays");
	add_ksymbol(&first, 6, HIGH + 0x1000, false, "bpf_prog_goes");
	add_ksymbol(&first, 7, HIGH + 0x1000, true, "bpf_prog_goes");
	SAMPLE(&first, 9 * VP_SECOND, 10, 10);
	flush(&first);
	/* An earlier record may yet overtake this one. */
	add_comm(&first, 11 * VP_SECOND, 11, 11, "renamed");
	push(&first);

	AUTO_FIXTURE f = { .describe = describe_names };
	start(&f, NULL, VP_EVENTS_SAMPLED, VP_NEEDS_FRAMES);
	vp_event_stream_put_state(first.stream, &f.records);
	assert_null(memmem(f.records.data, f.records.len, "covered", 7));
	SAMPLE(&f, 10 * VP_SECOND, 11, 11, .ip = 0x1008);
	SAMPLE(&f, 12 * VP_SECOND, 11, 11, .ip = 0x1008);
	SAMPLE(&f, 12 * VP_SECOND, 13, 13, .ip = 0x1008);
	SAMPLE(&f, 12 * VP_SECOND, 10, 12,
	       .rest = WORDS(PERF_CONTEXT_KERNEL, HIGH, HIGH + 0x1000, HIGH + 0x8000,
			     PERF_CONTEXT_USER, 0x5000));
	expect_all(&f, "sh:[sh] renamed:[sh] ?:[unknown] "
		       "worker:bpf_prog_stays<[unknown]<[kvm]<[perf-10.map]");
}

static void a_monitor_holds_no_more_after_more_programs_than_the_model_has_room_for(void **state)
{
	AUTO_FIXTURE f = { .describe = describe_names };
	start(&f, &monitor, VP_EVENTS_SAMPLED, VP_NEEDS_FRAMES);
	add_comm(&f, 0, 1, 1, "init");
	add_map(&f, 0, 1, 0x1000, "/no/init");
	uint64_t time = 0;
	for (uint32_t i = 0; i < VP_MAX_FILES + 1000; i++) {
		uint32_t pid = 2 + i / 100;
		char path[32];
		g_snprintf(path, sizeof(path), "/no/%u", i);
		if (i % 100 == 0) {
			add_task(&f, PERF_RECORD_EXIT, time, pid - 1 + !i, 1);
			time += VP_SECOND;
			add_task(&f, PERF_RECORD_FORK, time, pid, 1);
			flush(&f);
			vp_event_stream_prune(f.stream, time);
		}
		add_map(&f, time, pid, 0x2000 + i % 100 * 0x1000, path);
	}
	SAMPLE(&f, time, 1322, 1322, .rest = WORDS(0x2000, 0x1000));
	expect_all(&f, "init:[132000]<[init]");
	assert_in_range(vp_thread_table_all(vp_event_stream_threads(f.stream))->len, 2, 20);
}

static void a_jit_that_never_uses_an_address_twice_leaves_a_bounded_state(void **state)
{
	AUTO_FIXTURE first = { 0 };
	start(&first, &monitor, 0, 0);
	add_comm(&first, 0, 1, 1, "jit");
	add_map(&first, 0, 1, 0x1000, "/no/libc");
	for (uint64_t i = 1; i <= 20000; i++) {
		add_map(&first, i * 10 * VP_MS, 1, i << 16, "//anon");
		if (i % 500 == 0) {
			flush(&first);
			vp_event_stream_prune(first.stream, VP_FOREVER);
		}
	}
	AUTO_FIXTURE f = { .describe = describe_names };
	start(&f, NULL, VP_EVENTS_SAMPLED, VP_NEEDS_FRAMES);
	vp_event_stream_put_state(first.stream, &f.records);
	assert_in_range(f.records.len, 1, 8000 * 112);
	SAMPLE(&f, 1, 1, 1, .rest = WORDS(20000ULL << 16, 0x1000));
	expect_all(&f, "jit:[perf-1.map]<[libc]");
}

static void an_event_that_was_kept_too_long_gets_no_wrong_name(void **state)
{
	AUTO_FIXTURE f = { .describe = describe_names };
	start(&f, &monitor, VP_EVENTS_SAMPLED, VP_NEEDS_FRAMES);
	struct vp_event_list *list = vp_event_list_new();
	vp_event_stream_subscribe(f.stream,
				  &(struct vp_event_consumer){ VP_EVENTS_ALL, 0, keep, list });
	add_comm(&f, 0, 1, 1, "old");
	add_map(&f, 0, 1, 0x1000, "/no/old");
	SAMPLE(&f, 1, 1, 1, .ip = 0x1000);
	add_comm(&f, 2, 1, 1, "new");
	for (int i = 0; i < 100; i++)
		add_map(&f, 2, 1, 0x1000, i % 2 ? "/no/new" : "/no/other");
	SAMPLE(&f, 60 * VP_SECOND, 1, 1, .ip = 0x1000);
	expect_all(&f, "old:[old] new:[new]");
	vp_event_stream_prune(f.stream, 30 * VP_SECOND);
	struct vp_error err;
	const struct vp_event_consumer again = { VP_EVENTS_ALL, 0, describe_event, &f };
	assert_int_equal(vp_event_list_deliver(list, &again, &err), 0);
	expect_delivered(&f, "?:[unknown] new:[new]");
	vp_event_list_free(list);
}

RUN_TESTS(cmocka_unit_test(events_wait_for_the_round_after_theirs_and_come_in_order),
	  cmocka_unit_test(a_consumer_without_delay_gets_only_its_kinds_and_at_once),
	  cmocka_unit_test(a_recording_without_rounds_does_not_wait_as_a_whole),
	  cmocka_unit_test(each_kind_has_its_fields_also_when_it_is_kept),
	  cmocka_unit_test(a_group_gives_the_growth_of_each_counter),
	  cmocka_unit_test(an_injected_sample_has_its_vm_its_vcpu_and_its_own_comm),
	  cmocka_unit_test(the_ids_of_guests_do_not_count_as_cpus),
	  cmocka_unit_test(damage_and_a_consumers_failure_end_the_call),
	  cmocka_unit_test(a_sample_has_the_name_and_the_maps_of_its_own_time),
	  cmocka_unit_test(a_later_piece_can_be_read_after_the_state),
	  cmocka_unit_test(a_monitor_holds_no_more_after_more_programs_than_the_model_has_room_for),
	  cmocka_unit_test(a_jit_that_never_uses_an_address_twice_leaves_a_bounded_state),
	  cmocka_unit_test(an_event_that_was_kept_too_long_gets_no_wrong_name))
