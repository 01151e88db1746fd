#include "guest-agent/channel/port.h"

#include "common/io.h"
#include "common/protocol.h"
#include "guest-agent/base/sysfs.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define PORT_WAIT (30 * VP_SECOND)
#define LARGEST_WRITE (32U << 10) /* that the driver takes at once */

static int catch_signals(struct vp_port *port, struct vp_error *err)
{
	sigset_t caught;
	sigemptyset(&caught);
	sigaddset(&caught, SIGIO);
	sigaddset(&caught, SIGTERM);
	sigaddset(&caught, SIGINT);
	sigaddset(&caught, SIGHUP);
	sigprocmask(SIG_BLOCK, &caught, NULL);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	*port = (struct vp_port){ .fd = -1,
				  .listener = -1,
				  .signals = signalfd(-1, &caught, SFD_NONBLOCK | SFD_CLOEXEC) };
	return port->signals < 0 ? vp_error_errno(err, "cannot catch signals") : 0;
}

static void take_signals(struct vp_port *port)
{
	for (struct signalfd_siginfo info; read(port->signals, &info, sizeof(info)) > 0;)
		if (info.ssi_signo != SIGIO)
			port->ended = port->host_left = true;
}

int vp_port_open(struct vp_port *port, const char *path, struct vp_error *err)
{
	/* A port that was just plugged in gets its name, and then its device file, a little later.
	 */
	char found[VP_DEVICE_PATH_SIZE];
	for (uint64_t deadline = vp_now() + PORT_WAIT; !path; usleep(20000)) {
		if (vp_find_device("virtio-ports", "name", VP_CHANNEL_NAME, found) &&
		    !access(found, F_OK))
			path = found;
		else if (vp_now() > deadline)
			return vp_error_set(
				err, ENODEV,
				"no virtio-serial port is named " VP_CHANNEL_NAME
				"; add that channel to the VM, and load the module virtio_console");
	}
	VP_TRY(catch_signals(port, err));
	port->fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC | O_NOCTTY);
	if (port->fd < 0)
		return vp_error_errno(err, "cannot open %s (%s)", path,
				      errno == EBUSY ? "another agent has it" : "it takes root");
	fcntl(port->fd, F_SETOWN, getpid());
	fcntl(port->fd, F_SETFL, O_NONBLOCK | O_ASYNC);
	return 0;
}

int vp_port_listen(struct vp_port *port, const char *path, struct vp_error *err)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	if (strlen(path) >= sizeof(address.sun_path))
		return vp_error_set(err, ENAMETOOLONG, "%s is too long for the path of a socket",
				    path);
	memcpy(address.sun_path, path, strlen(path));
	VP_TRY(catch_signals(port, err));
	umask(0077);
	port->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (port->listener < 0 ||
	    bind(port->listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    listen(port->listener, 1) < 0)
		return vp_error_errno(err, "cannot listen on %s", path);
	return 0;
}

int vp_port_listen_vsock(struct vp_port *port, enum vp_vsock_kind kind, uint32_t number,
			 struct vp_error *err)
{
	VP_TRY(catch_signals(port, err));
	port->vsock = kind;
	port->listener = vp_vsock_listen(number, err);
	return port->listener < 0 ? port->listener : 0;
}

static bool host_is_there(struct vp_port *port)
{
	if (port->listener >= 0) {
		vp_closep(&port->fd);
		port->fd = port->vsock ? vp_vsock_accept(port->listener, port->vsock)
				       : accept4(port->listener, NULL, NULL,
						 SOCK_CLOEXEC | SOCK_NONBLOCK);
		return port->fd >= 0;
	}
	struct pollfd state = { .fd = port->fd, .events = POLLIN };
	if (poll(&state, 1, 0) < 0 || !(state.revents & POLLHUP))
		return true;
	/* This read drops stale input. It is also the only way to distinguish an unplugged port
	 * from one without a host. */
	char stale[4096];
	ssize_t n;
	while ((n = read(port->fd, stale, sizeof(stale))) > 0)
		continue;
	port->ended |= n < 0 && errno == ENODEV;
	return false;
}

bool vp_port_await_host(struct vp_port *port, int timeout_ms)
{
	/* Without a host the port polls as ready all the time, so only SIGIO can be waited for. */
	while (!port->ended && !host_is_there(port)) {
		struct pollfd fds[] = { { .fd = port->signals, .events = POLLIN },
					{ .fd = port->listener, .events = POLLIN } };
		if (port->ended || poll(fds, VP_COUNT(fds), timeout_ms) == 0)
			return false;
		take_signals(port);
	}
	port->host_left = port->ended;
	return !port->ended;
}

static void wait_for(struct vp_port *port, short events, struct pollfd *fds, size_t count,
		     int timeout_ms)
{
	fds[0] = (struct pollfd){ .fd = port->fd, .events = events };
	fds[1] = (struct pollfd){ .fd = port->signals, .events = POLLIN };
	poll(fds, count, timeout_ms);
	if (fds[1].revents)
		take_signals(port);
	port->host_left |= (fds[0].revents & (POLLHUP | POLLERR)) && !(fds[0].revents & POLLIN);
}

void vp_port_poll(struct vp_port *port, struct pollfd *fds, size_t count, int timeout_ms,
		  struct vp_deframer *input)
{
	vp_port_push(port);
	wait_for(port, POLLIN, fds, count, port->host_left ? 0 : timeout_ms);
	if (!(fds[0].revents & POLLIN))
		return;
	uint8_t bytes[4096];
	ssize_t n = read(port->fd, bytes, sizeof(bytes));
	if (n > 0)
		vp_deframer_feed(input, bytes, (size_t)n);
	else if (n == 0 || errno != EAGAIN)
		port->host_left = true;
}

void vp_port_push(struct vp_port *port)
{
	for (size_t done = 0; done < port->outbox.len && !port->host_left;) {
		ssize_t n = write(port->fd, port->outbox.data + done, port->outbox.len - done);
		struct pollfd fds[VP_PORT_POLL_SLOTS];
		if (n > 0)
			done += (size_t)n;
		else if (n == 0 || errno == EAGAIN)
			wait_for(port, POLLOUT, fds, VP_COUNT(fds), -1);
		else
			port->host_left = true;
	}
	port->outbox.len = 0;
}

static void push_if_full(struct vp_port *port)
{
	if (port->outbox.len >= LARGEST_WRITE)
		vp_port_push(port);
}

void vp_port_send(struct vp_port *port, uint16_t type, const void *payload, size_t len)
{
	if (!port->host_left)
		vp_frame_pack(&port->outbox, type, port->nonce, payload, len);
	push_if_full(port);
}

void vp_port_send_uncompressed(struct vp_port *port, uint16_t type, const void *payload, size_t len)
{
	vp_frame_put(&port->outbox, &(struct vp_frame){ .type = type,
							.nonce = port->nonce,
							.stored = payload,
							.stored_len = len });
	push_if_full(port);
}

void vp_port_flush(struct vp_port *port, uint16_t type, struct vp_buffer *payload)
{
	if (payload->len)
		vp_port_send(port, type, payload->data, payload->len);
	payload->len = 0;
}

void vp_port_notice(struct vp_port *port, const char *format, ...)
{
	char text[400];
	va_list args;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	fprintf(stderr, "virt-perf-agent: %s\n", text);
	VP_AUTO_BUFFER message = { 0 };
	vp_notice_encode(text, &message);
	vp_port_flush(port, VP_MSG_NOTICE, &message);
}
