#include "guest-agent/jit.h"

#include "common/io.h"
#include "guest-agent/sysfs.h"

#include <fcntl.h>
#include <stdlib.h>

#define START_TIME_FIELD 22
#define CLOCK_SLACK 2 /* seconds */

bool vp_jit_process_read(uint32_t pid, struct vp_jit_process *process)
{
	char text[4096];
	vp_read_small(text, sizeof(text), "/proc/%u/stat", pid);
	/* The comm, which is field 2, may hold anything. */
	const char *field = strrchr(text, ')');
	for (int number = 2; field && number < START_TIME_FIELD; number++)
		field = strchr(field + 1, ' ');
	if (!field)
		return false;
	process->start_ticks = strtoull(field, NULL, 10);
	uint64_t booted = (vp_clock_ns(CLOCK_REALTIME) - vp_clock_ns(CLOCK_BOOTTIME)) / VP_SECOND;
	process->started = (time_t)(booted + process->start_ticks / (uint64_t)sysconf(_SC_CLK_TCK));

	vp_read_small(text, sizeof(text), "/proc/%u/status", pid);
	char *uids = strstr(text, "\nUid:"), *pids = strstr(text, "\nNSpid:");
	if (!uids)
		return false;
	process->owner = (uid_t)strtoul(uids + strlen("\nUid:"), NULL, 10);
	process->own_pid = pid;
	for (char *at = pids ? pids + strlen("\nNSpid:") : NULL; at && *at == '\t';)
		process->own_pid = (uint32_t)strtoul(at, &at, 10);
	return true;
}

int vp_jit_map_open(const struct vp_held_file *file)
{
	VP_AUTO(vp_closep)
	int fd = openat(file->directory, strrchr(file->path, '/') + 1,
			O_PATH | O_NOFOLLOW | O_CLOEXEC);
	struct stat st;
	if (fd < 0 || fstat(fd, &st) < 0 || !S_ISREG(st.st_mode))
		return -1;
	/* A link or a bind mount could put any file there, and an earlier process may have left
	 * one. */
	bool its_own = st.st_uid == file->state.st_uid || (st.st_uid == 0 && st.st_mode & S_IROTH);
	return its_own && st.st_nlink == 1 && st.st_mtime + CLOCK_SLACK >= file->state.st_mtime
		       ? vp_take_fd(&fd)
		       : -1;
}
