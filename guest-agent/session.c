#include "guest-agent/session.h"

#include "common/io.h"
#include "guest-agent/base/sysfs.h"
#include "guest-agent/base/watchdog.h"
#include "guest-agent/clock/ptp.h"
#include "guest-agent/clock/tsc.h"
#include "guest-agent/files/fetch.h"
#include "guest-agent/kernel/cpus.h"
#include "guest-agent/kernel/kernel.h"
#include "guest-agent/trace/stacks.h"
#include "guest-agent/trace/tracer.h"
#include "guest-agent/trace/vmms.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/utsname.h>

#define HEARTBEAT_INTERVAL (100 * VP_MS)
#define SLOW_HEARTBEAT_INTERVAL (500 * VP_MS)
#define FETCH_STEPS_MEANWHILE 8
/* Waking up is most of what following an idle guest costs. So a heartbeat then waits this much
 * longer for something else to wake the agent. */
#define IDLE_PATIENCE (400 * VP_MS)
#define PROGRESS_INTERVAL (500 * VP_MS)

enum session_stage {
	NO_HOST,
	GREETED,
	STARTED,
	STOPPED
};

struct requests {
	struct vp_deframer *input;
	/* This request came during long work, and has to wait for its end. No other is read
	 * meanwhile. */
	struct vp_frame held;
	bool is_held;
};

struct agent_session {
	struct vp_port *port;
	struct requests *requests;
	enum session_stage stage;
	uint64_t next_heartbeat; /* 0 while not following */
	uint64_t heartbeat_interval;
	uint64_t watermark; /* the time in the last heartbeat */
	uint64_t flowed_at, reported_at;
	struct vp_start_progress progress;
	struct vp_kernel_watch kernel;
	bool in_snapshot, reported_skipped;
	struct vp_ptp ptp;
	struct vp_files *files;
	struct vp_tracer *tracer;
	struct vp_fetch_server *fetcher;
	struct vp_vmms *vmms;
	struct vp_agent_cost cost;
	uint64_t cpu_ns_at_start;
};

static void stop_following(struct agent_session *s)
{
	vp_tracer_free(s->tracer);
	s->tracer = NULL;
	vp_vmms_free(s->vmms);
	s->vmms = NULL;
	s->next_heartbeat = 0;
	vp_ptp_close(&s->ptp);
}

static void end_session(struct agent_session *s)
{
	stop_following(s);
	vp_watchdog_take_skipped();
	vp_watchdog_set_idle_work(NULL, NULL);
	vp_fetch_server_free(s->fetcher);
	vp_files_free(s->files);
	vp_buffer_clear(&s->kernel.parts);
	vp_kcore_clear(&s->kernel.kcore);
	*s = (struct agent_session){ .port = s->port, .requests = s->requests, .ptp.fd = -1 };
}

static void greet(struct agent_session *s, uint32_t nonce)
{
	end_session(s);
	s->stage = GREETED;
	s->port->nonce = nonce;
	struct utsname system = { 0 };
	uname(&system);
	char boot_id[64];
	vp_read_small(boot_id, sizeof(boot_id), "/proc/sys/kernel/random/boot_id");
	VP_AUTO_BUFFER message = { 0 };
	vp_welcome_encode(
		&(struct vp_welcome){ .version = VP_PROTOCOL_VERSION,
				      .cpus = vp_cpu_count(),
				      .now = vp_now(),
				      .agent_version = VP_VERSION,
				      .arch = system.machine,
				      .release = system.release,
				      .boot_id = boot_id,
				      .features = VP_AGENT_SERVES_EARLY | VP_AGENT_SERVES_TEXT },
		&message);
	vp_port_flush(s->port, VP_MSG_WELCOME, &message);
}

static void send_heartbeat(struct agent_session *s, uint64_t time, uint8_t flags)
{
	s->watermark = time > s->watermark ? time : s->watermark;
	VP_AUTO_BUFFER message = { 0 };
	vp_heartbeat_encode(&(struct vp_heartbeat){ s->watermark, flags }, &message);
	vp_port_flush(s->port, VP_MSG_HEARTBEAT, &message);
}

static void serve_meanwhile(struct agent_session *s);

/* Keeps the rings empty and the host informed during long work. A heartbeat repeats the last one's
 * time, since a scan or a check of perf maps may yet add events after it. */
