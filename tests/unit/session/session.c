#include "host/session/guest_captures.h"
#include "host/session/recording.h"
#include "host/session/watch.h"
#include "tests/unit/session/made_up_fleet.h"

#include <signal.h>
#include <sys/stat.h>

#define WEB .name = "web", .pid = 100, .role = VP_VM_CHOSEN
#define OK(call)                                     \
	do {                                         \
		struct vp_error err;                 \
		if ((call) < 0)                      \
			fail_msg("%s", err.message); \
	} while (0)

struct fixed {
	GPtrArray *vms;
	struct vp_capture_input capture;
	struct vp_session *session;
};

static void clear_fixed(struct fixed *f)
{
	vp_session_free(f->session);
	g_ptr_array_unref(f->vms);
	vp_closep(&f->capture.fd);
}

#define AUTO_FIXED VP_AUTO(clear_fixed) struct fixed

static GPtrArray *found_vms(void)
{
	GPtrArray *vms = NULL;
	OK(vp_vms_find(&(struct vp_targets){ 0 }, true, 0, &vms, &err));
	return vms;
}

static struct fixed start_fixed(uint64_t timeout)
{
	struct fixed f = { found_vms(),
			   { open("capture", O_RDWR | O_CREAT | O_CLOEXEC, 0600), "capture" },
			   NULL };
	f.session = vp_session_start(&(struct vp_session_setup){
		.fleet = { .options = { .follow = true, .timeout = timeout },
			   .vms = f.vms,
			   .capture = f.capture } });
	OK(vp_session_decode(f.session, &VP_RAW_TIMEBASE, NULL, 0, &err));
	return f;
}

static void finish(const struct fixed *f)
{
	OK(vp_session_finish(f->session, &err));
	OK(vp_session_decode_rest(f->session, &err));
}

static void without_samples_all_that_ran_is_fetched_and_each_table_only_once(void **state)
{
	FIND({ WEB }, { "db", .pid = 200, .role = VP_VM_CHOSEN }, { "other", .pid = 300 });
	AUTO_FIXED f = start_fixed(TIMEOUT);
	assert_int_equal(world.workers->len, 2);
	assert_true(vp_session_is_active(f.session));
	send_switch(&worker(1)->agent, 0, 500000, 0);
	beat(worker(0), S);
	beat(worker(1), S);
	OK(vp_session_follow(f.session, 0, &err));
	finish(&f);
	assert_string_equal(world.fetched->str, "web:1 db:1* ");
	assert_string_equal(function_at(vp_session_model(f.session), 50, CODE), "in_hot");
	assert_non_null(vp_model_find(vp_session_model(f.session), 300));
	assert_false(vp_session_is_active(f.session));
}

static int end_worker(void *w, uint64_t now, struct vp_error *err)
{
	move_to(w, VP_STAGE_DONE);
	return 0;
}

static void following_ends_with_the_last_guest(void **state)
{
	FIND({ WEB });
	AUTO_FIXED f = start_fixed(TIMEOUT);
	VP_AUTO(vp_handler_freep) struct vp_handler *ending = vp_handler_new(end_worker, worker(0));
	vp_handler_wake(ending);
	OK(vp_session_follow(f.session, VP_FOREVER, &err));
	assert_int_equal(worker(0)->stage, VP_STAGE_DONE);
}

static void hang_or_boot(struct vp_worker *w)
{
	w->is_stuck = w->vm->pid == 200;
	if (!w->is_stuck)
		boot(w);
}

static void a_stuck_worker_costs_only_its_own_vm(void **state)
{
	world.on_start = hang_or_boot;
	FIND({ WEB }, { "db", .pid = 200, .role = VP_VM_CHOSEN });
	AUTO_FIXED f = start_fixed(1000);
	assert_said("db is not ready yet, and joins when it can");
	beat(worker(0), 100);
	finish(&f);
	const struct vp_model *model = vp_session_model(f.session);
	assert_string_equal(vp_guest_problem(vp_model_find(model, 200)), VP_STUCK);
	assert_string_equal(function_at(model, 50, TEXT), "start");
}

