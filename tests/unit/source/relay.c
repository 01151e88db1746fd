/* A relay and its client meet on a real socket. One thread runs both, and plays the owner's source.
 */
#include "host/source/relay.h"

#include "common/messages.h"
#include "host/base/loop.h"
#include "host/source/source.h"
#include "host/vm/lock.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

struct run {
	int fd;
	struct vp_source_context context;
	void *state; /* of a client */
};

struct rig {
	struct vp_vm *vm;
	struct vp_vm_lock *lock;
	char *lock_path;
	struct run owner;
	struct vp_relay *relay;
};

static const struct vp_source *source(void)
{
	return vp_source_find(VP_VIA_RELAY, VP_GIVES_ALL);
}

static void begin_run(struct run *run, const struct vp_vm *vm, struct vp_collect_options options)
{
	options.follow = true;
	options.timeout = 60 * VP_SECOND;
	run->fd = memfd_create("capture", 0);
	run->state = NULL;
	struct vp_capture *capture = vp_capture_new(dup(run->fd), "capture");
	vp_source_context_init(&run->context, vm, &options, capture, vp_source_add_vm(capture, vm));
}

static void end_run(struct run *run)
{
	if (run->state)
		source()->close(run->state);
	vp_capture_free(run->context.capture);
	vp_source_context_clear(&run->context);
	close(run->fd);
}

/* A run does not ask itself, so the lock is given another pid. */
static char *disguise_lock(void)
{
	const char *const folders[] = { "/run", g_getenv("XDG_RUNTIME_DIR"), "/tmp" };
	for (size_t i = 0; i < VP_COUNT(folders); i++) {
		g_autofree char *path =
			g_strdup_printf("%s/virt-perf-%u-pid-%d.lock",
					folders[i] ? folders[i] : "/tmp", geteuid(), getpid());
		VP_AUTO(vp_closep) int fd = open(path, O_WRONLY | O_TRUNC | O_CLOEXEC);
		if (fd >= 0 && vp_write_all(fd, "1\n", 2) == 0)
			return g_steal_pointer(&path);
	}
	return NULL;
}

static struct rig *start(bool kernel_only)
{
	struct rig *r = g_new0(struct rig, 1);
	r->vm = vp_vm_new("web", (uint32_t)getpid(), VP_VM_CHOSEN);
	assert_int_equal(vp_vm_lock(r->vm, true, &r->lock, &(struct vp_error){ "" }), 0);
	assert_false(vp_vm_is_served(r->vm));
	r->lock_path = disguise_lock();
	assert_true(vp_vm_is_served(r->vm));
	begin_run(&r->owner, r->vm, (struct vp_collect_options){ .kernel_only = kernel_only });
	const struct vp_source_context *c = &r->owner.context;
	r->relay = vp_relay_new(&(struct vp_relay_setup){ c->capture, c->number, vp_source_wants(c),
							  c->fetches, c->wake_fd });
	vp_relay_listen(r->relay, vp_vm_lock_listener(r->lock));
	return r;
}

static void rig_free(struct rig *r)
{
	vp_relay_free(r->relay);
	vp_vm_unlock(r->lock);
	end_run(&r->owner);
	vp_vm_free(r->vm);
	g_free(r->lock_path);
	g_free(r);
}
VP_DEFINE_FREEP(rig)

static int poll_client(struct run *client)
{
	eventfd_write(client->context.wake_fd, 1);
	return source()->poll(client->state, &(struct vp_failure){ 0 });
}

static void turn_loop(void)
{
	for (int i = 0; i < 3; i++)
		assert_int_equal(vp_loop_turn(0, &(struct vp_error){ "" }), 0);
}

static void exchange(struct run *client)
{
	for (int i = 0; i < 3; i++) {
		turn_loop();
		assert_int_equal(poll_client(client), 0);
	}
}

static void join(struct rig *r, struct run *client, struct vp_collect_options options)
{
	begin_run(client, r->vm, options);
	assert_int_equal(
		source()->open(&client->context, &client->state, &(struct vp_failure){ 0 }), 0);
	exchange(client);
}

static void say(const struct rig *r, uint16_t type, struct vp_buffer *payload)
{
	vp_capture_put(r->owner.context.capture, 1, type, payload->data, payload->len);
	vp_buffer_clear(payload);
}

