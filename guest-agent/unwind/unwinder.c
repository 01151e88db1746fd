#include "guest-agent/unwind/unwinder.h"

#include "common/io.h"
#include "guest-agent/base/children.h"
#include "guest-agent/base/watchdog.h"
#include "guest-agent/files/proc_maps.h"
#include "guest-agent/unwind/helper.h"

#include <fcntl.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* perf shows no more than this of a call chain, unless it is told to. */
#define SHOWN_FRAMES 127
#define OUTER_FRAMES 32		/* that are kept of a deeper stack */
#define SOCKET_BUFFER (2 << 20) /* the kernel doubles it */
#define HELPER_TIMEOUT (3 * VP_SECOND)
#define FINISH_TIMEOUT VP_SECOND
#define RESTART_INTERVAL VP_SECOND
#define MAX_DYING 64 /* a helper that hangs in the kernel may never end */
#define FILE_IDLE_TIME (5 * VP_SECOND)
#define RETRY_INTERVAL VP_SECOND
#define NO_FILE UINT32_MAX
#define MEMORY_OF(pid) (1U << 31 | (pid)) /* the number under which it counts as a file */

enum file_state {
	FILE_SENT,
	FILE_FAILED, /* it could not be opened, which is tried again later */
	FILE_BLAMED, /* two helpers in a row hung or died on it */
};

struct known_file {
	uint32_t number;
	enum file_state state;
	uint64_t expires;
	uint64_t started; /* of the program, for a process's memory */
};

struct vp_unwinder {
	struct vp_port *port;
	pid_t pid;
	int socket; /* -1 while there is no helper */
	volatile uint32_t *reading;
	uint32_t suspect; /* the file that the last helper failed on */
	unsigned helpers;
	pid_t dying[MAX_DYING]; /* killed, and not yet reaped */
	size_t dying_count;
	uint64_t started_at, heard_at, swept_at;
	uint64_t past_cpu_ns, cpu_ns; /* of earlier helpers, and of this one */
	struct vp_buffer files;	      /* known_file, in the order of their numbers */
	struct vp_buffer queue;	      /* for each stack a `struct queued`, and its first frames */
	struct vp_buffer maps;
};

enum user_part {
	USER_NONE,
	USER_ASKED, /* the helper owes an answer */
	USER_CUT,
};

struct queued {
	uint64_t time, user_ip;
	uint32_t cpu, pid, tid, depth;
	enum user_part user;
};

struct vp_unwinder *vp_unwinder_new(struct vp_port *port)
{
	struct vp_unwinder *u = vp_alloc(sizeof(*u));
	*u = (struct vp_unwinder){ .port = port, .socket = -1 };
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
	vp_buffer_clear(&u->files);
	vp_buffer_clear(&u->queue);
	vp_buffer_clear(&u->maps);
	free(u);
}

static struct known_file *files_of(const struct vp_unwinder *u, size_t *count)
{
	*count = u->files.len / sizeof(struct known_file);
	return (struct known_file *)(void *)u->files.data;
}

static int by_number(const void *a, const void *b)
{
	uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;
	return (left > right) - (left < right);
}

static struct known_file *find_file(const struct vp_unwinder *u, uint32_t number)
{
	size_t count;
	struct known_file *files = files_of(u, &count);
	return count ? bsearch(&number, files, count, sizeof(*files), by_number) : NULL;
}

static void remember_file(struct vp_unwinder *u, struct known_file file)
{
	size_t count;
	vp_buffer_room(&u->files, sizeof(file));
	struct known_file *files = files_of(u, &count);
	for (; count && files[count - 1].number > file.number; count--)
		files[count] = files[count - 1];
	files[count] = file;
	u->files.len += sizeof(file);
}

static bool is_program(const struct vp_process_map *map)
{
	return map->file && map->file->kind == VP_FILE_ELF;
}

static bool has_jitdump(const struct vp_process *p)
{
	return p->jit && p->jit->jitdump.fd >= 0;
}

static bool is_lacking(const struct vp_unwinder *u, const struct vp_held_file *file)
{
	return u->socket >= 0 && u->files.len < VP_UNWIND_MAX_FILES * sizeof(struct known_file) &&
	       !find_file(u, file->number);
}

