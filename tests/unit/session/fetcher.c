#include "host/session/fetcher.h"

#include "host/session/runtime.h"
#include "tests/unit/made_up_agent.h"

#define S VP_SECOND

struct fixture {
	struct host h;
	struct vp_fetcher *fetcher;
	GString *asked;
};

/* As "VM:FILE ", with a star if the request offers a digest. */
static void note_request(const struct vp_guest *guest, const struct vp_fetch_request *request,
			 void *asked)
{
	g_string_append_printf(asked, "%u:%u%s ", request->vm, request->file,
			       request->has_digest ? "*" : "");
}

static int set_up(void **state)
{
	struct fixture *f = *state = g_new(struct fixture, 1);
	f->h = made_up_host(1, VP_RAW_TIMEBASE);
	f->asked = g_string_new(NULL);
	f->fetcher = vp_fetcher_new(
		&(struct vp_fetcher_setup){ f->h.model, 10 * S, true, note_request, f->asked });
	send_boot(&f->h.web, "one", 1, 0, CORE);
	send_boot(&f->h.db, "one", 1, 0, CORE);
	vp_decoder_catch_up(f->h.decoder, 0);
	return 0;
}

static int tear_down(void **state)
{
	struct fixture *f = *state;
	vp_fetcher_free(f->fetcher);
	host_clear(&f->h);
	g_string_free(f->asked, TRUE);
	g_free(f);
	return 0;
}

static struct vp_boot *boot_of(const struct fixture *f, const struct agent *a)
{
	return vp_guest_last_boot(guest_of(&f->h, a));
}

static const struct vp_dso *want_new(struct fixture *f, struct agent *a, enum vp_file_kind kind,
				     uint64_t build, uint64_t heat)
{
	uint32_t file = send_file(a, kind, "/file", build);
	const struct vp_dso *dso = vp_dsos_numbered(vp_boot_dsos(boot_of(f, a)), file);
	vp_fetcher_want(f->fetcher, guest_of(&f->h, a), dso, 10, heat);
	return dso;
}

static const char *sent_at(struct fixture *f, uint64_t now, bool is_last)
{
	g_string_truncate(f->asked, 0);
	vp_fetcher_send(f->fetcher, now, is_last);
	return f->asked->str;
}

static void files_are_asked_for_once_and_hottest_first(void **state)
{
	struct fixture *f = *state;
	const struct vp_dso *first = want_new(f, &f->h.web, VP_FILE_ELF, 1, 5);
	want_new(f, &f->h.web, VP_FILE_ELF, 2, 20);
	want_new(f, &f->h.web, VP_FILE_ELF, 0, 8);
	want_new(f, &f->h.web, VP_FILE_GONE, 0, 99);
	vp_fetcher_want(f->fetcher, guest_of(&f->h, &f->h.web), first, 20, 5);
	assert_int_equal(vp_fetcher_asked_at(f->fetcher, first), VP_FOREVER);
	assert_string_equal(sent_at(f, S, false), "1:2 1:1 1:3 ");
	assert_int_equal(vp_fetcher_asked_at(f->fetcher, first), S);
	assert_string_equal(sent_at(f, 100 * S, true), "");
	assert_true(vp_fetcher_lacks(f->fetcher, first, 10));
	send_symbols(&f->h.web, 1, "f", 1);
	assert_false(vp_fetcher_lacks(f->fetcher, first, 10));
}

static void a_second_copy_of_a_build_is_asked_for_with_the_digest_of_the_first(void **state)
{
	struct fixture *f = *state;
	const struct vp_dso *colder = want_new(f, &f->h.web, VP_FILE_ELF, 1, 1);
	want_new(f, &f->h.web, VP_FILE_ELF, 1, 2);
	assert_string_equal(sent_at(f, S, false), "1:2 ");
	assert_int_equal(vp_fetcher_send(f->fetcher, S + 1, true), 1);
	send_symbols(&f->h.web, 2, "f", 1);
	assert_null(vp_dso_provider(colder)->symbols);
	assert_string_equal(sent_at(f, S + 2, true), "1:1* ");
}

static void another_copy_stands_in_for_one_that_is_gone_or_gave_nothing(void **state)
{
	struct fixture *f = *state;
	send_file(&f->h.web, VP_FILE_ELF, "/one/file", 1);
	send_file(&f->h.web, VP_FILE_ELF, "/two/file", 1);
	const struct vp_dso *gone = want_new(f, &f->h.web, VP_FILE_GONE, 1, 1);
	assert_string_equal(sent_at(f, S, false), "1:2 ");
	SEND(&f->h.web, VP_MSG_FETCHED, vp_fetched_encode, &(struct vp_fetched){ .file = 2 });
	vp_fetcher_want(f->fetcher, guest_of(&f->h, &f->h.web), gone, 20, 1);
	assert_string_equal(sent_at(f, 2 * S, false), "1:1 ");
}

