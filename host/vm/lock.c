#include "host/vm/lock.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>

struct vp_vm_lock {
	char *path;
	int fd;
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

int vp_vm_lock(const struct vp_vm *vm, const char *shared_as, struct vp_vm_lock **out,
	       struct vp_error *err)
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
		/* A run that was killed has left its own line. */
		if (ftruncate(fd, 0) == 0 && shared_as)
			dprintf(fd, "%d %s", getpid(), shared_as);
		*out = g_new(struct vp_vm_lock, 1);
		**out = (struct vp_vm_lock){ g_strdup(path), fd };
		return 0;
	}
	*out = NULL;
	return 0;
}

char *vp_vm_shared_capture(const struct vp_vm *vm)
{
	g_autoptr(GPtrArray) paths = paths_of(vm);
	VP_EACH(const char, path, paths) {
		VP_AUTO(vp_closep) int fd = open_private(path, O_RDONLY);
		VP_AUTO_BUFFER line = { 0 };
		if (fd < 0 || vp_read_fd(fd, 2 * (size_t)PATH_MAX, &line) < 0)
			continue;
		char *rest;
		if (strtol(vp_buffer_text(&line), &rest, 10) != getpid() && rest[0] == ' ' &&
		    flock(fd, LOCK_SH | LOCK_NB) < 0)
			return g_strdup(rest + 1);
	}
	return NULL;
}

void vp_vm_unlock(struct vp_vm_lock *lock)
{
	if (!lock)
		return;
	unlink(lock->path);
	close(lock->fd);
	g_free(lock->path);
	g_free(lock);
}
