#include "host/base/unix_socket.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

int vp_socket_check(const char *path, struct vp_error *err)
{
	struct stat st;
	if (stat(path, &st) < 0)
		return vp_error_set(
			err, ENOENT,
			"cannot reach %s: %s; give the path of the running VM's -chardev socket",
			path, g_strerror(errno));
	return S_ISSOCK(st.st_mode)
		       ? 0
		       : vp_error_set(
				 err, ENOTSOCK,
				 "%s is not a socket; give the path of the VM's -chardev socket",
				 path);
}

int vp_socket_connect_at(int place, const char *path, struct vp_error *err)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d", place);
	VP_AUTO(vp_closep) int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
		return vp_take_fd(&fd);
	if (errno == EAGAIN)
		return vp_error_set(err, EBUSY, "%s is busy: another program is connected to it",
				    path);
	return vp_error_errno(err, "cannot connect to %s", path);
}

int vp_socket_connect(const char *path, struct vp_error *err)
{
	/* The path is opened first and connected to through /proc/self/fd, since a socket address
	 * holds only a short path. */
	VP_AUTO(vp_closep) int place = open(path, O_PATH | O_CLOEXEC);
	return place < 0 ? vp_error_errno(err, "cannot connect to %s", path)
			 : vp_socket_connect_at(place, path, err);
}

uint32_t vp_socket_peer(int fd)
{
	struct ucred peer = { 0 };
	socklen_t size = sizeof(peer);
	return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? (uint32_t)peer.pid : 0;
}

uint32_t vp_socket_owner(const char *path)
{
	struct vp_error ignored;
	VP_AUTO(vp_closep) int fd = vp_socket_connect(path, &ignored);
	return fd < 0 ? 0 : vp_socket_peer(fd);
}
