#include "host/source/qga.h"

#include "host/base/within.h"

#include <libvirt/libvirt-qemu.h>
#include <libvirt/virterror.h>
#include <stdlib.h>

#define MAX_REPLY (1U << 20)
#define MAX_STALE (16U << 20)
#define MAX_DEPTH 16
#define SENTINEL 0xff
#define SYNC_INTERVAL VP_SECOND
#define THAW_INTERVAL (250 * VP_MS)
/* QEMU serves one client at a time, and Proxmox backs a VM up without a freeze if qemu-ga does not
 * answer it within three seconds. */
#define LONGEST_TURN VP_SECOND
#define FROZEN "its filesystems are frozen, as for a backup; try again afterwards"

/* libvirt's call blocks, so each command runs in a thread. This struct owns all that the thread
 * uses. */
struct qga_call {
	virDomainPtr domain;
	char *request, *reply, *error;
	int seconds, error_code;
	uint64_t began;
};

struct vp_qga {
	struct vp_watchdog *watchdog;
	json_object *commands; /* from guest-info; NULL if that is blocked too */
	const char *command;   /* the one that is under way, or NULL */
	char *request;
	uint64_t opens;

	const struct vp_domain *domain;
	struct vp_job *job;
	struct qga_call *call;

	const struct vp_socket *socket;
	char *path;
	struct vp_transport *transport;
	struct vp_buffer input;
	size_t searched; /* bytes of the input that hold no end of line */
	bool in_step, sync_heard;
	uint32_t first_sync, last_sync;
	uint64_t sync_at, in_step_at;
};

static struct vp_qga *new_qga(struct vp_qga fields)
{
	return g_memdup2(&fields, sizeof(fields));
}

struct vp_qga *vp_qga_on_socket(const struct vp_socket *socket, struct vp_watchdog *watchdog)
{
	return new_qga((struct vp_qga){
		.socket = socket, .path = g_strdup(socket->path), .watchdog = watchdog });
}

struct vp_qga *vp_qga_on_domain(const struct vp_domain *d, struct vp_watchdog *watchdog)
{
	return new_qga((struct vp_qga){ .domain = d, .watchdog = watchdog });
}

struct vp_qga *vp_qga_on_transport(struct vp_transport *transport, struct vp_watchdog *watchdog)
{
	return new_qga((struct vp_qga){
		.path = g_strdup(""), .transport = transport, .watchdog = watchdog });
}

static void hang_up(struct vp_qga *qga)
{
	g_clear_pointer(&qga->transport, vp_transport_free);
	vp_buffer_clear(&qga->input);
	qga->searched = 0;
	qga->in_step = false;
}

void vp_qga_release(struct vp_qga *qga)
{
	g_clear_pointer(&qga->job, vp_job_release);
	g_clear_pointer(&qga->request, g_free);
	qga->command = NULL;
	/* A transport that was handed over cannot be opened again. */
	if (qga->socket || !qga->in_step)
		hang_up(qga);
}

bool vp_qga_holds_socket(const struct vp_qga *qga)
{
	return qga->socket && qga->transport;
}

void vp_qga_free(struct vp_qga *qga)
{
	if (!qga)
		return;
	vp_qga_release(qga);
	hang_up(qga);
	json_object_put(qga->commands);
	g_free(qga->path);
	g_free(qga);
}

uint64_t vp_qga_opens(const struct vp_qga *qga)
{
	return qga->opens;
}

struct vp_watchdog *vp_qga_watchdog(const struct vp_qga *qga)
{
	return qga->watchdog;
}

static json_object *parse(const char *text, size_t len)
{
	json_tokener *parser = json_tokener_new_ex(MAX_DEPTH);
	json_object *json = len <= MAX_REPLY ? json_tokener_parse_ex(parser, text, (int)len) : NULL;
	json_tokener_free(parser);
	return json;
}

/* qemu-ga never translates these words, and libvirt passes them on. */
static int failed_in_guest(const char *command, const char *why, struct vp_failure *failure)
{
	g_autofree char *text = vp_printable(why ? why : "no reason given", 300);
	if (strstr(text, "frozen state"))
		return vp_fail(failure, VP_RETRY, FROZEN);
	if (strstr(text, "has been disabled") || strstr(text, "is not allowed"))
		return vp_fail(failure, VP_DROP, "qemu-ga's command %s is blocked in the guest",
			       command);
	return vp_fail(failure, VP_DEGRADE, "%s failed in the guest: %s", command, text);
}

/* These functions talk to qemu-ga on its socket. */

static int closed(const struct vp_qga *qga, struct vp_failure *failure)
{
	return vp_fail(failure, VP_RETRY, "%s was closed; has the VM stopped?", qga->path);
}