static void answer(const struct rig *r, uint32_t file, uint64_t asked_at)
{
	struct vp_buffer payload = { 0 };
	vp_capture_put_text(r->owner.context.capture, 1, VP_MSG_BINARY, "bytes");
	vp_capture_put_asked(r->owner.context.capture, 1, asked_at);
	vp_fetched_encode(&(struct vp_fetched){ .file = file, .whole = true }, &payload);
	say(r, VP_MSG_FETCHED, &payload);
}

/* Stores what an agent would send at the start of a session, for what is wanted of it. */
static void begin_session(const struct rig *r)
{
	struct vp_buffer payload = { 0 };
	say(r, VP_MSG_WELCOME, &payload);
	const struct vp_wants wants = vp_relay_wants(r->relay);
	vp_task_event_encode(&(struct vp_task_event){ .kind = VP_TASK_KSYMBOL_ADD }, &payload);
	if (wants.tasks)
		vp_task_event_encode(&(struct vp_task_event){ .kind = VP_TASK_EXEC }, &payload);
	say(r, VP_MSG_TASKS, &payload);
	vp_started_encode(
		&(struct vp_started){ VP_START_FOLLOW | (wants.tasks ? VP_START_TASKS : 0),
				      wants.stack_hz },
		&payload);
	say(r, VP_MSG_STARTED, &payload);
	if (wants.stack_hz)
		say(r, VP_MSG_STACKS, &payload);
	vp_heartbeat_encode(&(struct vp_heartbeat){ 1, 0 }, &payload);
	say(r, VP_MSG_HEARTBEAT, &payload);
}

static void describe(struct vp_deframer *d, const struct vp_frame *frame, void *text)
{
	struct vp_cursor c;
	struct vp_started started;
	struct vp_fetched fetched;
	assert_int_equal(vp_deframer_unpack(d, frame, &c, &(struct vp_error){ "" }), 0);
	if (frame->type == VP_MSG_STARTED && vp_started_decode(&c, &started))
		g_string_append_printf(text, "started(%u,%" PRIu64 ") ", started.flags,
				       started.stack_period);
	if (frame->type == VP_MSG_FETCHED && vp_fetched_decode(&c, &fetched))
		g_string_append(text, fetched.whole ? "whole " : "fetched ");
	for (struct vp_task_event e;
	     frame->type == VP_MSG_TASKS && c.left && vp_task_event_decode(&c, &e);)
		g_string_append(text, e.kind == VP_TASK_EXEC ? "exec " : "bpf ");
	g_string_append(text, frame->type == VP_MSG_STACKS   ? "stacks "
			      : frame->type == VP_MSG_BINARY ? "binary "
							     : "");
}

static void assert_holds(const struct run *run, const char *expected)
{
	g_autoptr(GString) text = g_string_new(NULL);
	VP_AUTO(vp_capture_reader_freep)
	struct vp_capture_reader *reader =
		vp_capture_reader_new(&(struct vp_capture_input){ run->fd, "capture" });
	assert_int_equal(vp_capture_reader_read(reader, describe, text, &(struct vp_error){ "" }),
			 0);
	assert_string_equal(text->str, expected);
}

static void a_plain_client_gets_the_history_and_the_guest_notices_nothing(void **state)
{
	VP_AUTO(rig_freep) struct rig *r = start(false);
	begin_session(r);
	struct run client, kernel_client;
	join(r, &client, (struct vp_collect_options){ 0 });
	join(r, &kernel_client, (struct vp_collect_options){ .kernel_only = true });
	assert_int_equal(source()->snapshot(client.state, &(struct vp_failure){ 0 }), 0);
	answer(r, 1, 0);
	exchange(&client);
	exchange(&kernel_client);
	assert_holds(&client, "bpf exec started(3,0) fetched ");
	assert_holds(&kernel_client, "bpf started(1,0) ");
	end_run(&client);
	end_run(&kernel_client);
	turn_loop();
	assert_false(vp_relay_take_renewal(r->relay));
}

static void a_client_gets_more_than_the_owner_keeps_and_only_while_it_stays(void **state)
{
	VP_AUTO(rig_freep) struct rig *r = start(true);
	begin_session(r);
	struct run client;
	join(r, &client, (struct vp_collect_options){ .stack_hz = 99, .whole_files = true });
	assert_true(vp_relay_take_renewal(r->relay));
	begin_session(r);
	assert_true(vp_relay_wants(r->relay).binaries);
	answer(r, 1, 0);
	exchange(&client);
	assert_holds(&client, "bpf exec started(3,99) stacks binary whole ");
	assert_false(vp_relay_take_renewal(r->relay));

	end_run(&client);
	turn_loop();
	assert_true(vp_relay_take_renewal(r->relay));
	answer(r, 2, 0);
	begin_session(r);
	assert_false(vp_wants_exceed(vp_relay_wants(r->relay), (struct vp_wants){ 0 }));
	assert_holds(&r->owner, "bpf started(1,0) bpf started(1,0) bpf started(1,0) ");
}

