/* The host's helper and the agent's helpers give up their privileges here, in this order. Each
 * stage takes away something that the stages before it still need.
 *
 * 1. Descriptors. The child closes all that it has inherited, except for those of its job. That
 *    takes away the channel to the guest or host, libvirt's socket, the outputs and the terminal.
 *
 * 2. Inputs. A job may open files that only root can reach. This happens in the child because a
 *    guest's user can make an open() block. Nothing is parsed yet.
 *
 * 3. Resources. Memory and CPU time get limits. The child can start no process and leave no core
 *    dump, and it is the first that the kernel kills when memory runs out.
 *
 * 4. Identity. Root becomes nobody, without groups. Every user loses all capabilities and cannot
 *    gain any again. No other process of that user can trace the child, which dies with its parent.
 *
 * 5. System calls. Under seccomp, every call fails with EPERM except those that allocate
 *    memory, use a descriptor that is open already, or read a file's status. So the child cannot
 *    open a file or a socket, run a program or send a signal. A job with `reads_files` may also
 *    open files.
 *
 * Stages 4 and 5 can each be impossible: a user namespace may have no id for nobody, and a kernel
 * or an emulator may lack seccomp. Either stage keeps the child from root's files, so one is
 * enough. A job that may open files depends on stage 4 alone, and is refused without it. */
#include "common/confine.h"

#include "common/cleanup.h"
#include "common/io.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <linux/capability.h>
#include <seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* The fields of /proc/self/statm that RLIMIT_AS and RLIMIT_DATA apply to. */
enum {
	STATM_SIZE = 0,
	STATM_DATA = 5
};

/* libelf asks for the size of its file, and glibc makes that call as newfstatat() or statx(). */
static const int basic_calls[] = {
	SCMP_SYS(fstat),       SCMP_SYS(newfstatat),   SCMP_SYS(statx),
	SCMP_SYS(read),	       SCMP_SYS(pread64),      SCMP_SYS(recvmsg),
	SCMP_SYS(write),       SCMP_SYS(lseek),	       SCMP_SYS(close),
	SCMP_SYS(brk),	       SCMP_SYS(mmap),	       SCMP_SYS(mremap),
	SCMP_SYS(mprotect),    SCMP_SYS(munmap),       SCMP_SYS(madvise),
	SCMP_SYS(futex),       SCMP_SYS(setitimer),    SCMP_SYS(clock_gettime),
	SCMP_SYS(exit_group),  SCMP_SYS(rt_sigreturn), SCMP_SYS(restart_syscall),
#ifdef __SANITIZE_ADDRESS__
	SCMP_SYS(sigaltstack), /* ASan calls it before _exit(), and aborts if it fails */
#endif
};

/* musl calls open() where glibc calls openat(). */
static const int file_calls[] = { SCMP_SYS(open), SCMP_SYS(openat), SCMP_SYS(openat2),
				  SCMP_SYS(fcntl) };

static void close_between(int first, int last)
{
	if (first > last || syscall(SYS_close_range, first, last, 0) == 0)
		return;
	/* close_range() came with Linux 5.9. */
	for (long fd = first, end = sysconf(_SC_OPEN_MAX); fd <= last && fd < end; fd++)
		close((int)fd);
}

void vp_close_all_but(const int *kept, size_t count)
{
	for (int first = 0;;) {
		int next = INT_MAX;
		for (size_t i = 0; i < count; i++)
			next = kept[i] >= first && kept[i] < next ? kept[i] : next;
		close_between(first, next - 1);
		if (next == INT_MAX)
			return;
		first = next + 1;
	}
}

/* A lower limit that the process has inherited stays. */
static void lower_limit(int resource, uint64_t most)
{
	struct rlimit limit;
	if (getrlimit((unsigned)resource, &limit) == 0 && limit.rlim_cur < most)
		most = limit.rlim_cur;
	setrlimit((unsigned)resource, &(struct rlimit){ most, most });
}

/* Returns false without /proc, where a limit could lie below what the process already has. */
static bool read_inherited_bytes(unsigned field, uint64_t *bytes)
{
	VP_AUTO_BUFFER statm = { 0 };
	if (vp_read_file("/proc/self/statm", 4096, &statm) < 0)
		return false;
	char *at = vp_buffer_text(&statm);
	for (unsigned i = 0; i <= field; i++)
		*bytes = (uint64_t)strtoull(at, &at, 10) * (uint64_t)getpagesize();
	return true;
}

static void limit_resources(const struct vp_confinement *how)
{
	uint64_t inherited = 0;
	if (read_inherited_bytes(how->maps_files ? STATM_DATA : STATM_SIZE, &inherited))
		lower_limit(how->maps_files ? RLIMIT_DATA : RLIMIT_AS, inherited + how->memory);
	if (how->cpu_seconds)
		lower_limit(RLIMIT_CPU, how->cpu_seconds);
	lower_limit(RLIMIT_CORE, 0);
	lower_limit(RLIMIT_NPROC, 0);
	VP_AUTO(vp_closep) int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
	vp_write_all(score, "1000", 4);
}

static bool become_nobody(void)
{
	return (setgroups(0, NULL) == 0 || getgroups(0, NULL) == 0) &&
	       setresgid(VP_NOBODY, VP_NOBODY, VP_NOBODY) == 0 &&
	       setresuid(VP_NOBODY, VP_NOBODY, VP_NOBODY) == 0;
}

/* Returns false if the process is still root, or still has a capability. */
static bool drop_identity(void)
{
	const bool is_unprivileged = geteuid() || become_nobody();
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
	const bool has_no_capability = syscall(SYS_capset, &header, none) == 0;
	/* A change of user resets these two, so they come after it. */
	prctl(PR_SET_DUMPABLE, 0);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && is_unprivileged && has_no_capability;
}

static bool allow(scmp_filter_ctx filter, const int *calls, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (seccomp_rule_add(filter, SCMP_ACT_ALLOW, calls[i], 0) < 0)
			return false;
	return true;
}

/* A refused call fails and does not kill, because the C library makes calls that it can do without,
 * such as sysinfo() in qsort(), and those differ between its versions. */
static bool filter_system_calls(const struct vp_confinement *how)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
	const bool is_loaded =
		filter && allow(filter, basic_calls, VP_COUNT(basic_calls)) &&
		(!how->reads_files || allow(filter, file_calls, VP_COUNT(file_calls))) &&
		seccomp_load(filter) == 0;
	seccomp_release(filter);
	return is_loaded;
}

bool vp_confine(const struct vp_confinement *how)
{
	prctl(PR_SET_NAME, how->name);
	vp_close_all_but(how->kept, how->kept_count);
	if (how->open_inputs)
		how->open_inputs(how->context);
	limit_resources(how);
	const bool is_unprivileged = drop_identity();
	const bool is_filtered = filter_system_calls(how);
	return is_unprivileged || (is_filtered && !how->reads_files);
}
