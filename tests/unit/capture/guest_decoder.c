#include "tests/unit/made_up_agent.h"

#define S VP_SECOND

static void a_time_past_the_last_heartbeat_is_early_and_not_named(void **state)
{
	AUTO_HOST h = made_up_host(1, VP_RAW_TIMEBASE);
	send_welcome(&h.web, "one", 1, 1);
	vp_decoder_catch_up(h.decoder, 0);
	assert_true(resolve_on(h.model, 100, 0, 5, TEXT).is_early);

	send_boot(&h.web, "one", 1, 0, CORE MODULE_WITH("old"));
	send_heartbeat(&h.web, 100, 0);
	vp_decoder_catch_up(h.decoder, 0);
	assert_string_equal(function_at(h.model, 99, MODULE), "old");
	assert_true(resolve_on(h.model, 100, 0, 250, MODULE).is_early);
	assert_string_equal(function_at(h.model, 250, MODULE), "");

	send_kernel(&h.web, MODULE_WITH("new"), 200);
	send_heartbeat(&h.web, 300, 0);
	vp_decoder_catch_up(h.decoder, 0);
	assert_string_equal(function_at(h.model, 150, MODULE), "");
	assert_string_equal(function_at(h.model, 250, MODULE), "new");
	struct vp_buffer *kept = &vp_guest_info(guest_of(&h, &h.web))->kallsyms;
	assert_string_equal(vp_buffer_text(kept), CORE MODULE_WITH("new"));
}

static void events_are_timed_between_the_clock_pairs_around_them(void **state)
{
	AUTO_HOST h = made_up_host(1, VP_RAW_TIMEBASE);
	send_boot(&h.web, "one", 1, 1000, CORE);
	SEND_EVENT(&h.web, KSYMBOL_ADD, 5001, .start = BPF, .len = 16, .name = "bpf_prog_a");
	send_heartbeat(&h.web, 10001, 0);
	send_clock(&h.web, 10001, 1100);
	vp_decoder_end(h.decoder);
	assert_string_equal(function_at(h.model, 6050, BPF), "");
	assert_string_equal(function_at(h.model, 6051, BPF), "bpf_prog_a");
}

static void each_boot_names_its_own_time_and_nothing_names_the_gap(void **state)
{
	AUTO_HOST h = made_up_host(1, VP_RAW_TIMEBASE);
	send_boot(&h.web, "one", 1, 0, CORE);
	send_symbols(&h.web, send_program(&h.web, 5, 7, "early", 1), "before_the_reset", 1);
	send_switch(&h.web, 0, 10, 7);
	send_heartbeat(&h.web, 10 * S, 0);
	send_boot(&h.web, "two", 1, 20 * S,
		  "ffffffff81000000 T other\nffffffff81001000 T _etext\n");
	send_heartbeat(&h.web, 10 * S, VP_HEARTBEAT_LAST);
	vp_decoder_end(h.decoder);
	assert_string_equal(function_at(h.model, 5 * S, CODE), "before_the_reset");
	assert_string_equal(function_at(h.model, 5 * S, TEXT), "start");
	assert_int_equal(resolve_on(h.model, 100, 0, 15 * S, TEXT).outcome, VP_UNNAMED_NO_BOOT);
	assert_string_equal(function_at(h.model, 25 * S, TEXT), "other");
	assert_string_equal(function_at(h.model, 25 * S, CODE), "");
}

static void tasks_are_unknown_between_two_connections_to_one_boot(void **state)
{
	AUTO_HOST h = made_up_host(1, VP_RAW_TIMEBASE);
	send_boot(&h.web, "one", 1, 0, CORE);
	send_symbols(&h.web, send_program(&h.web, 5, 7, "server", 1), "serve", 1);
	send_switch(&h.web, 0, 10, 7);
	send_heartbeat(&h.web, 100, 0);
	send_welcome(&h.web, "one", 1, 200);
	send_started(&h.web, 0);
	send_program(&h.web, 200, 7, "server", 1);
	send_switch(&h.web, 0, 200, 7);
	send_heartbeat(&h.web, 300, 0);
	vp_decoder_end(h.decoder);
	assert_int_equal(vp_guest_info(guest_of(&h, &h.web))->boots_seen, 1);
	assert_int_equal(resolve_on(h.model, 100, 0, 150, CODE).outcome, VP_UNNAMED_NOT_FOLLOWED);
	assert_string_equal(function_at(h.model, 150, TEXT), "start");
	assert_string_equal(function_at(h.model, 250, CODE), "serve");
}