static void a_client_that_may_touch_no_guest_takes_only_what_the_session_has(void **state)
{
	for (int kernel_only = 0; kernel_only <= 1; kernel_only++) {
		VP_AUTO(rig_freep) struct rig *r = start(kernel_only);
		begin_session(r);
		struct run client;
		join(r, &client,
		     (struct vp_collect_options){ .touches_no_guest = true, .stack_hz = 99 });
		assert_false(vp_relay_take_renewal(r->relay));
		answer(r, 1, 0);
		exchange(&client);
		assert_holds(&client,
			     kernel_only ? "bpf started(1,0) " : "bpf exec started(3,0) fetched ");
		end_run(&client);
	}
}

static void note_access(struct vp_deframer *d, const struct vp_frame *frame, void *text)
{
	struct vp_cursor c;
	assert_int_equal(vp_deframer_unpack(d, frame, &c, &(struct vp_error){ "" }), 0);
	if (frame->type == VP_CAPTURE_ACCESS)
		g_string_assign(text, vp_cursor_string(&c));
}

static void a_client_says_for_as_long_as_the_owner_has_no_agent(void **state)
{
	VP_AUTO(rig_freep) struct rig *r = start(false);
	struct run client;
	join(r, &client, (struct vp_collect_options){ 0 });
	g_autoptr(GString) text = g_string_new(NULL);
	for (uint32_t cpus = 0; cpus <= 1; cpus++) {
		struct vp_buffer payload = { 0 };
		vp_welcome_encode(&(struct vp_welcome){ .version = VP_PROTOCOL_VERSION,
							.cpus = cpus,
							.agent_version = cpus ? "1" : "",
							.arch = "",
							.release = "",
							.boot_id = "" },
				  &payload);
		say(r, VP_MSG_WELCOME, &payload);
		exchange(&client);
		VP_AUTO(vp_capture_reader_freep)
		struct vp_capture_reader *reader =
			vp_capture_reader_new(&(struct vp_capture_input){ client.fd, "capture" });
		assert_int_equal(
			vp_capture_reader_read(reader, note_access, text, &(struct vp_error){ "" }),
			0);
		assert_int_equal(!strstr(text->str, "for kernel names only"), cpus);
	}
	end_run(&client);
}

static void a_client_that_comes_back_is_not_taken_back_in_time(void **state)
{
	VP_AUTO(rig_freep) struct rig *r = start(false);
	begin_session(r);
	struct run client;
	begin_run(&client, r->vm, (struct vp_collect_options){ 0 });
	client.context.history->has_stored = true;
	assert_int_equal(source()->open(&client.context, &client.state, &(struct vp_failure){ 0 }),
			 0);
	exchange(&client);
	assert_holds(&client, "");
	assert_true(vp_relay_take_renewal(r->relay));
	end_run(&client);
}

static void an_answer_counts_only_if_it_was_asked_for_after_the_request(void **state)
{
	VP_AUTO(rig_freep) struct rig *r = start(false);
	begin_session(r);
	struct run client;
	join(r, &client, (struct vp_collect_options){ 0 });
	const uint64_t before = vp_now() - 1;
	struct vp_fetch_request request = { .connection = 1, .file = 7, .priority = 3 };
	vp_fetch_queue_put(client.context.fetches, &request);
	exchange(&client);
	assert_true(vp_fetch_queue_take(r->owner.context.fetches, &request));
	assert_int_equal(request.file, 7);
	assert_int_equal(request.priority, 3);
	answer(r, 7, before);
	exchange(&client);
	answer(r, 7, vp_now());
	assert_int_equal(source()->fetch(client.state, &(struct vp_failure){ 0 }), 0);
	assert_holds(&client, "bpf exec started(3,0) fetched fetched ");
	end_run(&client);
}

