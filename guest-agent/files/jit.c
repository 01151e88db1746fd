#include "guest-agent/files/jit.h"

#include "common/cleanup.h"
#include "common/io.h"
#include "common/proc_stat.h"
#include "guest-agent/base/sysfs.h"
#include "guest-agent/base/watchdog.h"
#include "guest-agent/files/proc_maps.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define CLOCK_SLACK (2 * VP_SECOND)
#define CHECKED_SPAN 4096
#define NAME_FORMAT "perf-%u.map"
#ifndef RESOLVE_CACHED
#define RESOLVE_CACHED 0x20 /* since Linux 5.12 */
#endif

struct perf_map_job {
	struct vp_perf_map map;
	uint32_t tid;
	int directory, fd;
	bool replaced;
};

static void discard(void *pointer)
{
	struct perf_map_job *job = pointer;
	vp_closep(&job->directory);
	vp_closep(&job->fd);
}

static void locate(void *pointer)
{
	struct perf_map_job *job = pointer;
	struct vp_perf_map *map = &job->map;
	char text[4096];
	vp_read_small(text, sizeof(text), "/proc/%u/status", job->tid);
	char *uids = strstr(text, "\nUid:"), *pids = strstr(text, "\nNStgid:");
	struct vp_process_start start;
	if (!uids || !vp_process_start_read(map->pid, &start))
		return;
	if (!map->not_before)
		map->not_before = start.real_time - CLOCK_SLACK;
	map->owner = (uint32_t)strtoul(uids + strlen("\nUid:"), NULL, 10);
	map->own_pid = map->pid;
	for (char *at = pids ? pids + strlen("\nNStgid:") : NULL; at && *at == '\t';)
		map->own_pid = (uint32_t)strtoul(at, &at, 10);
	VP_AUTO(vp_closep) int root = vp_proc_open_root(job->tid);
	job->directory = openat(root, "tmp", O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

bool vp_perf_map_locate(uint32_t pid, uint32_t tid, uint64_t started, struct vp_perf_map *map,
			int *directory)
{
	static const struct vp_job_type type = { locate, discard, sizeof(struct perf_map_job) };
	struct perf_map_job job = {
		.map = { .pid = pid, .missing = true }, .tid = tid, .directory = -1, .fd = -1
	};
	if (started)
		job.map.not_before = vp_clock_ns(CLOCK_REALTIME) - (vp_now() - started);
	struct vp_account account = vp_account_of(tid);
	if (account.exited || !vp_watchdog_run(account, &type, &job) || !job.map.own_pid)
		return false;
	*map = job.map;
	*directory = job.directory;
	return true;
}

int vp_perf_map_open(const struct vp_perf_map *map, int directory)
{
	char name[32];
	snprintf(name, sizeof(name), NAME_FORMAT, map->own_pid);
	VP_AUTO(vp_closep) int fd = openat(directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	struct vp_file_state state;
	if (!vp_file_state_read(fd, &state) || !S_ISREG(state.mode))
		return -1;
	/* A link or a bind mount could put any file there, and an earlier program may have left
	 * one. */
	bool its_own = state.owner == map->owner || (state.owner == 0 && state.mode & S_IROTH);
	uint64_t lag = state.mtime % VP_SECOND ? VP_FILE_TIME_LAG : CLOCK_SLACK;
	return its_own && state.links == 1 && state.mtime + lag >= map->not_before ? vp_take_fd(&fd)
										   : -1;
}

bool vp_perf_map_has_only_grown(const struct vp_perf_map *map, int readable)
{
	return vp_file_checksum(readable, map->state.size, CHECKED_SPAN) == map->checksum;
}

static void check(void *pointer)
{
	struct perf_map_job *job = pointer;
	struct vp_perf_map *map = &job->map;
	vp_file_state_read(job->directory, &map->directory_state);
	/* The process may have changed its user since. */
	struct vp_account account = vp_account_of(map->pid);
	job->fd = vp_perf_map_open(map, job->directory);
	if (job->fd < 0 && !account.exited && account.user != map->owner) {
		map->owner = account.user;
		job->fd = vp_perf_map_open(map, job->directory);
	}
	struct vp_file_state now;
	VP_AUTO(vp_closep) int readable = vp_reopen_regular(job->fd);
	map->missing = !vp_file_state_read(readable, &now);
	if (map->missing)
		return;
	job->replaced = map->state.inode && (now.inode != map->state.inode ||
					     !vp_perf_map_has_only_grown(map, readable));
	map->state = now;
	map->checksum = vp_file_checksum(readable, now.size, CHECKED_SPAN);
}

/* A change within a tick of the one before can leave the times as they were. */
static bool may_have_changed(int fd, const struct vp_file_state *before)
{
	struct vp_file_state now;
	return vp_file_state_read(fd, &now) && (!vp_file_state_equal(&now, before) ||
						!vp_file_settled_by(&now, vp_now() - 200 * VP_MS));
}

/* Most JITs write no map, and /tmp changes all the time. The kernel's dentry cache shows that the
 * map is absent without blocking, so no other thread is needed. */
static bool is_known_to_be_absent(const struct vp_perf_map *map, int directory)
{
	char name[32];
	snprintf(name, sizeof(name), NAME_FORMAT, map->own_pid);
	struct open_how how = { .flags = O_PATH | O_NOFOLLOW | O_CLOEXEC,
				.resolve = RESOLVE_CACHED | RESOLVE_NO_XDEV };
	VP_AUTO(vp_closep) int fd = (int)syscall(SYS_openat2, directory, name, &how, sizeof(how));
	return fd < 0 && errno == ENOENT;
}

enum vp_perf_map_change vp_perf_map_check(struct vp_perf_map *map, int directory, int *fd)
{
	static const struct vp_job_type type = { check, discard, sizeof(struct perf_map_job) };
	if (!(map->missing ? may_have_changed(directory, &map->directory_state) &&
				     !is_known_to_be_absent(map, directory)
			   : may_have_changed(*fd, &map->state)))
		return VP_PERF_MAP_KEPT;
	/* A job that is left behind must not use a descriptor that the agent may close. */
	struct perf_map_job job = { .map = *map,
				    .directory = fcntl(directory, F_DUPFD_CLOEXEC, 0),
				    .fd = -1 };
	if (!vp_watchdog_run((struct vp_account){ map->owner, map->pid, map->pid, false }, &type,
			     &job))
		return *fd < 0 ? VP_PERF_MAP_KEPT : VP_PERF_MAP_UNKNOWN;
	if (!job.replaced) {
		*map = job.map;
		if (*fd < 0)
			*fd = vp_take_fd(&job.fd);
	}
	discard(&job);
	return job.replaced ? VP_PERF_MAP_REPLACED : VP_PERF_MAP_KEPT;
}