static void boots_past_the_limit_leave_the_earlier_ones_named(void **state)
{
	AUTO_HOST h = made_up_host(1, VP_RAW_TIMEBASE);
	for (unsigned boot = 0; boot <= VP_MAX_BOOTS; boot++) {
		g_autofree char *id = g_strdup_printf("%u", boot);
		send_boot(&h.web, id, 1, boot * S, CORE);
		send_heartbeat(&h.web, 100, 0);
	}
	vp_decoder_end(h.decoder);
	assert_true(has_problem(guest_of(&h, &h.web), "limit of 64 boots"));
	assert_string_equal(function_at(h.model, (VP_MAX_BOOTS - 1) * S + 50, TEXT), "start");
	assert_string_equal(function_at(h.model, VP_MAX_BOOTS * S + 50, TEXT), "");
}

static void without_a_clock_only_the_kernel_of_a_single_boot_is_named(void **state)
{
	AUTO_HOST h = made_up_host(1, (struct vp_timebase){ 0 });
	send_boot(&h.web, "one", 1, 0, CORE);
	send_heartbeat(&h.web, 100, 0);
	vp_decoder_catch_up(h.decoder, 30);
	assert_string_equal(function_at(h.model, 69, TEXT), "start");
	assert_true(resolve_on(h.model, 100, 0, 70, TEXT).is_early);
	assert_int_equal(resolve_on(h.model, 100, 0, 50, CODE).outcome, VP_UNNAMED_NO_TASKS);
	assert_true(has_problem(guest_of(&h, &h.web), "-k CLOCK_MONOTONIC_RAW"));
	send_boot(&h.web, "two", 1, 200, CORE);
	assert_string_equal(function_at(h.model, 50, TEXT), "");
	assert_true(has_problem(guest_of(&h, &h.web), "it rebooted"));
}

static void a_malformed_message_drops_its_guest_and_no_other(void **state)
{
	static const uint16_t types[] = { VP_MSG_WELCOME,  VP_MSG_KERNEL,      VP_MSG_HEARTBEAT,
					  VP_MSG_TASKS,	   VP_MSG_STACKS,      VP_MSG_SWITCHES,
					  VP_MSG_FILE,	   VP_MSG_FETCHED,     VP_MSG_CPUS,
					  VP_MSG_RELEASED, VP_MSG_STACK_PERIOD };
	for (size_t i = 0; i < VP_COUNT(types); i++) {
		AUTO_HOST h = made_up_host(1, VP_RAW_TIMEBASE);
		send_boot(&h.web, "one", 1, 0, CORE);
		send_boot(&h.db, "one", 1, 0, CORE);
		send_bytes(&h.web, 0x7fff, "\xff", 1); /* of a later release */
		send_bytes(&h.db, types[i], "\xff", 1);
		send_heartbeat(&h.web, 100, 0);
		send_heartbeat(&h.db, 100, 0);
		vp_decoder_end(h.decoder);
		assert_true(has_problem(guest_of(&h, &h.db), "malformed"));
		assert_null(resolve_on(h.model, 200, 0, 50, TEXT).function);
		assert_string_equal(function_at(h.model, 50, TEXT), "start");
	}
}

static void encode_cpus(const struct vp_cpu_report *cpus, struct vp_buffer *out)
{
	vp_cpu_report_encode(&cpus[0], out);
	vp_cpu_report_encode(&cpus[1], out);
}

