#include "host/source/agent_client.h"

#include "common/messages.h"
#include "tests/unit/unit.h"

/* An agent in memory. It answers every request at once, except FETCH. */
struct rig {
	struct vp_transport transport;
	struct vp_deframer *requests;
	struct vp_buffer replies;
	uint32_t nonce, features, start_flags;
	GString *asked; /* the numbers of the files, each with a 'd' if it came with a digest */
	bool answers_fetches;

	struct vp_vm *vm;
	struct vp_source_context context;
	struct vp_agent_client *client;
	struct vp_failure failure;
};

static void say(struct rig *r, uint16_t type, struct vp_buffer *payload)
{
	vp_frame_pack(&r->replies, type, r->nonce, payload->data, payload->len);
	vp_buffer_clear(payload);
}

static void say_welcome(struct rig *r)
{
	struct vp_buffer payload = { 0 };
	vp_welcome_encode(&(struct vp_welcome){ .version = 1,
						.agent_version = "",
						.arch = "",
						.release = "",
						.boot_id = "",
						.features = r->features },
			  &payload);
	say(r, VP_MSG_WELCOME, &payload);
}

static void say_fetched(struct rig *r)
{
	struct vp_buffer payload = { 0 };
	vp_fetched_encode(&(struct vp_fetched){ .file = 1 }, &payload);
	say(r, VP_MSG_FETCHED, &payload);
}

static void answer(struct rig *r, uint16_t type, struct vp_cursor request)
{
	struct vp_buffer payload = { 0 };
	struct vp_fetch fetch;
	if (type == VP_MSG_PING) {
		vp_pong_encode(&(struct vp_pong){ vp_cursor_le64(&request), vp_now() }, &payload);
		say(r, VP_MSG_PONG, &payload);
	} else if (type == VP_MSG_START) {
		r->start_flags = vp_cursor_le32(&request);
		say(r, VP_MSG_STARTED, &payload);
	} else if (type == VP_MSG_STOP) {
		say(r, VP_MSG_STOPPED, &payload);
	} else if (type == VP_MSG_FETCH && vp_fetch_decode(&request, &fetch)) {
		g_string_append_printf(r->asked, "%u%s ", fetch.file,
				       fetch.has_digest && fetch.digest.bytes[31] == 7 ? "d" : "");
		if (r->answers_fetches)
			say_fetched(r);
	}
}

static int take_requests(struct vp_transport *transport, const void *data, size_t len,
			 uint64_t deadline)
{
	struct rig *r = (struct rig *)transport;
	vp_deframer_feed(r->requests, data, len);
	for (struct vp_frame frame; vp_deframer_next(r->requests, &frame);) {
		if (frame.type == VP_MSG_HELLO && frame.nonce != r->nonce) {
			r->nonce = frame.nonce;
			say_welcome(r);
		}
		answer(r, frame.type, vp_cursor_over(frame.stored, frame.stored_len));
	}
	return (int)len;
}

static int give_replies(struct vp_transport *transport, void *data, size_t capacity,
			uint64_t deadline, int wake_fd)
{
	struct rig *r = (struct rig *)transport;
	size_t len = MIN(capacity, r->replies.len);
	if (len) {
		memcpy(data, r->replies.data, len);
		vp_buffer_drop_front(&r->replies, len);
	}
	return (int)len;
}

static void keep(struct vp_transport *transport)
{
}

static struct rig *start(void)
{
	struct rig *r = g_new0(struct rig, 1);
	r->transport = (struct vp_transport){ take_requests, give_replies, keep };
	r->requests = vp_deframer_new(VP_REQUEST_MAX, 0);
	r->features = VP_AGENT_SERVES_EARLY;
	r->asked = g_string_new(NULL);
	r->vm = vp_vm_new("web", 0, VP_VM_CHOSEN);
	const struct vp_collect_options options = { .follow = true, .timeout = 60 * VP_SECOND };
	vp_source_context_init(&r->context, r->vm, &options, vp_capture_new(-1, ""), 1);
	r->client = vp_agent_client_new(&r->transport, &r->context);
	vp_watchdog_begin(r->context.watchdog, "greeting", 1);
	assert_int_equal(vp_agent_client_greet(r->client, &r->failure), 1);
	assert_int_equal(vp_agent_client_start(r->client, &r->failure), 0);
	return r;
}

static void finish(struct rig *r)
{
	vp_agent_client_free(r->client);
	vp_capture_free(r->context.capture);
	vp_source_context_clear(&r->context);
	vp_vm_free(r->vm);
	vp_deframer_free(r->requests);
	vp_buffer_clear(&r->replies);
	g_string_free(r->asked, TRUE);
	g_free(r);
}

