#include "host/base/base.h"

#include "common/text.h"
#include "host/base/loop.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>

static atomic_bool interrupted, spares_one, hung_up;

char *vp_printable(const char *text, size_t max_len)
{
	char *copy = g_strndup(text, strnlen(text, max_len));
	vp_text_defuse(copy, strlen(copy));
	return copy;
}

static void on_interrupt(int signal_number)
{
	if (signal_number != SIGINT || !atomic_exchange(&spares_one, false))
		interrupted = true;
	if (signal_number == SIGHUP)
		hung_up = true;
	/* The signal may have come to another thread. This call only writes to an eventfd. */
	int saved = errno;
	g_main_context_wakeup(vp_loop_context());
	errno = saved;
}

void vp_spare_one_interrupt(void)
{
	spares_one = true;
}

void vp_catch_interrupts(void)
{
	vp_loop_context(); /* A signal handler could not create it. */
	/* SA_RESTART is left out, because a read from a silent pipe has to return. */
	struct sigaction action = { .sa_handler = on_interrupt };
	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	/* nohup starts a program with SIGHUP ignored, so that it outlasts the session. */
	struct sigaction inherited;
	if (sigaction(SIGHUP, NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
		sigaction(SIGHUP, &action, NULL);
}

bool vp_hung_up(void)
{
	return hung_up;
}

bool vp_interrupted(void)
{
	return interrupted;
}

void vp_forget_interrupts(void)
{
	interrupted = false;
}

bool vp_resume_child(GPid pid)
{
	siginfo_t child = { 0 };
	return waitid(P_PID, (id_t)pid, &child, WSTOPPED | WNOHANG) == 0 && child.si_pid &&
	       kill(pid, SIGCONT) == 0;
}