/* Names a sample of "web" as a pipe does, and counts how often it had to wait. */
static struct vp_location await_names(const struct fixed *f, uint64_t time, unsigned *waits)
{
	const struct vp_model *model = vp_session_model(f->session);
	for (*waits = 0;; ++*waits) {
		struct vp_location l = resolve_on(model, 100, 0, time, CODE);
		int again;
		OK(again = vp_session_await_names(f->session, vp_model_find(model, 100), &l, time,
						  &err));
		if (!again)
			return l;
	}
}

static int switch_and_beat(void *time, uint64_t now, struct vp_error *err)
{
	send_switch(&worker(0)->agent, 0, *(uint64_t *)time - S, 6);
	beat(worker(0), *(uint64_t *)time + S);
	return 0;
}

static void a_sample_of_a_pipe_waits_for_the_watermark_and_for_its_file(void **state)
{
	FIND({ WEB });
	AUTO_FIXED f = start_fixed(100 * TIMEOUT);
	uint64_t time = vp_now();
	unsigned waits;
	VP_AUTO(vp_handler_freep)
	struct vp_handler *report = vp_handler_new(switch_and_beat, &time);
	vp_handler_wake(report);
	assert_string_equal(await_names(&f, time, &waits).function, "in_cold");
	assert_string_equal(world.fetched->str, "web:2 ");
	assert_string_equal(await_names(&f, time + 1, &waits).function, "in_cold");
	assert_int_equal(waits, 0);

	int has_pruned;
	OK(has_pruned = vp_session_end_round(f.session, time, &err));
	assert_true(has_pruned);
	OK(has_pruned = vp_session_end_round(f.session, time + 1, &err));
	assert_false(has_pruned);
	uint8_t magic = 1;
	assert_int_equal(vp_pread_all(f.capture.fd, &magic, 1, 0), 0);
	assert_int_equal(magic, 0);
}

static void a_sample_past_its_deadline_waits_for_nothing(void **state)
{
	FIND({ WEB });
	AUTO_FIXED f = start_fixed(S);
	unsigned waits;
	uint64_t time = vp_now() - 6 * S;
	assert_true(await_names(&f, time, &waits).is_early);
	assert_int_equal(waits, 0);
	beat(worker(0), time + S);
	OK(vp_session_end_round(f.session, 0, &err));
	assert_null(await_names(&f, time, &waits).function);
	assert_int_equal(waits, 0);
}

static void an_injection_joins_stored_captures_with_a_snapshot(void **state)
{
	FIND({ WEB });
	struct fixed stored = start_fixed(TIMEOUT);
	clear_fixed(&stored);
	struct vp_guest_captures *c = NULL;
	struct vp_error why;
	assert_int_equal(vp_guest_captures_open((char *[]){ (char *)"none", NULL }, &c, &why),
			 -ENOENT);
	assert_non_null(strstr(why.message, "cannot open none"));

	FIND({ "db", .role = VP_VM_CHOSEN });
	g_autoptr(GPtrArray) vms = found_vms();
	struct vp_model *model = NULL;
	const struct vp_live_guests *live = NULL;
	char *paths[] = { (char *)"capture", NULL };
	OK(vp_guest_captures_open(paths, &c, &err));
	OK(vp_guest_captures_ask(c, vms, (struct vp_collect_options){ .timeout = TIMEOUT }, &err));
	assert_int_equal(worker(1)->stage, VP_STAGE_DONE);
	OK(vp_guest_captures_load(c, &VP_RAW_TIMEBASE, &model, &live, &err));
	assert_null(live);
	assert_non_null(vp_guest_last_boot(vp_model_find(model, 100)));
	assert_true(has_problem(vp_model_guests(model)->pdata[1], "the pid of its process"));
	vp_guest_captures_free(c);
}

static void save(const struct recording *r, bool as_pipe, const char *path)
{
	VP_AUTO_BUFFER bytes = { 0 };
	write_recording(r, as_pipe, &bytes);
	OK(vp_save_file(path, bytes.data, bytes.len, &err));
}

