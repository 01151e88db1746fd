#include "host/source/qga.h"

#include <libvirt/libvirt-qemu.h>
#include <libvirt/virterror.h>
#include <stdlib.h>

#define MAX_REPLY (1U << 20)
#define MAX_STALE (16U << 20)
#define MAX_DEPTH 16
#define SENTINEL 0xff

struct vp_qga {
	char *path;
	const struct vp_domain *domain;
	struct vp_channel *channel;
	bool in_step;
	struct vp_buffer input;
	uint64_t timeout;
	json_object *commands; /* from guest-info; NULL if that is blocked too */
};

static struct vp_qga *new_qga(struct vp_qga fields)
{
	return g_memdup2(&fields, sizeof(fields));
}

struct vp_qga *vp_qga_on_socket(const char *path, uint64_t timeout_ns)
{
	return new_qga((struct vp_qga){ .path = g_strdup(path), .timeout = timeout_ns });
}

struct vp_qga *vp_qga_on_domain(const struct vp_domain *d, uint64_t timeout_ns)
{
	return new_qga((struct vp_qga){ .domain = d, .timeout = timeout_ns });
}

struct vp_qga *vp_qga_on_channel(struct vp_channel *channel, uint64_t timeout_ns)
{
	return new_qga(
		(struct vp_qga){ .path = g_strdup(""), .channel = channel, .timeout = timeout_ns });
}

void vp_qga_release(struct vp_qga *qga)
{
	g_clear_pointer(&qga->channel, vp_channel_free);
	vp_buffer_clear(&qga->input);
	qga->in_step = false;
}

void vp_qga_free(struct vp_qga *qga)
{
	if (!qga)
		return;
	vp_qga_release(qga);
	json_object_put(qga->commands);
	g_free(qga->path);
	g_free(qga);
}

uint64_t vp_qga_timeout(const struct vp_qga *qga)
{
	return qga->timeout;
}

static json_object *parse(const char *text, size_t len)
{
	json_tokener *parser = json_tokener_new_ex(MAX_DEPTH);
	json_object *json = len <= MAX_REPLY ? json_tokener_parse_ex(parser, text, (int)len) : NULL;
	json_tokener_free(parser);
	return json;
}

static int no_answer(const struct vp_qga *qga, int result, struct vp_error *err)
{
	if (result == -EFBIG)
		return vp_error_set(err, EFBIG,
				    "qemu-ga sent a reply that is past the limit of 1 MiB");
	if (result == -EPIPE)
		return vp_error_set(err, EPIPE, "%s was closed; has the VM stopped?", qga->path);
	return vp_error_set(err, ETIMEDOUT,
			    "qemu-ga does not answer on %s: it is not running, the VM is paused "
			    "or booting, or another program holds the socket",
			    qga->path);
}

/* Takes what comes before the next `end`, if that is no more than `limit` bytes. */
static int read_until(struct vp_qga *qga, uint8_t end, size_t limit, uint64_t deadline,
		      json_object **json)
{
	const size_t step = 1 << 16;
	for (size_t searched = 0;;) {
		const uint8_t *found =
			searched < qga->input.len
				? memchr(qga->input.data + searched, end, qga->input.len - searched)
				: NULL;
		if (found) {
			size_t len = (size_t)(found - qga->input.data);
			if (json)
				*json = parse((const char *)qga->input.data, len);
			vp_buffer_drop_front(&qga->input, len + 1);
			return 0;
		}
		searched = qga->input.len;
		if (searched > limit)
			return -EFBIG;
		if (vp_now() >= deadline)
			return -ETIMEDOUT;
		int n = qga->channel->receive(qga->channel, vp_buffer_room(&qga->input, step), step,
					      deadline);
		VP_TRY(n);
		qga->input.len += (size_t)n;
	}
}

/* An earlier client may have left half a command, which the sentinel ends, and replies, which
 * the sentinel before our own reply sets apart. */
static int synchronise(struct vp_qga *qga, uint64_t deadline)
{
	uint32_t id = (uint32_t)g_random_int_range(1, INT32_MAX);
	g_autofree char *request = g_strdup_printf(
		"%c{\"execute\":\"guest-sync-delimited\",\"arguments\":{\"id\":%u}}\n", SENTINEL,
		id);
	VP_TRY(qga->channel->send(qga->channel, request, strlen(request), deadline));
	while (!qga->in_step) {
		g_autoptr(json_object) reply = NULL;
		VP_TRY(read_until(qga, SENTINEL, MAX_STALE, deadline, NULL));
		VP_TRY(read_until(qga, '\n', MAX_STALE, deadline, &reply));
		qga->in_step = vp_json_number(reply, "return") == id;
		if (!qga->in_step && vp_now() >= deadline)
			return -ETIMEDOUT;
	}
	return 0;
}