static int send_line(struct vp_qga *qga, const char *text, struct vp_failure *failure)
{
	g_autofree char *line = g_strconcat(text, "\n", NULL);
	for (size_t done = 0, len = strlen(line); done < len;) {
		int n = qga->transport->send(qga->transport, line + done, len - done,
					     vp_now() + VP_WATCHDOG_TICK);
		if (n < 0)
			return closed(qga, failure);
		if (n == 0)
			VP_TRY(vp_watchdog_check_silence(qga->watchdog, failure));
		done += (size_t)n;
	}
	return 0;
}

/* An earlier client may have left half a command and unread replies. The host's sentinel ends that
 * command, and qemu-ga's sentinel marks where the new reply begins. A qemu-ga that is starting
 * loses what it is sent, so the sync is repeated until it answers. Only the reply to the last sync
 * ends the stale bytes. */
static int send_sync(struct vp_qga *qga, struct vp_failure *failure)
{
	g_autofree char *request = g_strdup_printf(
		"%c{\"execute\":\"guest-sync-delimited\",\"arguments\":{\"id\":%u}}", SENTINEL,
		++qga->last_sync);
	qga->sync_at = vp_now();
	return send_line(qga, request, failure);
}

static int send_on_socket(struct vp_qga *qga, struct vp_failure *failure)
{
	/* Whoever waits for the socket is ahead of the new connection in its queue. */
	if (vp_qga_holds_socket(qga) && vp_now() - qga->in_step_at > LONGEST_TURN)
		hang_up(qga);
	if (!qga->transport && !qga->socket)
		return closed(qga, failure);
	if (!qga->transport)
		VP_TRY(vp_transport_open_socket(qga->socket, &qga->transport, failure));
	if (qga->in_step)
		return send_line(qga, qga->request, failure);
	qga->first_sync = qga->last_sync = (uint32_t)g_random_int_range(1, INT32_MAX / 2);
	qga->sync_heard = false;
	return send_sync(qga, failure);
}

/* Returns 1 and the length of the first line, or 0 if there is none by the deadline. */
static int read_line(struct vp_qga *qga, uint64_t deadline, size_t *len, struct vp_failure *failure)
{
	const size_t step = 1 << 16;
	struct vp_buffer *input = &qga->input;
	for (;;) {
		const uint8_t *end = qga->searched < input->len
					     ? memchr(input->data + qga->searched, '\n',
						      input->len - qga->searched)
					     : NULL;
		qga->searched = end ? 0 : input->len;
		if (end) {
			*len = (size_t)(end - input->data);
			return 1;
		}
		if (input->len > (qga->in_step ? MAX_REPLY : MAX_STALE))
			return vp_fail(failure, VP_DROP,
				       "qemu-ga sent a reply that is past the limit of 1 MiB");
		int n = qga->transport->receive(qga->transport, vp_buffer_room(input, step), step,
						deadline, -1);
		if (n <= 0)
			return n < 0 ? closed(qga, failure) : 0;
		input->len += (size_t)n;
	}
}

static void take_stale_line(struct vp_qga *qga, size_t len)
{
	const uint8_t *line = qga->input.data, *sentinel = memrchr(line, SENTINEL, len);
	g_autoptr(json_object) reply =
		sentinel ? parse((const char *)sentinel + 1, len - (size_t)(sentinel + 1 - line))
			 : NULL;
	uint64_t id = vp_json_number(reply, "return");
	qga->sync_heard |= id > qga->first_sync && id <= qga->last_sync;
	qga->in_step = id == qga->last_sync;
	qga->in_step_at = vp_now();
	vp_buffer_drop_front(&qga->input, len + 1);
}

static int receive_on_socket(struct vp_qga *qga, uint64_t deadline, json_object **reply,
			     struct vp_failure *failure)
{
	size_t len = 0;
	while (!qga->in_step) {
		int r = read_line(qga, deadline, &len, failure);
		VP_TRY(r);
		if (r)
			take_stale_line(qga, len);
		if (qga->in_step)
			VP_TRY(send_line(qga, qga->request, failure));
		else if (!r && !qga->sync_heard && vp_now() - qga->sync_at > SYNC_INTERVAL)
			return send_sync(qga, failure);
		else if (!r || vp_now() > deadline)
			return 0;
	}
	int r = read_line(qga, deadline, &len, failure);
	if (r > 0) {
		*reply = parse((const char *)qga->input.data, len);
		vp_buffer_drop_front(&qga->input, len + 1);
	}
	return r;
}

/* These functions talk to qemu-ga through libvirt. */

static void run_call(void *pointer)
{
	struct qga_call *call = pointer;
	call->reply = virDomainQemuAgentCommand(call->domain, call->request, call->seconds, 0);
	call->error_code = virGetLastErrorCode();
	call->error = g_strdup(virGetLastErrorMessage());
}