/* The script's last argument is its output. */
static void write_perf(const char *script)
{
	g_autofree char *text = g_strconcat("#!/bin/sh\nfor out; do :; done\n", script, "\n", NULL);
	OK(vp_save_file("perf", text, strlen(text), &err));
	assert_int_equal(chmod("perf", 0700), 0);
}

static int record(const char *script, struct vp_recording **out, struct vp_error *err)
{
	write_perf(script);
	g_autoptr(GPtrArray) vms = found_vms();
	VP_AUTO(vp_perf_command_clear) struct vp_perf_command command = vp_perf_command_new();
	/* This keeps the launcher from asking the real perf for its options. */
	g_setenv("PERF", "/bin/true", TRUE);
	return vp_recording_run(&(struct vp_recording_setup){ .vms = vms,
							      .options.timeout = TIMEOUT,
							      .command = &command,
							      .perf = "./perf",
							      .also_fine = 124,
							      .beside = "out" },
				out, err);
}

static uint64_t named_user_samples(struct vp_recording *r)
{
	VP_AUTO(vp_stats_freep) struct vp_stats *stats = vp_stats_new();
	struct vp_model *model = NULL;
	OK(vp_recording_make_profile(r, &(struct vp_profile_options){ .output = "out" }, stats,
				     &model, &err));
	const uint32_t pid = worker(0)->vm->pid;
	uint64_t named = 0;
	vp_stats_total(vp_stats_of(stats, vp_model_find(model, pid)), false, &named);
	return named;
}

/* The guest runs "cold" from 2 s on, has reported up to 10 s, and offers its kernel's text. */
static void boot_and_run_both(struct vp_worker *w)
{
	boot(w);
	send_switch(&w->agent, 0, 2 * S, 6);
	SEND(&w->agent, VP_MSG_TEXT, vp_text_piece_encode,
	     &(struct vp_text_piece){ .status = VP_KERNEL_TEXT_OK });
	beat(w, 10 * S);
}

static void a_recording_fetches_what_its_samples_hit_and_no_more(void **state)
{
	const uint32_t pid = (uint32_t)getpid();
	world.on_start = boot_and_run_both;
	FIND({ "web", .pid = pid, .role = VP_VM_CHOSEN, .is_real = true });
	AUTO_RECORDING made = made_up_recording(WITH_IDS);
	SAMPLE(&made, 3 * S, CODE, .pid = pid);
	SAMPLE(&made, 4 * S, TEXT + 0x110, .pid = pid);
	end_round(&made);
	save(&made, false, "in");
	VP_AUTO(vp_recording_freep) struct vp_recording *r = NULL;
	OK(record("cp in $out; exit 124", &r, &err));
	assert_string_equal(world.fetched->str, "web:2 web:text+100,f00 ");
	assert_null(vp_recording_info(r)->trouble);
	assert_int_equal(named_user_samples(r), 1);

	vp_recording_keep(r);
	g_autoptr(GPtrArray) kept = vp_list_matching(vp_recording_info(r)->folder, "*");
	assert_int_equal(kept->len, 3); /* The third holds the counters. */
	vp_recording_remove(r);
	assert_int_equal(access(vp_recording_info(r)->folder, F_OK), -1);
}

static void a_sample_ahead_of_the_watermark_has_all_that_ran_fetched(void **state)
{
	world.on_start = boot_and_run_both;
	FIND({ WEB });
	AUTO_RECORDING made = made_up_recording(WITH_IDS);
	SAMPLE(&made, 20 * S, CODE, .pid = 100);
	SAMPLE(&made, 20 * S, TEXT, .pid = 100);
	save(&made, false, "in");
	VP_AUTO(vp_recording_freep) struct vp_recording *r = NULL;
	OK(record("cp in $out; exit 3", &r, &err));
	assert_string_equal(world.fetched->str, "web:2 web:1 web:text+0,1000 ");
	assert_non_null(strstr(vp_recording_info(r)->trouble, "exit status 3"));
}

