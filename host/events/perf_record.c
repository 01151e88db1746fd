#include "host/events/perf_record.h"

#include "host/base/files.h"
#include "host/base/loop.h"
#include "host/base/perf_tool.h"
#include "host/events/perf_output.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* perf sleeps until a ring is half full, which at a low rate takes minutes. Any command on its
 * control descriptor wakes it, and it then empties every ring. */
#define PING "ping\n"
#define PING_INTERVAL (500 * VP_MS)
/* Time alone says nothing of perf, since virt-perf itself may have been stopped. */
#define PINGS_IF_HUNG 6
/* A regular file always counts as readable, so it is read on a timer. */
#define FILE_INTERVAL (100 * VP_MS)
/* A storm of records must not keep the loop's other handlers waiting. */
#define READ_BUDGET (20 * VP_MS)
#define PIPE_BYTES (1 << 20)
#define LAST_WORDS 600

struct vp_perf_record {
	bool has_pipe, keeps_stdout_free, ignores_hangup;
	int also_fine;
	uint64_t patience;
	vp_perf_records_fn take;
	void *context;

	GPid pid; /* 0 once perf has ended */
	int wait_status;
	int control[2]; /* the pipe to perf's --control, or -1 */
	int messages;	/* perf's stderr, or -1 if that is the user's */
	struct vp_perf_output *output;
	bool is_unreadable;
	uint64_t wrote_at, pings_since;
	struct vp_handler *on_output, *on_ping;
	GSource *on_exit;
};

static void kill_perf(struct vp_perf_record *p)
{
	if (p->pid && kill(p->pid, SIGKILL) == 0)
		waitpid(p->pid, NULL, 0);
	p->pid = 0;
}

static int perf_has_failed(struct vp_perf_record *p, const char *how, struct vp_error *err)
{
	kill_perf(p);
	VP_AUTO_BUFFER said = { 0 };
	lseek(p->messages, MAX(lseek(p->messages, 0, SEEK_END) - LAST_WORDS, 0), SEEK_SET);
	vp_read_fd(p->messages, LAST_WORDS, &said);
	const char *words = g_strstrip(g_strdelimit(vp_buffer_text(&said), "\n", ' '));
	return vp_error_set(err, EIO, "perf record %s%s%s. %s", how, words[0] ? ": " : "", words,
			    geteuid() ? "Sampling the whole host takes root; try sudo"
				      : "'virt-perf doctor' checks the host");
}

/* A file that cannot be followed is still read when it is whole, so that is no failure. */
static int stop_reading(struct vp_perf_record *p, int result, struct vp_error *err)
{
	p->is_unreadable = true;
	g_clear_pointer(&p->on_output, vp_handler_free);
	if (!p->has_pipe)
		return 0;
	if (result == -ENOTSUP)
		return perf_has_failed(
			p, "gives more than samples; choose an event that counts time or cycles",
			err);
	return result == -EPIPE ? perf_has_failed(p, "has ended", err) : result;
}

/* Returns 1 if the deadline has cut the reading short. */
static int read_until(struct vp_perf_record *p, uint64_t deadline, struct vp_error *err)
{
	while (!p->is_unreadable) {
		struct vp_cursor batch;
		int r = vp_perf_output_next(p->output, &batch, err);
		if (r < 0)
			return r == -EAGAIN ? 0 : stop_reading(p, r, err);
		p->wrote_at = vp_now();
		p->pings_since = 0;
		VP_TRY(p->take(p->context, vp_perf_output_header(p->output), batch, err));
		if (p->wrote_at >= deadline)
			return 1;
	}
	return 0;
}

static int read_output(void *perf, uint64_t now, struct vp_error *err)
{
	struct vp_perf_record *p = perf;
	if (!p->has_pipe)
		vp_handler_set_time(p->on_output, now + FILE_INTERVAL);
	int has_more = read_until(p, now + READ_BUDGET, err);
	if (has_more > 0)
		vp_handler_set_time(p->on_output, now);
	return MIN(has_more, 0);
}

void vp_perf_record_flush(struct vp_perf_record *p)
{
	if (p->control[1] < 0 || !vp_perf_output_header(p->output))
		return;
	vp_write_all(p->control[1], PING, strlen(PING));
	p->pings_since++;
}