/* A pid's memory is another after an exec. Half of the room is kept for the programs. */
static bool lacks_memory(const struct vp_unwinder *u, const struct vp_process *p)
{
	const struct known_file *known = find_file(u, MEMORY_OF(p->pid));
	return u->socket >= 0 &&
	       (known ? known->started != p->started
		      : u->files.len < VP_UNWIND_MAX_FILES / 2 * sizeof(struct known_file));
}

static bool has_anonymous_code(const struct vp_process *p)
{
	for (size_t i = 0; i < vp_process_map_count(p); i++)
		if (vp_process_map_at(p, i)->anonymous)
			return true;
	return false;
}

bool vp_unwinder_lacks_files(struct vp_unwinder *u, const struct vp_process *p)
{
	start_helper(u);
	for (size_t i = 0; i < vp_process_map_count(p); i++) {
		const struct vp_process_map *map = vp_process_map_at(p, i);
		if (is_program(map) && is_lacking(u, map->file))
			return true;
	}
	return (has_jitdump(p) && is_lacking(u, p->jit)) ||
	       (has_anonymous_code(p) && lacks_memory(u, p));
}

struct open_job {
	int socket, held; /* copies, since a job that is left behind outlives the agent's own */
	uint32_t number, tid;
	uint64_t start, end;
	struct vp_file_state state;
	struct vp_file_content content;
	char path[PATH_MAX];
	bool is_jitdump, sent;
};

static void discard_job(void *pointer)
{
	struct open_job *job = pointer;
	vp_closep(&job->socket);
	vp_closep(&job->held);
}

static bool is_what_ran(const struct open_job *job, int fd, const struct vp_file_state *state)
{
	struct vp_file_content content = vp_file_content_read(fd, state->size);
	return vp_file_is_unchanged(&job->state, &job->content, state, &content);
}

