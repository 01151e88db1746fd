#include "guest-agent/files/fetch.h"

#include "common/io.h"
#include "common/symtab.h"
#include "guest-agent/base/token_bucket.h"
#include "guest-agent/files/parser.h"

#include <stdlib.h>

#define PIECE_SIZE (128U << 10)
#define TICK (500 * VP_MS)
#define BLOCKED_TICKS 30      /* in a row */
#define BLOCKED_TICKS_AGAIN 2 /* on the filesystem of the last file that blocked */
#define WAITING_TICKS 240     /* in all; a copy earns some back */
/* Parsing a file may take this long before its owner is charged. A real program hardly ever takes
 * more. */
#define FREE_TIME (2 * VP_SECOND)
#define FREE_NS_PER_BYTE 1000 /* of its table */
/* The host keeps only the latest notices, so those about single files must not crowd out the rest.
 */
#define NOTICES_OF_A_KIND 2

enum fetch_stage {
	IDLE,
	PARSING,
	SENDING_TABLE,
	SENDING_BINARY,
};

enum trouble {
	OWNER_TOOK_TOO_LONG,
	NO_PARSER,
	BLOCKED,
	PARSER_FAILED,
	COPY_FAILED,
	PARSERS_OWN,
	TROUBLES
};

/* In a notice, each of these texts follows the file's path. */
static const char *const trouble_texts[TROUBLES] = {
	[OWNER_TOOK_TOO_LONG] =
		"is left out: the files of its owner have taken too much of the agent's time",
	[NO_PARSER] = "is left out: the agent cannot start a process to parse it",
	[BLOCKED] = "is left out: reading it has blocked",
	[PARSER_FAILED] = "is left out: parsing it failed, or took more than 2 GiB or 60 s",
	[COPY_FAILED] = "cannot be annotated: it changed or blocked while it was copied",

};

struct fetch_request {
	struct vp_fetch fetch;
	struct vp_held_file *file; /* NULL if there is no such file */
};

struct vp_fetch_server {
	struct vp_port *port;
	struct vp_files *files;
	struct vp_buffer queue, piece;
	struct vp_token_buckets buckets;
	uint64_t blocked_device;
	unsigned reported[TROUBLES];

	enum fetch_stage stage;
	struct fetch_request current;
	struct vp_parser parser;
	struct vp_parse_report report;
	struct vp_fetched answer;
	uint64_t began, next_tick, sent;
	unsigned blocked_ticks, waiting_ticks;
};

struct vp_fetch_server *vp_fetch_server_new(struct vp_port *port, struct vp_files *files)
{
	struct vp_fetch_server *f = vp_alloc(sizeof(*f));
	*f = (struct vp_fetch_server){ .port = port,
				       .files = files,

				       .parser = { .table = -1, .pipe = -1 } };
	return f;
}

void vp_fetch_server_free(struct vp_fetch_server *f)
{
	if (!f)
		return;
	vp_parser_stop(&f->parser);
	vp_buffer_clear(&f->queue);
	vp_buffer_clear(&f->piece);
	free(f);
}

void vp_fetch_server_add(struct vp_fetch_server *f, const struct vp_fetch *request)
{
	struct fetch_request queued = { *request,
					f->files ? vp_files_get(f->files, request->file) : NULL };
	vp_file_ref(queued.file);
	vp_buffer_put(&f->queue, &queued, sizeof(queued));
}

static uid_t owner_of(const struct vp_held_file *file)
{
	return file->perf_map ? file->perf_map->owner : file->state.owner;
}

static void finish(struct vp_fetch_server *f)
{
	vp_parser_stop(&f->parser);
	if (f->current.file)
		vp_files_mark_served(f->files, f->current.file);
	vp_file_unref(f->current.file);
	f->piece.len = 0;
	vp_fetched_encode(&f->answer, &f->piece);
	vp_port_flush(f->port, VP_MSG_FETCHED, &f->piece);
	f->stage = IDLE;
}