static void a_second_guest_waits_for_the_first_and_is_offered_its_digest(void **state)
{
	struct fixture *f = *state;
	want_new(f, &f->h.web, VP_FILE_ELF, 1, 2);
	want_new(f, &f->h.db, VP_FILE_ELF, 1, 1);
	assert_string_equal(sent_at(f, S, false), "1:1 ");
	assert_int_equal(vp_fetcher_send(f->fetcher, S + 1, false), 1);
	send_symbols(&f->h.web, 1, "f", 1);
	assert_string_equal(sent_at(f, S + 2, false), "2:1* ");
}

static void a_guest_that_never_answers_does_not_hold_up_another(void **state)
{
	struct fixture *f = *state;
	want_new(f, &f->h.web, VP_FILE_ELF, 1, 2);
	want_new(f, &f->h.db, VP_FILE_ELF, 1, 1);
	assert_string_equal(sent_at(f, S, false), "1:1 ");
	assert_string_equal(sent_at(f, 4 * S, false), "2:1 ");
}

static void a_perf_map_is_asked_for_again_after_later_use(void **state)
{
	struct fixture *f = *state;
	const struct vp_dso *map = want_new(f, &f->h.web, VP_FILE_JIT, 0, 1);
	assert_string_equal(sent_at(f, S, false), "1:1 ");
	send_symbols(&f->h.web, 1, "f", 0);
	assert_string_equal(sent_at(f, 2 * S, false), "");
	assert_false(vp_fetcher_lacks(f->fetcher, map, 10));
	assert_true(vp_fetcher_lacks(f->fetcher, map, 11));
	vp_fetcher_want(f->fetcher, guest_of(&f->h, &f->h.web), map, 11, 1);
	assert_string_equal(sent_at(f, 3 * S, false), "");
	assert_string_equal(sent_at(f, 11 * S, false), "1:1 ");
}

static void a_number_from_an_earlier_connection_is_not_asked_for(void **state)
{
	struct fixture *f = *state;
	want_new(f, &f->h.web, VP_FILE_ELF, 1, 1);
	send_welcome(&f->h.web, "one", 1, 100);
	send_file(&f->h.web, VP_FILE_ELF, "/another", 2);
	assert_string_equal(sent_at(f, S, true), "");
}

/* A snapshot of the VM that is restored takes it back to a boot that is not its newest. */
static void files_are_fetched_from_the_boot_that_is_connected(void **state)
{
	struct fixture *f = *state;
	struct vp_boot *first = boot_of(f, &f->h.web);
	send_boot(&f->h.web, "two", 1, S, CORE);
	send_welcome(&f->h.web, "one", 1, 2 * S);
	uint32_t file = send_file(&f->h.web, VP_FILE_ELF, "/file", 1);
	vp_fetcher_want(f->fetcher, guest_of(&f->h, &f->h.web),
			vp_dsos_numbered(vp_boot_dsos(first), file), 10, 1);
	assert_string_equal(sent_at(f, S, false), "1:1 ");
}

static void without_samples_the_time_that_a_process_ran_is_its_heat(void **state)
{
	struct fixture *f = *state;
	send_program(&f->h.web, 5, 7, "brief", 1);
	send_program(&f->h.web, 5, 8, "asleep", 2);
	send_program(&f->h.web, 5, 9, "busy", 3);
	send_switch(&f->h.web, 0, S, 7);
	send_switch(&f->h.web, 0, 2 * S, 9);
	send_heartbeat(&f->h.web, 5 * S, 0);
	vp_decoder_catch_up(f->h.decoder, 0);
	struct vp_runtime_scan *scan = vp_runtime_scan_new(guest_of(&f->h, &f->h.web));
	vp_runtime_scan_on(scan, f->fetcher);
	vp_runtime_scan_free(scan);
	assert_string_equal(sent_at(f, S, false), "1:3 1:1 ");
}

RUN_TESTS(cmocka_unit_test_setup_teardown(files_are_asked_for_once_and_hottest_first, set_up,
					  tear_down),
	  cmocka_unit_test_setup_teardown(
		  a_second_copy_of_a_build_is_asked_for_with_the_digest_of_the_first, set_up,
		  tear_down),
	  cmocka_unit_test_setup_teardown(
		  another_copy_stands_in_for_one_that_is_gone_or_gave_nothing, set_up, tear_down),
	  cmocka_unit_test_setup_teardown(
		  a_second_guest_waits_for_the_first_and_is_offered_its_digest, set_up, tear_down),
	  cmocka_unit_test_setup_teardown(a_guest_that_never_answers_does_not_hold_up_another,
					  set_up, tear_down),
	  cmocka_unit_test_setup_teardown(a_perf_map_is_asked_for_again_after_later_use, set_up,
					  tear_down),
	  cmocka_unit_test_setup_teardown(a_number_from_an_earlier_connection_is_not_asked_for,
					  set_up, tear_down),
	  cmocka_unit_test_setup_teardown(files_are_fetched_from_the_boot_that_is_connected, set_up,
					  tear_down),
	  cmocka_unit_test_setup_teardown(without_samples_the_time_that_a_process_ran_is_its_heat,
					  set_up, tear_down))
