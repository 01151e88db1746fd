#include "common/protocol.h"
#include "host/source/channel.h"

/* libvirt queues whatever a guest sends, without limit, so it is taken out at once. */
#define MAX_BACKLOG (128U << 20)
#define READ_SIZE (256U << 10)

struct domain_channel {
	struct vp_channel channel;
	virConnectPtr connection;
	virStreamPtr stream;
	GMutex lock;
	GCond changed;
	struct vp_buffer backlog;
	size_t taken;
	bool ended;
};

static void on_stream_event(virStreamPtr stream, int events, void *context)
{
	struct domain_channel *c = context;
	g_mutex_lock(&c->lock);
	int n;
	while ((n = virStreamRecv(stream, (char *)vp_buffer_room(&c->backlog, READ_SIZE),
				  READ_SIZE)) > 0 &&
	       c->backlog.len < MAX_BACKLOG)
		c->backlog.len += (size_t)n;
	bool ended = c->ended |=
		n != -2 || events & (VIR_STREAM_EVENT_ERROR | VIR_STREAM_EVENT_HANGUP);
	g_cond_signal(&c->changed);
	g_mutex_unlock(&c->lock);
	if (ended)
		virStreamEventRemoveCallback(stream);
}

static int send_bytes(struct vp_channel *channel, const void *data, size_t len, uint64_t deadline)
{
	(void)deadline; /* requests are too small to fill libvirt's queue */
	return virStreamSend(((struct domain_channel *)channel)->stream, data, len) == (int)len
		       ? 0
		       : -EPIPE;
}

static int receive_bytes(struct vp_channel *channel, void *data, size_t capacity, uint64_t deadline)
{
	struct domain_channel *c = (struct domain_channel *)channel;
	gint64 until = g_get_monotonic_time() + (gint64)(vp_sub_sat(deadline, vp_now()) / 1000);
	g_mutex_lock(&c->lock);
	while (!c->backlog.len && !c->ended && g_cond_wait_until(&c->changed, &c->lock, until))
		continue;
	size_t len = MIN(capacity, c->backlog.len - c->taken);
	if (len)
		memcpy(data, c->backlog.data + c->taken, len);
	c->taken += len;
	if (c->taken > c->backlog.len / 2) {
		vp_buffer_drop_front(&c->backlog, c->taken);
		c->taken = 0;
	}
	bool ended = c->ended;
	g_mutex_unlock(&c->lock);
	return len ? (int)len : ended || virConnectIsAlive(c->connection) != 1 ? -EPIPE : 0;
}

/* Runs in the event thread, so no callback is under way. libvirt's remote driver never calls the
 * function that it is given for this. */
static void destroy(int timer, void *pointer)
{
	struct domain_channel *c = pointer;
	virEventRemoveTimeout(timer);
	vp_buffer_clear(&c->backlog);
	g_mutex_clear(&c->lock);
	g_cond_clear(&c->changed);
	g_free(c);
}

static void free_channel(struct vp_channel *channel)
{
	struct domain_channel *c = (struct domain_channel *)channel;
	virStreamEventRemoveCallback(c->stream);
	virStreamAbort(c->stream);
	virStreamFree(c->stream);
	virEventAddTimeout(0, destroy, c, NULL);
}

int vp_channel_open_domain(const struct vp_domain *d, struct vp_channel **out, struct vp_error *err)
{
	virStreamPtr stream = virStreamNew(d->connection, VIR_STREAM_NONBLOCK);
	if (!stream || virDomainOpenChannel(d->domain, VP_CHANNEL_NAME, stream, 0) < 0) {
		int r = vp_libvirt_error(err, "cannot open the agent's channel");
		if (stream)
			virStreamFree(stream);
		return r;
	}
	struct domain_channel *c = g_new0(struct domain_channel, 1);
	g_mutex_init(&c->lock);
	g_cond_init(&c->changed);
	c->channel = (struct vp_channel){ send_bytes, receive_bytes, free_channel };
	c->connection = d->connection;
	c->stream = stream;
	if (virStreamEventAddCallback(stream, VIR_STREAM_EVENT_READABLE, on_stream_event, c, NULL) <
	    0) {
		int r = vp_libvirt_error(err, "cannot watch the agent's channel");
		free_channel(&c->channel);
		return r;
	}
	*out = &c->channel;
	return 0;
}
