#include "guest-agent/jit.h"

#include "common/cleanup.h"
#include "common/io.h"
#include "guest-agent/sysfs.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define CLOCK_SLACK 2 /* seconds */

bool vp_jit_process_read(uint32_t pid, struct vp_jit_process *process)
{
	char text[4096];
	vp_read_small(text, sizeof(text), "/proc/%u/status", pid);
	char *uids = strstr(text, "\nUid:"), *pids = strstr(text, "\nNSpid:");
	if (!uids || !vp_process_start_read(pid, &process->start))
		return false;
	process->owner = (uid_t)strtoul(uids + strlen("\nUid:"), NULL, 10);
	process->own_pid = pid;
	for (char *at = pids ? pids + strlen("\nNSpid:") : NULL; at && *at == '\t';)
		process->own_pid = (uint32_t)strtoul(at, &at, 10);
	return true;
}

int vp_jit_map_open(const struct vp_jit_process *process, int tmp_fd)
{
	char name[32];
	snprintf(name, sizeof(name), "perf-%u.map", process->own_pid);
	VP_AUTO(vp_closep) int fd = openat(tmp_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	struct stat st;
	if (fd < 0 || fstat(fd, &st) < 0 || !S_ISREG(st.st_mode))
		return -1;
	/* A link or a bind mount could put any file there, and an earlier process may have left
	 * one. */
	bool its_own = st.st_uid == process->owner || (st.st_uid == 0 && st.st_mode & S_IROTH);
	bool is_fresh = st.st_mtime + CLOCK_SLACK >= (time_t)(process->start.real_time / VP_SECOND);
	return its_own && st.st_nlink == 1 && is_fresh ? vp_take_fd(&fd) : -1;
}
