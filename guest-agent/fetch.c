#include "guest-agent/fetch.h"

#include "common/io.h"
#include "common/symtab.h"
#include "guest-agent/parser.h"
#include "guest-agent/token_bucket.h"

#include <stdlib.h>

#define PIECE_SIZE (128U << 10)
#define TICK (500 * VP_MS)
#define BLOCKED_TICKS 30
/* Below those at which a host of the first release drops the whole VM. */
#define OLD_HOST_SYMBOLS 10000000
#define OLD_HOST_TABLE_BYTES (VP_SYMTAB_MAX_BYTES / 2)
#define OLD_HOST_SYMBOL_BYTES (480ULL << 20)
#define OLD_HOST_BINARY_BYTES (4000ULL << 20)

enum stage {
	IDLE,
	PARSING,
	SENDING_TABLE,
	SENDING_BINARY,
};

struct request {
	struct vp_fetch fetch;
	struct vp_held_file *file; /* NULL if there is no such file */
};

struct vp_fetcher {
	struct vp_port *port;
	struct vp_files *files;
	bool fetches_early;
	struct vp_buffer queue, piece;
	uint64_t symbols, symbol_bytes, binary_bytes; /* in all */

	enum stage stage;
	struct request current;
	struct vp_parser parser;
	struct vp_parse_report report;
	struct vp_fetched answer;
	uint64_t began, next_tick, sent;
	unsigned blocked_ticks;
};

struct vp_fetcher *vp_fetcher_new(struct vp_port *port, struct vp_files *files, bool fetches_early)
{
	struct vp_fetcher *f = vp_alloc(sizeof(*f));
	*f = (struct vp_fetcher){ .port = port,
				  .files = files,
				  .fetches_early = fetches_early,
				  .parser = { .table = -1, .pipe = -1 } };
	return f;
}

void vp_fetcher_free(struct vp_fetcher *f)
{
	if (!f)
		return;
	vp_parser_stop(&f->parser);
	vp_buffer_clear(&f->queue);
	vp_buffer_clear(&f->piece);
	free(f);
}

void vp_fetcher_add(struct vp_fetcher *f, const struct vp_fetch *request)
{
	struct request queued = { *request,
				  f->files ? vp_files_get(f->files, request->file) : NULL };
	vp_file_ref(queued.file);
	vp_buffer_put(&f->queue, &queued, sizeof(queued));
}

static uid_t owner_of(const struct vp_held_file *file)
{
	return file->perf_map ? file->perf_map->owner : file->state.owner;
}

static void finish(struct vp_fetcher *f)
{
	vp_parser_stop(&f->parser);
	if (f->current.file && f->report.table_size)
		vp_files_mark_served(f->files, f->current.file);
	vp_file_unref(f->current.file);
	f->piece.len = 0;
	vp_fetched_encode(&f->answer, &f->piece);
	vp_port_flush(f->port, VP_MSG_FETCHED, &f->piece);
	f->stage = IDLE;
}

static void give_up(struct vp_fetcher *f, const char *reason)
{
	vp_port_notice(f->port, "%.100s is left out: %s", f->current.file->path, reason);
	finish(f);
}

static void enter(struct vp_fetcher *f, enum stage stage)
{
	f->stage = stage;
	f->sent = f->blocked_ticks = 0;
	f->next_tick = vp_now() + TICK;
}

static void begin(struct vp_fetcher *f)
{
	memcpy(&f->current, f->queue.data, sizeof(f->current));
	vp_buffer_drop_front(&f->queue, sizeof(f->current));
	const struct vp_held_file *file = f->current.file;
	f->answer = (struct vp_fetched){ .file = f->current.fetch.file };
	f->report = (struct vp_parse_report){ 0 };
	f->began = vp_now();
	f->current.fetch.whole &= file && file->kind == VP_FILE_ELF;
	const struct vp_parse_options options = { .whole = f->current.fetch.whole,
						  .with_times = f->fetches_early,
						  .limit = f->fetches_early
								   ? VP_SYMTAB_MAX_BYTES
								   : OLD_HOST_TABLE_BYTES };
	if (!file || file->kind == VP_FILE_GONE)
		finish(f);
	else if (!vp_token_bucket_allows(owner_of(file), f->began))
		give_up(f, "the files of its owner have taken too much of the agent's time");
	else if (!vp_parser_start(&f->parser, file, &options))
		give_up(f, "the agent cannot start a process to parse it");
	else
		enter(f, PARSING);
}

/* A child that is only kept off the CPU, as in an overloaded VM, is waited for. */
static bool has_stalled(struct vp_fetcher *f)
{
	if (vp_now() < f->next_tick)
		return false;
	f->next_tick = vp_now() + TICK;
	f->piece.len = 0;
	vp_start_progress_encode(&(struct vp_start_progress){ VP_PHASE_FILE, f->answer.file },
				 &f->piece);
	vp_port_flush(f->port, VP_MSG_PROGRESS, &f->piece);
	f->blocked_ticks += !vp_parser_is_running(&f->parser);
	return f->blocked_ticks >= BLOCKED_TICKS;
}

