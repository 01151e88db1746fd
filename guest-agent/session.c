#include "guest-agent/session.h"

#include "common/io.h"
#include "guest-agent/fetch.h"
#include "guest-agent/guard.h"
#include "guest-agent/kernel.h"
#include "guest-agent/ptp.h"
#include "guest-agent/sysfs.h"
#include "guest-agent/tracer.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#define HEARTBEAT_INTERVAL (100 * VP_MS)
#define MAX_STACK_HZ 10000

enum stage {
	NO_HOST,
	GREETED,
	STARTED,
	STOPPED
};

struct session {
	struct vp_port *port;
	enum stage stage;
	uint64_t next_heartbeat; /* 0 while not following */
	struct vp_kernel_watch kernel;
	struct vp_ptp ptp;
	struct vp_files *files;
	struct vp_tracer *tracer;
	struct vp_agent_cost cost;
	struct vp_fetch_totals fetched;
};

static void stop_following(struct session *s)
{
	vp_tracer_free(s->tracer);
	s->tracer = NULL;
	s->next_heartbeat = 0;
	vp_ptp_close(&s->ptp);
}

static void end_session(struct session *s)
{
	stop_following(s);
	vp_guard_take_skipped();
	vp_files_free(s->files);
	vp_buffer_clear(&s->kernel.parts);
	*s = (struct session){ .port = s->port, .ptp.fd = -1 };
}

static void greet(struct session *s, uint32_t nonce)
{
	end_session(s);
	s->stage = GREETED;
	s->port->nonce = nonce;
	struct utsname system = { 0 };
	uname(&system);
	char boot_id[64];
	vp_read_small(boot_id, sizeof(boot_id), "/proc/sys/kernel/random/boot_id");
	VP_AUTO_BUFFER message = { 0 };
	vp_welcome_encode(&(struct vp_welcome){ VP_PROTOCOL_VERSION, vp_cpu_count(), vp_now(),
						VP_VERSION, system.machine, system.release, boot_id,
						0 },
			  &message);
	vp_port_flush(s->port, VP_MSG_WELCOME, &message);
}

static void keep_up(void *context)
{
	struct session *s = context;
	if (s->tracer)
		vp_tracer_flush(s->tracer);
}

static void send_kernel(struct session *s)
{
	vp_kernel_send(&s->kernel, s->port, keep_up, s);
}

/* Returns the flags that could be honoured. */
static uint32_t follow(struct session *s, uint32_t flags, uint64_t stack_period)
{
	if (flags & VP_START_TASKS) {
		vp_ptp_open(&s->ptp);
		s->files = vp_files_new(s->port);
	}
	int r = vp_tracer_new(
		&(struct vp_tracer_options){ s->port, s->files, stack_period, &s->cost },
		&s->tracer);
	if (r < 0 && flags & VP_START_TASKS)
		vp_port_notice(
			s->port,
			"the guest has no usable perf events (%s), so only its kernel is named. "
			"It takes root and Linux 4.3 with CONFIG_PERF_EVENTS",
			strerror(-r));
	return r < 0 ? VP_START_FOLLOW : flags & (VP_START_FOLLOW | VP_START_TASKS);
}

static void start(struct session *s, struct vp_cursor request)
{
	uint32_t flags = vp_cursor_le32(&request);
	uint32_t stack_hz = vp_cursor_le32(&request);
	uint64_t stack_period =
		stack_hz && flags & VP_START_TASKS
			? VP_SECOND / (stack_hz < MAX_STACK_HZ ? stack_hz : MAX_STACK_HZ)
			: 0;
	flags = flags & VP_START_FOLLOW ? follow(s, flags, stack_period) : 0;
	s->kernel.polls_bpf = !vp_tracer_sees_bpf(s->tracer);
	send_kernel(s);
	if (s->tracer)
		vp_tracer_catch_up(s->tracer);
	keep_up(s);
	vp_ptp_send(&s->ptp, s->port);

	VP_AUTO_BUFFER message = { 0 };
	vp_buffer_le32(&message, flags);
	vp_buffer_le64(&message, s->tracer ? stack_period : 0);
	vp_port_flush(s->port, VP_MSG_STARTED, &message);
	if (s->tracer)
		vp_tracer_probe(s->tracer);
	s->stage = STARTED;
	s->next_heartbeat = flags ? vp_now() + HEARTBEAT_INTERVAL : 0;
	s->cost = (struct vp_agent_cost){ .cpu_ns = vp_clock_ns(CLOCK_PROCESS_CPUTIME_ID),
					  .wall_ns = vp_now() };
}