static void the_guests_own_numbers_say_which_cpu_a_vcpu_is(void **state)
{
	static const struct vp_cpu_report swapped[][2] = {
		{ { 0, 1, VP_CPU_ID_UNKNOWN }, { 1, 0, VP_CPU_ID_UNKNOWN } },
		{ { 0, VP_CPU_ID_UNKNOWN, 8 }, { 1, VP_CPU_ID_UNKNOWN, 2 } },
	};
	for (size_t i = 0; i < VP_COUNT(swapped); i++) {
		AUTO_HOST h = made_up_host(2, VP_RAW_TIMEBASE);
		send_boot(&h.web, "one", 2, 0, CORE);
		SEND(&h.web, VP_MSG_CPUS, encode_cpus, swapped[i]);
		for (uint32_t cpu = 0; cpu < 2; cpu++) {
			send_program(&h.web, 5, 7 + cpu, cpu ? "second" : "first", 0);
			send_switch(&h.web, cpu, 10, 7 + cpu);
		}
		send_heartbeat(&h.web, 100, 0);
		vp_decoder_end(h.decoder);
		assert_string_equal(resolve_on(h.model, 100, 0, 50, CODE).task->name, "second");
		assert_string_equal(resolve_on(h.model, 100, 1, 50, CODE).task->name, "first");
	}
}

static void symbols_pass_to_another_guest_only_by_their_digest(void **state)
{
	AUTO_HOST h = made_up_host(1, VP_RAW_TIMEBASE);
	VP_AUTO_BUFFER table = { 0 };
	encode_symbols("shared", 0, 1, &table);
	struct agent *const both[] = { &h.db, &h.web };
	for (size_t i = 0; i < VP_COUNT(both); i++) {
		send_boot(both[i], "one", 1, 0, CORE);
		send_program(both[i], 5, 7, "server", 1);
		send_switch(both[i], 0, 10, 7);
		send_heartbeat(both[i], 100, 0);
	}
	send_symbols(&h.db, 1, "shared", 1);
	vp_decoder_catch_up(h.decoder, 0);
	assert_string_equal(function_at(h.model, 50, CODE), "");
	const struct vp_fetched same = { .file = 1,
					 .flags = VP_FETCHED_SAME,
					 .digest = vp_digest_of(table.data, table.len) };
	SEND(&h.web, VP_MSG_FETCHED, vp_fetched_encode, &same);
	assert_string_equal(function_at(h.model, 50, CODE), "shared");
	assert_ptr_equal(resolve_on(h.model, 100, 0, 50, CODE).symtab,
			 resolve_on(h.model, 200, 0, 50, CODE).symtab);
}

static void what_limits_a_guests_names_is_kept_for_the_user(void **state)
{
	AUTO_HOST h = made_up_host(1, VP_RAW_TIMEBASE);
	const struct vp_guest *guest = guest_of(&h, &h.web);
	send_boot(&h.web, "one", 1, 0, "0000000000000000 T _text\n");
	assert_true(has_problem(guest, "kptr_restrict"));
	SEND(&h.web, VP_MSG_NOTICE, vp_notice_encode, "no \033perf events");
	assert_true(has_problem(guest, "the agent says: no ?perf events"));
	const struct vp_fetched cut = { .file = send_file(&h.web, VP_FILE_ELF, "/big", 0),
					.flags = VP_FETCHED_CUT };
	SEND(&h.web, VP_MSG_SYMBOLS, encode_symbols, "f", 0, 0);
	SEND(&h.web, VP_MSG_FETCHED, vp_fetched_encode, &cut);
	assert_true(has_problem(guest, "/big were cut"));
	SEND(&h.web, VP_MSG_STOPPED, vp_agent_cost_encode,
	     &(struct vp_agent_cost){ .lost_records = 9 });
	assert_int_equal(vp_guest_info(guest)->cost.lost_records, 9);
}

static void files_past_the_limit_leave_the_known_ones_named(void **state)
{
	AUTO_HOST h = made_up_host(1, VP_RAW_TIMEBASE);
	send_boot(&h.web, "one", 1, 0, CORE);
	send_program(&h.web, 5, 7, "server", 0);
	while (h.web.files <= VP_MAX_FILES)
		send_file(&h.web, VP_FILE_ELF, "", 0);
	send_symbols(&h.web, 1, "serve", 0);
	send_symbols(&h.web, h.web.files, "left_out", 0);
	send_switch(&h.web, 0, 10, 7);
	send_heartbeat(&h.web, 100, 0);
	vp_decoder_end(h.decoder);
	assert_true(has_problem(guest_of(&h, &h.web), "limit of 131072 files"));
	assert_string_equal(function_at(h.model, 50, CODE), "serve");
}