static bool may_report(struct vp_fetch_server *f, enum trouble trouble)
{
	f->reported[trouble] += f->reported[trouble] <= NOTICES_OF_A_KIND;
	return f->reported[trouble] <= NOTICES_OF_A_KIND;
}

static const char *closing_words(const struct vp_fetch_server *f, enum trouble trouble)
{
	return f->reported[trouble] == NOTICES_OF_A_KIND ? " (further such files are not listed)"
							 : "";
}

static void report_trouble(struct vp_fetch_server *f, enum trouble trouble)
{
	if (may_report(f, trouble))
		vp_port_notice(f->port, "%.200s %s%s", f->current.file->path,
			       trouble_texts[trouble], closing_words(f, trouble));
}

static void give_up(struct vp_fetch_server *f, enum trouble trouble)
{
	report_trouble(f, trouble);
	finish(f);
}

static void enter(struct vp_fetch_server *f, enum fetch_stage stage)
{
	f->stage = stage;
	f->sent = f->blocked_ticks = f->waiting_ticks = 0;
	f->next_tick = vp_now() + TICK;
}

static void begin(struct vp_fetch_server *f)
{
	memcpy(&f->current, f->queue.data, sizeof(f->current));
	vp_buffer_drop_front(&f->queue, sizeof(f->current));
	const struct vp_held_file *file = f->current.file;
	f->answer = (struct vp_fetched){ .file = f->current.fetch.file };
	f->report = (struct vp_parse_report){ 0 };
	f->began = vp_now();
	f->current.fetch.whole &= file && file->kind == VP_FILE_ELF;
	if (!file || file->kind == VP_FILE_GONE)
		finish(f);
	else if (!vp_token_bucket_allows(&f->buckets, owner_of(file), f->began))
		give_up(f, OWNER_TOOK_TOO_LONG);
	else if (!vp_parser_start(&f->parser, file, f->current.fetch.whole))
		give_up(f, NO_PARSER);
	else
		enter(f, PARSING);
}

static uint64_t device_of(const struct vp_held_file *file)
{
	return file->perf_map ? file->perf_map->directory_state.device : file->state.device;
}

/* A child that is only kept off the CPU, as in an overloaded VM, is waited for. */
static bool has_stalled(struct vp_fetch_server *f)
{
	if (vp_now() < f->next_tick)
		return false;
	f->next_tick = vp_now() + TICK;
	f->piece.len = 0;
	vp_start_progress_encode(&(struct vp_start_progress){ VP_PHASE_FILE, f->answer.file },
				 &f->piece);
	vp_port_flush(f->port, VP_MSG_PROGRESS, &f->piece);
	enum vp_parser_activity activity = vp_parser_activity(&f->parser);
	f->blocked_ticks = activity == VP_PARSER_BLOCKED ? f->blocked_ticks + 1 : 0;
	f->waiting_ticks += activity != VP_PARSER_RUNS;
	uint64_t device = device_of(f->current.file);
	if (f->blocked_ticks < (device == f->blocked_device ? BLOCKED_TICKS_AGAIN : BLOCKED_TICKS))
		return f->waiting_ticks >= WAITING_TICKS;
	f->blocked_device = device;
	return true;
}

static void after_table(struct vp_fetch_server *f)
{
	if (f->current.fetch.whole)
		enter(f, SENDING_BINARY);
	else
		finish(f);
}

static void on_report(struct vp_fetch_server *f)
{
	struct vp_parse_report *report = &f->report;
	if (device_of(f->current.file) == f->blocked_device)
		f->blocked_device = 0;
	if (report->problem[0] && may_report(f, PARSERS_OWN))
		vp_port_notice(f->port, "%.*s%s", (int)sizeof(report->problem), report->problem,
			       closing_words(f, PARSERS_OWN));
	f->answer.flags |= report->cut ? VP_FETCHED_CUT : 0;
	if (!report->table_size || report->table_size > VP_SYMTAB_MAX_BYTES ||
	    report->loads_size > VP_SYMTAB_MAX_BYTES) {
		finish(f);
	} else if (f->current.fetch.has_digest &&
		   vp_digest_equal(&report->digest, &f->current.fetch.digest)) {
		f->answer.flags |= VP_FETCHED_SAME;
		f->answer.digest = report->digest;
		after_table(f);
	} else {
		enter(f, SENDING_TABLE);
	}
}

