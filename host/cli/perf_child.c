#include "host/cli/perf_child.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

char *vp_shell_words(const char *const *words)
{
	GString *line = g_string_new(NULL);
	for (; *words; words++) {
		bool is_plain = g_regex_match_simple("^[\\w./:,=+-]+$", *words, G_REGEX_RAW, 0);
		g_autofree char *quoted = is_plain ? g_strdup(*words) : g_shell_quote(*words);
		g_string_append_printf(line, "%s%s", line->len ? " " : "", quoted);
	}
	return g_string_free(line, FALSE);
}

static void prepare_child(void *keep_stdout_free)
{
	/* If virt-perf is killed, perf still closes its file in order. */
	prctl(PR_SET_PDEATHSIG, SIGINT);
	signal(SIGPIPE, SIG_DFL);
	signal(SIGXFSZ, SIG_DFL);
	if (*(bool *)keep_stdout_free)
		dup2(STDERR_FILENO, STDOUT_FILENO);
}

int vp_perf_record(char **argv, bool keep_stdout_free, char **trouble, struct vp_error *err)
{
	GPid pid;
	g_autoptr(GError) error = NULL;
	/* perf's --control option may name descriptors. */
	GSpawnFlags flags = G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_CHILD_INHERITS_STDIN |
			    G_SPAWN_LEAVE_DESCRIPTORS_OPEN;
	if (!g_spawn_async(NULL, argv, NULL, flags, prepare_child, &keep_stdout_free, &pid, &error))
		return vp_error_set(err, ENOEXEC, "%s", error->message);
	int status = 0;
	bool interrupted = false;
	for (; waitpid(pid, &status, WNOHANG) == 0; g_usleep(20000)) {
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
	if (!status || signal_number == SIGINT || signal_number == SIGTERM ||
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
