/* The agent's end of the channel: a virtio-serial port, vsock, or a unix socket. */
#pragma once

#include "common/frame.h"
#include "common/messages.h"
#include "guest-agent/channel/vsock.h"

#include <poll.h>

struct vp_port {
	int fd;	      /* -1 while a listener has no client */
	int listener; /* -1 for a real port */
	enum vp_vsock_kind vsock;
	int signals;
	uint32_t nonce;
	struct vp_buffer outbox; /* every write is an exit to the host, so frames go out together */
	bool host_left;		 /* since the last vp_port_await_host() */
	bool ended;		 /* the port is unplugged, or a signal has ended the agent */
};

/* Opens a virtio-serial port. With a NULL `path`, it waits a while for a port with the channel's
 * name. */
int vp_port_open(struct vp_port *port, const char *path, struct vp_error *err);
/* Listens on a unix socket. */
int vp_port_listen(struct vp_port *port, const char *path, struct vp_error *err);
/* Listens on a vsock port. */
int vp_port_listen_vsock(struct vp_port *port, enum vp_vsock_kind kind, uint32_t number,
			 struct vp_error *err);
/* Sleeps until a host is there. Returns false after `timeout_ms`, if that is not negative, or at
 * the end.
 */
bool vp_port_await_host(struct vp_port *port, int timeout_ms);

#define VP_PORT_POLL_SLOTS 2
/* Polls `fds`, whose first slots it fills itself, and feeds `input` what the host has sent. */
void vp_port_poll(struct vp_port *port, struct pollfd *fds, size_t count, int timeout_ms,
		  struct vp_deframer *input);
/* Writes the outbox, as every poll does. Waits for room, unless the host has left. */
void vp_port_push(struct vp_port *port);
/* Queues a message, compressed where that is worth the time. */
void vp_port_send(struct vp_port *port, uint16_t type, const void *payload, size_t len);
/* Queues a message as it is. */
void vp_port_send_uncompressed(struct vp_port *port, uint16_t type, const void *payload,
			       size_t len);
/* Sends the buffer if it holds anything, and empties it. */
void vp_port_flush(struct vp_port *port, uint16_t type, struct vp_buffer *payload);
/* Sends the user a NOTICE, and logs it in the guest. */
void vp_port_notice(struct vp_port *port, const char *format, ...) VP_PRINTF(2);
