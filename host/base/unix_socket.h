/* Unix sockets, without any call that could block. */
#pragma once

#include "host/base/base.h"

/* Fails, with advice, unless `path` is a socket. */
int vp_socket_check(const char *path, struct vp_error *err);
/* Connects, and returns a non-blocking descriptor that the caller closes. */
int vp_socket_connect(const char *path, struct vp_error *err);
/* Returns the pid of the process that listens, or 0. */
uint32_t vp_socket_owner(const char *path);