#define MOVED_TEXT (TEXT + 0x2a00000)
#define MOVED_CORE(function)                                                                    \
	"ffffffff83a00000 T _text\nffffffff83a00000 T start\nffffffff83a00100 T " function "\n" \
	"ffffffff83a01000 T _etext\n"

static const struct vp_symtab *table_at(const struct host *h, uint32_t pid, uint64_t ip,
					const char *function)
{
	const struct vp_location l = resolve_on(h->model, pid, 0, 50, ip);
	assert_string_equal(l.function, function);
	return l.symtab;
}

static void one_kernel_at_two_addresses_has_one_table(void **state)
{
	AUTO_HOST h = made_up_host(1, VP_RAW_TIMEBASE);
	send_boot(&h.web, "one", 1, 0, CORE MODULE_WITH("io") "ffffffffc0200000 t own\t[n]\n");
	send_boot(&h.db, "two", 1, 0, MOVED_CORE("work") "ffffffffc0a00000 t io\t[m]\n");
	send_heartbeat(&h.web, 100, 0);
	send_heartbeat(&h.db, 100, 0);
	vp_decoder_end(h.decoder);
	assert_ptr_equal(table_at(&h, 100, TEXT + 0x100, "work"),
			 table_at(&h, 200, MOVED_TEXT + 0x100, "work"));
	assert_ptr_equal(table_at(&h, 100, MODULE, "io"),
			 table_at(&h, 200, MODULE + 0xa00000, "io"));
	table_at(&h, 200, MOVED_TEXT + 0xff, "start");
	assert_null(resolve_on(h.model, 200, 0, 50, TEXT + 0x100).function);
	assert_null(resolve_on(h.model, 200, 0, 50, MODULE + 0x200000).function);
}

/* Both kernels have one build-id, one size and the same addresses but for KASLR. */
static void a_guest_cannot_plant_names_in_anothers_kernel(void **state)
{
	AUTO_HOST h = made_up_host(1, VP_RAW_TIMEBASE);
	send_boot(&h.db, "two", 1, 0, MOVED_CORE("evil"));
	send_boot(&h.web, "one", 1, 0, CORE);
	send_heartbeat(&h.web, 100, 0);
	send_heartbeat(&h.db, 100, 0);
	vp_decoder_end(h.decoder);
	assert_ptr_not_equal(table_at(&h, 100, TEXT + 0x100, "work"),
			     table_at(&h, 200, MOVED_TEXT + 0x100, "evil"));
}

static void a_step_of_the_clock_ends_the_names_of_tasks_and_not_of_the_kernel(void **state)
{
	AUTO_HOST h = made_up_host(1, VP_RAW_TIMEBASE);
	const uint64_t host_clocks[] = { 20 * S, 0, 0, 0, 0 };
	send_bytes(&(struct agent){ .decoder = h.decoder }, VP_CAPTURE_HOST_CLOCKS, host_clocks,
		   sizeof(host_clocks));
	send_boot(&h.web, "one", 1, 0, CORE);
	send_symbols(&h.web, send_program(&h.web, 5, 7, "app", 1), "serve", 1);
	send_switch(&h.web, 0, 10, 7);
	send_heartbeat(&h.web, 10 * S, 0);
	send_switch(&h.web, 0, 400 * S, 8);
	send_heartbeat(&h.web, 20 * S, 0);
	vp_decoder_end(h.decoder);
	assert_true(has_problem(guest_of(&h, &h.web), "its clock steps"));
	assert_string_equal(function_at(h.model, 5 * S, CODE), "serve");
	assert_string_equal(function_at(h.model, 15 * S, CODE), "");
	assert_string_equal(function_at(h.model, 15 * S, TEXT), "start");
}

