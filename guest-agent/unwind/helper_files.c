#include "guest-agent/unwind/helper_files.h"

#include "common/io.h"
#include "guest-agent/base/watchdog.h"
#include "guest-agent/files/proc_maps.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>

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

struct vp_helper_files {
	const int *socket;
	struct vp_buffer known; /* known_file, in the order of their numbers */
	struct vp_buffer maps;	/* of the last sample */
	uint32_t suspect;	/* the file that the last helper failed on */
};

struct vp_helper_files *vp_helper_files_new(const int *socket)
{
	struct vp_helper_files *set = vp_alloc(sizeof(*set));
	set->socket = socket;
	return set;
}

void vp_helper_files_free(struct vp_helper_files *set)
{
	vp_buffer_clear(&set->known);
	vp_buffer_clear(&set->maps);
	free(set);
}

static struct known_file *files_of(const struct vp_helper_files *set, size_t *count)
{
	*count = set->known.len / sizeof(struct known_file);
	return (struct known_file *)(void *)set->known.data;
}

static int by_number(const void *a, const void *b)
{
	uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;
	return (left > right) - (left < right);
}

static struct known_file *find_file(const struct vp_helper_files *set, uint32_t number)
{
	size_t count;
	struct known_file *files = files_of(set, &count);
	return count ? bsearch(&number, files, count, sizeof(*files), by_number) : NULL;
}

static void remember_file(struct vp_helper_files *set, struct known_file file)
{
	size_t count;
	vp_buffer_room(&set->known, sizeof(file));
	struct known_file *files = files_of(set, &count);
	for (; count && files[count - 1].number > file.number; count--)
		files[count] = files[count - 1];
	files[count] = file;
	set->known.len += sizeof(file);
}

static bool is_program(const struct vp_tracee_map *map)
{
	return map->file && map->file->kind == VP_FILE_ELF;
}

static bool has_jitdump(const struct vp_tracee *p)
{
	return p->jit && p->jit->jitdump.fd >= 0;
}

static bool is_lacking(const struct vp_helper_files *set, const struct vp_held_file *file)
{
	return *set->socket >= 0 &&
	       set->known.len < VP_UNWIND_MAX_FILES * sizeof(struct known_file) &&
	       !find_file(set, file->number);
}

/* An exec gives a pid new memory, which must be opened again. Half of the slots are kept for
 * programs. */
static bool lacks_memory(const struct vp_helper_files *set, const struct vp_tracee *p)
{
	const struct known_file *known = find_file(set, MEMORY_OF(p->pid));
	return *set->socket >= 0 &&
	       (known ? known->started != p->started
		      : set->known.len < VP_UNWIND_MAX_FILES / 2 * sizeof(struct known_file));
}

static bool has_anonymous_code(const struct vp_tracee *p)
{
	for (size_t i = 0; i < vp_tracee_map_count(p); i++)
		if (vp_tracee_map_at(p, i)->anonymous)
			return true;
	return false;
}

