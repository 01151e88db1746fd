#include "guest-agent/files/parser.h"

#include "common/elf_symbols.h"
#include "common/io.h"
#include "common/perf_map.h"
#include "guest-agent/base/children.h"
#include "guest-agent/base/sysfs.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define MEMORY_LIMIT (2ULL << 30)
#define CPU_SECONDS 60
#define PIPE_SIZE (256 << 10)

/* What the child works with. Each descriptor that it opens may be negative. */
struct parse_job {
	const struct vp_held_file *file;
	bool wants_bytes;
	int table, pipe;
	int root, input, jitdump, memory; /* the input of a JIT is its perf map */
};

/* A file whose descriptor was closed is opened again by its path. */
static int open_input(const struct vp_held_file *file, int root)
{
	if (file->fd >= 0)
		return vp_reopen_regular(file->fd);
	VP_AUTO(vp_closep)
	int found = file->perf_map ? vp_perf_map_open(file->perf_map, vp_file_directory(file))
				   : vp_find_in_root(root, file->path);
	struct vp_file_state state;
	return vp_file_state_read(found, &state) &&
			       (file->perf_map || (state.device == file->state.device &&
						   state.inode == file->state.inode))
		       ? vp_reopen_regular(found)
		       : -1;
}

/* A file that was written over in place is no longer the one that ran. */
static bool is_what_ran(const struct vp_held_file *file, int input)
{
	if (file->perf_map)
		return vp_perf_map_has_only_grown(file->perf_map, input);
	struct vp_file_state now;
	struct vp_file_content content = vp_file_content_read(input, file->state.size);
	return vp_file_state_read(input, &now) &&
	       vp_file_is_unchanged(&file->state, &file->content, &now, &content);
}

static struct vp_symtab *read_program(const struct vp_held_file *file, int input, int root)
{
	struct vp_symtab *symbols = NULL;
	const struct vp_debug_search search = { file->path,
						{ vp_file_directory(file), root },
						NULL };
	struct vp_error err;
	if (input >= 0 && is_what_ran(file, input))
		vp_elf_read_symbols(input, &search, &symbols, &err);
	if (!symbols || is_what_ran(file, input))
		return symbols;
	vp_symtab_free(symbols);
	return NULL;
}

/* Returns NULL if neither file says anything, so that the host keeps what it has. */
static struct vp_symtab *read_jit(const struct parse_job *job, struct vp_buffer *loads)
{
	const struct vp_held_file *file = job->file;
	VP_AUTO_BUFFER text = { 0 };
	int r = job->input >= 0 && is_what_ran(file, job->input)
			? vp_read_fd(job->input, VP_SYMTAB_MAX_BYTES, &text)
			: -ENOENT;
	bool has_map = r != -ENOENT && is_what_ran(file, job->input);
	/* A map that was read only in part is of no use, since the rest could conflict with any
	 * name. */
	if (r < 0 || !has_map)
		text.len = 0;
	/* An unfinished last line is still being written. */
	while (text.len && text.data[text.len - 1] != '\n')
		text.len--;
	bool whole = vp_jitdump_file_read(&file->jitdump, file->perf_map, job->jitdump, job->memory,
					  loads, &text);
	if (!has_map && !text.len && !loads->len && whole)
		return NULL;
	struct vp_symtab *symbols = vp_perf_map_parse(vp_buffer_text(&text));
	symbols->truncated |= r == -EFBIG || !whole;
	return symbols;
}

static void write_table(const struct vp_symtab *symbols, int table, struct vp_parse_report *report)
{
	VP_AUTO_BUFFER bytes = { 0 };
	vp_symtab_encode(symbols, VP_SYMTAB_MAX_BYTES, &bytes);
	if (vp_write_all(table, bytes.data, bytes.len) < 0)
		return;
	report->table_size = bytes.len;
	report->digest = vp_digest_of(bytes.data, bytes.len);
	report->cut = symbols->truncated ||
		      bytes.len + 2 * (size_t)VP_SYMBOL_NAME_MAX > VP_SYMTAB_MAX_BYTES;
}