/* On an idle host perf may have nothing to write, but it still reads the pings. */
static int check_progress(struct vp_perf_record *p, uint64_t now, struct vp_error *err)
{
	if (vp_resume_child(p->pid)) {
		vp_warn("perf was stopped by a signal, and is made to go on");
		p->pings_since = 0;
	}
	int unread = 0;
	if (now < p->wrote_at + p->patience || p->pings_since < PINGS_IF_HUNG ||
	    ioctl(p->control[1], FIONREAD, &unread) < 0 ||
	    (size_t)unread < PINGS_IF_HUNG * strlen(PING))
		return 0;
	return vp_error_set(err, ETIMEDOUT, "perf record hangs: it has given nothing for %.0f s",
			    (double)(now - p->wrote_at) / VP_SECOND);
}

static int ping(void *perf, uint64_t now, struct vp_error *err)
{
	struct vp_perf_record *p = perf;
	if (!p->pid)
		return 0;
	vp_handler_set_time(p->on_ping, now + PING_INTERVAL);
	if (p->has_pipe)
		VP_TRY(check_progress(p, now, err));
	vp_perf_record_flush(p);
	return 0;
}

static void note_exit(GPid pid, gint wait_status, void *perf)
{
	(void)pid;
	struct vp_perf_record *p = perf;
	p->pid = 0;
	p->wait_status = wait_status;
}

static void prepare_child(void *perf)
{
	const struct vp_perf_record *p = perf;
	signal(SIGPIPE, SIG_DFL);
	signal(SIGXFSZ, SIG_DFL);
	/* perf must not outlive virt-perf, but it has to close a file in order. */
	prctl(PR_SET_PDEATHSIG, p->has_pipe ? SIGKILL : SIGINT);
	if (p->has_pipe) {
		setpgid(0, 0); /* The terminal's keys are for virt-perf. */
		return;
	}
	/* GLib has reset SIGHUP, and under nohup perf has to outlast the login too. */
	if (p->ignores_hangup)
		signal(SIGHUP, SIG_IGN);
	if (p->keeps_stdout_free)
		dup2(STDERR_FILENO, STDOUT_FILENO);
	if (p->control[0] >= 0)
		fcntl(p->control[0], F_SETFD, 0);
}

static bool has_control(char **argv)
{
	for (; *argv && strcmp(*argv, "--") != 0; argv++)
		if (g_str_has_prefix(*argv, "--con"))
			return true;
	return false;
}

/* Without a workload to read it, perf's stdin is the control descriptor. */
static char **add_control(struct vp_perf_record *p, char **argv)
{
	g_autoptr(GStrvBuilder) words = g_strv_builder_new();
	g_strv_builder_add(words, *argv++);
	g_strv_builder_add(words, *argv++);
	if ((p->has_pipe || (vp_perf_has_control() && !has_control(argv))) &&
	    pipe2(p->control, O_CLOEXEC) == 0) {
		fcntl(p->control[1], F_SETFL, O_NONBLOCK);
		g_autofree char *option =
			g_strdup_printf("--control=fd:%d", p->has_pipe ? 0 : p->control[0]);
		g_strv_builder_add(words, option);
	}
	while (*argv)
		g_strv_builder_add(words, *argv++);
	return g_strv_builder_end(words);
}

static int spawn(struct vp_perf_record *p, char **argv, int *output, struct vp_error *err)
{
	if (p->has_pipe)
		VP_TRY(p->messages = vp_scratch_file(err));
	g_auto(GStrv) words = add_control(p, argv);
	/* The user's own --control option may name descriptors. */
	GSpawnFlags flags =
		G_SPAWN_DO_NOT_REAP_CHILD |
		(p->has_pipe ? G_SPAWN_CLOEXEC_PIPES
			     : G_SPAWN_CHILD_INHERITS_STDIN | G_SPAWN_LEAVE_DESCRIPTORS_OPEN);
	g_autoptr(GError) error = NULL;
	if (!g_spawn_async_with_pipes_and_fds(NULL, (const char *const *)words, NULL, flags,
					      prepare_child, p, p->has_pipe ? p->control[0] : -1,
					      -1, p->messages, NULL, NULL, 0, &p->pid, NULL,
					      p->has_pipe ? output : NULL, NULL, &error))
		return vp_error_set(err, ENOEXEC, "%s", error->message);
	return 0;
}