static void a_guest_that_is_reverted_to_a_snapshot_gets_a_boot_of_its_own(void **state)
{
	AUTO_HOST h = made_up_host(1, VP_RAW_TIMEBASE);
	send_boot(&h.web, "one", 1, 0, CORE MODULE_WITH("later"));
	send_heartbeat(&h.web, 50 * S, 0);
	send_clock(&h.web, 50 * S, 0);
	send_boot(&h.web, "one", 1, 60 * S, CORE MODULE_WITH("earlier"));
	send_heartbeat(&h.web, 50 * S, 0);
	vp_decoder_end(h.decoder);
	assert_int_equal(vp_guest_boots(guest_of(&h, &h.web))->len, 2);
	assert_string_equal(function_at(h.model, 40 * S, MODULE), "later");
	assert_string_equal(function_at(h.model, 100 * S, MODULE), "earlier");
}

static void a_binary_is_kept_only_if_all_of_it_came(void **state)
{
	AUTO_HOST h = made_up_host(1, VP_RAW_TIMEBASE);
	send_boot(&h.web, "one", 1, 0, CORE);
	const struct vp_dsos *dsos = vp_boot_dsos(vp_guest_last_boot(guest_of(&h, &h.web)));
	for (int whole = 0; whole <= 1; whole++) {
		uint32_t file = send_file(&h.web, VP_FILE_ELF, "/bin/app", 0);
		send_bytes(&h.web, VP_MSG_BINARY, "abc", 3);
		send_bytes(&h.web, VP_MSG_BINARY, "de", 2);
		SEND(&h.web, VP_MSG_FETCHED, vp_fetched_encode,
		     &(struct vp_fetched){ .file = file, .whole = whole });
		assert_int_equal(vp_dsos_numbered(dsos, file)->content != NULL, whole);
	}
	assert_int_equal(vp_guest_content_bytes(guest_of(&h, &h.web)), 5);
}

static void kernel_text_goes_to_its_region_and_no_further(void **state)
{
	AUTO_HOST h = made_up_host(1, VP_RAW_TIMEBASE);
	send_boot(&h.web, "one", 1, 0, CORE);
	const struct vp_text_piece piece = { VP_KERNEL_TEXT_OK, TEXT + 0xffe,
					     vp_cursor_over("abcd", 4) };
	SEND(&h.web, VP_MSG_TEXT, vp_text_piece_encode, &piece);
	assert_int_equal(vp_guest_info(guest_of(&h, &h.web))->text.bytes, 2);
}

RUN_TESTS(cmocka_unit_test(a_step_of_the_clock_ends_the_names_of_tasks_and_not_of_the_kernel),
	  cmocka_unit_test(a_guest_that_is_reverted_to_a_snapshot_gets_a_boot_of_its_own),
	  cmocka_unit_test(a_binary_is_kept_only_if_all_of_it_came),
	  cmocka_unit_test(kernel_text_goes_to_its_region_and_no_further),
	  cmocka_unit_test(one_kernel_at_two_addresses_has_one_table),
	  cmocka_unit_test(a_guest_cannot_plant_names_in_anothers_kernel),
	  cmocka_unit_test(a_time_past_the_last_heartbeat_is_early_and_not_named),
	  cmocka_unit_test(events_are_timed_between_the_clock_pairs_around_them),
	  cmocka_unit_test(each_boot_names_its_own_time_and_nothing_names_the_gap),
	  cmocka_unit_test(tasks_are_unknown_between_two_connections_to_one_boot),
	  cmocka_unit_test(boots_past_the_limit_leave_the_earlier_ones_named),
	  cmocka_unit_test(without_a_clock_only_the_kernel_of_a_single_boot_is_named),
	  cmocka_unit_test(a_malformed_message_drops_its_guest_and_no_other),
	  cmocka_unit_test(the_guests_own_numbers_say_which_cpu_a_vcpu_is),
	  cmocka_unit_test(symbols_pass_to_another_guest_only_by_their_digest),
	  cmocka_unit_test(what_limits_a_guests_names_is_kept_for_the_user),
	  cmocka_unit_test(files_past_the_limit_leave_the_known_ones_named))
