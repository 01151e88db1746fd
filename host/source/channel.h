/* A byte stream to a guest: a unix socket, or a libvirt stream. */
#pragma once

#include "host/vm/domain.h"

struct vp_channel {
	/* These fail with -EPIPE once the other end has gone. Deadlines are in vp_now()'s time. */
	int (*send)(struct vp_channel *channel, const void *data, size_t len, uint64_t deadline);
	/* Returns the number of bytes, which is 0 at the deadline. */
	int (*receive)(struct vp_channel *channel, void *data, size_t capacity, uint64_t deadline);
	void (*free)(struct vp_channel *channel);
};

int vp_channel_open_socket(const char *path, struct vp_channel **out, struct vp_error *err);
/* Takes over a non-blocking socket. */
struct vp_channel *vp_channel_of_socket(int fd);
int vp_channel_open_domain(const struct vp_domain *d, struct vp_channel **out,
			   struct vp_error *err);

static inline void vp_channel_free(struct vp_channel *channel)
{
	if (channel)
		channel->free(channel);
}
