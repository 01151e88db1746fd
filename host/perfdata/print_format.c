#include "host/perfdata/print_format.h"

#include <event-parse.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define PRINT_FORMAT "\nprint fmt:"
#define MAX_LINE 1024
#define MAX_SECONDS 10

char *vp_format_without_print(struct vp_cursor format)
{
	const uint8_t *end = memmem(format.at, format.left, PRINT_FORMAT, strlen(PRINT_FORMAT));
	g_autofree char *fields =
		g_strndup((const char *)format.at, end ? (size_t)(end - format.at) : format.left);
	return g_strconcat(fields, PRINT_FORMAT " \"\"\n", NULL);
}

static _Noreturn void print_in_child(struct vp_cursor format, int long_size, struct vp_cursor raw,
				     int out)
{
	/* A crash here is an answer, and is worth no report and no core dump. */
	prctl(PR_SET_DUMPABLE, 0);
	signal(SIGSEGV, SIG_DFL);
	signal(SIGFPE, SIG_DFL);
	signal(SIGALRM, SIG_DFL);
	alarm(MAX_SECONDS);

	struct tep_handle *tep = tep_alloc();
	tep_set_long_size(tep, long_size);
	if (tep_parse_event(tep, (const char *)format.at, format.left, "kvm"))
		_exit(1);
	struct trace_seq line;
	trace_seq_init(&line);
	struct tep_record record = { .data = (void *)raw.at, .size = (int)raw.left };
	tep_print_event(tep, &line, &record, "%s", TEP_PRINT_INFO);
	_exit(write(out, line.buffer, MIN(line.len, MAX_LINE)) < 0);
}

char *vp_format_print(struct vp_cursor format, int long_size, struct vp_cursor raw)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
		return NULL;
	pid_t child = fork();
	if (child == 0)
		print_in_child(format, long_size, raw, ends[1]);
	/* The line fits into the pipe, so the child ends before it is read. */
	if (child > 0)
		TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
	char line[MAX_LINE + 1] = "";
	ssize_t len = read(ends[0], line, MAX_LINE);
	close(ends[0]);
	close(ends[1]);
	return len > 0 ? vp_printable(line, MAX_LINE) : NULL;
}