static void keep_flowing(void *context)
{
	struct agent_session *s = context;
	uint64_t now = vp_now();
	if (now < s->flowed_at + HEARTBEAT_INTERVAL / 4)
		return;
	s->flowed_at = now;
	if (s->tracer)
		vp_tracer_keep_flowing(s->tracer);
	if (s->stage == GREETED && now >= s->reported_at + PROGRESS_INTERVAL) {
		VP_AUTO_BUFFER message = { 0 };
		vp_start_progress_encode(&s->progress, &message);
		vp_port_flush(s->port, VP_MSG_PROGRESS, &message);
		s->reported_at = now;
	} else if (s->stage == STARTED && s->watermark && !s->in_snapshot &&
		   now >= s->reported_at + 2 * HEARTBEAT_INTERVAL) {
		send_heartbeat(s, s->watermark, 0);
		s->reported_at = now;
	}
	if (s->stage == STARTED)
		serve_meanwhile(s);
	vp_port_push(s->port);
}

static void during_scan(void *context, uint64_t processes)
{
	struct agent_session *s = context;
	s->progress = (struct vp_start_progress){ VP_PHASE_PROCESSES, processes };
	keep_flowing(s);
}

static void during_snapshot(void *context, uint64_t symbols)
{
	struct agent_session *s = context;
	s->progress = (struct vp_start_progress){ VP_PHASE_KERNEL, symbols };
	if (s->tracer)
		vp_tracer_serve(s->tracer);
	keep_flowing(s);
}

/* Only tasks need an exact clock. */
static void send_clock(struct agent_session *s)
{
	if (s->files && !vp_ptp_send(&s->ptp, s->port))
		vp_tsc_send(s->port);
}

static void send_kernel(struct agent_session *s)
{
	s->in_snapshot = true;
	vp_kernel_send(&s->kernel, s->port, during_snapshot, s);
	s->in_snapshot = false;
}

