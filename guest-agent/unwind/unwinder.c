#include "guest-agent/unwind/unwinder.h"

#include "common/io.h"
#include "guest-agent/base/children.h"
#include "guest-agent/unwind/helper_files.h"

#include <linux/perf_event.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* By default, perf shows no more frames of a call chain than this. */
#define SHOWN_FRAMES 127
#define OUTER_FRAMES 32		/* that are kept of a deeper stack */
#define SOCKET_BUFFER (2 << 20) /* the kernel doubles it */
#define HELPER_TIMEOUT (3 * VP_SECOND)
#define FINISH_TIMEOUT VP_SECOND
#define RESTART_INTERVAL VP_SECOND
#define MAX_DYING 64 /* a helper that hangs in the kernel may never end */
#define SWEEP_INTERVAL VP_SECOND

struct vp_unwinder {
	struct vp_port *port;
	pid_t pid;
	int socket; /* -1 while there is no helper */
	volatile uint32_t *reading;
	unsigned helpers;
	pid_t dying[MAX_DYING]; /* killed, and not yet reaped */
	size_t dying_count;
	uint64_t started_at, heard_at, swept_at;
	uint64_t past_cpu_ns, cpu_ns; /* of earlier helpers, and of this one */
	struct vp_helper_files *files;
	struct vp_buffer queue; /* for each stack a `struct queued_stack`, and its first frames */
};

enum user_part {
	USER_NONE,
	USER_ASKED, /* the helper owes an answer */
	USER_CUT,
};

struct queued_stack {
	uint64_t time, user_ip;
	uint32_t cpu, pid, tid, depth;
	enum user_part user;
};

struct vp_unwinder *vp_unwinder_new(struct vp_port *port)
{
	struct vp_unwinder *u = vp_alloc(sizeof(*u));
	*u = (struct vp_unwinder){ .port = port, .socket = -1 };
	u->files = vp_helper_files_new(&u->socket);
	return u;
}

uint64_t vp_unwinder_cpu_ns(struct vp_unwinder *u)
{
	clockid_t clock;
	struct timespec spent;
	if (u->socket >= 0 && clock_getcpuclockid(u->pid, &clock) == 0 &&
	    clock_gettime(clock, &spent) == 0)
		u->cpu_ns = (uint64_t)spent.tv_sec * VP_SECOND + (uint64_t)spent.tv_nsec;
	return u->past_cpu_ns + u->cpu_ns;
}

