#include "host/cli/perf_child.h"

#include "host/base/perf_tool.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define FLUSH_INTERVAL (500 * VP_MS)

struct child {
	bool keep_stdout_free, ignores_hangup;
	int control[2]; /* the pipe to perf's --control option, or -1 */
};

static void close_control(struct child *child)
{
	vp_closep(&child->control[0]);
	vp_closep(&child->control[1]);
}

static void prepare_child(void *pointer)
{
	const struct child *child = pointer;
	/* If virt-perf is killed, perf still closes its file in order. */
	prctl(PR_SET_PDEATHSIG, SIGINT);
	signal(SIGPIPE, SIG_DFL);
	signal(SIGXFSZ, SIG_DFL);
	/* GLib has reset that, and under nohup perf has to outlast the session too. */
	if (child->ignores_hangup)
		signal(SIGHUP, SIG_IGN);
	if (child->keep_stdout_free)
		dup2(STDERR_FILENO, STDOUT_FILENO);
	if (child->control[0] >= 0)
		fcntl(child->control[0], F_SETFD, 0);
}

static bool has_control(char **argv)
{
	for (; *argv && strcmp(*argv, "--") != 0; argv++)
		if (g_str_has_prefix(*argv, "--con"))
			return true;
	return false;
}

/* perf sleeps until a ring is half full, which at a low rate takes many seconds. Any command on
 * its control descriptor wakes it, and it then empties every ring into the file. */
static char **add_control(char **argv, struct child *child)
{
	bool is_possible = vp_perf_has_control() && !has_control(argv);
	g_autoptr(GStrvBuilder) words = g_strv_builder_new();
	for (size_t i = 0; argv[i]; i++) {
		g_strv_builder_add(words, argv[i]);
		if (i != 1 || !is_possible || pipe2(child->control, O_CLOEXEC) < 0)
			continue;
		fcntl(child->control[1], F_SETFL, O_NONBLOCK);
		g_autofree char *option = g_strdup_printf("--control=fd:%d", child->control[0]);
		g_strv_builder_add(words, option);
	}
	return g_strv_builder_end(words);
}

int vp_perf_record(char **argv, bool keep_stdout_free, int also_fine, char **trouble,
		   struct vp_error *err)
{
	struct sigaction hangup = { 0 };
	sigaction(SIGHUP, NULL, &hangup);
	VP_AUTO(close_control)
	struct child child = { keep_stdout_free, hangup.sa_handler == SIG_IGN, { -1, -1 } };
	g_auto(GStrv) words = add_control(argv, &child);
	GPid pid;
	g_autoptr(GError) error = NULL;
	/* The user's own --control option may name descriptors. */
	GSpawnFlags flags = G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_CHILD_INHERITS_STDIN |
			    G_SPAWN_LEAVE_DESCRIPTORS_OPEN;
	if (!g_spawn_async(NULL, words, NULL, flags, prepare_child, &child, &pid, &error))
		return vp_error_set(err, ENOEXEC, "%s", error->message);
	uint64_t next_flush = vp_now() + FLUSH_INTERVAL;
	int status = 0;
	bool interrupted = false;
	for (; waitpid(pid, &status, WNOHANG) == 0; g_usleep(20000)) {
		if (child.control[1] >= 0 && vp_now() >= next_flush) {
			vp_write_all(child.control[1], "ping\n", strlen("ping\n"));
			next_flush = vp_now() + FLUSH_INTERVAL;
		}
		if (vp_interrupted()) {
			interrupted = true;
			vp_forget_interrupts();
			kill(pid, SIGINT);
		}
	}
	interrupted |= vp_interrupted();
	vp_forget_interrupts();
	/* perf ends with the signal that stopped it, or its workload. */
	int signal_number = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
	if (!status || (WIFEXITED(status) && WEXITSTATUS(status) == also_fine) ||
	    signal_number == SIGINT || signal_number == SIGTERM ||
	    (interrupted && signal_number != SIGKILL))
		*trouble = NULL;
	else if (signal_number)
		*trouble = g_strdup_printf("perf record ended with signal %d (%s)", signal_number,
					   g_strsignal(signal_number));
	else
		*trouble =
			g_strdup_printf("perf record, or its command, failed with exit status %d",
					WEXITSTATUS(status));
	return 0;
}
