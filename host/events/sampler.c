#include "host/events/sampler.h"

#include "host/base/files.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define PIPE_BYTES (1 << 20)
#define LAST_WORDS 600
#define PING "ping\n"
/* Time alone says nothing of perf, since virt-perf itself may have been stopped. */
#define PINGS_IF_HUNG 6

struct vp_sampler {
	GPid pid;
	int control, output, messages;
	struct vp_buffer input, preamble;
	struct vp_reader *header;
	uint64_t wrote_at, pings_since;
};

static void prepare_child(void *unused)
{
	(void)unused;
	/* The terminal's keys are for virt-perf, and perf must not outlive it. */
	setpgid(0, 0);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	signal(SIGPIPE, SIG_DFL);
}

int vp_sampler_start(char **argv, struct vp_sampler **out, struct vp_error *err)
{
	VP_AUTO(vp_closep) int messages = vp_scratch_file(err);
	VP_TRY(messages);
	g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
	for (size_t i = 0; argv[i]; i++) {
		g_strv_builder_add(builder, argv[i]);
		if (i == 1)
			g_strv_builder_add(builder, "--control=fd:0");
	}
	g_auto(GStrv) words = g_strv_builder_end(builder);
	struct vp_sampler s = { 0 };
	g_autoptr(GError) error = NULL;
	if (!g_spawn_async_with_pipes_and_fds(NULL, (const char *const *)words, NULL,
					      G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_CLOEXEC_PIPES,
					      prepare_child, NULL, -1, -1, messages, NULL, NULL, 0,
					      &s.pid, &s.control, &s.output, NULL, &error))
		return vp_error_set(err, ENOEXEC, "%s", error->message);
	fcntl(s.control, F_SETFL, O_NONBLOCK);
	fcntl(s.output, F_SETFL, O_NONBLOCK);
	fcntl(s.output, F_SETPIPE_SZ, PIPE_BYTES);
	s.messages = vp_take_fd(&messages);
	*out = g_memdup2(&s, sizeof(s));
	return 0;
}

/* It has no file to finish. */
static void end_perf(struct vp_sampler *s)
{
	if (s->pid && kill(s->pid, SIGKILL) == 0)
		waitpid(s->pid, NULL, 0);
	s->pid = 0;
}

void vp_sampler_free(struct vp_sampler *s)
{
	if (!s)
		return;
	end_perf(s);
	close(s->control);
	close(s->output);
	close(s->messages);
	vp_buffer_clear(&s->input);
	vp_buffer_clear(&s->preamble);
	vp_reader_free(s->header);
	g_free(s);
}

int vp_sampler_fd(const struct vp_sampler *s)
{
	return s->output;
}

void vp_sampler_flush(struct vp_sampler *s)
{
	if (!s->header)
		return;
	vp_write_all(s->control, PING, strlen(PING));
	s->pings_since++;
}

/* On an idle host perf may have nothing to write, but it still reads the pings. */
int vp_sampler_check(struct vp_sampler *s, uint64_t patience, struct vp_error *err)
{
	if (vp_resume_child(s->pid)) {
		vp_warn("perf was stopped by a signal, and is made to go on");
		s->pings_since = 0;
	}
	int unread = 0;
	if (vp_now() < s->wrote_at + patience || s->pings_since < PINGS_IF_HUNG ||
	    ioctl(s->control, FIONREAD, &unread) < 0 ||
	    (size_t)unread < PINGS_IF_HUNG * strlen(PING))
		return 0;
	return vp_error_set(err, ETIMEDOUT, "perf record hangs: it has given nothing for %.0f s",
			    (double)(vp_now() - s->wrote_at) / VP_SECOND);
}

static int perf_has_failed(struct vp_sampler *s, const char *how, struct vp_error *err)
{
	end_perf(s);
	VP_AUTO_BUFFER said = { 0 };
	lseek(s->messages, MAX(lseek(s->messages, 0, SEEK_END) - LAST_WORDS, 0), SEEK_SET);
	vp_read_fd(s->messages, LAST_WORDS, &said);
	const char *words = g_strstrip(g_strdelimit(vp_buffer_text(&said), "\n", ' '));
	return vp_error_set(err, EIO, "perf record %s%s%s. %s", how, words[0] ? ": " : "", words,
			    geteuid() ? "Sampling the whole host takes root; try sudo"
				      : "'virt-perf doctor' checks the host");
}

static int open_header(struct vp_sampler *s, struct vp_error *err)
{
	VP_TRY(vp_reader_open_memory("perf's output", vp_buffer_cursor(&s->preamble), &s->header,
				     err));
	/* The records that follow the header's own say which id is whose. */
	for (struct vp_cursor batch = { .left = 1 }; batch.left;)
		VP_TRY(vp_reader_next(s->header, &batch, err));
	return 0;
}

static int take_record(struct vp_sampler *s, const struct vp_record *record,
		       struct vp_buffer *records, struct vp_error *err)
{
	if (record->type < VP_RECORD_FIRST_OF_TOOL || record->type == VP_RECORD_FINISHED_ROUND)
		vp_buffer_put(records, record->data, record->size);
	else if (!s->header)
		vp_buffer_put(&s->preamble, record->data, record->size);
	bool has_begun =
		record->type == VP_RECORD_FINISHED_INIT || record->type == PERF_RECORD_SAMPLE;
	return has_begun && !s->header ? open_header(s, err) : 0;
}

int vp_sampler_take(struct vp_sampler *s, uint64_t max_bytes, struct vp_buffer *records,
		    struct vp_error *err)
{
	size_t room = (size_t)MIN(max_bytes, PIPE_BYTES);
	ssize_t n = read(s->output, vp_buffer_room(&s->input, room), room);
	if (n < 0 && (errno == EAGAIN || errno == EINTR))
		return 0;
	if (n <= 0)
		return perf_has_failed(s, "has ended", err);
	s->input.len += (size_t)n;
	s->wrote_at = vp_now();
	s->pings_since = 0;
	struct vp_cursor c = vp_buffer_cursor(&s->input);
	if (!s->preamble.len && c.left >= VP_PIPE_HEADER_SIZE)
		vp_buffer_put(&s->preamble, vp_cursor_bytes(&c, VP_PIPE_HEADER_SIZE),
			      VP_PIPE_HEADER_SIZE);
	while (s->preamble.len && c.left >= VP_RECORD_HEADER_SIZE) {
		struct vp_record record = vp_record_at(c.at);
		if (record.size > c.left)
			break;
		if (record.size < VP_RECORD_HEADER_SIZE || vp_record_payload_size(&record))
			return perf_has_failed(s,
					       "gives more than samples; choose an event that "
					       "counts time or cycles",
					       err);
		VP_TRY(take_record(s, &record, records, err));
		vp_cursor_bytes(&c, record.size);
	}
	vp_buffer_drop_front(&s->input, s->input.len - c.left);
	return 0;
}

const struct vp_reader *vp_sampler_header(const struct vp_sampler *s)
{
	return s->header;
}

struct vp_cursor vp_sampler_preamble(const struct vp_sampler *s)
{
	return vp_buffer_cursor(&s->preamble);
}
