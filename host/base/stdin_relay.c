#include "host/base/stdin_relay.h"

#include "host/base/files.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>

#define BLOCK (64U << 10)
#define PUNCH_INTERVAL (16U << 20)

struct relayed_piece {
	uint8_t bytes[BLOCK];
	size_t len, done;
};

/* Bytes go from the source through `in`, the scratch file and `out` to the sink. */
static struct {
	int source, held, sink;
	uint64_t first_held, end_held;
	struct relayed_piece in, out;
} relay;

/* If the disk is full, `in` stays as it is, and the writer has to wait after all. */
static void take_in(void)
{
	ssize_t n = read(relay.source, relay.in.bytes, BLOCK);
	if (n <= 0) {
		vp_closep(&relay.source);
		return;
	}
	relay.in.len = (size_t)n;
	if (relay.out.done < relay.out.len &&
	    vp_pwrite_all(relay.held, relay.in.bytes, relay.in.len, relay.end_held) == 0) {
		relay.end_held += relay.in.len;
		relay.in.len = 0;
	}
}

static bool refill(void)
{
	uint64_t at = relay.first_held;
	if (at == relay.end_held) {
		memcpy(relay.out.bytes, relay.in.bytes, relay.in.len);
		relay.out.len = relay.in.len;
		relay.in.len = relay.out.done = 0;
		return true;
	}
	relay.out.len = MIN(BLOCK, relay.end_held - at);
	relay.out.done = 0;
	relay.first_held += relay.out.len;
	bool is_read = vp_pread_all(relay.held, relay.out.bytes, relay.out.len, at) == 0;
	if (at / PUNCH_INTERVAL != relay.first_held / PUNCH_INTERVAL)
		fallocate(relay.held, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
			  (off_t)relay.first_held);
	return is_read;
}

static void *run(void *unused)
{
	/* An interrupt has to reach the thread that reads. */
	sigset_t all;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	struct relayed_piece *out = &relay.out;
	while ((out->done < out->len || refill()) && (out->len || relay.source >= 0)) {
		struct pollfd ends[] = { { .fd = relay.in.len ? -1 : relay.source,
					   .events = POLLIN },
					 { .fd = out->len ? relay.sink : -1, .events = POLLOUT } };
		poll(ends, VP_COUNT(ends), -1);
		if (ends[0].revents)
			take_in();
		ssize_t n = ends[1].revents ? write(relay.sink, out->bytes + out->done,
						    out->len - out->done)
					    : 0;
		if (n < 0 && errno != EAGAIN)
			break;
		out->done += (size_t)MAX(n, 0);
	}
	close(relay.sink);
	close(relay.held);
	return unused;
}

int vp_stdin_relay_start(struct vp_error *err)
{
	struct stat st;
	int ends[2];
	if (fstat(STDIN_FILENO, &st) < 0 || !S_ISFIFO(st.st_mode))
		return 0;
	relay.held = vp_scratch_file(err);
	VP_TRY(relay.held);
	relay.source = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
	if (relay.source < 0 || pipe2(ends, O_CLOEXEC) < 0 || dup2(ends[0], STDIN_FILENO) < 0 ||
	    fcntl(ends[1], F_SETFL, O_NONBLOCK) < 0)
		return vp_error_errno(err, "cannot read standard input");
	close(ends[0]);
	relay.sink = ends[1];
	g_thread_unref(g_thread_new("stdin", run, NULL));
	return 0;
}