static bool fits(const struct vp_fetcher *f, uint64_t *total, uint64_t more, uint64_t limit)
{
	if (!f->fetches_early && more > limit - *total)
		return false;
	*total += more;
	return true;
}

static void after_table(struct vp_fetcher *f)
{
	if (!f->current.fetch.whole)
		finish(f);
	else if (fits(f, &f->binary_bytes, f->current.file->state.size, OLD_HOST_BINARY_BYTES))
		enter(f, SENDING_BINARY);
	else
		give_up(f, "it is past the limit of 4000 MiB of whole files");
}

static void on_report(struct vp_fetcher *f)
{
	struct vp_parse_report *report = &f->report;
	if (report->problem[0])
		vp_port_notice(f->port, "%.*s", (int)sizeof(report->problem), report->problem);
	if (report->cut) {
		f->answer.flags |= VP_FETCHED_CUT;
		vp_port_notice(f->port,
			       "%.100s has more symbols than fit the limit, so some of its code "
			       "stays unnamed",
			       f->current.file->path);
	}
	if (!report->table_size || report->table_size > VP_SYMTAB_MAX_BYTES ||
	    report->loads_size > VP_SYMTAB_MAX_BYTES) {
		finish(f);
	} else if (f->current.fetch.has_digest &&
		   vp_digest_equal(&report->digest, &f->current.fetch.digest)) {
		f->answer.flags |= VP_FETCHED_SAME;
		f->answer.digest = report->digest;
		after_table(f);
	} else if (fits(f, &f->symbols, report->symbols, OLD_HOST_SYMBOLS) &&
		   fits(f, &f->symbol_bytes, report->table_size, OLD_HOST_SYMBOL_BYTES)) {
		enter(f, SENDING_TABLE);
	} else {
		give_up(f,
			"it is past the limit of 10 million symbols, or 480 MiB, for all programs");
	}
}

static void await_report(struct vp_fetcher *f)
{
	/* It is smaller than PIPE_BUF, so it comes in one piece. */
	ssize_t n = read(f->parser.pipe, &f->report, sizeof(f->report));
	bool waiting = n < 0 && errno == EAGAIN;
	if (waiting && !has_stalled(f))
		return;
	vp_token_bucket_charge(owner_of(f->current.file), f->began, vp_now());
	if (n == (ssize_t)sizeof(f->report))
		on_report(f);
	else
		give_up(f, waiting ? "reading it has blocked for 15 s"
				   : "parsing it failed, or took more than 2 GiB or 60 s");
}

static size_t piece_of(uint64_t left)
{
	return left < PIECE_SIZE ? (size_t)left : PIECE_SIZE;
}

static void send_table(struct vp_fetcher *f)
{
	bool in_table = f->sent < f->report.table_size;
	uint64_t end = f->report.table_size + f->report.loads_size;
	size_t len = piece_of((in_table ? f->report.table_size : end) - f->sent);
	if (vp_pread_all(f->parser.table, vp_buffer_room(&f->piece, len), len, f->sent) < 0) {
		give_up(f, "its symbols cannot be read back");
		return;
	}
	vp_port_send(f->port, in_table ? VP_MSG_SYMBOLS : VP_MSG_CODE_LOADS, f->piece.data, len);
	f->sent += len;
	if (f->sent == end)
		after_table(f);
}

static void send_binary(struct vp_fetcher *f)
{
	uint64_t size = f->current.file->state.size;
	ssize_t n = read(f->parser.pipe, vp_buffer_room(&f->piece, PIECE_SIZE),
			 piece_of(size - f->sent));
	if (n > 0) {
		vp_port_send(f->port, VP_MSG_BINARY, f->piece.data, (size_t)n);
		f->sent += (uint64_t)n;
	}
	f->answer.whole = f->sent == size;
	if (f->answer.whole)
		finish(f);
	else if (n == 0 || (n < 0 && has_stalled(f)))
		give_up(f, "it changed or blocked while it was copied");
}

void vp_fetcher_step(struct vp_fetcher *f)
{
	if (f->stage == IDLE && f->queue.len)
		begin(f);
	else if (f->stage == PARSING)
		await_report(f);
	else if (f->stage == SENDING_TABLE)
		send_table(f);
	else if (f->stage == SENDING_BINARY)
		send_binary(f);
}

uint64_t vp_fetcher_next_step(const struct vp_fetcher *f, int *fd)
{
	bool reads_pipe = f->stage == PARSING || f->stage == SENDING_BINARY;
	*fd = reads_pipe ? f->parser.pipe : -1;
	if (reads_pipe)
		return f->next_tick;
	return f->stage == IDLE && !f->queue.len ? UINT64_MAX : 0;
}
