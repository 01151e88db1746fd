#include "host/source/transport.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

struct socket_transport {
	struct vp_transport transport;
	int fd;
};

bool vp_wait_for_fd(int fd, short events, uint64_t deadline, int wake_fd)
{
	struct pollfd fds[] = { { .fd = fd, .events = events },
				{ .fd = wake_fd, .events = POLLIN } };
	for (int ready = -1; ready < 0;) {
		uint64_t left = vp_sub_sat(deadline, vp_now());
		const struct timespec limit = { (time_t)(left / VP_SECOND),
						(long)(left % VP_SECOND) };
		ready = ppoll(fds, VP_COUNT(fds), &limit, NULL);
		if (ready < 0 && errno != EINTR)
			return false;
	}
	eventfd_t count;
	if (fds[1].revents)
		eventfd_read(wake_fd, &count);
	return fds[0].revents != 0;
}

static int send_bytes(struct vp_transport *transport, const void *data, size_t len,
		      uint64_t deadline)
{
	int fd = ((struct socket_transport *)transport)->fd;
	ssize_t n = send(fd, data, len, MSG_NOSIGNAL);
	if (n < 0 && errno == EAGAIN) {
		vp_wait_for_fd(fd, POLLOUT, deadline, -1);
		n = send(fd, data, len, MSG_NOSIGNAL);
	}
	return n >= 0 ? (int)n : errno == EAGAIN ? 0 : -EPIPE;
}

static int receive_bytes(struct vp_transport *transport, void *data, size_t capacity,
			 uint64_t deadline, int wake_fd)
{
	int fd = ((struct socket_transport *)transport)->fd;
	if (!vp_wait_for_fd(fd, POLLIN, deadline, wake_fd))
		return 0;
	ssize_t n = recv(fd, data, capacity, 0);
	return n > 0 ? (int)n : n < 0 && errno == EAGAIN ? 0 : -EPIPE;
}

static void free_transport(struct vp_transport *transport)
{
	close(((struct socket_transport *)transport)->fd);
	g_free(transport);
}

struct vp_transport *vp_transport_on_socket(int fd)
{
	struct socket_transport *t = g_new(struct socket_transport, 1);
	*t = (struct socket_transport){ { send_bytes, receive_bytes, free_transport }, fd };
	return &t->transport;
}

int vp_transport_open_socket(const struct vp_socket *socket, struct vp_transport **out,
			     struct vp_failure *failure)
{
	int fd = vp_socket_open(socket, &failure->error);
	if (fd < 0)
		return vp_failure_set(failure, fd == -EPERM ? VP_DEGRADE : VP_RETRY);
	*out = vp_transport_on_socket(fd);
	return 0;
}
