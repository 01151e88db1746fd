/* A copy of a process that has threads may find a lock held for good, and a copy of a running
 * virt-perf would hold every guest's data. So helpers are copies of a *fork server*, which is made
 * at the program's start. The server reads only this program's orders, and parses nothing:
 *
 *   virt-perf --- "start" or "end" ---> fork server --- fork(), vp_confine() ---> helper
 *       `------------------------ calls, on a socket of their own ------------------'
 *
 * All three run the same image, so a job is passed as a pointer. A call is a `struct helper_call`
 * with the descriptors attached, and then the request. The answer is a 64-bit size, and then the
 * reply. */
#include "host/base/helper.h"

#include "common/confine.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>

#define MEMORY_LIMIT (4ULL << 30)
/* A helper uses no CPU time while it is blocked on a file, so the caller has a deadline too. */
#define SECONDS_OF_SILENCE 120
/* A helper answers with this size if it could not be confined. */
#define NOT_CONFINED UINT64_MAX

struct server_order {
	uint64_t serial;
	const struct vp_helper_job
		*job; /* NULL ends the helper; otherwise its socket is attached */
};

struct helper_call {
	uint64_t size;
	uint64_t present; /* a bit for each of the job's descriptors that is attached */
};

static struct {
	GMutex lock;
	pid_t pid; /* 0 if there is none */
	int socket;
	uint64_t last_serial;
} server;

union fd_space {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(VP_HELPER_MAX_FDS * sizeof(int))];
};

static bool send_with_fds(int socket, struct vp_cursor bytes, const int *fds, size_t count)
{
	union fd_space control = { .header = { .cmsg_len = CMSG_LEN(count * sizeof(int)),
					       .cmsg_level = SOL_SOCKET,
					       .cmsg_type = SCM_RIGHTS } };
	if (count)
		memcpy(CMSG_DATA(&control.header), fds, count * sizeof(int));
	for (; bytes.left; count = 0) {
		const struct msghdr message = {
			.msg_iov = &(struct iovec){ (void *)bytes.at, bytes.left },
			.msg_iovlen = 1,
			.msg_control = &control,
			.msg_controllen = count ? CMSG_SPACE(count * sizeof(int)) : 0,
		};
		const ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL));
		if (sent <= 0)
			return false;
		vp_cursor_bytes(&bytes, (size_t)sent);
	}
	return true;
}

/* Fills the start of `fds` with the descriptors that came, and the rest with -1. */
static bool receive_with_fds(int socket, void *data, size_t size, int fds[VP_HELPER_MAX_FDS])
{
	union fd_space control;
	struct msghdr message = { .msg_iov = &(struct iovec){ data, size },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	memset(fds, -1, VP_HELPER_MAX_FDS * sizeof(int));
	if (TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_WAITALL)) != (ssize_t)size)
		return false;
	if (CMSG_FIRSTHDR(&message))
		memcpy(fds, CMSG_DATA(&control.header), control.header.cmsg_len - CMSG_LEN(0));
	return true;
}

/* read() drops any descriptor that the other side may have attached. */
static bool receive_bytes(int socket, uint64_t size, struct vp_buffer *out)
{
	out->len = 0;
	for (uint8_t *room = vp_buffer_room(out, (size_t)size); out->len < size;) {
		const ssize_t len =
			TEMP_FAILURE_RETRY(read(socket, room + out->len, (size_t)size - out->len));
		if (len <= 0)
			return false;
		out->len += (size_t)len;
	}
	return true;
}

static void limit_cpu_time(uint64_t ns)
{
	const struct itimerval timer = { .it_value = { (time_t)(ns / VP_SECOND),
						       (suseconds_t)(ns % VP_SECOND / 1000) } };
	setitimer(ITIMER_PROF, &timer, NULL);
}

