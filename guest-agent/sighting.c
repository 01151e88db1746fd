#include "guest-agent/sighting.h"

#include "common/cleanup.h"
#include "common/io.h"
#include "guest-agent/guard.h"
#include "guest-agent/proc_maps.h"

#include <fcntl.h>
#include <stdio.h>

void vp_sighting_clear(struct vp_sighting *s)
{
	vp_closep(&s->fd);
	vp_closep(&s->directory);
}

static void discard(void *s)
{
	vp_sighting_clear(s);
}

static void take_file(struct vp_sighting *s, int fd)
{
	s->fd = fd;
	if (fd >= 0 && (fstat(fd, &s->state) < 0 || !S_ISREG(s->state.st_mode)))
		vp_closep(&s->fd);
}

static void take_directory(struct vp_sighting *s, int fd)
{
	s->directory = fd;
	if (fd >= 0 && fstat(fd, &s->directory_state) < 0)
		vp_closep(&s->directory);
}

static void find_mapped(void *job)
{
	struct vp_sighting *s = job;
	take_file(s, vp_proc_open_mapped(s->pid, s->start, s->end));
}

static void find_by_path(void *job)
{
	struct vp_sighting *s = job;
	VP_AUTO(vp_closep) int root = vp_proc_open_root(s->pid);
	if (root < 0)
		root = open("/", O_PATH | O_CLOEXEC);
	take_file(s, vp_find_in_root(root, s->path));
	if (!(s->state.st_mode & S_IROTH))
		vp_closep(&s->fd);
}

static void find_details(void *job)
{
	struct vp_sighting *s = job;
	VP_AUTO(vp_closep) int readable = vp_reopen_regular(s->fd);
	s->id = vp_buildid_from_elf(readable);
	/* As the agent sees it, so that it does not matter how the map was learnt of. */
	char link[32];
	snprintf(link, sizeof(link), "/proc/self/fd/%d", s->fd);
	ssize_t len = readlink(link, s->path, sizeof(s->path) - 1);
	if (len > 0)
		s->path[len] = '\0';
	take_directory(s, vp_proc_open_root(s->pid));
}

static void find_jit(void *job)
{
	struct vp_sighting *s = job;
	if (!vp_jit_process_read(s->pid, &s->process))
		return;
	snprintf(s->path, sizeof(s->path), "/tmp/perf-%u.map", s->process.own_pid);
	VP_AUTO(vp_closep) int root = vp_proc_open_root(s->pid);
	take_directory(s, openat(root, "tmp", O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
	s->fd = vp_jit_map_open(&s->process, s->directory);
}

static bool look(struct vp_sighting *s, void (*run)(void *))
{
	if (vp_guard_run(s->pid, (struct vp_look){ run, discard, sizeof(*s) }, s))
		return true;
	s->fd = s->directory = -1;
	return false;
}

bool vp_sight_mapped(struct vp_sighting *s)
{
	return look(s, find_mapped) && s->fd >= 0;
}

bool vp_sight_by_path(struct vp_sighting *s)
{
	return look(s, find_by_path) && s->fd >= 0;
}

bool vp_sight_details(struct vp_sighting *s)
{
	return look(s, find_details);
}

bool vp_sight_jit(struct vp_sighting *s)
{
	return look(s, find_jit) && s->process.own_pid;
}
