/* Unix sockets, without any call that could block. */
#pragma once

#include "host/base/base.h"

int vp_socket_check(const char *path, struct vp_error *err);
/* Returns a non-blocking descriptor. */
int vp_socket_connect(const char *path, struct vp_error *err);
/* The pid of the process that listens, or 0. */
uint32_t vp_socket_owner(const char *path);
/* Holds a name, for all processes, until the returned descriptor is closed. -EBUSY if it is held.
 */
int vp_lock_name(const char *name);