/* The last block is held back if the file has changed, so that the copy does not count as whole. */
static void write_binary(const struct vp_held_file *file, int input, int output)
{
	static uint8_t block[1 << 16];
	for (uint64_t at = 0, size = file->state.size, len; at < size; at += len) {
		len = size - at < sizeof(block) ? size - at : sizeof(block);
		if (vp_pread_all(input, block, len, at) < 0 ||
		    (at + len == size && !is_what_ran(file, input)) ||
		    vp_write_all(output, block, len) < 0)
			return;
	}
}

static void open_inputs(void *context)
{
	struct parse_job *job = context;
	const struct vp_held_file *file = job->file;
	job->root = open("/", O_PATH | O_CLOEXEC);
	job->input = open_input(file, job->root);
	job->jitdump = vp_reopen_regular(file->jitdump.fd);
	job->memory = vp_jitdump_file_open_memory(&file->jitdump, file->perf_map);
}

static void parse(void *context, bool is_confined)
{
	const struct parse_job *job = context;
	const struct vp_held_file *file = job->file;
	struct vp_parse_report report = { 0 };
	VP_AUTO_BUFFER loads = { 0 };
	VP_AUTO(vp_symtab_freep) struct vp_symtab *symbols = NULL;
	if (!is_confined)
		snprintf(report.problem, sizeof(report.problem),
			 "programs stay unnamed, since the agent cannot become user %d to parse "
			 "them",
			 VP_NOBODY);
	else if (file->perf_map)
		symbols = read_jit(job, &loads);
	else
		symbols = read_program(file, job->input, job->root);
	if (symbols)
		write_table(symbols, job->table, &report);
	if (symbols && symbols->debug_problem)
		snprintf(report.problem, sizeof(report.problem),
			 "%.100s keeps only its own symbols: %s", file->path,
			 symbols->debug_problem);
	if (report.table_size && vp_write_all(job->table, loads.data, loads.len) == 0)
		report.loads_size = loads.len;
	if (vp_write_all(job->pipe, &report, sizeof(report)) == 0 && job->wants_bytes &&
	    report.table_size)
		write_binary(file, job->input, job->pipe);
}

bool vp_parser_start(struct vp_parser *parser, const struct vp_held_file *file, bool wants_bytes)
{
	VP_AUTO(vp_closep) int table = memfd_create("symbols", MFD_CLOEXEC);
	int ends[2];
	if (table < 0 || pipe2(ends, O_CLOEXEC) < 0)
		return false;
	fcntl(ends[0], F_SETFL, O_NONBLOCK);
	if (wants_bytes)
		fcntl(ends[0], F_SETPIPE_SZ, PIPE_SIZE);
	const int kept[] = { file->fd, vp_file_directory(file), file->jitdump.fd, table, ends[1] };
	struct parse_job job = {
		.file = file, .wants_bytes = wants_bytes, .table = table, .pipe = ends[1]
	};
	const struct vp_confinement how = { .name = "virt-perf-parse",
					    .kept = kept,
					    .kept_count = VP_COUNT(kept),
					    .open_inputs = open_inputs,
					    .context = &job,
					    .memory = MEMORY_LIMIT,
					    .cpu_seconds = CPU_SECONDS,
					    .reads_files = true };
	const pid_t child = vp_child_start(&how, parse);
	close(ends[1]);
	if (child < 0)
		close(ends[0]);
	else
		*parser = (struct vp_parser){ child, vp_take_fd(&table), ends[0], 0 };
	return child > 0;
}

enum vp_parser_activity vp_parser_activity(struct vp_parser *parser)
{
	static const char label[] = "\nvoluntary_ctxt_switches:";
	char status[8192];
	vp_read_small(status, sizeof(status), "/proc/%d/status", parser->pid);
	const char *line = strstr(status, label);
	uint64_t before = parser->sleeps;
	parser->sleeps = line ? strtoull(line + strlen(label), NULL, 10) : before;
	if (strstr(status, "\nState:\tR"))
		return VP_PARSER_RUNS;
	return parser->sleeps == before ? VP_PARSER_BLOCKED : VP_PARSER_READS;
}

void vp_parser_stop(struct vp_parser *parser)
{
	if (parser->pipe < 0)
		return;
	/* A parser is reaped only here, so the pid is still its own. */
	vp_child_end(parser->pid);
	vp_closep(&parser->pipe);
	vp_closep(&parser->table);
}