static int exchange_on_socket(struct vp_qga *qga, const char *request, json_object **reply,
			      struct vp_error *err)
{
	if (!qga->channel)
		VP_TRY(vp_channel_open_socket(qga->path, &qga->channel, err));
	uint64_t deadline = vp_now() + qga->timeout;
	g_autofree char *line = g_strconcat(request, "\n", NULL);
	int r = qga->in_step ? 0 : synchronise(qga, deadline);
	r = r < 0 ? r : qga->channel->send(qga->channel, line, strlen(line), deadline);
	r = r < 0 ? r : read_until(qga, '\n', MAX_REPLY, deadline, reply);
	if (r == 0)
		return 0;
	vp_qga_release(qga);
	return no_answer(qga, r, err);
}

static int failed_in_guest(const char *command, const char *why, struct vp_error *err)
{
	g_autofree char *text = vp_printable(why ? why : "no reason given", 300);
	if (strstr(text, "has been disabled") || strstr(text, "is not allowed"))
		return vp_error_set(err, EACCES, "qemu-ga's command %s is blocked in the guest",
				    command);
	return vp_error_set(err, EREMOTEIO, "%s failed in the guest: %s", command, text);
}

static int exchange_through_libvirt(struct vp_qga *qga, const char *command, const char *request,
				    json_object **reply, struct vp_error *err)
{
	int seconds = (int)((qga->timeout + VP_SECOND - 1) / VP_SECOND);
	char *text = qga->domain->domain
			     ? virDomainQemuAgentCommand(qga->domain->domain, request, seconds, 0)
			     : NULL;
	if (text) {
		*reply = parse(text, strlen(text));
		free(text);
		return 0;
	}
	/* libvirt turns the agent's errors into its own. */
	const char *quoted =
		strstr(virGetLastErrorMessage(), "unable to execute QEMU agent command");
	const char *why = quoted ? strstr(quoted, "': ") : NULL;
	return why ? failed_in_guest(command, why + 3, err)
		   : vp_libvirt_error(err, "qemu-ga does not answer");
}

int vp_qga_execute(struct vp_qga *qga, const char *command, json_object *arguments,
		   json_object **result, struct vp_error *err)
{
	g_autoptr(json_object) request = json_object_new_object();
	vp_json_set_text(request, "execute", command);
	if (arguments)
		json_object_object_add(request, "arguments", arguments);
	const char *text = json_object_to_json_string_ext(
		request, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE);
	g_autoptr(json_object) reply = NULL;
	VP_TRY(qga->domain ? exchange_through_libvirt(qga, command, text, &reply, err)
			   : exchange_on_socket(qga, text, &reply, err));
	json_object *failure = vp_json_member(reply, "error", json_type_object), *value = NULL;
	if (failure)
		return failed_in_guest(command, vp_json_text(failure, "desc"), err);
	if (!json_object_object_get_ex(reply, "return", &value)) {
		vp_qga_release(qga);
		return vp_error_set(err, EBADMSG, "qemu-ga's reply to %s is malformed", command);
	}
	if (result)
		*result = json_object_get(value);
	return 0;
}

int vp_qga_greet(struct vp_qga *qga, struct vp_error *err)
{
	g_autoptr(json_object) info = NULL;
	int r = vp_qga_execute(qga, "guest-info", NULL, &info, err);
	json_object_put(qga->commands);
	qga->commands =
		json_object_get(vp_json_member(info, "supported_commands", json_type_array));
	return r == -EACCES || r == -EREMOTEIO ? 0 : r;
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

int vp_qga_require(const struct vp_qga *qga, const char *const *commands, struct vp_error *err)
{
	g_autoptr(GString) blocked = g_string_new(NULL);
	for (; *commands; commands++)
		if (!is_allowed(qga, *commands))
			g_string_append_printf(blocked, "%s%s", blocked->len ? ", " : "",
					       *commands);
	return blocked->len ? vp_error_set(err, EACCES, "blocked in the guest's qemu-ga: %s",
					   blocked->str)
			    : 0;
}
