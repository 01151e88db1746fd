/* A unix socket that leads into a VM.
 *
 * The user's word is taken for a socket that was given. One that was found unaided has a path that
 * the VMM's owner chose, in a file system that may be a pod's. It could lead to any service of the
 * host, or into another VM. So it is looked up inside the VMM's root, which no link can leave, and
 * nothing is sent before the kernel has said who listens. */
#pragma once

#include "host/base/base.h"

enum vp_listener {
	VP_LISTENER_ANY,
	VP_LISTENER_VMM, /* the VMM itself */
	VP_LISTENER_POD, /* a process of the VMM's pid namespace, if vp_process_is_in_pod() */
};

struct vp_socket {
	char *path;
	enum vp_listener listener;
	uint32_t pid; /* the VMM's, unless any listener will do */
};

/* The caller owns the result; vp_socket_free() accepts NULL. */
struct vp_socket *vp_socket_new(const char *path, enum vp_listener listener, uint32_t pid);
void vp_socket_free(struct vp_socket *socket);
VP_DEFINE_FREEP(vp_socket)

/* Returns an O_PATH descriptor of the socket, or -1. It connects to nothing. */
int vp_socket_find(const struct vp_socket *socket);
/* Connects, and returns a non-blocking descriptor that the caller closes. */
int vp_socket_open(const struct vp_socket *socket, struct vp_error *err);
/* Does the same for what vp_socket_find() has returned. */
int vp_socket_open_found(const struct vp_socket *socket, int found, struct vp_error *err);
