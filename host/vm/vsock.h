/* Where an agent listens on vsock. */
#pragma once

#include "host/base/base.h"

struct vp_vsock {
	char *path; /* the unix socket of a VMM that passes connections on, or NULL for AF_VSOCK */
	uint32_t cid, port;
};

/* Reads CID[:PORT] or PATH[:PORT]. On success the caller owns `*out`. */
int vp_vsock_parse(const char *address, struct vp_vsock **out, struct vp_error *err);
/* Frees the address. It accepts NULL. */
void vp_vsock_free(struct vp_vsock *vsock);
VP_DEFINE_FREEP(vp_vsock)
/* Returns the pid of the VMM behind that address, or 0 if that is not sure. */
uint32_t vp_vsock_owner(const struct vp_vsock *vsock);
