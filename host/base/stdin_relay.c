#include "host/base/stdin_relay.h"

#include "host/base/files.h"

#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/stat.h>

static struct {
	int source, held, sink;
	atomic_bool released;
} relay;

static ssize_t read_some(int fd, uint8_t *block, size_t size)
{
	return TEMP_FAILURE_RETRY(read(fd, block, size));
}

static void *run(void *unused)
{
	uint8_t block[1 << 16];
	ssize_t n = 1, unheld = 0;
	uint64_t held = 0;
	while (!relay.released && n > 0 && !unheld) {
		if (poll(&(struct pollfd){ .fd = relay.source, .events = POLLIN }, 1, 20) <= 0)
			continue;
		n = read_some(relay.source, block, sizeof(block));
		if (n > 0 && vp_write_all(relay.held, block, (size_t)n) == 0)
			held += (uint64_t)n;
		else
			unheld = MAX(n,
				     0); /* the disk is full, so the writer has to wait after all */
	}
	uint8_t piece[1 << 16];
	bool good = true;
	for (uint64_t at = 0; good && at < held; at += sizeof(piece)) {
		size_t len = MIN(sizeof(piece), held - at);
		good = vp_pread_all(relay.held, piece, len, at) == 0 &&
		       vp_write_all(relay.sink, piece, len) == 0;
	}
	close(relay.held);
	for (n = unheld; good && vp_write_all(relay.sink, block, (size_t)n) == 0;)
		good = (n = read_some(relay.source, block, sizeof(block))) > 0;
	close(relay.sink);
	return unused;
}

int vp_stdin_hold(struct vp_error *err)
{
	struct stat st;
	int ends[2];
	if (fstat(STDIN_FILENO, &st) < 0 || !S_ISFIFO(st.st_mode))
		return 0;
	relay.held = vp_scratch_file(err);
	VP_TRY(relay.held);
	relay.source = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
	if (relay.source < 0 || pipe2(ends, O_CLOEXEC) < 0 || dup2(ends[0], STDIN_FILENO) < 0)
		return vp_error_errno(err, "cannot read standard input");
	close(ends[0]);
	relay.sink = ends[1];
	g_thread_unref(g_thread_new("stdin", run, NULL));
	return 0;
}

void vp_stdin_release(void)
{
	relay.released = true;
}
