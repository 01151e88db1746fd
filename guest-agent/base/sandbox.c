#include "guest-agent/base/sandbox.h"

#include "common/buffer.h"
#include "common/cleanup.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#if defined(__x86_64__)
#define OWN_ARCH AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define OWN_ARCH AUDIT_ARCH_AARCH64
#else
#define OWN_ARCH 0
#endif

static void close_between(int first, int last)
{
	if (first > last || syscall(SYS_close_range, first, last, 0) == 0)
		return;
	/* Before Linux 5.9. */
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

bool vp_drop_privilege(void)
{
	VP_AUTO(vp_closep) int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
	if (score >= 0)
		dprintf(score, "1000");
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	setrlimit(RLIMIT_NPROC, &(struct rlimit){ 0, 0 });
	if (!geteuid() && ((setgroups(0, NULL) < 0 && getgroups(0, NULL) != 0) ||
			   setresgid(VP_NOBODY, VP_NOBODY, VP_NOBODY) < 0 ||
			   setresuid(VP_NOBODY, VP_NOBODY, VP_NOBODY) < 0))
		return false;
	/* Whatever fs.suid_dumpable says, other processes of that user must not read this one. */
	prctl(PR_SET_DUMPABLE, 0);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
}

static void put(struct vp_buffer *program, struct sock_filter instruction)
{
	vp_buffer_put(program, &instruction, sizeof(instruction));
}

bool vp_allow_only_syscalls(const int *numbers, size_t count)
{
	const struct sock_filter refuse = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM);
	VP_AUTO_BUFFER program = { 0 };
	put(&program, (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
						   offsetof(struct seccomp_data, arch)));
	put(&program, (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, OWN_ARCH, 1, 0));
	put(&program, refuse);
	put(&program, (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
						   offsetof(struct seccomp_data, nr)));
	for (size_t i = 0; i < count; i++) {
		put(&program, (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K,
							   (uint32_t)numbers[i], 0, 1));
		put(&program, (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
	}
	put(&program, refuse);
	const struct sock_fprog filter = { (unsigned short)(program.len / sizeof(refuse)),
					   (void *)program.data };
	return OWN_ARCH && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}
