#include "host/source/relay.h"

#include "common/protocol.h"
#include "host/base/loop.h"
#include "host/vm/lock.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#define MAX_CLIENTS 64
#define BLOCK (64U << 10)
/* The main loop has other work, so one call sends a client no more than this. */
#define BLOCKS_AT_ONCE 16

enum client_stage {
	CONNECTED,
	AWAITS_WELCOME,
	RECEIVES,
};

struct relay_client {
	int fd;
	enum client_stage stage;
	struct vp_wants wants;
	struct vp_deframer *requests;

	/* What is still to be sent: a part of the capture's file, and then the frames since. */
	int history;
	struct vp_span unsent_history;
	struct vp_buffer backlog;
	size_t backlog_sent;

	uint64_t progress_at, alive_at;
	bool awaits_room, is_gone;
};

struct vp_relay {
	struct vp_relay_setup setup;
	GMutex lock; /* it is taken before the capture's */
	int listener;
	GPtrArray *clients;
	struct vp_wants session; /* as they were at the last WELCOME */
	bool must_renew;
	bool is_deaf; /* the last accept has failed, and the next round tries again */
};

/* All relays share one epoll set, so that the main loop polls one descriptor for 500 VMs. */
static struct {
	GPtrArray *relays;
	int epoll;
	struct vp_handler *handler;
	uint64_t next_round;
} hub;

static void watch_fd(struct vp_relay *relay, int operation, int fd, uint32_t events)
{
	epoll_ctl(hub.epoll, operation, fd, &(struct epoll_event){ events, { .ptr = relay } });
}

static void free_client(void *pointer)
{
	struct relay_client *c = pointer;
	/* A child that is being started may hold a copy of the descriptor. */
	watch_fd(NULL, EPOLL_CTL_DEL, c->fd, 0);
	close(c->fd);
	vp_closep(&c->history);
	vp_deframer_free(c->requests);
	vp_buffer_clear(&c->backlog);
	g_free(c);
}

static struct vp_wants wants_of_all(const struct vp_relay *relay)
{
	struct vp_wants wants = relay->setup.wants;
	VP_EACH(const struct relay_client, c, relay->clients)
		wants = vp_wants_merge(wants, c->wants);
	return wants;
}

static void ask_for_renewal(struct vp_relay *relay)
{
	relay->must_renew = true;
	eventfd_write(relay->setup.wake_fd, 1);
}

/* Binaries are asked for one by one, so only tasks and stacks take a new session to end. */
static void drop_gone_clients(struct vp_relay *relay)
{
	guint before = relay->clients->len;
	for (guint i = before; i--;)
		if (((struct relay_client *)relay->clients->pdata[i])->is_gone)
			g_ptr_array_remove_index(relay->clients, i);
	if (relay->clients->len == before)
		return;
	const struct vp_wants left = wants_of_all(relay);
	relay->session.binaries &= left.binaries;
	if (vp_wants_exceed(relay->session, left))
		ask_for_renewal(relay);
}

static size_t send_some(struct relay_client *c, const void *data, size_t len)
{
	ssize_t n = send(c->fd, data, len, MSG_NOSIGNAL | MSG_DONTWAIT);
	c->is_gone |= n < 0 && errno != EAGAIN && errno != EINTR;
	return n < 0 ? 0 : (size_t)n;
}

/* Returns the number of bytes that the socket has taken. */
static size_t send_next_block(struct relay_client *c)
{
	if (c->history < 0) {
		size_t n = send_some(c, c->backlog.data + c->backlog_sent,
				     MIN(c->backlog.len - c->backlog_sent, BLOCK));
		c->backlog_sent += n;
		return n;
	}
	struct vp_span *unsent = &c->unsent_history;
	size_t len = MIN(unsent->until - unsent->from, BLOCK);
	g_autofree void *block = g_malloc(len);
	c->is_gone |= vp_pread_all(c->history, block, len, unsent->from) < 0;
	size_t n = c->is_gone ? 0 : send_some(c, block, len);
	unsent->from += n;
	if (unsent->from == unsent->until)
		vp_closep(&c->history);
	return n;
}

static bool has_unsent(const struct relay_client *c)
{
	return c->history >= 0 || c->backlog_sent < c->backlog.len;
}