static void a_recording_on_another_clock_is_decoded_on_that(void **state)
{
	world.on_start = boot_and_run_both;
	FIND({ WEB });
	AUTO_RECORDING made = made_up_recording(WITH_IDS);
	struct vp_evsel *evsel = made.header->events->pdata[0];
	evsel->attr.clockid = CLOCK_REALTIME;
	vp_store(evsel->stored_attr.data + offsetof(struct perf_event_attr, clockid),
		 CLOCK_REALTIME, 4);
	SAMPLE(&made, vp_clock_ns(CLOCK_REALTIME) - vp_now() + 6 * S, CODE, .pid = 100);
	save(&made, false, "in");
	VP_AUTO(vp_recording_freep) struct vp_recording *r = NULL;
	OK(record("cp in $out", &r, &err));
	assert_string_equal(world.fetched->str, "web:2 ");
	assert_int_equal(named_user_samples(r), 1);
}

static void a_perf_that_records_nothing_leaves_nothing(void **state)
{
	FIND({ WEB });
	struct vp_recording *r = NULL;
	struct vp_error err;
	assert_int_equal(record("kill -9 $$", &r, &err), -EIO);
	assert_non_null(strstr(err.message, "ended with signal 9"));
	g_autoptr(GPtrArray) left = vp_list_matching(".", "out*");
	assert_int_equal(left->len, 0);
	assert_int_equal(worker(0)->stage, VP_STAGE_DONE);
}

static void an_interrupt_is_passed_on_to_perf(void **state)
{
	FIND({ WEB });
	vp_catch_interrupts();
	VP_AUTO(vp_recording_freep) struct vp_recording *r = NULL;
	OK(record("kill -TERM $PPID; exec sleep 300", &r, &err));
	assert_null(vp_recording_info(r)->trouble);
	assert_false(vp_interrupted());
}

/* What a consumer of a watch has been given, as one letter for each call. */
static GString *calls;

static int note_begin(void *unused, struct vp_cursor preamble, uint64_t time, struct vp_error *err)
{
	assert_memory_equal(preamble.at, VP_PERF_MAGIC, 8);
	g_string_append_c(calls, 'b');
	return 0;
}

static int note_records(void *unused, struct vp_cursor records, struct vp_error *err)
{
	g_string_append_c(calls, 'r');
	return 0;
}

static int ignore_reading(void *unused, const struct vp_reading *reading, struct vp_error *err)
{
	return 0;
}

static int note_close(void *unused, uint64_t time, struct vp_error *err)
{
	g_string_append_c(calls, 'c');
	return 0;
}

static int note_end(void *unused, const struct vp_reading *closing, struct vp_error *err)
{
	g_string_append_c(calls, 'e');
	return 0;
}

static char *new_path(void *unused)
{
	return g_strdup_printf("%u.capture", world.workers->len);
}

static void retire(void *unused, const char *path)
{
	unlink(path);
}

static struct vp_watch *start_watch(const char *script)
{
	static const struct vp_capture_store store = { new_path, retire, .room = 1 << 30 };
	write_perf(script);
	struct vp_watch *w = NULL;
	OK(vp_watch_start(
		&(struct vp_watch_setup){
			.targets = &(struct vp_targets){ .all = true },
			.options.timeout = TIMEOUT,
			.perf_argv = (char *[]){ (char *)"./perf", (char *)"record", NULL },
			.first_interval = VP_MS,
			.interval = VP_MS,
			.gives_stacks = true },
		&(struct vp_watch_consumer){ &store, note_begin, note_records, 1, ignore_reading,
					     note_close, note_end, NULL },
		&w, &err));
	return w;
}

