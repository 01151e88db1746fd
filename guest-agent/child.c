#include "guest-agent/child.h"

#include "common/io.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static bool await(pid_t child, const sigset_t *exits, uint64_t limit_ns)
{
	for (uint64_t deadline = vp_now() + limit_ns, now; (now = vp_now()) < deadline;) {
		/* This also reaps one that was given up on earlier. */
		int status = 0;
		for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
			if (ended == child)
				return status == 0;
		const struct timespec left = { (time_t)((deadline - now) / VP_SECOND),
					       (long)((deadline - now) % VP_SECOND) };
		sigtimedwait(exits, NULL, &left);
	}
	kill(child, SIGKILL);
	return false;
}

bool vp_run_child(int (*work)(void *), void *context, uint64_t limit_ns)
{
	sigset_t exits;
	sigemptyset(&exits);
	sigaddset(&exits, SIGCHLD);
	sigprocmask(SIG_BLOCK, &exits, NULL);
	pid_t child = fork();
	if (child == 0) {
		sigemptyset(&exits);
		sigprocmask(SIG_SETMASK, &exits, NULL);
		_exit(work(context));
	}
	return child > 0 && await(child, &exits, limit_ns);
}