static void flush(struct vp_relay *relay, struct relay_client *c, uint64_t now)
{
	for (unsigned i = 0; i < BLOCKS_AT_ONCE && has_unsent(c) && send_next_block(c); i++)
		c->progress_at = MAX(c->progress_at, now);
	if (c->backlog_sent == c->backlog.len) {
		vp_buffer_clear(&c->backlog);
		c->backlog_sent = 0;
	} else if (c->backlog_sent > c->backlog.len / 2) {
		vp_buffer_drop_front(&c->backlog, c->backlog_sent);
		c->backlog_sent = 0;
	}
	if (c->awaits_room != has_unsent(c)) {
		c->awaits_room = has_unsent(c);
		watch_fd(relay, EPOLL_CTL_MOD, c->fd,
			 c->awaits_room ? EPOLLIN | EPOLLOUT : EPOLLIN);
	}
	c->is_gone |= c->backlog.len - c->backlog_sent > VP_RELAY_BACKLOG_LIMIT ||
		      now > c->progress_at + VP_RELAY_STALL_LIMIT;
}

static void store_own_part(const struct vp_relay *relay, struct vp_cursor packed)
{
	VP_AUTO(vp_deframer_freep) struct vp_deframer *deframer = vp_deframer_new(VP_FRAME_MAX, 0);
	VP_AUTO_BUFFER narrowed = { 0 };
	vp_deframer_feed(deframer, packed.at, packed.left);
	for (struct vp_frame frame; vp_deframer_next(deframer, &frame);)
		vp_wants_narrow(relay->setup.wants, deframer, &frame, &narrowed);
	vp_capture_append(relay->setup.capture, vp_buffer_cursor(&narrowed));
}

/* An answer with a binary can still be under way when the client that wanted it has left. */
static bool may_hold_more(const struct vp_relay *relay, uint16_t type)
{
	return vp_wants_exceed(relay->session, relay->setup.wants) || type == VP_MSG_BINARY ||
	       type == VP_MSG_TEXT || type == VP_MSG_FETCHED;
}

static void take_frame(uint16_t type, struct vp_cursor packed, void *context)
{
	struct vp_relay *relay = context;
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&relay->lock);
	if (type == VP_MSG_WELCOME) {
		relay->session = wants_of_all(relay);
		relay->must_renew = false;
	}
	if (may_hold_more(relay, type))
		store_own_part(relay, packed);
	else
		vp_capture_append(relay->setup.capture, packed);
	VP_EACH(struct relay_client, c, relay->clients) {
		if (type == VP_MSG_WELCOME && c->stage == AWAITS_WELCOME)
			c->stage = RECEIVES;
		if (c->stage != RECEIVES)
			continue;
		vp_buffer_put(&c->backlog, packed.at, packed.left);
		flush(relay, c, vp_now());
	}
	drop_gone_clients(relay);
}

static void join(struct vp_relay *relay, struct relay_client *c, struct vp_cursor payload)
{
	uint32_t flags = vp_cursor_le32(&payload);
	c->wants = (struct vp_wants){ flags & VP_JOIN_TASKS, flags & VP_JOIN_BINARIES,
				      vp_cursor_le32(&payload) };
	if (flags & VP_JOIN_NO_HISTORY || vp_wants_exceed(c->wants, relay->setup.wants)) {
		c->stage = AWAITS_WELCOME;
		ask_for_renewal(relay);
		return;
	}
	c->stage = RECEIVES;
	c->history = vp_capture_dup(relay->setup.capture, &c->unsent_history);
	c->is_gone = c->history < 0;
}

static void pass_on_request(const struct vp_relay *relay, struct vp_cursor payload)
{
	struct vp_fetch_request request = { .connection = VP_ANY_CONNECTION };
	request.file = vp_cursor_le32(&payload);
	request.priority = vp_cursor_le64(&payload);
	request.text_start = vp_cursor_le64(&payload);
	request.text_size = vp_cursor_le32(&payload);
	if (payload.overrun || request.text_size > VP_CHUNK_SIZE)
		return;
	vp_fetch_queue_put(relay->setup.fetches, &request);
	eventfd_write(relay->setup.wake_fd, 1);
}

static void read_requests(struct vp_relay *relay, struct relay_client *c)
{
	uint8_t bytes[4096];
	ssize_t n = recv(c->fd, bytes, sizeof(bytes), MSG_DONTWAIT);
	c->is_gone |= n == 0 || (n < 0 && errno != EAGAIN && errno != EINTR);
	if (n > 0)
		vp_deframer_feed(c->requests, bytes, (size_t)n);
	for (struct vp_frame frame; vp_deframer_next(c->requests, &frame);) {
		struct vp_cursor payload = vp_cursor_over(frame.stored, frame.stored_len);
		if (frame.type == VP_RELAY_JOIN && c->stage == CONNECTED)
			join(relay, c, payload);
		else if (frame.type == VP_RELAY_FETCH && c->stage == RECEIVES)
			pass_on_request(relay, payload);
	}
	c->is_gone |= vp_deframer_gave_up(c->requests);
}