static void attach_pipe(struct vp_perf_record *p, int fd)
{
	fcntl(fd, F_SETFL, O_NONBLOCK);
	fcntl(fd, F_SETPIPE_SZ, PIPE_BYTES);
	p->output = vp_perf_output_of_pipe(fd);
	vp_handler_set_fd(p->on_output, fd);
}

static void attach_file(struct vp_perf_record *p, const char *path)
{
	p->output = vp_perf_output_of_file(path);
	vp_handler_set_time(p->on_output, vp_now() + FILE_INTERVAL);
	p->on_exit = g_child_watch_source_new(p->pid);
	g_source_set_callback(p->on_exit, G_SOURCE_FUNC(note_exit), p, NULL);
	g_source_attach(p->on_exit, vp_loop_context());
}

int vp_perf_record_start(const struct vp_perf_launch *launch, vp_perf_records_fn take,
			 void *context, struct vp_perf_record **out, struct vp_error *err)
{
	struct sigaction hangup = { 0 };
	sigaction(SIGHUP, NULL, &hangup);
	struct vp_perf_record *p = g_new(struct vp_perf_record, 1);
	*p = (struct vp_perf_record){ .has_pipe = !launch->file,
				      .keeps_stdout_free = launch->keeps_stdout_free,
				      .ignores_hangup = hangup.sa_handler == SIG_IGN,
				      .also_fine = launch->also_fine,
				      .patience = launch->patience,
				      .take = take,
				      .context = context,
				      .control = { -1, -1 },
				      .messages = -1,
				      .on_output = vp_handler_new(read_output, p),
				      .on_ping = vp_handler_new(ping, p) };
	int output = -1;
	int r = spawn(p, launch->argv, &output, err);
	if (r < 0) {
		vp_perf_record_free(p);
		return r;
	}
	if (p->has_pipe)
		attach_pipe(p, output);
	else
		attach_file(p, launch->file);
	vp_handler_set_time(p->on_ping, vp_now() + PING_INTERVAL);
	*out = p;
	return 0;
}

void vp_perf_record_free(struct vp_perf_record *p)
{
	if (!p)
		return;
	if (p->on_exit) {
		g_source_destroy(p->on_exit);
		g_source_unref(p->on_exit);
	}
	kill_perf(p);
	vp_handler_free(p->on_output);
	vp_handler_free(p->on_ping);
	vp_perf_output_free(p->output);
	vp_closep(&p->control[0]);
	vp_closep(&p->control[1]);
	vp_closep(&p->messages);
	g_free(p);
}

struct vp_cursor vp_perf_record_preamble(const struct vp_perf_record *p)
{
	return vp_perf_output_preamble(p->output);
}

/* perf ends with the signal that stopped it or its workload. */
static char *describe_end(const struct vp_perf_record *p, bool was_interrupted)
{
	int status = p->wait_status, signal_number = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
	if (!status || (WIFEXITED(status) && WEXITSTATUS(status) == p->also_fine) ||
	    signal_number == SIGINT || signal_number == SIGTERM ||
	    (was_interrupted && signal_number != SIGKILL))
		return NULL;
	if (signal_number)
		return g_strdup_printf("perf record ended with signal %d (%s)", signal_number,
				       g_strsignal(signal_number));
	return g_strdup_printf("perf record, or its command, failed with exit status %d",
			       WEXITSTATUS(status));
}

char *vp_perf_record_wait(struct vp_perf_record *p)
{
	bool was_interrupted = false, has_warned = false;
	while (p->pid) {
		struct vp_error why;
		if (vp_loop_turn(VP_FOREVER, &why) < 0 && !has_warned) {
			vp_warn("%s", why.message);
			has_warned = true;
		}
		if (!vp_interrupted())
			continue;
		was_interrupted = true;
		vp_forget_interrupts();
		if (p->pid)
			kill(p->pid, SIGINT);
	}
	return describe_end(p, was_interrupted);
}

bool vp_perf_record_read_rest(struct vp_perf_record *p)
{
	struct vp_error ignored;
	bool is_read = read_until(p, VP_FOREVER, &ignored) == 0;
	g_clear_pointer(&p->on_output, vp_handler_free);
	return is_read && !p->is_unreadable && vp_perf_output_header(p->output);
}

bool vp_perf_record_is_unreadable(const struct vp_perf_record *p)
{
	return p->is_unreadable;
}