static void start_helper(struct vp_unwinder *u)
{
	uint64_t now = vp_now();
	if (u->socket >= 0 || u->dying_count == MAX_DYING ||
	    (u->helpers && now < u->started_at + RESTART_INTERVAL))
		return;
	u->helpers++;
	u->started_at = now;
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return;
	for (size_t i = 0; i < 2; i++)
		if (setsockopt(ends[i], SOL_SOCKET, SO_SNDBUFFORCE, &(int){ SOCKET_BUFFER },
			       sizeof(int)) < 0)
			setsockopt(ends[i], SOL_SOCKET, SO_SNDBUF, &(int){ SOCKET_BUFFER },
				   sizeof(int));
	void *shared = mmap(NULL, sizeof(*u->reading), PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	u->pid = shared == MAP_FAILED ? -1 : vp_unwind_helper_start(ends[1], shared);
	close(ends[1]);
	if (u->pid > 0) {
		u->socket = ends[0];
		u->reading = shared;
		return;
	}
	close(ends[0]);
	if (shared != MAP_FAILED)
		munmap(shared, sizeof(*u->reading));
}

static void stop_helper(struct vp_unwinder *u)
{
	if (u->socket < 0)
		return;
	u->past_cpu_ns = vp_unwinder_cpu_ns(u);
	u->cpu_ns = 0;
	if (waitpid(u->pid, NULL, WNOHANG) == 0) {
		vp_child_end(u->pid);
		u->dying[u->dying_count++] = u->pid;
	}
	vp_closep(&u->socket);
	munmap((void *)u->reading, sizeof(*u->reading));
}

void vp_unwinder_free(struct vp_unwinder *u)
{
	if (!u)
		return;
	stop_helper(u);
	vp_helper_files_free(u->files);
	vp_buffer_clear(&u->queue);
	free(u);
}

bool vp_unwinder_lacks_files(struct vp_unwinder *u, const struct vp_tracee *p)
{
	start_helper(u);
	return vp_helper_files_are_lacking(u->files, p);
}

void vp_unwinder_open_files(struct vp_unwinder *u, const struct vp_tracee *p, uint32_t tid)
{
	vp_helper_files_send(u->files, p, tid);
}

static bool ask(struct vp_unwinder *u, const struct vp_user_sample *user, const struct vp_tracee *p,
		uint64_t sampled_at)
{
	uint64_t now = vp_now();
	struct vp_unwind_request request = { .kind = VP_UNWIND_SAMPLE,
					     .sampled_at = sampled_at,
					     .asked_at = now,
					     .abi = user->abi,
					     .chain_size = user->chain.left < VP_UNWIND_MAX_CHAIN
								   ? user->chain.left
								   : VP_UNWIND_MAX_CHAIN };
	const struct vp_cursor maps = vp_helper_files_describe(u->files, p, now, &request);
	memcpy(request.sampled, user->registers.at, user->registers.left);
	struct iovec parts[] = { { &request, sizeof(request) },
				 { (void *)maps.at, maps.left },
				 { (void *)user->chain.at, (size_t)request.chain_size },
				 { (void *)user->stack.at, user->stack.left } };
	if (!u->queue.len)
		u->heard_at = now;
	return sendmsg(u->socket,
		       &(struct msghdr){ .msg_iov = parts, .msg_iovlen = VP_COUNT(parts) },
		       MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

static uint64_t user_ip_of(const struct vp_user_sample *user)
{
	const struct vp_unwind_arch *arch = vp_unwind_arch_of(PERF_SAMPLE_REGS_ABI_64);
	for (size_t i = 0; i < arch->perf_count; i++)
		if (arch->from_perf[i] == arch->pc)
			return vp_load64(user->registers.at + i * sizeof(uint64_t));
	return 0;
}

bool vp_unwinder_add(struct vp_unwinder *u, const struct vp_stack *stack,
		     const struct vp_user_sample *user, const struct vp_tracee *p)
{
	struct queued_stack queued = { .time = stack->time,
				       .user_ip = user ? user_ip_of(user) : 0,
				       .cpu = stack->cpu,
				       .pid = stack->pid,
				       .tid = stack->tid,
				       .depth = stack->depth };
	/* A process's workers in the kernel, such as io_uring's, have registers that are all zero.
	 */
	bool wanted = queued.user_ip && p && u->socket >= 0;
	if (queued.user_ip)
		queued.user = wanted && ask(u, user, p, stack->time) ? USER_ASKED : USER_CUT;
	vp_buffer_put(&u->queue, &queued, sizeof(queued));
	vp_buffer_put(&u->queue, stack->frames, stack->depth * sizeof(stack->frames[0]));
	return !wanted || queued.user == USER_ASKED;
}

unsigned vp_unwinder_helpers(const struct vp_unwinder *u)
{
	return u->helpers;
}

static void give_up_on_helper(struct vp_unwinder *u)
{
	vp_helper_files_restart(u->files, *u->reading);
	stop_helper(u);
	if (u->helpers == 1)
		vp_port_notice(
			u->port,
			"the guest's unwinder failed or took too long, so some stacks are cut");
}

/* Returns false if the answer is still to come. If it never will, `out` has no frames. */
static bool receive(struct vp_unwinder *u, struct vp_unwound *out, uint64_t deadline)
{
	const size_t head = offsetof(struct vp_unwound, frames);
	uint64_t now = vp_now();
	if (u->socket >= 0 && now < deadline)
		poll(&(struct pollfd){ .fd = u->socket, .events = POLLIN }, 1,
		     (int)((deadline - now) / VP_MS));
	ssize_t len = u->socket < 0 ? 0 : recv(u->socket, out, sizeof(*out), MSG_DONTWAIT);
	if (len >= (ssize_t)head && (size_t)len == head + out->depth * sizeof(out->frames[0])) {
		u->heard_at = now;
		return true;
	}
	if (len < 0 && errno == EAGAIN && !deadline && now < u->heard_at + HELPER_TIMEOUT)
		return false;
	if (u->socket >= 0)
		give_up_on_helper(u);
	out->depth = out->finished = 0;
	return true;
}

/* A stack that is too deep loses its middle, so that it keeps its place in a flame graph. */
static void join(struct vp_stack *stack, const struct queued_stack *queued,
		 const struct vp_unwound *user)
{
	size_t depth = (size_t)stack->depth + user->depth;
	for (size_t i = 0; i < user->depth && stack->depth < SHOWN_FRAMES; i++)
		stack->frames[stack->depth++] = user->frames[i];
	/* During an exec the registers are the old program's, and so below kernel frames they count
	 * only if the unwinder has found them in a map. */
	if (!stack->depth)
		stack->frames[stack->depth++] = queued->user_ip;
	if (user->finished && depth <= SHOWN_FRAMES)
		return;
	uint32_t outer = !user->finished	      ? 0
			 : user->depth < OUTER_FRAMES ? user->depth
						      : OUTER_FRAMES;
	if (stack->depth > SHOWN_FRAMES - 1 - outer)
		stack->depth = SHOWN_FRAMES - 1 - outer;
	stack->frames[stack->depth++] = VP_STACK_CUT;
	for (size_t i = user->depth - outer; i < user->depth; i++)
		stack->frames[stack->depth++] = user->frames[i];
}

/* With a deadline, this waits for the helper until then and leaves nothing in the queue. */
static void send_finished(struct vp_unwinder *u, uint64_t deadline)
{
	VP_AUTO_BUFFER message = { 0 };
	size_t done = 0;
	while (done < u->queue.len) {
		struct queued_stack queued;
		memcpy(&queued, u->queue.data + done, sizeof(queued));
		static struct vp_unwound user;
		user.depth = 0;
		user.finished = queued.user == USER_NONE;
		if (queued.user == USER_ASKED && !receive(u, &user, deadline))
			break;
		struct vp_stack stack = { .time = queued.time,
					  .cpu = queued.cpu,
					  .pid = queued.pid,
					  .tid = queued.tid,
					  .depth = queued.depth };
		size_t frames_len = queued.depth * sizeof(stack.frames[0]);
		memcpy(stack.frames, u->queue.data + done + sizeof(queued), frames_len);
		done += sizeof(queued) + frames_len;
		join(&stack, &queued, &user);
		if (stack.frames[0])
			vp_stack_encode(&stack, &message);
		if (message.len > VP_CHUNK_SIZE)
			vp_port_flush(u->port, VP_MSG_STACKS, &message);
	}
	vp_buffer_drop_front(&u->queue, done);
	vp_port_flush(u->port, VP_MSG_STACKS, &message);
}

static void reap_helpers(struct vp_unwinder *u)
{
	for (size_t i = u->dying_count; i--;)
		if (waitpid(u->dying[i], NULL, WNOHANG) != 0)
			u->dying[i] = u->dying[--u->dying_count];
}

void vp_unwinder_collect(struct vp_unwinder *u)
{
	send_finished(u, 0);
	/* A helper that dies while it is idle must be noticed here, or the next sample would be
	 * cut. */
	struct pollfd end = { .fd = u->socket };
	if (!u->queue.len && poll(&end, 1, 0) > 0)
		give_up_on_helper(u);
	if (vp_now() > u->swept_at + SWEEP_INTERVAL) {
		u->swept_at = vp_now();
		vp_helper_files_drop_idle(u->files, u->swept_at);
		reap_helpers(u);
	}
}

void vp_unwinder_finish(struct vp_unwinder *u)
{
	send_finished(u, vp_now() + FINISH_TIMEOUT);
}

uint64_t vp_unwinder_oldest(const struct vp_unwinder *u)
{
	uint64_t oldest = UINT64_MAX;
	for (size_t at = 0; at < u->queue.len;) {
		struct queued_stack queued;
		memcpy(&queued, u->queue.data + at, sizeof(queued));
		oldest = queued.time < oldest ? queued.time : oldest;
		at += sizeof(queued) + queued.depth * sizeof(uint64_t);
	}
	return oldest;
}