static void accept_client(struct vp_relay *relay, uint64_t now)
{
	VP_AUTO(vp_closep)
	int fd = accept4(relay->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	/* Without a free descriptor the listener stays readable, and the loop would spin. */
	if (relay->is_deaf != (fd < 0 && errno != EAGAIN)) {
		relay->is_deaf = !relay->is_deaf;
		watch_fd(relay, EPOLL_CTL_MOD, relay->listener, relay->is_deaf ? 0 : EPOLLIN);
	}
	if (fd < 0 || !vp_vm_lock_peer(fd) || relay->clients->len >= MAX_CLIENTS)
		return;
	struct relay_client *c = g_new(struct relay_client, 1);
	*c = (struct relay_client){ .fd = vp_take_fd(&fd),
				    .requests = vp_deframer_new(VP_REQUEST_MAX, 0),
				    .history = -1,
				    .progress_at = now };
	vp_deframer_tolerate(c->requests, 0);
	g_ptr_array_add(relay->clients, c);
	watch_fd(relay, EPOLL_CTL_ADD, c->fd, EPOLLIN);
}

void vp_relay_serve(struct vp_relay *relay, uint64_t now)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&relay->lock);
	if (relay->listener >= 0)
		accept_client(relay, now);
	VP_EACH(struct relay_client, c, relay->clients) {
		read_requests(relay, c);
		if (c->stage != CONNECTED && now >= c->alive_at + VP_RELAY_ALIVE_INTERVAL / 2) {
			vp_frame_pack(&c->backlog, VP_RELAY_ALIVE, 0, NULL, 0);
			c->alive_at = now;
		}
		flush(relay, c, now);
	}
	drop_gone_clients(relay);
}

static bool needs_rounds(struct vp_relay *relay)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&relay->lock);
	return relay->clients->len || relay->is_deaf;
}

static int serve_all(void *unused, uint64_t now, struct vp_error *err)
{
	(void)unused, (void)err;
	struct epoll_event events[64];
	int count = epoll_wait(hub.epoll, events, VP_COUNT(events), 0);
	for (int i = 0; i < count; i++)
		vp_relay_serve(events[i].data.ptr, now);
	if (now >= hub.next_round) {
		hub.next_round = now + VP_RELAY_ALIVE_INTERVAL;
		bool any = false;
		VP_EACH(struct vp_relay, relay, hub.relays) {
			if (needs_rounds(relay)) {
				vp_relay_serve(relay, now);
				any = true;
			}
		}
		if (!any)
			return 0;
	}
	vp_handler_set_time(hub.handler, hub.next_round);
	return 0;
}

struct vp_relay *vp_relay_new(const struct vp_relay_setup *setup)
{
	if (!hub.relays) {
		hub.relays = g_ptr_array_new();
		hub.epoll = epoll_create1(EPOLL_CLOEXEC);
		hub.handler = vp_handler_new(serve_all, NULL);
		vp_handler_set_fd(hub.handler, hub.epoll);
	}
	struct vp_relay *relay = g_new(struct vp_relay, 1);
	*relay = (struct vp_relay){ .setup = *setup,
				    .listener = -1,
				    .clients = g_ptr_array_new_with_free_func(free_client),
				    .session = setup->wants };
	g_mutex_init(&relay->lock);
	g_ptr_array_add(hub.relays, relay);
	vp_capture_divert(setup->capture, setup->vm, take_frame, relay);
	return relay;
}

void vp_relay_free(struct vp_relay *relay)
{
	if (!relay)
		return;
	vp_capture_divert(relay->setup.capture, relay->setup.vm, NULL, NULL);
	vp_relay_listen(relay, -1);
	g_ptr_array_remove_fast(hub.relays, relay);
	g_ptr_array_unref(relay->clients);
	g_mutex_clear(&relay->lock);
	g_free(relay);
	if (hub.relays->len)
		return;
	vp_handler_free(hub.handler);
	vp_closep(&hub.epoll);
	g_clear_pointer(&hub.relays, g_ptr_array_unref);
}

void vp_relay_listen(struct vp_relay *relay, int listener)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&relay->lock);
	if (listener == relay->listener)
		return;
	if (relay->listener >= 0)
		watch_fd(relay, EPOLL_CTL_DEL, relay->listener, 0);
	relay->listener = listener;
	relay->is_deaf = false;
	if (listener >= 0)
		watch_fd(relay, EPOLL_CTL_ADD, listener, EPOLLIN);
	else
		g_ptr_array_set_size(relay->clients, 0);
}

struct vp_wants vp_relay_wants(struct vp_relay *relay)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&relay->lock);
	return relay->session;
}

bool vp_relay_take_renewal(struct vp_relay *relay)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&relay->lock);
	bool must_renew = relay->must_renew;
	relay->must_renew = false;
	return must_renew;
}
