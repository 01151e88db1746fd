#include "host/base/unix_socket.h"
#include "host/source/channel.h"

#include <poll.h>
#include <sys/socket.h>

struct socket_channel {
	struct vp_channel channel;
	int fd;
};

static bool wait_for(int fd, short events, uint64_t deadline)
{
	for (;;) {
		uint64_t left = vp_sub_sat(deadline, vp_now());
		const struct timespec limit = { (time_t)(left / VP_SECOND),
						(long)(left % VP_SECOND) };
		int ready = ppoll(&(struct pollfd){ .fd = fd, .events = events }, 1, &limit, NULL);
		if (ready >= 0 || errno != EINTR)
			return ready > 0;
	}
}

static int send_bytes(struct vp_channel *channel, const void *data, size_t len, uint64_t deadline)
{
	int fd = ((struct socket_channel *)channel)->fd;
	for (size_t done = 0; done < len;) {
		ssize_t n = send(fd, (const char *)data + done, len - done, MSG_NOSIGNAL);
		if (n < 0 && errno != EAGAIN)
			return -EPIPE;
		if (n < 0 && (vp_now() >= deadline || !wait_for(fd, POLLOUT, deadline)))
			return -ETIMEDOUT;
		done += n > 0 ? (size_t)n : 0;
	}
	return 0;
}

static int receive_bytes(struct vp_channel *channel, void *data, size_t capacity, uint64_t deadline)
{
	int fd = ((struct socket_channel *)channel)->fd;
	if (!wait_for(fd, POLLIN, deadline))
		return 0;
	ssize_t n = recv(fd, data, capacity, 0);
	return n > 0 ? (int)n : n < 0 && errno == EAGAIN ? 0 : -EPIPE;
}

static void free_channel(struct vp_channel *channel)
{
	close(((struct socket_channel *)channel)->fd);
	g_free(channel);
}

struct vp_channel *vp_channel_of_socket(int fd)
{
	struct socket_channel *c = g_new(struct socket_channel, 1);
	*c = (struct socket_channel){ { send_bytes, receive_bytes, free_channel }, fd };
	return &c->channel;
}

int vp_channel_open_socket(const char *path, struct vp_channel **out, struct vp_error *err)
{
	int fd = vp_socket_connect(path, err);
	VP_TRY(fd);
	*out = vp_channel_of_socket(fd);
	return 0;
}