static bool answer_call(const struct vp_helper_job *job, int socket, bool is_confined)
{
	struct helper_call call;
	int attached[VP_HELPER_MAX_FDS], fds[VP_HELPER_MAX_FDS];
	VP_AUTO_BUFFER request = { 0 };
	VP_AUTO_BUFFER reply = { 0 };
	if (!receive_with_fds(socket, &call, sizeof(call), attached) ||
	    !receive_bytes(socket, call.size, &request))
		return false;
	for (size_t i = 0, next = 0; i < VP_HELPER_MAX_FDS; i++)
		fds[i] = call.present >> i & 1 ? attached[next++] : -1;
	limit_cpu_time(job->cpu_ns);
	if (is_confined)
		job->run(vp_buffer_cursor(&request), fds, &reply);
	limit_cpu_time(0);
	for (size_t i = 0; i < VP_HELPER_MAX_FDS; i++)
		vp_closep(&fds[i]);
	const uint64_t size = is_confined ? reply.len : NOT_CONFINED;
	return vp_write_all(socket, &size, sizeof(size)) == 0 &&
	       vp_write_all(socket, reply.data, reply.len) == 0;
}

static _Noreturn void run_helper(const struct vp_helper_job *job, int socket)
{
	const bool is_confined = vp_confine(&(struct vp_confinement){
		.name = job->name, .kept = &socket, .kept_count = 1, .memory = MEMORY_LIMIT });
	while (answer_call(job, socket, is_confined))
		continue;
	_exit(0);
}

/* A helper is reaped only here, so its pid is still its own. */
static void end_process(void *pid)
{
	kill(GPOINTER_TO_INT(pid), SIGKILL);
	waitpid(GPOINTER_TO_INT(pid), NULL, 0);
}

/* Ctrl-C must not end a helper, since the program still needs it to finish. A crash or the end of
 * its CPU time must, whatever handlers the program has. */
static void reset_signals(void)
{
	static const int fatal[] = { SIGPROF, SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT };
	sigset_t blocked;
	sigfillset(&blocked);
	for (size_t i = 0; i < VP_COUNT(fatal); i++) {
		sigdelset(&blocked, fatal[i]);
		signal(fatal[i], SIG_DFL);
	}
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_SETMASK, &blocked, NULL);
}

static _Noreturn void run_server(int socket)
{
	reset_signals();
	prctl(PR_SET_NAME, "virt-perf-fork");
	/* A pipe that stayed open here would keep its reader from seeing the end. */
	vp_close_all_but(&socket, 1);
	GHashTable *pids = g_hash_table_new_full(NULL, NULL, NULL, end_process);
	struct server_order order;
	for (int fds[VP_HELPER_MAX_FDS]; receive_with_fds(socket, &order, sizeof(order), fds);) {
		const pid_t pid = order.job ? fork() : -1;
		if (pid == 0)
			run_helper(order.job, fds[0]);
		if (pid > 0)
			g_hash_table_insert(pids, GSIZE_TO_POINTER(order.serial),
					    GINT_TO_POINTER(pid));
		else
			g_hash_table_remove(pids, GSIZE_TO_POINTER(order.serial));
		vp_closep(&fds[0]);
	}
	g_hash_table_unref(pids);
	_exit(0);
}