static void a_client_with_nothing_to_fetch_goes_on_reading_and_outlasts_the_owner(void **state)
{
	VP_AUTO(rig_freep) struct rig *r = start(false);
	struct run client;
	join(r, &client, (struct vp_collect_options){ 0 });
	begin_session(r);
	vp_relay_listen(r->relay, -1);
	assert_int_equal(source()->fetch(client.state, &(struct vp_failure){ 0 }), 0);
	assert_holds(&client, "bpf exec started(3,0) ");
	end_run(&client);
}

static void flood(const struct rig *r, size_t bytes)
{
	g_autofree uint8_t *noise = g_malloc0(VP_FRAME_MAX);
	const struct vp_frame frame = { VP_MSG_STACKS, .stored = noise,
					.stored_len = VP_FRAME_MAX };
	for (size_t sent = 0; sent < bytes; sent += VP_FRAME_MAX)
		vp_capture_put_frame(r->owner.context.capture, 1, &frame);
}

static void a_client_that_does_not_read_holds_nothing_up_and_is_dropped(void **state)
{
	for (int by_size = 0; by_size <= 1; by_size++) {
		VP_AUTO(rig_freep) struct rig *r = start(false);
		struct run client;
		join(r, &client, (struct vp_collect_options){ .stack_hz = 99 });
		begin_session(r);
		flood(r, 8 * (size_t)VP_FRAME_MAX);
		assert_false(vp_relay_take_renewal(r->relay));
		if (by_size)
			flood(r, VP_RELAY_BACKLOG_LIMIT);
		else
			vp_relay_serve(r->relay, vp_now() + 2 * VP_RELAY_STALL_LIMIT);
		assert_true(vp_relay_take_renewal(r->relay));
		assert_holds(&r->owner, "bpf exec started(3,0) ");
		while (poll_client(&client) == 0)
			continue;
		end_run(&client);
	}
}

static void a_client_that_sends_no_frames_is_dropped(void **state)
{
	VP_AUTO(rig_freep) struct rig *r = start(false);
	VP_AUTO(vp_closep) int fd = vp_vm_connect_to_owner(r->vm);
	char junk[64] = "GET / HTTP/1.0";
	assert_int_equal(vp_write_all(fd, junk, sizeof(junk)), 0);
	turn_loop();
	assert_int_equal(recv(fd, junk, sizeof(junk), 0), 0);
}

static void the_socket_is_private_and_goes_with_the_lock(void **state)
{
	VP_AUTO(rig_freep) struct rig *r = start(false);
	g_autofree char *path = g_strconcat(r->lock_path, ".sock", NULL);
	struct stat st;
	assert_int_equal(stat(path, &st), 0);
	assert_int_equal(st.st_mode, S_IFSOCK | 0600);
	vp_relay_listen(r->relay, -1);
	vp_vm_unlock(g_steal_pointer(&r->lock));
	assert_int_equal(access(path, F_OK), -1);
	assert_false(vp_vm_is_served(r->vm));
}

static void another_users_process_is_no_peer(void **state)
{
	int pair[2];
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
	assert_int_equal(vp_vm_lock_peer(pair[0]), getpid());
	/* Only root can become another user. */
	bool is_other = geteuid() == 0 && seteuid(65534) == 0;
	uint32_t peer = vp_vm_lock_peer(pair[0]);
	assert_true(!is_other || seteuid(0) == 0);
	close(pair[0]);
	close(pair[1]);
	if (!is_other)
		skip();
	assert_int_equal(peer, 0);
}

RUN_TESTS(cmocka_unit_test(a_plain_client_gets_the_history_and_the_guest_notices_nothing),
	  cmocka_unit_test(a_client_gets_more_than_the_owner_keeps_and_only_while_it_stays),
	  cmocka_unit_test(a_client_that_may_touch_no_guest_takes_only_what_the_session_has),
	  cmocka_unit_test(a_client_says_for_as_long_as_the_owner_has_no_agent),
	  cmocka_unit_test(a_client_that_comes_back_is_not_taken_back_in_time),
	  cmocka_unit_test(an_answer_counts_only_if_it_was_asked_for_after_the_request),
	  cmocka_unit_test(a_client_that_does_not_read_holds_nothing_up_and_is_dropped),
	  cmocka_unit_test(a_client_with_nothing_to_fetch_goes_on_reading_and_outlasts_the_owner),
	  cmocka_unit_test(a_client_that_sends_no_frames_is_dropped),
	  cmocka_unit_test(the_socket_is_private_and_goes_with_the_lock),
	  cmocka_unit_test(another_users_process_is_no_peer))
