#include "host/vm/lock.h"

#include "host/base/unix_socket.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#define SOCKET_SUFFIX ".sock"

struct vp_vm_lock {
	char *path;
	int fd, listener;
};

static char *identity_of(const struct vp_vm *vm)
{
	/* A pod could claim the UUID of another VM. */
	if (vm->uuid && vm->pod_daemon < 0)
		return g_strdup(vm->uuid);
	const struct vp_socket hybrid = { .path = vm->vsock ? vm->vsock->path : NULL };
	const struct vp_socket *socket = vm->socket	  ? vm->socket
					 : vm->qga_socket ? vm->qga_socket
					 : hybrid.path	  ? &hybrid
							  : NULL;
	VP_AUTO(vp_closep) int found = socket ? vp_socket_find(socket) : -1;
	struct stat st;
	if (found < 0 || fstat(found, &st) < 0)
		return g_strdup_printf("pid-%u", vm->pid);
	return g_strdup_printf("%ju-%ju", (uintmax_t)st.st_dev, (uintmax_t)st.st_ino);
}

/* Returns where the lock may be, best first. The caller frees the list. */
static GPtrArray *paths_of(const struct vp_vm *vm)
{
	g_autofree char *identity = identity_of(vm);
	const char *const folders[] = { "/run", g_getenv("XDG_RUNTIME_DIR"), "/tmp" };
	GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
	for (size_t i = 0; i < VP_COUNT(folders); i++)
		if (folders[i])
			g_ptr_array_add(paths, g_strdup_printf("%s/virt-perf-%u-%s.lock",
							       folders[i], geteuid(), identity));
	return paths;
}

/* Returns the descriptor, or -1 if the file cannot be this user's alone. */
static int open_private(const char *path, int flags)
{
	VP_AUTO(vp_closep) int fd = open(path, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
	struct stat st;
	if (fd < 0 || fstat(fd, &st) < 0 || st.st_uid != geteuid() || st.st_mode & 0077)
		return -1;
	return vp_take_fd(&fd);
}

/* Returns the descriptor, -EBUSY or -EPERM. */
static int lock_file(const char *path)
{
	for (;;) {
		VP_AUTO(vp_closep) int fd = open_private(path, O_RDWR | O_CREAT);
		if (fd < 0)
			return -EPERM;
		if (flock(fd, LOCK_EX | LOCK_NB) < 0)
			return errno == EWOULDBLOCK ? -EBUSY : -EPERM;
		/* The last holder may have deleted it since it was opened. */
		struct stat st;
		if (fstat(fd, &st) < 0 || st.st_nlink)
			return vp_take_fd(&fd);
	}
}

/* Returns the listener, or -1. */
static int listen_at(const char *path)
{
	g_autofree char *folder = g_path_get_dirname(path);
	g_autofree char *name = g_path_get_basename(path);
	/* An address holds only a short path, so it goes by way of a descriptor. */
	VP_AUTO(vp_closep) int place = open(folder, O_PATH | O_CLOEXEC);
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", place, name);
	VP_AUTO(vp_closep) int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	/* bind() gives the file the mode of the socket. */
	if (fd < 0 || fchmod(fd, 0600) < 0 ||
	    bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0)
		return -1;
	return vp_take_fd(&fd);
}

int vp_vm_lock(const struct vp_vm *vm, bool serves, struct vp_vm_lock **out, struct vp_error *err)
{
	g_autoptr(GPtrArray) paths = paths_of(vm);
	VP_EACH(const char, path, paths) {
		int fd = lock_file(path);
		if (fd == -EBUSY)
			return vp_error_set(err, EBUSY,
					    "it is busy: another virt-perf is at work on it; try "
					    "again when that has ended");
		if (fd < 0)
			continue;
		/* A run that was killed has left its socket and its pid. */
		g_autofree char *socket_path = g_strconcat(path, SOCKET_SUFFIX, NULL);
		unlink(socket_path);
		int listener = ftruncate(fd, 0) == 0 && serves ? listen_at(socket_path) : -1;
		if (listener >= 0)
			dprintf(fd, "%d\n", getpid());
		*out = g_new(struct vp_vm_lock, 1);
		**out = (struct vp_vm_lock){ g_strdup(path), fd, listener };
		return 0;
	}
	*out = NULL;
	return 0;
}

void vp_vm_unlock(struct vp_vm_lock *lock)
{
	if (!lock)
		return;
	g_autofree char *socket_path = g_strconcat(lock->path, SOCKET_SUFFIX, NULL);
	if (lock->listener >= 0)
		unlink(socket_path);
	unlink(lock->path);
	vp_closep(&lock->listener);
	close(lock->fd);
	g_free(lock->path);
	g_free(lock);
}

int vp_vm_lock_listener(const struct vp_vm_lock *lock)
{
	return lock ? lock->listener : -1;
}

/* Returns the path of the socket on which another process serves the VM, or NULL. */
static char *socket_of_owner(const struct vp_vm *vm)
{
	g_autoptr(GPtrArray) paths = paths_of(vm);
	VP_EACH(const char, path, paths) {
		VP_AUTO(vp_closep) int fd = open_private(path, O_RDONLY);
		VP_AUTO_BUFFER line = { 0 };
		if (fd < 0 || vp_read_fd(fd, 32, &line) < 0)
			continue;
		char *rest;
		if (strtol(vp_buffer_text(&line), &rest, 10) != getpid() && rest[0] == '\n' &&
		    flock(fd, LOCK_SH | LOCK_NB) < 0)
			return g_strconcat(path, SOCKET_SUFFIX, NULL);
	}
	return NULL;
}

bool vp_vm_is_served(const struct vp_vm *vm)
{
	g_autofree char *path = socket_of_owner(vm);
	return path != NULL;
}

int vp_vm_connect_to_owner(const struct vp_vm *vm)
{
	g_autofree char *path = socket_of_owner(vm);
	struct vp_error ignored;
	VP_AUTO(vp_closep) int fd = path ? vp_socket_connect(path, &ignored) : -1;
	return fd >= 0 && vp_vm_lock_peer(fd) ? vp_take_fd(&fd) : -1;
}

/* A process in another pid namespace has the pid 0 here, and must still count as this user's. */
uint32_t vp_vm_lock_peer(int fd)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);
	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 || peer.uid != geteuid())
		return 0;
	return peer.pid ? (uint32_t)peer.pid : VP_PID_LIMIT;
}