static bool send_descriptor(const struct open_job *job, enum vp_unwind_request_kind kind, int fd)
{
	struct vp_unwind_request request = { .kind = kind, .file = job->number };
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = "";
	struct msghdr message = { .msg_iov = &(struct iovec){ &request, sizeof(request) },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	struct cmsghdr *header = CMSG_FIRSTHDR(&message);
	*header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(fd)),
				    .cmsg_level = SOL_SOCKET,
				    .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(header), &fd, sizeof(fd));
	return sendmsg(job->socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

static bool send_file(const struct open_job *job, int found)
{
	struct vp_file_state state;
	if (!vp_file_state_read(found, &state) || state.device != job->state.device ||
	    state.inode != job->state.inode)
		return false;
	VP_AUTO(vp_closep) int fd = vp_reopen_regular(found);
	return fd >= 0 && (job->is_jitdump || is_what_ran(job, fd, &state)) &&
	       send_descriptor(job, job->is_jitdump ? VP_UNWIND_ADD_JITDUMP : VP_UNWIND_ADD_PROGRAM,
			       fd);
}

/* Closing a file can block as opening it can, so the job does all of it. */
static void run_job(void *pointer)
{
	struct open_job *job = pointer;
	if (!vp_watchdog_enter_filesystem(job->state.device))
		return;
	if ((job->sent = send_file(job, job->held)) || job->is_jitdump)
		return;
	VP_AUTO(vp_closep) int mapped = vp_proc_open_mapped(job->tid, job->start, job->end);
	if ((job->sent = send_file(job, mapped)))
		return;
	VP_AUTO(vp_closep) int root = vp_proc_open_root(job->tid);
	if (root < 0)
		root = open("/", O_PATH | O_CLOEXEC);
	VP_AUTO(vp_closep) int by_path = vp_find_in_root(root, job->path);
	job->sent = send_file(job, by_path);
}

static bool open_file(const struct vp_unwinder *u, const struct vp_process_map *map, uint32_t tid)
{
	static const struct vp_job_type type = { run_job, discard_job, sizeof(struct open_job) };
	const struct vp_held_file *file = map->file;
	const bool is_jitdump = !is_program(map);
	struct open_job job = { .socket = fcntl(u->socket, F_DUPFD_CLOEXEC, 0),
				.held = fcntl(is_jitdump ? file->jitdump.fd : file->fd,
					      F_DUPFD_CLOEXEC, 0),
				.number = file->number,
				.tid = tid,
				.start = map->start,
				.end = map->end,
				.state = is_jitdump ? file->jitdump.state : file->state,
				.is_jitdump = is_jitdump,
				.content = file->content };
	memcpy(job.path, file->path, strnlen(file->path, sizeof(job.path) - 1));
	struct vp_account account = vp_account_of(tid);
	if (account.exited)
		account.scope = job.state.device | 1ULL << 63;
	if (!vp_watchdog_run(account, &type, &job))
		return false;
	discard_job(&job);
	return job.sent;
}

static struct known_file file_after_open(uint32_t number, bool sent)
{
	return (struct known_file){ .number = number,
				    .state = sent ? FILE_SENT : FILE_FAILED,
				    .expires =
					    vp_now() + (sent ? FILE_IDLE_TIME : RETRY_INTERVAL) };
}

static void open_if_lacking(struct vp_unwinder *u, const struct vp_process_map *map, uint32_t tid)
{
	if (!is_lacking(u, map->file))
		return;
	bool sent = open_file(u, map, tid);
	remember_file(u, file_after_open(map->file->number, sent));
}

static void run_memory_job(void *pointer)
{
	struct open_job *job = pointer;
	VP_AUTO(vp_closep) int fd = vp_proc_open_memory(job->tid);
	job->sent = fd >= 0 && send_descriptor(job, VP_UNWIND_ADD_MEMORY, fd);
}

/* Opening it waits for an exec that is under way. */
static void open_memory(struct vp_unwinder *u, const struct vp_process *p, uint32_t tid)
{
	static const struct vp_job_type type = { run_memory_job, discard_job,
						 sizeof(struct open_job) };
	struct open_job job = { .socket = fcntl(u->socket, F_DUPFD_CLOEXEC, 0),
				.held = -1,
				.number = MEMORY_OF(p->pid),
				.tid = tid };
	const bool has_run = vp_watchdog_run(vp_account_of(tid), &type, &job);
	if (has_run)
		discard_job(&job);
	struct known_file file = file_after_open(MEMORY_OF(p->pid), has_run && job.sent);
	struct known_file *earlier = find_file(u, file.number);
	file.started = p->started;
	if (earlier && (file.state == FILE_SENT || earlier->state != FILE_SENT))
		*earlier = file;
	else if (!earlier)
		remember_file(u, file);
}

/* Returns the number by which the helper knows a process's memory, and keeps that open. */
static uint32_t use_memory(struct vp_unwinder *u, const struct vp_process *p, uint64_t now)
{
	struct known_file *known = find_file(u, MEMORY_OF(p->pid));
	if (!known || known->state == FILE_FAILED || known->started != p->started)
		return NO_FILE;
	known->expires = now + FILE_IDLE_TIME;
	return known->number;
}

void vp_unwinder_open_files(struct vp_unwinder *u, const struct vp_process *p, uint32_t tid)
{
	for (size_t i = 0; i < vp_process_map_count(p); i++)
		if (is_program(vp_process_map_at(p, i)))
			open_if_lacking(u, vp_process_map_at(p, i), tid);
	if (has_jitdump(p))
		open_if_lacking(u, &(struct vp_process_map){ .file = p->jit }, tid);
	if (has_anonymous_code(p) && lacks_memory(u, p))
		open_memory(u, p, tid);
}

/* Returns the number by which the helper knows a file, and keeps that from being dropped. */
static uint32_t use_file(struct vp_unwinder *u, const struct vp_held_file *file, uint64_t now)
{
	struct known_file *known = find_file(u, file->number);
	if (known && known->state != FILE_FAILED)
		known->expires = now + FILE_IDLE_TIME;
	return known ? known->number : NO_FILE;
}

/* A JIT can have thousands of maps side by side, which are joined. Past the limit, those of files
 * still have room. */
static size_t list_maps(struct vp_unwinder *u, const struct vp_process *p, uint64_t now)
{
	struct vp_unwind_map *maps =
		(void *)vp_buffer_room(&u->maps, VP_UNWIND_MAX_MAPS * sizeof(*maps));
	size_t count = 0, anonymous = 0;
	for (size_t i = 0; i < vp_process_map_count(p) && count < VP_UNWIND_MAX_MAPS; i++) {
		const struct vp_process_map *map = vp_process_map_at(p, i);
		if (is_program(map) || !map->anonymous)
			maps[count++] = (struct vp_unwind_map){
				map->start, map->end, map->start - map->base,
				is_program(map) ? use_file(u, map->file, now) : NO_FILE
			};
		else if (count && !maps[count - 1].file && maps[count - 1].end == map->start)
			maps[count - 1].end = map->end;
		else if (anonymous++ < VP_UNWIND_MAX_MAPS / 2)
			maps[count++] =
				(struct vp_unwind_map){ .start = map->start, .end = map->end };
	}
	return count;
}

static bool ask(struct vp_unwinder *u, const struct vp_user_sample *user,
		const struct vp_process *p, uint64_t sampled_at)
{
	uint64_t now = vp_now();
	struct vp_unwind_request request = { .kind = VP_UNWIND_SAMPLE,
					     .file = has_jitdump(p) ? use_file(u, p->jit, now)
								    : NO_FILE,
					     .memory = use_memory(u, p, now),
					     .sampled_at = sampled_at,
					     .asked_at = now,
					     .abi = user->abi,
					     .map_count = list_maps(u, p, now),
					     .chain_size = user->chain.left < VP_UNWIND_MAX_CHAIN
								   ? user->chain.left
								   : VP_UNWIND_MAX_CHAIN };
	memcpy(request.sampled, user->registers.at, user->registers.left);
	struct iovec parts[] = { { &request, sizeof(request) },
				 { u->maps.data,
				   (size_t)request.map_count * sizeof(struct vp_unwind_map) },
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
		     const struct vp_user_sample *user, const struct vp_process *p)
{
	struct queued queued = { .time = stack->time,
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

static void give_up_on_helper(struct vp_unwinder *u)
{
	/* Once may be a slow disk, and to blame libc for that would cut every stack. */
	struct known_file *culprit = find_file(u, *u->reading);
	if (culprit && culprit->number == u->suspect)
		culprit->state = FILE_BLAMED;
	u->suspect = culprit ? culprit->number : 0;
	size_t count, kept = 0;
	struct known_file *files = files_of(u, &count);
	for (size_t i = 0; i < count; i++)
		if (files[i].state == FILE_BLAMED)
			files[kept++] = files[i];
	u->files.len = kept * sizeof(*files);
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
static void join(struct vp_stack *stack, const struct queued *queued, const struct vp_unwound *user)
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

/* With a deadline, it waits for the helper until then and leaves nothing in the queue. */
static void send_finished(struct vp_unwinder *u, uint64_t deadline)
{
	VP_AUTO_BUFFER message = { 0 };
	size_t done = 0;
	while (done < u->queue.len) {
		struct queued queued;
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

/* The helper's mapping would keep a deleted file, and its filesystem, in memory. */
static void drop_idle_files(struct vp_unwinder *u, uint64_t now)
{
	size_t count, kept = 0;
	struct known_file *files = files_of(u, &count);
	for (size_t i = 0; i < count; i++) {
		const struct vp_unwind_request request = { .kind = VP_UNWIND_DROP_FILE,
							   .file = files[i].number };
		if (now < files[i].expires ||
		    (files[i].state == FILE_SENT &&
		     send(u->socket, &request, sizeof(request), MSG_DONTWAIT | MSG_NOSIGNAL) < 0))
			files[kept++] = files[i];
	}
	u->files.len = kept * sizeof(*files);
	u->swept_at = now;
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
	/* A helper that has died with nothing asked of it refuses the next sample. */
	struct pollfd end = { .fd = u->socket };
	if (!u->queue.len && poll(&end, 1, 0) > 0)
		give_up_on_helper(u);
	if (vp_now() > u->swept_at + RETRY_INTERVAL) {
		drop_idle_files(u, vp_now());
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
		struct queued queued;
		memcpy(&queued, u->queue.data + at, sizeof(queued));
		oldest = queued.time < oldest ? queued.time : oldest;
		at += sizeof(queued) + queued.depth * sizeof(uint64_t);
	}
	return oldest;
}
