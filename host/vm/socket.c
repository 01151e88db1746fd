#include "host/vm/socket.h"

#include "host/base/unix_socket.h"
#include "host/vm/process.h"

#include <fcntl.h>
#include <sys/stat.h>

struct vp_socket *vp_socket_new(const char *path, enum vp_listener listener, uint32_t pid)
{
	struct vp_socket *socket = g_new(struct vp_socket, 1);
	*socket = (struct vp_socket){ g_strdup(path), listener, pid };
	return socket;
}

void vp_socket_free(struct vp_socket *socket)
{
	if (socket)
		g_free(socket->path);
	g_free(socket);
}

int vp_socket_find(const struct vp_socket *socket)
{
	if (socket->listener == VP_LISTENER_ANY)
		return open(socket->path, O_PATH | O_CLOEXEC);
	if (socket->listener == VP_LISTENER_POD && !vp_process_is_in_pod(socket->pid))
		return -1;
	g_autofree char *root_path = g_strdup_printf("/proc/%u/root", socket->pid);
	VP_AUTO(vp_closep) int root = open(root_path, O_PATH | O_CLOEXEC);
	VP_AUTO(vp_closep) int found = root < 0 ? -1 : vp_find_in_root(root, socket->path);
	struct stat st;
	if (found < 0 || fstat(found, &st) < 0 || !S_ISSOCK(st.st_mode))
		return -1;
	/* Even a connection that stays silent can start a service. */
	if (socket->listener == VP_LISTENER_VMM && st.st_uid != vp_process_uid(socket->pid))
		return -1;
	return vp_take_fd(&found);
}

static bool may_listen(const struct vp_socket *socket, uint32_t pid)
{
	if (socket->listener == VP_LISTENER_POD)
		return vp_processes_share_pids(socket->pid, pid);
	return socket->listener == VP_LISTENER_ANY || pid == socket->pid;
}

int vp_socket_open_found(const struct vp_socket *socket, int found, struct vp_error *err)
{
	VP_AUTO(vp_closep) int fd = vp_socket_connect_at(found, socket->path, err);
	VP_TRY(fd);
	if (!may_listen(socket, vp_socket_peer(fd)))
		return vp_error_set(err, EPERM,
				    "%s is not used, since another process than this VM's listens "
				    "on it: pid %u. If that is a proxy, give the socket as PATH,%u",
				    socket->path, vp_socket_peer(fd), socket->pid);
	return vp_take_fd(&fd);
}

int vp_socket_open(const struct vp_socket *socket, struct vp_error *err)
{
	if (socket->listener == VP_LISTENER_ANY)
		return vp_socket_connect(socket->path, err);
	VP_AUTO(vp_closep) int found = vp_socket_find(socket);
	if (found < 0)
		return vp_error_set(err, ENOENT, "the VM has no socket %s", socket->path);
	return vp_socket_open_found(socket, found, err);
}