static void charge_owner(struct vp_fetch_server *f)
{
	uint64_t size = f->report.table_size < VP_SYMTAB_MAX_BYTES ? f->report.table_size
								   : VP_SYMTAB_MAX_BYTES;
	uint64_t free_until = f->began + FREE_TIME + size * FREE_NS_PER_BYTE, now = vp_now();
	if (now > free_until)
		vp_token_bucket_charge(&f->buckets, owner_of(f->current.file), free_until, now);
}

static void await_report(struct vp_fetch_server *f)
{
	/* The report is smaller than PIPE_BUF, so it comes in one piece. */
	ssize_t n = read(f->parser.pipe, &f->report, sizeof(f->report));
	bool waiting = n < 0 && errno == EAGAIN;
	if (waiting && !has_stalled(f))
		return;
	charge_owner(f);
	if (n == (ssize_t)sizeof(f->report))
		on_report(f);
	else
		give_up(f, waiting ? BLOCKED : PARSER_FAILED);
}

static size_t piece_of(uint64_t left)
{
	return left < PIECE_SIZE ? (size_t)left : PIECE_SIZE;
}

static void send_table(struct vp_fetch_server *f)
{
	bool in_table = f->sent < f->report.table_size;
	uint64_t end = f->report.table_size + f->report.loads_size;
	size_t len = piece_of((in_table ? f->report.table_size : end) - f->sent);
	if (vp_pread_all(f->parser.table, vp_buffer_room(&f->piece, len), len, f->sent) < 0) {
		give_up(f, PARSER_FAILED);
		return;
	}
	vp_port_send(f->port, in_table ? VP_MSG_SYMBOLS : VP_MSG_CODE_LOADS, f->piece.data, len);
	f->sent += len;
	if (f->sent == end)
		after_table(f);
}

static void send_binary(struct vp_fetch_server *f)
{
	uint64_t size = f->current.file->state.size;
	ssize_t n = read(f->parser.pipe, vp_buffer_room(&f->piece, PIECE_SIZE),
			 piece_of(size - f->sent));
	if (n > 0) {
		vp_port_send(f->port, VP_MSG_BINARY, f->piece.data, (size_t)n);
		f->sent += (uint64_t)n;
		f->waiting_ticks -= f->waiting_ticks && (size_t)n >= PIECE_SIZE / 2;
	}
	f->answer.whole = f->sent == size;
	if (f->answer.whole)
		finish(f);
	else if (n == 0 || (n < 0 && has_stalled(f)))
		give_up(f, COPY_FAILED);
}

void vp_fetch_server_step(struct vp_fetch_server *f)
{
	if (f->files && (f->stage != IDLE || f->queue.len))
		vp_files_note_fetching(f->files, vp_now());
	if (f->stage == IDLE && f->queue.len)
		begin(f);
	else if (f->stage == PARSING)
		await_report(f);
	else if (f->stage == SENDING_TABLE)
		send_table(f);
	else if (f->stage == SENDING_BINARY)
		send_binary(f);
}

uint64_t vp_fetch_server_next_step(const struct vp_fetch_server *f, int *fd)
{
	bool reads_pipe = f->stage == PARSING || f->stage == SENDING_BINARY;
	*fd = reads_pipe ? f->parser.pipe : -1;
	if (reads_pipe)
		return f->next_tick;
	return f->stage == IDLE && !f->queue.len ? UINT64_MAX : 0;
}
