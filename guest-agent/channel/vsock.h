/* Listens on vsock, and decides who is served there.
 *
 * A vsock port has no permissions: every user of the host can connect to it, and through the
 * loopback transport so can every user of the guest. */
#pragma once

#include "common/error.h"

#include <stdbool.h>
#include <stdint.h>

enum vp_vsock_kind {
	VP_VSOCK_NONE,
	VP_VSOCK_KERNEL, /* the host's kernel carries it, and keeps the low ports for root */
	VP_VSOCK_HYBRID, /* the VMM does, and the permissions of its unix socket say who may connect
			  */
};

/* Returns a listening descriptor, which the caller closes. */
int vp_vsock_listen(uint32_t port, struct vp_error *err);
/* Returns true if a client with that address is to be served. */
bool vp_vsock_admits(enum vp_vsock_kind kind, uint32_t cid, uint32_t port);
/* Returns the descriptor of a client that is to be served, or -1. It hangs up on any other. */
int vp_vsock_accept(int listener, enum vp_vsock_kind kind);
