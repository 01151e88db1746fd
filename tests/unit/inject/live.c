/* Live streams, from made-up agents through the decoder, the model, the resolver, the fetcher and
 * the emitter. Only the waiting is made up: an agent speaks when a sample waits for it. */
#include "host/session/fetcher.h"
#include "tests/unit/inject/made_up_recording.h"
#include "tests/unit/inject/viewer.h"

#include <malloc.h>
#include <sys/statvfs.h>

#define S VP_SECOND
#define ROUND (60 * S)
#define ROUNDS_IN_A_DAY 1440U
#define PLUGIN 0x7f0000000000
#define DAEMON 300
#define NAMES 7U /* of the programs' functions */

struct stream {
	struct host h;
	struct vp_fetcher *fetcher;
	void (*play)(struct stream *s, struct agent *a, unsigned round);
	unsigned played[2]; /* the rounds that each agent has reported */
	unsigned requests;
	size_t most_bytes[8]; /* on each day */
};

size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak)); /* NOLINT */

static size_t allocated_bytes(void)
{
	if (__sanitizer_get_current_allocated_bytes)
		return __sanitizer_get_current_allocated_bytes();
	struct mallinfo2 heap = mallinfo2();
	return heap.uordblks + heap.hblkhd;
}

static int end_of_round(void *stream, uint64_t delivered, struct vp_error *err)
{
	struct stream *s = stream;
	bool has_pruned = vp_model_prune_behind(s->h.model, delivered);
	size_t *most = &s->most_bytes[s->played[0] / ROUNDS_IN_A_DAY];
	if (s->played[0] % 3 == 0)
		*most = MAX(*most, allocated_bytes());
	return has_pruned;
}

static int play_on(struct stream *s, const struct vp_guest *guest, uint64_t time)
{
	struct agent *a = guest == guest_of(&s->h, &s->h.web) ? &s->h.web : &s->h.db;
	if (s->played[a->vm - 1] > time / ROUND)
		return 0;
	s->play(s, a, s->played[a->vm - 1]++);
	vp_decoder_catch_up(s->h.decoder, 0);
	return 1;
}

static int wait_for_guest(void *stream, const struct vp_guest *guest, const struct vp_location *l,
			  uint64_t time, struct vp_error *err)
{
	struct stream *s = stream;
	if (l->is_early)
		return play_on(s, guest, time);
	if (l->is_mapped && vp_fetcher_lacks(s->fetcher, l->map.dso, time)) {
		vp_fetcher_want(s->fetcher, guest, l->map.dso, time, 1);
		vp_fetcher_send(s->fetcher, time, false);
	}
	return 0;
}

/* A file's function is named after its build. */
static void answer(const struct vp_guest *guest, const struct vp_fetch_request *request,
		   void *context)
{
	struct stream *s = context;
	const struct agent *a = request->vm == 1 ? &s->h.web : &s->h.db;
	const struct vp_dso *dso =
		vp_dsos_numbered(vp_boot_dsos(vp_guest_last_boot(guest)), request->file);
	struct vp_fetched same = { .file = request->file, .flags = VP_FETCHED_SAME };
	memcpy(same.digest.bytes, request->digest, sizeof(request->digest));
	uint64_t build = vp_load64(dso->build_id.bytes);
	g_autofree char *function = g_strdup_printf("f%" PRIu64, build % NAMES);
	if (request->has_digest)
		SEND(a, VP_MSG_FETCHED, vp_fetched_encode, &same);
	else
		send_symbols(a, request->file, function, build);
	s->requests += !request->has_digest;
}

struct pipe_input {
	struct vp_buffer bytes;
	int ends[2];
};

static void *fill_pipe(void *pointer)
{
	struct pipe_input *in = pointer;
	vp_write_all(in->ends[1], in->bytes.data, in->bytes.len);
	close(in->ends[1]);
	return NULL;
}

/* Of a file the reader would hold megabytes at first, behind which growth could hide. */
static void inject_from_pipe(struct stream *s, const struct recording *r)
{
	struct pipe_input in = { 0 };
	write_recording(r, true, &in.bytes);
	assert_int_equal(pipe2(in.ends, O_CLOEXEC), 0);
	GThread *perf = g_thread_new("perf", fill_pipe, &in);
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", in.ends[0]);
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	const struct vp_live_guests live = { wait_for_guest, end_of_round, s };
	const struct vp_profile_options options = { .layout = VP_LAYOUT_STREAM, .live = &live };
	struct vp_error err;
	if (vp_reader_open(path, &reader, &err) < 0 ||
	    inject(reader, s->h.model, options, NULL, &err) < 0)
		fail_msg("%s", err.message);
	g_thread_join(perf);
	close(in.ends[0]);
	vp_buffer_clear(&in.bytes);
}

