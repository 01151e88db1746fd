#include "host/vm/lock.h"

#include <fcntl.h>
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

/* Returns the descriptor, -EBUSY, or -EPERM if the file cannot be this user's alone. */
static int lock_file(const char *path)
{
	for (;;) {
		VP_AUTO(vp_closep)
		int fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
		struct stat st;
		if (fd < 0 || fstat(fd, &st) < 0 || st.st_uid != geteuid() || st.st_mode & 0077)
			return -EPERM;
		if (flock(fd, LOCK_EX | LOCK_NB) < 0)
			return errno == EWOULDBLOCK ? -EBUSY : -EPERM;
		/* The last holder may have deleted it since it was opened. */
		if (fstat(fd, &st) < 0 || st.st_nlink)
			return vp_take_fd(&fd);
	}
}

int vp_vm_lock(const struct vp_vm *vm, struct vp_vm_lock **out, struct vp_error *err)
{
	g_autofree char *identity = identity_of(vm);
	const char *const folders[] = { "/run", g_getenv("XDG_RUNTIME_DIR"), "/tmp" };
	for (size_t i = 0; i < VP_COUNT(folders); i++) {
		if (!folders[i])
			continue;
		g_autofree char *path =
			g_strdup_printf("%s/virt-perf-%u-%s.lock", folders[i], geteuid(), identity);
		int fd = lock_file(path);
		if (fd == -EBUSY)
			return vp_error_set(err, EBUSY,
					    "it is busy: another virt-perf is at work on it; try "
					    "again when that has ended");
		if (fd < 0)
			continue;
		*out = g_new(struct vp_vm_lock, 1);
		**out = (struct vp_vm_lock){ g_steal_pointer(&path), fd };
		return 0;
	}
	*out = NULL;
	return 0;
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
