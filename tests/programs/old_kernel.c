/* old_kernel MAJOR MINOR COMMAND...: refuses the command what that Linux does not have.
 *
 * The versions are those in which perf_event_open(2) and syscalls(2) say that each thing came. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/perf_event.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define VERSION(major, minor) ((major)*100 + (minor))
#define ON_CALL(number, action) \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1), BPF_STMT(BPF_RET | BPF_K, action)
#define SINCE(major, minor, number) \
	ON_CALL(number,             \
		version < VERSION(major, minor) ? SECCOMP_RET_ERRNO | ENOSYS : SECCOMP_RET_ALLOW)

static long version;

static bool is_refused(const struct seccomp_notif *call)
{
	struct perf_event_attr a;
	const struct iovec ours = { &a, sizeof(a) };
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): it is an address in the caller */
	const struct iovec theirs = { (void *)call->data.args[0], sizeof(a) };
	if (process_vm_readv((pid_t)call->pid, &ours, 1, &theirs, 1, 0) < 0)
		return true;
	return (version < VERSION(5, 12) && a.build_id) ||
	       (version < VERSION(5, 1) && (a.ksymbol || a.bpf_event)) ||
	       (version < VERSION(4, 8) && a.sample_max_stack) ||
	       (version < VERSION(4, 3) && a.context_switch) ||
	       (version < VERSION(4, 1) && a.use_clockid) ||
	       (version < VERSION(3, 16) && (a.mmap2 || a.comm_exec)) ||
	       (version < VERSION(3, 14) && call->data.args[4] & PERF_FLAG_FD_CLOEXEC) ||
	       (version < VERSION(3, 12) && a.config == PERF_COUNT_SW_DUMMY);
}

static void answer_calls(int listener)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (;;) {
		struct seccomp_notif call = { 0 };
		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
			continue;
		bool refuses = is_refused(&call);
		ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND,
		      &(struct seccomp_notif_resp){
			      .id = call.id,
			      .error = refuses ? -EINVAL : 0,
			      .flags = refuses ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE });
	}
}

int main(int argc, char **argv)
{
	if (argc < 4)
		return 2;
	version = VERSION(strtol(argv[1], NULL, 10), strtol(argv[2], NULL, 10));
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		ON_CALL(SYS_perf_event_open, SECCOMP_RET_USER_NOTIF),
		SINCE(5, 9, SYS_close_range),
		SINCE(5, 8, SYS_faccessat2),
		SINCE(5, 6, SYS_openat2),
		SINCE(5, 3, SYS_clone3),
		SINCE(4, 18, SYS_rseq),
		SINCE(4, 11, SYS_statx),
		SINCE(3, 18, SYS_bpf),
		SINCE(3, 17, SYS_memfd_create),
		SINCE(3, 17, SYS_getrandom),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	const struct sock_fprog filter = { sizeof(code) / sizeof(code[0]), code };
	long listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
				SECCOMP_FILTER_FLAG_NEW_LISTENER, &filter);
	if (listener < 0)
		return 1;
	if (fork() == 0)
		answer_calls((int)listener);
	execv(argv[3], argv + 3);
	return 1;
}