static void heartbeat(struct session *s, uint8_t flags)
{
	/* Dropped records may have been about BPF programs. */
	bool rescanned = s->tracer && vp_tracer_catch_up(s->tracer);
	uint64_t now = vp_now();
	if (rescanned || vp_kernel_has_changed(&s->kernel))
		send_kernel(s);
	else
		flags |= VP_HEARTBEAT_SAME_KERNEL;
	keep_up(s);
	vp_ptp_send(&s->ptp, s->port);
	VP_AUTO_BUFFER message = { 0 };
	vp_buffer_le64(&message, now);
	vp_buffer_u8(&message, flags);
	vp_port_flush(s->port, VP_MSG_HEARTBEAT, &message);
}

static void stop(struct session *s)
{
	heartbeat(s, VP_HEARTBEAT_LAST);
	uint32_t skipped = vp_guard_take_skipped();
	if (skipped)
		vp_port_notice(s->port,
			       "some processes, such as %u, stay unnamed: they or others of their "
			       "user kept the agent waiting",
			       skipped);
	/* getrusage() would count the parent's memory from before the exec. */
	char status[4096];
	vp_read_small(status, sizeof(status), "/proc/self/status");
	const char *peak = strstr(status, "VmHWM:");
	s->cost.cpu_ns = vp_clock_ns(CLOCK_PROCESS_CPUTIME_ID) - s->cost.cpu_ns;
	s->cost.wall_ns = s->next_heartbeat ? vp_now() - s->cost.wall_ns : 0;
	s->cost.peak_resident_kib = peak ? strtoull(peak + strlen("VmHWM:"), NULL, 10) : 0;
	stop_following(s);
	s->stage = STOPPED;
	VP_AUTO_BUFFER message = { 0 };
	vp_agent_cost_encode(&s->cost, &message);
	vp_port_flush(s->port, VP_MSG_STOPPED, &message);
}

static void pong(struct session *s, struct vp_cursor request)
{
	const uint64_t message[] = { vp_cursor_le64(&request), vp_now() };
	vp_port_send(s->port, VP_MSG_PONG, message, sizeof(message));
	vp_port_push(s->port);
}

static void fetch(struct session *s, struct vp_cursor request)
{
	struct vp_held_file *file =
		s->files ? vp_files_get(s->files, vp_cursor_le32(&request)) : NULL;
	if (file && !file->fetched)
		vp_fetch(s->port, file, vp_cursor_u8(&request), &s->fetched);
	vp_port_push(s->port);
}

/* Requests that are unknown, out of turn or from an earlier connection are skipped. */
static bool answer(struct session *s, const struct vp_frame *frame)
{
	struct vp_cursor request = vp_cursor_over(frame->stored, frame->stored_len);
	bool from_present_host = s->stage != NO_HOST && frame->channel == s->port->nonce;
	if (frame->type == VP_MSG_HELLO && !from_present_host)
		greet(s, frame->channel);
	else if (!from_present_host || frame->compressed)
		return false;
	else if (frame->type == VP_MSG_START && s->stage == GREETED)
		start(s, request);
	else if (frame->type == VP_MSG_PING)
		pong(s, request);
	else if (frame->type == VP_MSG_STOP && s->stage == STARTED)
		stop(s);
	else if (frame->type == VP_MSG_FETCH && s->stage == STOPPED)
		fetch(s, request);
	return frame->type == VP_MSG_BYE;
}

static void wait_for_work(struct session *s, struct vp_deframer *input)
{
	struct pollfd own[VP_PORT_POLL_SLOTS];
	size_t count = VP_PORT_POLL_SLOTS;
	struct pollfd *fds = s->tracer ? vp_tracer_poll_set(s->tracer, &count) : own;
	uint64_t now = vp_now();
	int timeout = !s->next_heartbeat	? -1
		      : now < s->next_heartbeat ? (int)((s->next_heartbeat - now) / VP_MS) + 1
						: 0;
	vp_port_poll(s->port, fds, count, timeout, input);
}

bool vp_serve(struct vp_port *port)
{
	VP_AUTO(end_session) struct session s = { .port = port, .ptp.fd = -1 };
	VP_AUTO(vp_deframer_freep) struct vp_deframer *input = vp_deframer_new(VP_REQUEST_MAX, 0);
	bool done = false;
	while (!port->host_left) {
		wait_for_work(&s, input);
		for (struct vp_frame frame; vp_deframer_next(input, &frame);) {
			done = answer(&s, &frame);
			if (done)
				end_session(&s);
		}
		if (s.tracer)
			vp_tracer_serve(s.tracer);
		if (s.next_heartbeat && vp_now() >= s.next_heartbeat) {
			heartbeat(&s, 0);
			s.next_heartbeat = vp_now() + HEARTBEAT_INTERVAL;
		}
	}
	return done;
}