bool vp_helper_files_are_lacking(const struct vp_helper_files *set, const struct vp_tracee *p)
{
	for (size_t i = 0; i < vp_tracee_map_count(p); i++) {
		const struct vp_tracee_map *map = vp_tracee_map_at(p, i);
		if (is_program(map) && is_lacking(set, map->file))
			return true;
	}
	return (has_jitdump(p) && is_lacking(set, p->jit)) ||
	       (has_anonymous_code(p) && lacks_memory(set, p));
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

static bool open_file(const struct vp_helper_files *set, const struct vp_tracee_map *map,
		      uint32_t tid)
{
	static const struct vp_job_type type = { run_job, discard_job, sizeof(struct open_job) };
	const struct vp_held_file *file = map->file;
	const bool is_jitdump = !is_program(map);
	struct open_job job = { .socket = fcntl(*set->socket, F_DUPFD_CLOEXEC, 0),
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

static void open_if_lacking(struct vp_helper_files *set, const struct vp_tracee_map *map,
			    uint32_t tid)
{
	if (!is_lacking(set, map->file))
		return;
	bool sent = open_file(set, map, tid);
	remember_file(set, file_after_open(map->file->number, sent));
}

static void run_memory_job(void *pointer)
{
	struct open_job *job = pointer;
	VP_AUTO(vp_closep) int fd = vp_proc_open_memory(job->tid);
	job->sent = fd >= 0 && send_descriptor(job, VP_UNWIND_ADD_MEMORY, fd);
}

/* Opening a process's memory blocks during an exec, so it runs under the watchdog. */
static void open_memory(struct vp_helper_files *set, const struct vp_tracee *p, uint32_t tid)
{
	static const struct vp_job_type type = { run_memory_job, discard_job,
						 sizeof(struct open_job) };
	struct open_job job = { .socket = fcntl(*set->socket, F_DUPFD_CLOEXEC, 0),
				.held = -1,
				.number = MEMORY_OF(p->pid),
				.tid = tid };
	const bool has_run = vp_watchdog_run(vp_account_of(tid), &type, &job);
	if (has_run)
		discard_job(&job);
	struct known_file file = file_after_open(MEMORY_OF(p->pid), has_run && job.sent);
	struct known_file *earlier = find_file(set, file.number);
	file.started = p->started;
	if (earlier && (file.state == FILE_SENT || earlier->state != FILE_SENT))
		*earlier = file;
	else if (!earlier)
		remember_file(set, file);
}

/* Returns the number by which the helper knows a process's memory, and keeps that open. */
static uint32_t use_memory(struct vp_helper_files *set, const struct vp_tracee *p, uint64_t now)
{
	struct known_file *known = find_file(set, MEMORY_OF(p->pid));
	if (!known || known->state == FILE_FAILED || known->started != p->started)
		return NO_FILE;
	known->expires = now + FILE_IDLE_TIME;
	return known->number;
}

void vp_helper_files_send(struct vp_helper_files *set, const struct vp_tracee *p, uint32_t tid)
{
	for (size_t i = 0; i < vp_tracee_map_count(p); i++)
		if (is_program(vp_tracee_map_at(p, i)))
			open_if_lacking(set, vp_tracee_map_at(p, i), tid);
	if (has_jitdump(p))
		open_if_lacking(set, &(struct vp_tracee_map){ .file = p->jit }, tid);
	if (has_anonymous_code(p) && lacks_memory(set, p))
		open_memory(set, p, tid);
}

/* Returns the number by which the helper knows a file, and keeps that from being dropped. */
static uint32_t use_file(struct vp_helper_files *set, const struct vp_held_file *file, uint64_t now)
{
	struct known_file *known = find_file(set, file->number);
	if (known && known->state != FILE_FAILED)
		known->expires = now + FILE_IDLE_TIME;
	return known ? known->number : NO_FILE;
}

/* A JIT can have thousands of maps side by side, which are joined. Past the limit, those of files
 * still have room. */
static size_t list_maps(struct vp_helper_files *set, const struct vp_tracee *p, uint64_t now)
{
	struct vp_unwind_map *maps =
		(void *)vp_buffer_room(&set->maps, VP_UNWIND_MAX_MAPS * sizeof(*maps));
	size_t count = 0, anonymous = 0;
	for (size_t i = 0; i < vp_tracee_map_count(p) && count < VP_UNWIND_MAX_MAPS; i++) {
		const struct vp_tracee_map *map = vp_tracee_map_at(p, i);
		if (is_program(map) || !map->anonymous)
			maps[count++] = (struct vp_unwind_map){
				map->start, map->end, map->start - map->base,
				is_program(map) ? use_file(set, map->file, now) : NO_FILE
			};
		else if (count && !maps[count - 1].file && maps[count - 1].end == map->start)
			maps[count - 1].end = map->end;
		else if (anonymous++ < VP_UNWIND_MAX_MAPS / 2)
			maps[count++] =
				(struct vp_unwind_map){ .start = map->start, .end = map->end };
	}
	return count;
}

struct vp_cursor vp_helper_files_describe(struct vp_helper_files *set, const struct vp_tracee *p,
					  uint64_t now, struct vp_unwind_request *request)
{
	request->file = has_jitdump(p) ? use_file(set, p->jit, now) : NO_FILE;
	request->memory = use_memory(set, p, now);
	request->map_count = list_maps(set, p, now);
	return vp_cursor_over(set->maps.data,
			      (size_t)request->map_count * sizeof(struct vp_unwind_map));
}

void vp_helper_files_restart(struct vp_helper_files *set, uint32_t last_read)
{
	/* A single failure may be due to a slow disk, and to blame libc for that would cut every
	 * stack. */
	struct known_file *culprit = find_file(set, last_read);
	if (culprit && culprit->number == set->suspect)
		culprit->state = FILE_BLAMED;
	set->suspect = culprit ? culprit->number : 0;
	size_t count, kept = 0;
	struct known_file *files = files_of(set, &count);
	for (size_t i = 0; i < count; i++)
		if (files[i].state == FILE_BLAMED)
			files[kept++] = files[i];
	set->known.len = kept * sizeof(*files);
}

/* The helper's mapping would keep a deleted file, and its filesystem, in memory. */
void vp_helper_files_drop_idle(struct vp_helper_files *set, uint64_t now)
{
	size_t count, kept = 0;
	struct known_file *files = files_of(set, &count);
	for (size_t i = 0; i < count; i++) {
		const struct vp_unwind_request request = { .kind = VP_UNWIND_DROP_FILE,
							   .file = files[i].number };
		if (now < files[i].expires ||
		    (files[i].state == FILE_SENT && send(*set->socket, &request, sizeof(request),
							 MSG_DONTWAIT | MSG_NOSIGNAL) < 0))
			files[kept++] = files[i];
	}
	set->known.len = kept * sizeof(*files);
}