static void run(struct stream *s, uint32_t vcpus, const struct recording *r, const char *expected)
{
	s->h = made_up_host(vcpus, VP_RAW_TIMEBASE);
	s->fetcher = vp_fetcher_new(&(struct vp_fetcher_setup){ .model = s->h.model,
								.jit_interval = S,
								.offers_digests = true,
								.send = answer,
								.context = s });
	vp_guest_info(guest_of(&s->h, &s->h.web))->known.until = 0;
	vp_guest_info(guest_of(&s->h, &s->h.db))->known.until = 0;
	inject_from_pipe(s, r);
	VP_EACH(const struct vp_guest, guest, vp_model_guests(s->h.model))
		assert_false(has_problem(guest, ""));
	assert_in_range(vp_model_scratch(s->h.model)->size, 0, 256 << 10);
	vp_fetcher_free(s->fetcher);
	host_clear(&s->h);
	assert_shows("out", expected);
}

static uint64_t program_build(unsigned round)
{
	return 2ULL * round + 10;
}

static void start_daemon(struct agent *a, unsigned round)
{
	g_autofree char *boot_id = g_strdup_printf("%u", round);
	send_boot(a, boot_id, 1, round * ROUND, CORE);
	send_program(a, 1, DAEMON, "daemon", 1);
}

/* Each minute brings a process, a thread, two builds, a module and a BPF program that were never
 * seen, in the places of the last. "web" stays up, and "db" reboots every two hours. */
static void play_churn(struct stream *s, struct agent *a, unsigned round)
{
	unsigned of_boot = a == &s->h.web ? round : round % 120;
	uint64_t t = of_boot * ROUND;
	uint32_t pid = 1000 + 2 * round, thread = pid + 1;
	if (!of_boot)
		start_daemon(a, round);
	for (uint32_t file = a->files - 1; of_boot && file <= a->files; file++)
		SEND(a, VP_MSG_RELEASED, vp_released_encode, file);

	char text[64];
	g_snprintf(text, sizeof(text), "ffffffffc0000000 t module%u\t[m%u]\n", round, round);
	send_kernel(a, text, t + S);
	g_snprintf(text, sizeof(text), "bpf_prog_%u", round);
	SEND_EVENT(a, KSYMBOL_ADD, t + S, .start = BPF, .len = 64, .name = text);
	SEND_EVENT(a, FORK, t + S, .pid = pid, .parent_tid = DAEMON);
	g_snprintf(text, sizeof(text), "job%u", round);
	send_program(a, t + 2 * S, pid, text, program_build(round));
	g_snprintf(text, sizeof(text), "/lib/plugin%u", round);
	SEND_EVENT(a, MAP, t + S, .pid = DAEMON, .start = PLUGIN, .len = 0x1000,
		   .file = send_file(a, VP_FILE_ELF, text, program_build(round) + 1));
	SEND_EVENT(a, FORK, t + S, .pid = DAEMON, .tid = thread, .parent_tid = DAEMON);
	send_switch(a, 0, t + 3 * S, pid);
	send_switch(a, 0, t + 10 * S, thread);
	send_switch(a, 0, t + 20 * S, DAEMON);
	send_switch(a, 0, t + 30 * S, 0);
	SEND_EVENT(a, EXIT, t + 9 * S, .pid = pid);
	SEND_EVENT(a, EXIT, t + 19 * S, .pid = DAEMON, .tid = thread);
	SEND_EVENT(a, KSYMBOL_REMOVE, t + 25 * S, .start = BPF);
	send_heartbeat(a, t + ROUND - S, 0);
	send_clock(a, t + ROUND - S, (round - of_boot) * ROUND);
}

static void sample_churn(struct recording *r, GString *expected, unsigned round)
{
	static const struct {
		uint64_t second, ip;
	} samples[] = { { 4, CODE },  { 5, MODULE }, { 6, BPF }, { 11, PLUGIN },
			{ 21, CODE }, { 31, TEXT },  { 32, BPF } };
	for (unsigned vm = 0; vm < 2; vm++)
		for (size_t i = 0; i < VP_COUNT(samples); i++)
			SAMPLE(r, round * ROUND + samples[i].second * S + vm, samples[i].ip,
			       .pid = 100 + 100 * vm);
	end_round(r);
	char lines[VP_COUNT(samples)][48] = { [4] = "daemon f1", "swapper start", "swapper ?" };
	uint64_t build = program_build(round);
	g_snprintf(lines[0], sizeof(lines[0]), "job%u f%" PRIu64, round, build % NAMES);
	g_snprintf(lines[1], sizeof(lines[0]), "job%u module%u", round, round);
	g_snprintf(lines[2], sizeof(lines[0]), "job%u bpf_prog_%u", round, round);
	g_snprintf(lines[3], sizeof(lines[0]), "daemon f%" PRIu64, (build + 1) % NAMES);
	for (size_t i = 0; i < VP_COUNT(samples); i++)
		g_string_append_printf(expected, "web/%s\ndb/%s\n", lines[i], lines[i]);
}

/* The week's 20,000 builds each get a folder in perf's cache, which takes minutes on a busy disk.
 */