static void a_watch_gives_intervals_and_fetches_what_is_hit(void **state)
{
	g_autoptr(GString) noted = calls = g_string_new(NULL);
	world.on_start = boot_and_run_both;
	FIND({ WEB });
	AUTO_RECORDING made = made_up_recording(WITH_IDS);
	SAMPLE(&made, 3 * S, CODE, .pid = 100);
	SAMPLE(&made, 3 * S, CODE, .pid = 100, .vcpu = 7);
	end_round(&made);
	save(&made, true, "in");
	VP_AUTO(vp_watch_freep)
	struct vp_watch *w = start_watch("cat in; while read -r _; do :; done");
	assert_null(vp_watch_latest(w));
	for (int i = 0; i < 2; i++)
		OK(vp_watch_step(w, VP_FOREVER, &err));
	assert_string_equal(noted->str, "brrrcece");
	const struct vp_interval *first = vp_watch_intervals(w)->pdata[0];
	assert_int_equal(first->span.until, vp_watch_latest(w)->span.from);
	assert_int_equal(first->times->vms->len, 1);
	/* The guest's watermark is far behind both. */
	assert_ptr_equal(vp_watch_named(w, 100), first);
	assert_int_equal(vp_watch_names(w, 100), VP_NAMES_COMING);
	VP_AUTO(vp_stack_tree_freep) struct vp_stack_tree *tree = vp_watch_stacks(w, first, 100);
	assert_non_null(tree);
	while (!world.fetched->len)
		OK(vp_watch_step(w, VP_FOREVER, &err));
	assert_string_equal(world.fetched->str, "web:2 ");
}

static volatile sig_atomic_t had_left_when_suspended;

static void continue_at_once(int signal_number)
{
	const struct vp_worker *first = world.workers->len ? world.workers->pdata[0] : NULL;
	had_left_when_suspended = first && first->stage == VP_STAGE_DONE;
}

static void a_watch_leaves_its_guests_before_it_is_suspended(void **state)
{
	g_autoptr(GString) noted = g_string_sized_new(1024);
	calls = noted;
	FIND({ WEB });
	AUTO_RECORDING made = made_up_recording(WITH_IDS);
	SAMPLE(&made, S, TEXT, .pid = 100);
	save(&made, true, "in");
	signal(SIGTSTP, continue_at_once);
	VP_AUTO(vp_watch_freep)
	struct vp_watch *w = start_watch("cat in; while read -r _; do :; done");
	OK(vp_watch_step(w, VP_FOREVER, &err));
	raise(SIGTSTP);
	OK(vp_watch_step(w, VP_FOREVER, &err));
	assert_true(had_left_when_suspended);
}

static void the_end_of_a_watchs_perf_is_a_failure_with_its_last_words(void **state)
{
	VP_AUTO(vp_watch_freep) struct vp_watch *w = start_watch("echo no such event >&2");
	struct vp_error err;
	assert_int_equal(vp_watch_step(w, VP_FOREVER, &err), -EIO);
	assert_non_null(strstr(err.message, "perf record has ended: no such event"));
}

RUN_TESTS(IN_WORLD(without_samples_all_that_ran_is_fetched_and_each_table_only_once),
	  IN_WORLD(following_ends_with_the_last_guest),
	  IN_WORLD(a_stuck_worker_costs_only_its_own_vm),
	  IN_WORLD(a_sample_of_a_pipe_waits_for_the_watermark_and_for_its_file),
	  IN_WORLD(a_sample_past_its_deadline_waits_for_nothing),
	  IN_WORLD(an_injection_joins_stored_captures_with_a_snapshot),
	  IN_WORLD(a_recording_fetches_what_its_samples_hit_and_no_more),
	  IN_WORLD(a_sample_ahead_of_the_watermark_has_all_that_ran_fetched),
	  IN_WORLD(a_recording_on_another_clock_is_decoded_on_that),
	  IN_WORLD(a_perf_that_records_nothing_leaves_nothing),
	  IN_WORLD(an_interrupt_is_passed_on_to_perf),
	  IN_WORLD(a_watch_gives_intervals_and_fetches_what_is_hit),
	  IN_WORLD(a_watch_leaves_its_guests_before_it_is_suspended),
	  IN_WORLD(the_end_of_a_watchs_perf_is_a_failure_with_its_last_words))
