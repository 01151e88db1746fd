#include "common/protocol.h"
#include "host/source/transport.h"

#include <libvirt/virterror.h>
#include <poll.h>
#include <sys/eventfd.h>

/* libvirt queues whatever a guest sends, without limit, so it is taken out at once. */
#define MAX_BACKLOG (128U << 20)
#define READ_SIZE (256U << 10)
/* libvirt's daemon serves no calls on a connection while five of its packets wait for the guest. */
#define MAX_PACKET (2U << 20)

struct domain_transport {
	struct vp_transport transport;
	virConnectPtr connection;
	virStreamPtr stream;
	int arrivals; /* an eventfd */
	GMutex lock;
	struct vp_buffer backlog;
	size_t taken;
	bool ended;
};

static void on_stream_event(virStreamPtr stream, int events, void *context)
{
	struct domain_transport *t = context;
	g_mutex_lock(&t->lock);
	int n;
	while ((n = virStreamRecv(stream, (char *)vp_buffer_room(&t->backlog, READ_SIZE),
				  READ_SIZE)) > 0 &&
	       t->backlog.len < MAX_BACKLOG)
		t->backlog.len += (size_t)n;
	bool ended = t->ended |=
		n != -2 || events & (VIR_STREAM_EVENT_ERROR | VIR_STREAM_EVENT_HANGUP);
	g_mutex_unlock(&t->lock);
	eventfd_write(t->arrivals, 1);
	if (ended)
		virStreamEventRemoveCallback(stream);
}

static int send_bytes(struct vp_transport *transport, const void *data, size_t len,
		      uint64_t deadline)
{
	(void)deadline; /* the daemon queues it, and the keepalive ends a call that hangs */
	int n = virStreamSend(((struct domain_transport *)transport)->stream, data,
			      MIN(len, MAX_PACKET));
	return n < 0 ? -EPIPE : n;
}

static int take_backlog(struct domain_transport *t, void *data, size_t capacity)
{
	g_mutex_lock(&t->lock);
	size_t len = MIN(capacity, t->backlog.len - t->taken);
	if (len)
		memcpy(data, t->backlog.data + t->taken, len);
	t->taken += len;
	if (t->taken > t->backlog.len / 2) {
		vp_buffer_drop_front(&t->backlog, t->taken);
		t->taken = 0;
	}
	bool ended = t->ended;
	g_mutex_unlock(&t->lock);
	return len ? (int)len : ended ? -EPIPE : 0;
}

static int receive_bytes(struct vp_transport *transport, void *data, size_t capacity,
			 uint64_t deadline, int wake_fd)
{
	struct domain_transport *t = (struct domain_transport *)transport;
	int n;
	while (!(n = take_backlog(t, data, capacity)) &&
	       vp_wait_for_fd(t->arrivals, POLLIN, deadline, wake_fd)) {
		eventfd_t count;
		eventfd_read(t->arrivals, &count);
		deadline = 0;
	}
	return n == 0 && virConnectIsAlive(t->connection) != 1 ? -EPIPE : n;
}

/* Runs in the event thread, so no callback is under way. libvirt's remote driver never calls the
 * function that it is given for this. */
static void destroy(int timer, void *pointer)
{
	struct domain_transport *t = pointer;
	virEventRemoveTimeout(timer);
	vp_buffer_clear(&t->backlog);
	vp_closep(&t->arrivals);
	g_mutex_clear(&t->lock);
	g_free(t);
}

static void free_transport(struct vp_transport *transport)
{
	struct domain_transport *t = (struct domain_transport *)transport;
	virStreamEventRemoveCallback(t->stream);
	virStreamAbort(t->stream);
	virStreamFree(t->stream);
	virEventAddTimeout(0, destroy, t, NULL);
}

/* Returns libvirt's error code, whose text may be in any language. */
static int open_stream(const struct vp_domain *d, virStreamPtr *out, struct vp_error *err)
{
	*out = virStreamNew(d->connection, VIR_STREAM_NONBLOCK);
	if (*out && virDomainOpenChannel(d->domain, VP_CHANNEL_NAME, *out, 0) == 0)
		return VIR_ERR_OK;
	int code = virGetLastErrorCode();
	vp_libvirt_error(err, "cannot open the agent's channel");
	g_clear_pointer(out, virStreamFree);
	return code;
}

bool vp_transport_domain_is_taken(const struct vp_domain *d)
{
	virStreamPtr stream;
	struct vp_error ignored;
	int code = open_stream(d, &stream, &ignored);
	if (stream) {
		virStreamAbort(stream);
		virStreamFree(stream);
	}
	return code == VIR_ERR_OPERATION_FAILED;
}

int vp_transport_open_domain(const struct vp_domain *d, struct vp_transport **out,
			     struct vp_failure *failure)
{
	virStreamPtr stream;
	int code = open_stream(d, &stream, &failure->error);
	if (!stream)
		return vp_failure_set(failure,
				      code == VIR_ERR_SYSTEM_ERROR ? VP_DEGRADE : VP_RETRY);
	struct domain_transport *t = g_new0(struct domain_transport, 1);
	g_mutex_init(&t->lock);
	t->transport = (struct vp_transport){ send_bytes, receive_bytes, free_transport };
	t->connection = d->connection;
	t->stream = stream;
	t->arrivals = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (t->arrivals < 0 || virStreamEventAddCallback(stream, VIR_STREAM_EVENT_READABLE,
							 on_stream_event, t, NULL) < 0) {
		vp_libvirt_error(&failure->error, "cannot watch the agent's channel");
		free_transport(&t->transport);
		return vp_failure_set(failure, VP_RETRY);
	}
	*out = &t->transport;
	return 0;
}