static int enter_folder_in_memory(void **state)
{
	struct statvfs room;
	if (statvfs("/dev/shm", &room) < 0 || room.f_bavail * room.f_frsize < 1 << 30)
		return enter_folder(state);
	*state = g_mkdtemp(g_strdup("/dev/shm/virt-perf-XXXXXX"));
	return *state && g_setenv("HOME", *state, TRUE) ? chdir(*state) : -1;
}

static void seven_days_of_churn_keep_their_names_in_flat_memory(void **state)
{
	const unsigned rounds = 7 * ROUNDS_IN_A_DAY;
	AUTO_RECORDING r = made_up_recording(WITH_IDS);
	g_autoptr(GString) expected = g_string_new(NULL);
	for (unsigned round = 0; round < rounds; round++)
		sample_churn(&r, expected, round);
	struct stream s = { .play = play_churn };
	run(&s, 1, &r, expected->str);

	/* Both guests run the same builds, and only one of them sends each. */
	assert_int_equal(s.requests, 2 * rounds + 1);
	/* Some tables fill up and are emptied in turns, so three days are held against three. One
	 * small allocation for each minute would show. */
	size_t early = 0, late = 0;
	for (unsigned day = 1; day <= 3; day++) {
		early = MAX(early, s.most_bytes[day]);
		late = MAX(late, s.most_bytes[day + 3]);
	}
	assert_true(early > 0);
	assert_in_range(late, 0, early + 32768);
}

#define MANY_VCPUS 64

static void play_reboots(struct stream *s, struct agent *a, unsigned round)
{
	g_autofree char *boot_id = g_strdup_printf("%u", round);
	g_autofree char *kallsyms =
		g_strdup_printf("ffffffff81000000 T boot%u\nffffffff81001000 T _etext\n", round);
	send_boot(a, boot_id, MANY_VCPUS, round * ROUND, kallsyms);
	send_heartbeat(a, ROUND - S, 0);
}

static void reboots_do_not_use_up_the_ids_of_a_stream(void **state)
{
	AUTO_RECORDING r = made_up_recording(WITH_IDS);
	g_autoptr(GString) expected = g_string_new(NULL);
	for (unsigned round = 0; round < 100; round++) {
		for (uint32_t vcpu = 0; vcpu < MANY_VCPUS; vcpu++) {
			SAMPLE(&r, round * ROUND + S + vcpu, TEXT, .pid = 100, .vcpu = vcpu);
			g_string_append_printf(expected, "web/[guest] boot%u\n", round);
		}
		end_round(&r);
	}
	run(&(struct stream){ .play = play_reboots }, MANY_VCPUS, &r, expected->str);
}

static void count_warning(const struct vp_diagnostic *diagnostic, void *count)
{
	if (diagnostic->kind == VP_DIAGNOSTIC_WARNING)
		*(unsigned *)count += strstr(diagnostic->text, "booted more often") != NULL;
}

static void boots_past_the_last_machine_keep_their_samples_and_say_so_once(void **state)
{
	AUTO_RECORDING r = made_up_recording(WITH_IDS);
	g_autoptr(GString) expected = g_string_new(NULL);
	for (unsigned round = 0; round < 520; round++) {
		SAMPLE(&r, round * ROUND + S, TEXT, .pid = 100);
		end_round(&r);
		g_string_append_printf(
			expected, round < 511 ? "web/[guest] boot%u\n" : "web/[guest] ?\n", round);
	}
	unsigned warnings = 0;
	vp_diagnostic_set_handler(count_warning, &warnings);
	run(&(struct stream){ .play = play_reboots }, MANY_VCPUS, &r, expected->str);
	vp_diagnostic_set_handler(NULL, NULL);
	assert_int_equal(warnings, 1);
}

static void play_only_the_first_round(struct stream *s, struct agent *a, unsigned round)
{
	if (!round)
		play_churn(s, a, round);
}

static void samples_of_a_guest_that_fell_silent_stay_and_have_no_names(void **state)
{
	AUTO_RECORDING r = made_up_recording(WITH_IDS);
	for (unsigned round = 0; round < 3; round++) {
		SAMPLE(&r, round * ROUND + 5 * S, MODULE, .pid = 100);
		end_round(&r);
	}
	run(&(struct stream){ .play = play_only_the_first_round }, 1, &r,
	    "web/job0 module0\nweb/[guest] ?\nweb/[guest] ?\n");
}

RUN_TESTS(
	cmocka_unit_test_setup_teardown(
		boots_past_the_last_machine_keep_their_samples_and_say_so_once, enter_folder,
		remove_folder),

	cmocka_unit_test_setup_teardown(seven_days_of_churn_keep_their_names_in_flat_memory,
					enter_folder_in_memory, remove_folder),
	cmocka_unit_test_setup_teardown(reboots_do_not_use_up_the_ids_of_a_stream, enter_folder,
					remove_folder),
	cmocka_unit_test_setup_teardown(samples_of_a_guest_that_fell_silent_stay_and_have_no_names,
					enter_folder, remove_folder))
