#include "guest-agent/fetch.h"

#include "common/elf_symbols.h"
#include "common/io.h"
#include "common/perf_map.h"
#include "guest-agent/child.h"
#include "guest-agent/patience.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define NOBODY 65534
#define PARSE_LIMIT (15 * VP_SECOND)
#define PARSE_MEMORY (1ULL << 30)
#define MAX_SYMBOLS 10000000
#define MAX_SYMBOL_BYTES (480ULL << 20)
#define MAX_BINARY_BYTES (4000ULL << 20)
#define COUNT_SIZE 8

struct job {
	const struct vp_held_file *file;
	int result; /* the result is a count, then the encoded table */
};

/* A file that was written over in place is no longer the one that ran. */
static bool is_unchanged(const struct vp_held_file *file, int input)
{
	struct stat now;
	if (fstat(input, &now) < 0 || now.st_size != file->state.st_size)
		return false;
	struct vp_buildid id = vp_buildid_from_elf(input);
	return vp_buildid_equal(&id, &file->id) ||
	       (now.st_mtim.tv_sec == file->state.st_mtim.tv_sec &&
		now.st_mtim.tv_nsec == file->state.st_mtim.tv_nsec);
}

static int open_input(const struct vp_held_file *file)
{
	bool is_jit = file->kind == VP_FILE_JIT;
	VP_AUTO(vp_closep)
	int late_map =
		is_jit && file->fd < 0 ? vp_jit_map_open(&file->process, file->directory) : -1;
	VP_AUTO(vp_closep) int input = vp_reopen_regular(file->fd < 0 ? late_map : file->fd);
	return input >= 0 && (is_jit || is_unchanged(file, input)) ? vp_take_fd(&input) : -1;
}

/* Any guest user can choose the bytes that are parsed here. */
static int parse_without_privilege(void *context)
{
	const struct job *job = context;
	VP_AUTO(vp_closep) int input = open_input(job->file);
	if (input < 0)
		return 1;
	setrlimit(RLIMIT_AS, &(struct rlimit){ PARSE_MEMORY, PARSE_MEMORY });
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	if (!getuid() && (setgroups(0, NULL) < 0 || setgid(NOBODY) < 0 || setuid(NOBODY) < 0) &&
	    errno != EINVAL && errno != EPERM)
		return 1;
	VP_AUTO(vp_symtab_freep) struct vp_symtab *symbols = NULL;
	VP_AUTO_BUFFER bytes = { 0 };
	VP_AUTO(vp_closep) int root = open("/", O_PATH | O_CLOEXEC);
	const struct vp_debug_search search = { job->file->path, { job->file->directory, root } };
	struct vp_error err;
	if (job->file->kind != VP_FILE_JIT)
		vp_elf_read_symbols(input, &search, &symbols, &err);
	else if (vp_read_fd(input, VP_SYMTAB_MAX_BYTES, &bytes) == 0)
		symbols = vp_perf_map_parse(vp_buffer_text(&bytes));
	if (!symbols)
		return 1;
	bytes.len = 0;
	vp_buffer_le64(&bytes, vp_symtab_count(symbols));
	vp_symtab_encode(symbols, &bytes);
	return vp_write_all(job->result, bytes.data, bytes.len) < 0;
}

static bool send_range(struct vp_port *port, uint16_t type, int fd, uint64_t from, uint64_t until)
{
	VP_AUTO_BUFFER chunk = { 0 };
	while (from < until && !port->host_left) {
		size_t len = until - from < VP_CHUNK_SIZE ? (size_t)(until - from) : VP_CHUNK_SIZE;
		if (vp_pread_all(fd, vp_buffer_room(&chunk, len), len, from) < 0)
			return false;
		vp_port_send(port, type, chunk.data, len);
		from += len;
	}
	return true;
}

static bool fits(uint64_t *total, uint64_t more, uint64_t limit)
{
	if (more > limit - *total)
		return false;
	*total += more;
	return true;
}

static bool parse(const struct vp_held_file *file, int result)
{
	uid_t owner = file->kind == VP_FILE_JIT ? file->process.owner : file->state.st_uid;
	if (!vp_has_patience_for(owner))
		return false;
	uint64_t began = vp_now();
	bool parsed =
		vp_run_child(parse_without_privilege, &(struct job){ file, result }, PARSE_LIMIT);
	vp_patience_spend(owner, vp_now() - began);
	return parsed;
}

static bool send_symbols(struct vp_port *port, const struct vp_held_file *file,
			 struct vp_fetch_totals *totals)
{
	VP_AUTO(vp_closep) int result = memfd_create("symbols", MFD_CLOEXEC);
	uint64_t count = 0;
	if (result < 0 || !parse(file, result) || vp_pread_all(result, &count, COUNT_SIZE, 0) < 0)
		return false;
	uint64_t size = (uint64_t)lseek(result, 0, SEEK_END);
	return size < VP_SYMTAB_MAX_BYTES / 2 && fits(&totals->symbols, count, MAX_SYMBOLS) &&
	       fits(&totals->symbol_bytes, size, MAX_SYMBOL_BYTES) &&
	       send_range(port, VP_MSG_SYMBOLS, result, COUNT_SIZE, size);
}

static bool send_binary(struct vp_port *port, const struct vp_held_file *file,
			struct vp_fetch_totals *totals)
{
	VP_AUTO(vp_closep) int input = open_input(file);
	uint64_t size = (uint64_t)file->state.st_size;
	return input >= 0 && fits(&totals->binary_bytes, size, MAX_BINARY_BYTES) &&
	       send_range(port, VP_MSG_BINARY, input, 0, size);
}

void vp_fetch(struct vp_port *port, struct vp_held_file *file, bool whole,
	      struct vp_fetch_totals *totals)
{
	file->fetched = true;
	bool sent = send_symbols(port, file, totals);
	whole = whole && sent && file->kind == VP_FILE_ELF && send_binary(port, file, totals);
	VP_AUTO_BUFFER message = { 0 };
	vp_buffer_le32(&message, file->number);
	vp_buffer_u8(&message, whole);
	vp_port_flush(port, VP_MSG_FETCHED, &message);
}