/* Returns this side's end, which never takes the place of a closed standard descriptor. */
static int open_sockets(int *other)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return -1;
	*other = ends[1];
	VP_AUTO(vp_closep) int low = ends[0];
	const struct timeval silence = { .tv_sec = SECONDS_OF_SILENCE };
	setsockopt(low, SOL_SOCKET, SO_RCVTIMEO, &silence, sizeof(silence));
	setsockopt(low, SOL_SOCKET, SO_SNDTIMEO, &silence, sizeof(silence));
	return fcntl(low, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

void vp_helpers_start(void)
{
	if (server.pid)
		return;
	VP_AUTO(vp_closep) int theirs = -1;
	VP_AUTO(vp_closep) int ours = open_sockets(&theirs);
	const pid_t pid = ours < 0 ? -1 : fork();
	if (pid == 0)
		run_server(theirs);
	if (pid < 0)
		return;
	server.pid = pid;
	server.socket = vp_take_fd(&ours);
}

void vp_helpers_end(void)
{
	if (server.pid && shutdown(server.socket, SHUT_RDWR) == 0)
		TEMP_FAILURE_RETRY(waitpid(server.pid, NULL, 0));
}

static int start_process(struct vp_helper *helper)
{
	g_autoptr(GMutexLocker) locked G_GNUC_UNUSED = g_mutex_locker_new(&server.lock);
	vp_helpers_start();
	VP_AUTO(vp_closep) int theirs = -1;
	VP_AUTO(vp_closep) int ours = server.pid ? open_sockets(&theirs) : -1;
	const struct server_order order = { ++server.last_serial, helper->job };
	if (ours < 0)
		return -ECHILD;
	if (!send_with_fds(server.socket, vp_cursor_over(&order, sizeof(order)), &theirs, 1))
		return errno == EPIPE || errno == ECONNRESET ? -ESRCH : -ECHILD;
	helper->serial = order.serial;
	helper->socket = vp_take_fd(&ours);
	return 0;
}

void vp_helper_clear(struct vp_helper *helper)
{
	if (!helper->serial)
		return;
	g_autoptr(GMutexLocker) locked G_GNUC_UNUSED = g_mutex_locker_new(&server.lock);
	const struct server_order order = { .serial = helper->serial };
	send_with_fds(server.socket, vp_cursor_over(&order, sizeof(order)), NULL, 0);
	vp_closep(&helper->socket);
	helper->serial = 0;
}

/* Fails with -ENOTCONN if the helper has seen nothing of the call. */
static int exchange(const struct vp_helper *helper, struct vp_cursor request, const int *fds,
		    size_t fd_count, struct vp_buffer *reply)
{
	struct helper_call call = { .size = request.left };
	int attached[VP_HELPER_MAX_FDS];
	size_t count = 0;
	g_assert(fd_count <= VP_HELPER_MAX_FDS);
	for (size_t i = 0; i < fd_count; i++) {
		if (fds[i] < 0)
			continue;
		call.present |= 1U << i;
		attached[count++] = fds[i];
	}
	if (!send_with_fds(helper->socket, vp_cursor_over(&call, sizeof(call)), attached, count))
		return -ENOTCONN;
	if (!send_with_fds(helper->socket, request, NULL, 0) ||
	    !receive_bytes(helper->socket, sizeof(uint64_t), reply))
		return -EPIPE;
	const uint64_t size = vp_load64(reply->data);
	if (size == NOT_CONFINED)
		return -EPERM;
	return size <= helper->job->max_reply && receive_bytes(helper->socket, size, reply)
		       ? 0
		       : -EPIPE;
}

int vp_helper_call(struct vp_helper *helper, struct vp_cursor request, const int *fds,
		   size_t fd_count, struct vp_buffer *reply)
{
	static gint has_warned;
	g_autoptr(GMutexLocker) locked G_GNUC_UNUSED = g_mutex_locker_new(&helper->lock);
	int r = helper->serial ? exchange(helper, request, fds, fd_count, reply) : -ENOTCONN;
	/* A helper that died while it was idle, as of the OOM killer, is not this call's fault. */
	if (r == -ENOTCONN) {
		vp_helper_clear(helper);
		r = start_process(helper);
		if (r == 0)
			r = exchange(helper, request, fds, fd_count, reply);
	}
	if (r == 0)
		return 0;
	r = r == -ENOTCONN ? -EPIPE : r;
	reply->len = 0;
	vp_helper_clear(helper);
	if (r != -EPIPE && g_atomic_int_compare_and_exchange(&has_warned, 0, 1))
		vp_warn("cannot start a confined helper, so ELF files and tracepoints are not "
			"read, and names stay mangled: %s",
			r == -EPERM ? "neither seccomp nor the user nobody is available"
			: r == -ESRCH
				? "the process virt-perf-fork was killed; start virt-perf again"
				: "this process is out of descriptors or processes");
	return r;
}