static void free_call(void *pointer)
{
	struct qga_call *call = pointer;
	virDomainFree(call->domain);
	free(call->reply);
	g_free(call->request);
	g_free(call->error);
	g_free(call);
}

static int send_through_libvirt(struct vp_qga *qga, struct vp_failure *failure)
{
	if (!qga->domain->domain || virDomainRef(qga->domain->domain) < 0)
		return vp_fail(failure, VP_RETRY, "the connection to libvirt broke");
	qga->call = g_new(struct qga_call, 1);
	*qga->call = (struct qga_call){
		.domain = qga->domain->domain,
		.request = g_strdup(qga->request),
		.seconds =
			(int)(VP_BUSY_FACTOR * vp_watchdog_timeout(qga->watchdog) / VP_SECOND) + 1,
		.began = vp_now(),
	};
	qga->job = vp_job_start(run_call, qga->call, free_call);
	return 0;
}

/* Before a command libvirt waits for its turn and synchronises, which it gives up after five
 * seconds whatever the timeout. A call that ends so, before its own time, has sent no command. */
static bool was_not_sent(const struct qga_call *call)
{
	uint64_t took = vp_now() - call->began;
	return (call->error_code == VIR_ERR_AGENT_UNRESPONSIVE ||
		call->error_code == VIR_ERR_AGENT_UNSYNCED ||
		call->error_code == VIR_ERR_OPERATION_TIMEOUT) &&
	       took > SYNC_INTERVAL && took / VP_SECOND + 1 < (unsigned)call->seconds;
}

static int receive_through_libvirt(struct vp_qga *qga, uint64_t deadline, json_object **reply,
				   struct vp_failure *failure)
{
	if (!vp_job_wait(qga->job, deadline))
		return 0;
	const struct qga_call *call = qga->call;
	if (call->reply) {
		*reply = parse(call->reply, strlen(call->reply));
		return 1;
	}
	if (was_not_sent(call)) {
		g_clear_pointer(&qga->job, vp_job_release);
		return send_through_libvirt(qga, failure);
	}
	/* libvirt turns qemu-ga's errors into its own. In every language they name the command,
	 * which no other error of this call does, and end with qemu-ga's words. */
	const char *named = strstr(call->error, qga->command);
	const char *why = named ? strstr(named, ": ") : NULL;
	if (named)
		return failed_in_guest(qga->command, why ? why + 2 : call->error, failure);
	g_autofree char *text = vp_printable(call->error, 400);
	return vp_fail(failure, VP_RETRY, "qemu-ga does not answer: %s", text);
}

/* The rest serves both routes. */

int vp_qga_send(struct vp_qga *qga, const char *command, json_object *arguments,
		struct vp_failure *failure)
{
	if (qga->command)
		vp_qga_release(qga);
	g_autoptr(json_object) request = json_object_new_object();
	vp_json_set_text(request, "execute", command);
	if (arguments)
		json_object_object_add(request, "arguments", arguments);
	qga->opens += !strcmp(command, "guest-file-open");
	qga->command = command;
	qga->request = g_strdup(json_object_to_json_string_ext(
		request, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE));
	int r = qga->domain ? send_through_libvirt(qga, failure) : send_on_socket(qga, failure);
	if (r < 0)
		vp_qga_release(qga);
	return r;
}

int vp_qga_receive(struct vp_qga *qga, uint64_t deadline, json_object **result,
		   struct vp_failure *failure)
{
	g_autoptr(json_object) reply = NULL;
	int r = qga->domain ? receive_through_libvirt(qga, deadline, &reply, failure)
			    : receive_on_socket(qga, deadline, &reply, failure);
	if (r < 0)
		vp_qga_release(qga);
	if (r <= 0)
		return r;
	const char *command = g_steal_pointer(&qga->command);
	g_clear_pointer(&qga->job, vp_job_release);
	g_clear_pointer(&qga->request, g_free);
	json_object *error = vp_json_member(reply, "error", json_type_object), *value = NULL;
	if (error)
		return failed_in_guest(command, vp_json_text(error, "desc"), failure);
	if (!json_object_object_get_ex(reply, "return", &value)) {
		vp_qga_release(qga);
		return vp_fail(failure, VP_DISCARD, "qemu-ga's reply to %s is malformed", command);
	}
	if (result)
		*result = json_object_get(value);
	return 1;
}

int vp_qga_execute(struct vp_qga *qga, const char *command, json_object *arguments,
		   json_object **result, struct vp_failure *failure)
{
	VP_TRY(vp_qga_send(qga, command, arguments, failure));
	int r;
	while (!(r = vp_qga_receive(qga, vp_now() + VP_WATCHDOG_TICK, result, failure))) {
		if (vp_watchdog_check_silence(qga->watchdog, failure) == 0)
			continue;
		vp_qga_release(qga);
		return vp_fail(
			failure, VP_RETRY,
			"qemu-ga does not answer%s%s: it is not running, the VM is paused, "
			"hung or booting, or another program holds it (--timeout allows more)",
			qga->path ? " on " : "", qga->path ? qga->path : "");
	}
	vp_watchdog_feed(qga->watchdog);
	return MIN(r, 0);
}