/* Returns the flags that could be honoured. */
static uint32_t follow(struct agent_session *s, uint32_t flags, uint64_t stack_period)
{
	if (flags & VP_START_TASKS) {
		vp_ptp_open(&s->ptp);
		s->vmms = vp_vmms_new();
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
	return r < 0 ? VP_START_FOLLOW
		     : flags & (VP_START_FOLLOW | VP_START_TASKS | VP_START_FETCH_EARLY);
}

static void send_os_release(struct agent_session *s)
{
	VP_AUTO(vp_closep) int root = open("/", O_PATH | O_CLOEXEC);
	const struct vp_os_release os = vp_os_release_read(root);
	VP_AUTO_BUFFER message = { 0 };
	vp_os_release_encode(&os, &message);
	vp_port_flush(s->port, VP_MSG_OS_RELEASE, &message);
}

/* Every host after 0.1.0 promises to fetch a file soon after its use, and the agent relies on that
 * to release files. */
static void refuse_tasks_to_first_release(struct agent_session *s, struct vp_start *request)
{
	if (!(request->flags & VP_START_TASKS) || request->flags & VP_START_FETCH_EARLY)
		return;
	request->flags &= ~(uint32_t)VP_START_TASKS;
	vp_port_notice(s->port, "virt-perf on the host is of version 0.1.0, for which this agent "
				"names only the kernel; upgrade virt-perf on the host");
}

static void start(struct agent_session *s, struct vp_cursor payload)
{
	struct vp_start request;
	vp_start_decode(&payload, &request);
	refuse_tasks_to_first_release(s, &request);
	uint64_t period = 0;
	if (request.stack_hz && request.flags & VP_START_TASKS) {
		period = vp_stack_sampler_shortest_period();
		period = VP_SECOND / request.stack_hz > period ? VP_SECOND / request.stack_hz
							       : period;
	}
	s->reported_at = vp_now();
	s->progress.phase = VP_PHASE_PROCESSES;
	vp_watchdog_set_idle_work(keep_flowing, s);
	uint32_t flags = request.flags & VP_START_FOLLOW ? follow(s, request.flags, period) : 0;
	s->fetcher = vp_fetch_server_new(s->port, s->files);
	vp_cpus_send(s->port);
	send_os_release(s);
	/* ptp_kvm loads during the scan. It must be loaded before the snapshot, which a new module
	 * would outdate. */
	if (s->tracer)
		vp_tracer_scan(s->tracer, during_scan, s);
	vp_ptp_await(&s->ptp, keep_flowing, s);
	s->kernel.polls_bpf = !vp_tracer_sees_bpf(s->tracer);
	send_kernel(s);
	if (s->tracer)
		vp_tracer_flush(s->tracer);
	send_clock(s);

	VP_AUTO_BUFFER message = { 0 };
	vp_started_encode(&(struct vp_started){ flags, s->tracer ? period : 0 }, &message);
	vp_port_flush(s->port, VP_MSG_STARTED, &message);
	if (s->tracer)
		vp_tracer_probe(s->tracer);
	s->stage = STARTED;
	s->heartbeat_interval =
		request.flags & VP_START_SLOW ? SLOW_HEARTBEAT_INTERVAL : HEARTBEAT_INTERVAL;
	s->next_heartbeat = flags ? vp_now() + HEARTBEAT_INTERVAL : 0;
	s->cost = (struct vp_agent_cost){ .wall_ns = vp_now() };
	s->cpu_ns_at_start = vp_clock_ns(CLOCK_PROCESS_CPUTIME_ID);
}

static void report_skipped(struct agent_session *s)
{
	uint32_t skipped = vp_watchdog_take_skipped();
	if (skipped && !s->reported_skipped)
		vp_port_notice(
			s->port,
			"some processes, such as %u, are unnamed for a time or in part: they, "
			"their files or others of their user kept the agent waiting",
			skipped);
	s->reported_skipped |= skipped != 0;
}

static void heartbeat(struct agent_session *s, uint8_t flags)
{
	uint64_t now = s->reported_at = vp_now();
	if (s->tracer)
		vp_tracer_review(s->tracer, flags & VP_HEARTBEAT_LAST);
	/* Dropped records may have been about BPF programs. */
	bool rescanned = s->tracer && vp_tracer_scan(s->tracer, during_scan, s);
	if (rescanned || vp_kernel_has_changed(&s->kernel))
		send_kernel(s);
	else
		flags |= VP_HEARTBEAT_SAME_KERNEL;
	if (s->tracer)
		vp_tracer_flush(s->tracer);
	send_clock(s);
	vp_vmms_send(s->vmms, s->port);
	send_heartbeat(s, flags & VP_HEARTBEAT_LAST ? now : vp_tracer_sent_until(s->tracer, now),
		       flags);
	/* Files are released after the flush, so that no event that is still to be sent mentions
	 * them. */
	VP_AUTO_BUFFER released = { 0 };
	if (s->files && !(flags & VP_HEARTBEAT_LAST))
		vp_files_sweep(s->files, now, &released);
	vp_port_flush(s->port, VP_MSG_RELEASED, &released);
	report_skipped(s);
}

static void stop(struct agent_session *s)
{
	heartbeat(s, VP_HEARTBEAT_LAST);
	/* getrusage() would count the parent's memory from before the exec. */
	char status[4096];
	vp_read_small(status, sizeof(status), "/proc/self/status");
	const char *peak = strstr(status, "VmHWM:");
	s->cost.cpu_ns += vp_clock_ns(CLOCK_PROCESS_CPUTIME_ID) - s->cpu_ns_at_start;
	s->cost.wall_ns = s->next_heartbeat ? vp_now() - s->cost.wall_ns : 0;
	s->cost.peak_resident_kib = peak ? strtoull(peak + strlen("VmHWM:"), NULL, 10) : 0;
	stop_following(s);
	s->stage = STOPPED;
	VP_AUTO_BUFFER message = { 0 };
	vp_agent_cost_encode(&s->cost, &message);
	vp_port_flush(s->port, VP_MSG_STOPPED, &message);
}

static void pong(struct agent_session *s, struct vp_cursor payload)
{
	struct vp_pong answer = { .now = vp_now() };
	vp_ping_decode(&payload, &answer.token);
	VP_AUTO_BUFFER message = { 0 };
	vp_pong_encode(&answer, &message);
	vp_port_flush(s->port, VP_MSG_PONG, &message);
	vp_port_push(s->port);
}

static void fetch(struct agent_session *s, struct vp_cursor payload)
{
	struct vp_fetch request;
	vp_fetch_decode(&payload, &request);
	vp_fetch_server_add(s->fetcher, &request);
}

static void fetch_text(struct agent_session *s, struct vp_cursor payload)
{
	struct vp_text_request request;
	vp_text_request_decode(&payload, &request);
	VP_AUTO_BUFFER message = { 0 };
	vp_kcore_answer(&s->kernel.kcore, &request, &message);
	vp_port_flush(s->port, VP_MSG_TEXT, &message);
}

/* Requests that are unknown, out of turn or from an earlier connection are skipped. */
static bool answer(struct agent_session *s, const struct vp_frame *frame)
{
	struct vp_cursor request = vp_cursor_over(frame->stored, frame->stored_len);
	bool from_present_host = s->stage != NO_HOST && frame->nonce == s->port->nonce;
	if (frame->type == VP_MSG_HELLO && !from_present_host)
		greet(s, frame->nonce);
	else if (!from_present_host || frame->compressed)
		return false;
	else if (frame->type == VP_MSG_START && s->stage == GREETED)
		start(s, request);
	else if (frame->type == VP_MSG_PING)
		pong(s, request);
	else if (frame->type == VP_MSG_STOP && s->stage == STARTED)
		stop(s);
	else if (frame->type == VP_MSG_FETCH && s->fetcher)
		fetch(s, request);
	else if (frame->type == VP_MSG_FETCH_TEXT)
		fetch_text(s, request);
	return frame->type == VP_MSG_BYE;
}

static bool next_request(struct requests *requests, struct vp_frame *frame)
{
	if (!requests->is_held)
		return vp_deframer_next(requests->input, frame);
	*frame = requests->held;
	requests->is_held = false;
	return true;
}

static bool changes_stage(const struct agent_session *s, const struct vp_frame *frame)
{
	return frame->type == VP_MSG_STOP || frame->type == VP_MSG_BYE ||
	       (frame->type == VP_MSG_HELLO && frame->nonce != s->port->nonce);
}

/* Answers the host while the loop is in a scan, or waits for a lookup. */
static void serve_meanwhile(struct agent_session *s)
{
	struct requests *requests = s->requests;
	struct pollfd fds[VP_PORT_POLL_SLOTS];
	if (!requests->is_held)
		vp_port_poll(s->port, fds, VP_COUNT(fds), 0, requests->input);
	while (!requests->is_held && vp_deframer_next(requests->input, &requests->held)) {
		requests->is_held = changes_stage(s, &requests->held);
		if (!requests->is_held)
			answer(s, &requests->held);
	}
	for (int i = 0; i < FETCH_STEPS_MEANWHILE; i++)
		vp_fetch_server_step(s->fetcher);
}

static void wait_for_work(struct agent_session *s)
{
	struct pollfd own[VP_TRACER_FREE_SLOTS];
	size_t count = VP_COUNT(own);
	int parser = -1;
	uint64_t deadline =
		s->fetcher ? vp_fetch_server_next_step(s->fetcher, &parser) : UINT64_MAX;
	uint64_t heartbeat_at =
		s->next_heartbeat + (vp_tracer_is_idle(s->tracer) ? IDLE_PATIENCE : 0);
	if (s->next_heartbeat && heartbeat_at < deadline)
		deadline = heartbeat_at;
	struct pollfd *fds = s->tracer ? vp_tracer_poll_set(s->tracer, &count, &deadline) : own;
	fds[VP_PORT_POLL_SLOTS] = (struct pollfd){ .fd = parser, .events = POLLIN };
	uint64_t now = vp_now();
	int timeout = deadline == UINT64_MAX ? -1
		      : now < deadline	     ? (int)((deadline - now) / VP_MS) + 1
					     : 0;
	vp_port_poll(s->port, fds, count, timeout, s->requests->input);
	s->flowed_at = vp_now();
}

bool vp_serve(struct vp_port *port)
{
	VP_AUTO(vp_deframer_freep) struct vp_deframer *input = vp_deframer_new(VP_REQUEST_MAX, 0);
	struct requests requests = { .input = input };
	VP_AUTO(end_session)
	struct agent_session s = { .port = port, .requests = &requests, .ptp.fd = -1 };
	bool done = false;
	while (!port->host_left || requests.is_held) {
		if (!requests.is_held)
			wait_for_work(&s);
		for (struct vp_frame frame; next_request(&requests, &frame);) {
			done = answer(&s, &frame);
			if (done)
				end_session(&s);
		}
		if (s.tracer)
			vp_tracer_serve(s.tracer);
		if (s.fetcher)
			vp_fetch_server_step(s.fetcher);
		if (s.next_heartbeat && vp_now() >= s.next_heartbeat) {
			heartbeat(&s, 0);
			if (s.tracer)
				vp_tracer_judge_idleness(s.tracer);
			s.next_heartbeat = vp_now() + s.heartbeat_interval;
		}
	}
	return done;
}