static void want(struct rig *r, uint32_t connection, uint32_t file, uint64_t priority)
{
	vp_fetch_queue_put(r->context.fetches, &(struct vp_fetch_request){ .connection = connection,
									   .file = file,
									   .priority = priority });
}

static void poll_often(struct rig *r)
{
	for (int i = 0; i < 20; i++)
		assert_int_equal(vp_agent_client_poll(r->client, &r->failure), 0);
}

static void the_hottest_files_go_first_and_few_at_a_time(void **state)
{
	struct rig *r = start();
	assert_true(r->start_flags & VP_START_FETCH_EARLY);
	for (uint32_t file = 1; file <= 6; file++)
		want(r, 1, file, file);
	poll_often(r);
	assert_string_equal(r->asked->str, "6 5 4 3 ");
	vp_fetch_queue_put(r->context.fetches, &(struct vp_fetch_request){ .connection = 1,
									   .file = 1,
									   .priority = 9,
									   .has_digest = true,
									   .digest[31] = 7 });
	want(r, 1, 6, 0);
	r->answers_fetches = true;
	say_fetched(r);
	poll_often(r);
	assert_string_equal(r->asked->str, "6 5 4 3 1d 2 6 ");
	finish(r);
}

static void the_first_releases_agent_is_refused_with_the_remedy(void **state)
{
	struct rig *r = start();
	r->features = 0;
	say_welcome(r);
	assert_true(vp_agent_client_poll(r->client, &r->failure) < 0);
	assert_int_equal(r->failure.recovery, VP_DEGRADE);
	assert_non_null(strstr(r->failure.error.message, "upgrade the package virt-perf-agent"));
	assert_int_equal(vp_capture_connections(r->context.capture, 1), 1);
	finish(r);
}

static void a_renewal_waits_for_a_heartbeat_and_keeps_the_transport(void **state)
{
	struct rig *r = start();
	const uint32_t first = r->nonce;
	r->context.options.kernel_only = true;
	vp_agent_client_renew(r->client);
	assert_int_equal(vp_agent_client_poll(r->client, &r->failure), 0);
	assert_int_equal(r->nonce, first);
	say(r, VP_MSG_HEARTBEAT, &(struct vp_buffer){ 0 });
	poll_often(r);
	assert_int_not_equal(r->nonce, first);
	assert_int_equal(r->start_flags, VP_START_FOLLOW);
	finish(r);
}

static void a_new_agent_is_not_asked_for_the_files_of_the_last(void **state)
{
	struct rig *r = start();
	for (uint32_t file = 1; file <= 5; file++)
		want(r, 1, file, 0);
	poll_often(r);
	say_welcome(r);
	poll_often(r);
	want(r, 1, 8, 0);
	want(r, 2, 9, 0);
	poll_often(r);
	assert_string_equal(r->asked->str, "1 2 3 4 9 ");
	finish(r);
}

static void a_breach_keeps_the_past_and_a_lie_does_not(void **state)
{
	struct rig *r = start();
	for (int i = 0; i < 2000; i++)
		say_welcome(r);
	while (vp_agent_client_poll(r->client, &r->failure) == 0)
		assert_true(r->replies.len);
	assert_int_equal(r->failure.recovery, VP_DROP);
	finish(r);
	r = start();
	say_fetched(r);
	assert_true(vp_agent_client_poll(r->client, &r->failure) < 0);
	assert_int_equal(r->failure.recovery, VP_DISCARD);
	finish(r);
}

static void a_week_of_silence_does_not_fill_the_channel(void **state)
{
	unsigned writes = 0;
	for (uint64_t waited = 0; waited < VP_SECOND * 7 * 86400; writes++)
		waited += vp_repeat_interval(VP_SECOND / 4, waited);
	assert_in_range(writes, 20, 120);
}

RUN_TESTS(cmocka_unit_test(a_week_of_silence_does_not_fill_the_channel),
	  cmocka_unit_test(the_hottest_files_go_first_and_few_at_a_time),
	  cmocka_unit_test(the_first_releases_agent_is_refused_with_the_remedy),
	  cmocka_unit_test(a_renewal_waits_for_a_heartbeat_and_keeps_the_transport),
	  cmocka_unit_test(a_new_agent_is_not_asked_for_the_files_of_the_last),
	  cmocka_unit_test(a_breach_keeps_the_past_and_a_lie_does_not))