/* Whoever froze the guest needs the socket to thaw it, and qemu-ga has no event for that. */
static int wait_for_thaw(struct vp_qga *qga, uint64_t deadline, struct vp_failure *failure)
{
	vp_qga_release(qga);
	if (vp_now() > deadline)
		return vp_fail(failure, VP_RETRY, FROZEN);
	vp_watchdog_feed(qga->watchdog);
	VP_TRY(vp_watchdog_check(qga->watchdog, failure));
	g_usleep(THAW_INTERVAL / 1000);
	return 0;
}

int vp_qga_execute_when_thawed(struct vp_qga *qga, const char *command, json_object *arguments,
			       json_object **result, struct vp_failure *failure)
{
	g_autoptr(json_object) kept = arguments;
	for (uint64_t deadline = vp_now() + vp_watchdog_timeout(qga->watchdog);;) {
		int r = vp_qga_execute(qga, command, json_object_get(kept), result, failure);
		if (r == 0 || strcmp(failure->error.message, FROZEN) != 0)
			return r;
		VP_TRY(wait_for_thaw(qga, deadline, failure));
	}
}

static bool is_allowed(const struct vp_qga *qga, const char *command)
{
	for (size_t i = 0; i < vp_json_length(qga->commands); i++) {
		json_object *entry = json_object_array_get_idx(qga->commands, i);
		if (!g_strcmp0(vp_json_text(entry, "name"), command))
			return vp_json_flag(entry, "enabled");
	}
	return !qga->commands;
}

static int list_commands(struct vp_qga *qga, struct vp_failure *failure)
{
	g_autoptr(json_object) info = NULL;
	int r = vp_qga_execute(qga, "guest-info", NULL, &info, failure);
	json_object_put(qga->commands);
	qga->commands =
		json_object_get(vp_json_member(info, "supported_commands", json_type_array));
	return r < 0 && (failure->recovery == VP_RETRY || failure->recovery == VP_DISCARD) ? r : 0;
}

/* guest-info shows the commands of a frozen guest as blocked. */
static bool is_frozen(struct vp_qga *qga)
{
	struct vp_failure ignored;
	g_autoptr(json_object) status = NULL;
	return !is_allowed(qga, "guest-file-open") && !is_allowed(qga, "guest-fsfreeze-freeze") &&
	       is_allowed(qga, "guest-fsfreeze-status") &&
	       vp_qga_execute(qga, "guest-fsfreeze-status", NULL, &status, &ignored) == 0 &&
	       !g_strcmp0(json_object_get_string(status), "frozen");
}

int vp_qga_greet(struct vp_qga *qga, struct vp_failure *failure)
{
	vp_watchdog_begin(qga->watchdog, "waiting for qemu-ga", 1);
	VP_TRY(list_commands(qga, failure));
	for (uint64_t deadline = vp_now() + vp_watchdog_timeout(qga->watchdog); is_frozen(qga);) {
		vp_watchdog_begin(qga->watchdog, "waiting for its frozen filesystems to thaw", 1);
		VP_TRY(wait_for_thaw(qga, deadline, failure));
		VP_TRY(list_commands(qga, failure));
	}
	/* Only Linux has this command, which spares a round trip. */
	bool is_linux = qga->commands && is_allowed(qga, "guest-get-memory-blocks");
	g_autofree char *system = is_linux ? NULL : vp_qga_system(qga);
	vp_qga_release(qga);
	return g_strcmp0(system, "mswindows")
		       ? 0
		       : vp_fail(failure, VP_DROP,
				 "it runs Windows, and only Linux guests can be named");
}

int vp_qga_require(const struct vp_qga *qga, const char *const *commands,
		   struct vp_failure *failure)
{
	g_autoptr(GString) blocked = g_string_new(NULL);
	for (; *commands; commands++)
		if (!is_allowed(qga, *commands))
			g_string_append_printf(blocked, "%s%s", blocked->len ? ", " : "",
					       *commands);
	return blocked->len ? vp_fail(failure, VP_DEGRADE, "blocked in the guest's qemu-ga: %s",
				      blocked->str)
			    : 0;
}

char *vp_qga_system(struct vp_qga *qga)
{
	struct vp_failure ignored;
	g_autoptr(json_object) system = NULL;
	if (is_allowed(qga, "guest-get-osinfo"))
		vp_qga_execute(qga, "guest-get-osinfo", NULL, &system, &ignored);
	return g_strdup(vp_json_text(system, "id"));
}
