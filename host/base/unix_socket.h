/* Unix sockets, without any call that could block. */
#pragma once

#include "host/base/base.h"

/* Fails, with advice, unless `path` is a socket. */
int vp_socket_check(const char *path, struct vp_error *err);
/* Connects, and returns a non-blocking descriptor that the caller closes. */
int vp_socket_connect(const char *path, struct vp_error *err);
/* Does the same for the socket behind an O_PATH descriptor. `path` is only for messages. */
int vp_socket_connect_at(int place, const char *path, struct vp_error *err);
/* Returns the pid of the process that listened for a connected socket, or 0. */
uint32_t vp_socket_peer(int fd);
/* Returns the pid of the process that listens, or 0. */
uint32_t vp_socket_owner(const char *path);
