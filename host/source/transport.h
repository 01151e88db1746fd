/* A byte stream to a guest: a unix socket, vsock, or a libvirt stream. Deadlines are in vp_now()'s
 * time.
 */
#pragma once

#include "host/source/watchdog.h"

struct vp_transport {
	/* Sends some of the bytes, and returns how many. That is 0 at the deadline, and -EPIPE once
	 * the other end has gone. */
	int (*send)(struct vp_transport *transport, const void *data, size_t len,
		    uint64_t deadline);
	/* Receives bytes, and returns as `send` does. It also returns 0 as soon as `wake_fd`, an
	 * eventfd or -1, is signalled. */
	int (*receive)(struct vp_transport *transport, void *data, size_t capacity,
		       uint64_t deadline, int wake_fd);
	void (*free)(struct vp_transport *transport);
};

/* Takes over a connected, non-blocking socket. The caller frees the result. */
struct vp_transport *vp_transport_on_socket(int fd);
/* Connects to a unix socket. On success the caller frees `*out`. */
int vp_transport_open_socket(const struct vp_socket *socket, struct vp_transport **out,
			     struct vp_failure *failure);
/* Connects on vsock, within the watchdog's present phase. On success the caller frees `*out`. */
int vp_transport_open_vsock(const struct vp_vsock *vsock, struct vp_watchdog *watchdog,
			    struct vp_transport **out, struct vp_failure *failure);
/* Opens the agent's channel through libvirt. On success the caller frees `*out`. Fails with
 * VP_DEGRADE if libvirt itself is unable to, and with VP_RETRY otherwise. */
int vp_transport_open_domain(const struct vp_domain *d, struct vp_transport **out,
			     struct vp_failure *failure);
/* Returns true if libvirt says that another client has the agent's channel open. */
bool vp_transport_domain_is_taken(const struct vp_domain *d);

/* Closes the transport, which may be NULL. */
static inline void vp_transport_free(struct vp_transport *transport)
{
	if (transport)
		transport->free(transport);
}
VP_DEFINE_FREEP(vp_transport)

/* Returns when to repeat a message that has had no answer for `waited`. QEMU takes nothing that the
 * guest does not read. About 160 writes then fill its socket, and libvirt's connection hangs. */
static inline uint64_t vp_repeat_interval(uint64_t shortest, uint64_t waited)
{
	return MAX(shortest, waited / 8);
}

/* Waits until `fd` has one of the poll `events`, and returns true then. Returns false at the
 * deadline, or when the eventfd `wake_fd` is signalled, which it resets. Either may be -1. */
bool vp_wait_for_fd(int fd, short events, uint64_t deadline, int wake_fd);
