#include "host/perfdata/reader.h"

#include "host/base/files.h"
#include "host/perfdata/file_header.h"
#include "host/perfdata/merge.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define STDIN_NAME "standard input"
#define PEEK_BYTES (4U << 20)
#define PEEK_PIPE_ROUNDS 4
#define MAX_TRACING_DATA (256U << 20)

struct peeked {
	GBytes *records;
	uint64_t offset;
};

struct vp_reader {
	struct vp_reader_info info;
	char *data_path;
	int fd;
	struct vp_header *header;
	struct vp_stream *main, *source;
	struct vp_merge *merge;
	bool main_ended, cut, quiet, stores_pipe;
	uint64_t progress;

	struct vp_cursor after_preamble;
	GQueue peeked;
	struct peeked *replayed;
	size_t peeked_bytes, peeked_rounds;
	bool peek_ended;
};

static void free_peeked(void *pointer)
{
	struct peeked *peeked = pointer;
	if (peeked)
		g_bytes_unref(peeked->records);
	g_free(peeked);
}

void vp_reader_free(struct vp_reader *r)
{
	if (!r)
		return;
	vp_closep(&r->fd);
	vp_stream_free(r->main);
	vp_merge_free(r->merge);
	vp_header_free(r->header);
	g_queue_clear_full(&r->peeked, free_peeked);
	free_peeked(r->replayed);
	g_free(r->info.name);
	g_free(r->info.directory);
	g_free(r->data_path);
	g_free(r);
}

int vp_reader_damaged(const struct vp_reader *r, const struct vp_record *record,
		      struct vp_error *err)
{
	uint64_t offset = vp_stream_offset(r->source, record->data);
	if (r->replayed)
		offset = r->replayed->offset +
			 (size_t)(record->data -
				  (const uint8_t *)g_bytes_get_data(r->replayed->records, NULL));
	return vp_error_set(err, EBADMSG,
			    "%s is damaged at offset %" PRIu64
			    ": the fields of a record of type %u do not fit its %u bytes",
			    r->info.name, offset, record->type, record->size);
}

static void warn_cut(struct vp_reader *r, const char *name, const char *why)
{
	if (!r->cut && !r->quiet)
		vp_warn("%s%s", name, why);
	r->cut = true;
}

static struct vp_record last_record(struct vp_cursor batch)
{
	struct vp_record record = { 0 };
	while (vp_batch_next(&batch, &record))
		continue;
	return record;
}

static int read_batch(struct vp_reader *r, struct vp_cursor *batch, struct vp_error *err)
{
	*batch = r->after_preamble;
	r->after_preamble.left = 0;
	if (batch->left)
		return 0;
	if (!r->main_ended) {
		VP_TRY(vp_stream_next(r->main, batch, err));
		r->main_ended = !batch->left;
		if (r->main_ended && vp_stream_cut(r->main))
			warn_cut(r, "", vp_stream_cut(r->main));
	}
	if (r->main_ended && r->merge)
		VP_TRY(vp_merge_next(r->merge, batch, &r->source, err));
	r->progress = r->merge ? r->progress + batch->left : vp_stream_offset(r->main, NULL);

	struct vp_record last = vp_stream_tool_record(r->source);
	if (last.data && batch->left >= last.size &&
	    last.data == batch->at + batch->left - last.size && !vp_header_absorb(r->header, &last))
		return vp_reader_damaged(r, &last, err);
	return 0;
}

int vp_reader_next(struct vp_reader *r, struct vp_cursor *batch, struct vp_error *err)
{
	free_peeked(r->replayed);
	r->replayed = g_queue_pop_head(&r->peeked);
	r->peek_ended = true;
	if (!r->replayed)
		return read_batch(r, batch, err);
	*batch = vp_cursor_over(g_bytes_get_data(r->replayed->records, NULL),
				g_bytes_get_size(r->replayed->records));
	return 0;
}

int vp_reader_peek(struct vp_reader *r, struct vp_cursor *batch, struct vp_error *err)
{
	*batch = vp_cursor_over(NULL, 0);
	if (r->peek_ended)
		return 0;
	VP_TRY(read_batch(r, batch, err));
	if (!batch->left)
		return 0;
	struct peeked *peeked = g_new(struct peeked, 1);
	*peeked = (struct peeked){ g_bytes_new(batch->at, batch->left),
				   vp_stream_offset(r->source, batch->at) };
	g_queue_push_tail(&r->peeked, peeked);

	struct vp_record last = last_record(*batch);
	r->peeked_bytes += batch->left + 128;
	r->peeked_rounds += last.type == VP_RECORD_FINISHED_ROUND;
	r->peek_ended = r->peeked_bytes >= PEEK_BYTES || vp_record_payload_size(&last) ||
			(!r->info.rereadable && r->peeked_rounds >= PEEK_PIPE_ROUNDS);
	return 0;
}

int vp_reader_payload(struct vp_reader *r, struct vp_cursor *piece, struct vp_error *err)
{
	return vp_stream_payload(r->source, piece, err);
}

int vp_reader_each(struct vp_reader *r, vp_record_fn visit, void *context, struct vp_error *err)
{
	for (;;) {
		struct vp_cursor batch;
		VP_TRY(vp_reader_next(r, &batch, err));
		if (!batch.left)
			return 0;
		for (struct vp_record record; vp_batch_next(&batch, &record);)
			VP_TRY(visit(&record, context, err));
	}
}

static int read_tracing_data(struct vp_reader *r, struct vp_error *err)
{
	struct vp_buffer *data = vp_header_edit_feature(r->header, VP_FEATURE_TRACING_DATA);
	struct vp_cursor piece;
	data->len = 0;
	do {
		VP_TRY(vp_reader_payload(r, &piece, err));
		vp_buffer_put(data, piece.at, piece.left);
		if (data->len > MAX_TRACING_DATA)
			return vp_error_set(err, EBADMSG,
					    "%s is damaged: its tracing data has no end",
					    r->info.name);
	} while (piece.left);
	return 0;
}

/* A pipe starts with records that stand for a file's header. */
static int read_preamble(struct vp_reader *r, struct vp_error *err)
{
	for (;;) {
		struct vp_cursor batch;
		VP_TRY(read_batch(r, &batch, err));
		struct vp_record first =
			batch.left ? vp_record_at(batch.at) : (struct vp_record){ 0 };
		if (first.type == VP_RECORD_TRACING_DATA) {
			VP_TRY(read_tracing_data(r, err));
		} else if (first.type == VP_RECORD_EVENT_TYPE) {
			vp_buffer_put(&r->header->event_types, first.data, first.size);
		} else if (first.type != VP_RECORD_ATTR && first.type != VP_RECORD_FEATURE &&
			   first.type != VP_RECORD_BUILD_ID) {
			r->after_preamble = batch;
			break;
		}
	}
	if (!r->header->events->len)
		return vp_error_set(err, EBADMSG,
				    "%s describes no event before offset %" PRIu64
				    "; did perf record fail?",
				    r->info.name, r->progress);
	return 0;
}

static int read_magic(struct vp_reader *r, uint8_t start[VP_PIPE_HEADER_SIZE], struct vp_error *err)
{
	size_t len = 0;
	for (ssize_t n = 1; n > 0 && len < VP_PIPE_HEADER_SIZE; len += (size_t)n) {
		n = read(r->fd, start + len, VP_PIPE_HEADER_SIZE - len);
		if (n < 0)
			return vp_error_errno(err, "cannot read %s", r->info.name);
	}
	if (!len)
		return vp_error_set(err, ENODATA, "%s is empty; did perf record fail?",
				    r->info.name);
	if (!memcmp(start, "2ELIFREP", 8))
		return vp_error_set(err, ENOTSUP,
				    "%s has the other byte order: it is from a big-endian "
				    "machine, and virt-perf reads only little-endian recordings",
				    r->info.name);
	if (len < VP_PIPE_HEADER_SIZE || memcmp(start, VP_PERF_MAGIC, 8) != 0)
		return vp_error_set(err, EBADMSG,
				    "%s is not a perf.data file: it has no perf header at "
				    "offset 0. Give the output of 'perf record'",
				    r->info.name);
	return 0;
}

/* A file's features are at its end, so one that comes down a pipe has to be stored first. So
 * does a stream that is to be read twice. */
static int store_pipe(struct vp_reader *r, const uint8_t start[VP_PIPE_HEADER_SIZE],
		      struct vp_error *err)
{
	VP_AUTO(vp_closep) int scratch = vp_scratch_file(err);
	if (scratch < 0)
		return scratch;
	uint8_t block[1 << 16];
	memcpy(block, start, VP_PIPE_HEADER_SIZE);
	for (ssize_t n = VP_PIPE_HEADER_SIZE; n; n = read(r->fd, block, sizeof(block)))
		if (n < 0 || vp_write_all(scratch, block, (size_t)n) < 0)
			return vp_error_errno(err, "cannot store %s in TMPDIR", r->info.name);
	close(r->fd);
	r->fd = vp_take_fd(&scratch);
	r->info.rereadable = true;
	lseek(r->fd, VP_PIPE_HEADER_SIZE, SEEK_SET);
	return 0;
}

static void start_stream(struct vp_reader *r, uint64_t offset, uint64_t size)
{
	r->main = r->source =
		vp_stream_new(fcntl(r->fd, F_DUPFD_CLOEXEC, 3), r->info.name, offset, size);
}

static int open_file_form(struct vp_reader *r, struct vp_error *err)
{
	struct vp_data_section data = { 0 };
	int result = vp_file_header_read(r->fd, r->header, &data, err);
	if (result < 0)
		return vp_error_prefix(err, result, "%s", r->info.name);
	lseek(r->fd, (off_t)data.offset, SEEK_SET);
	start_stream(r, data.offset, data.size);
	if (data.size == VP_FOREVER)
		warn_cut(r, r->info.name,
			 " was cut short: its data size is 0, as when perf is killed; every whole "
			 "record is kept");
	else if (data.lost_features)
		warn_cut(
			r, r->info.name,
			" is cut short and lacks its closing sections; every whole record is kept");
	if (!r->info.directory)
		return 0;
	VP_TRY(vp_merge_open(r->info.directory, r->header, &r->merge, err));
	r->info.size += vp_merge_size(r->merge);
	return 0;
}

static int start(struct vp_reader *r, struct vp_error *err)
{
	struct stat st;
	if (r->fd < 0 || fstat(r->fd, &st) < 0)
		return vp_error_errno(err, "cannot open %s", r->data_path);
	if (isatty(r->fd))
		return vp_error_set(err, EINVAL,
				    "%s is a terminal; pipe 'perf record -o -' into it",
				    r->info.name);
	r->info.rereadable = S_ISREG(st.st_mode);
	if (r->info.rereadable) {
		r->info.size = (uint64_t)st.st_size;
		r->info.mtime_ns =
			(uint64_t)st.st_mtim.tv_sec * VP_SECOND + (uint64_t)st.st_mtim.tv_nsec;
	}
	uint8_t magic[VP_PIPE_HEADER_SIZE] = { 0 };
	VP_TRY(read_magic(r, magic, err));
	r->header->from_pipe = vp_load64(magic + 8) == VP_PIPE_HEADER_SIZE;
	if (!r->info.rereadable && (r->stores_pipe || !r->header->from_pipe))
		VP_TRY(store_pipe(r, magic, err));
	if (r->header->from_pipe) {
		start_stream(r, VP_PIPE_HEADER_SIZE, VP_FOREVER);
		VP_TRY(read_preamble(r, err));
	} else {
		VP_TRY(open_file_form(r, err));
	}
	vp_header_name_events(r->header);
	return 0;
}

/* perf reads `DIR/data` of a --threads recording as the whole directory, too. */
static char *directory_of(const char *path)
{
	if (g_file_test(path, G_FILE_TEST_IS_DIR))
		return g_strdup(path);
	g_autofree char *name = g_path_get_basename(path);
	g_autofree char *first_part = g_strconcat(path, ".0", NULL);
	return !strcmp(name, "data") && g_file_test(first_part, G_FILE_TEST_EXISTS)
		       ? g_path_get_dirname(path)
		       : NULL;
}

static struct vp_reader *new_reader(const char *name, char *directory)
{
	struct vp_reader *r = g_new0(struct vp_reader, 1);
	r->header = vp_header_new();
	r->info.name = g_strdup(name);
	r->info.directory = directory;
	r->data_path = directory ? g_build_filename(directory, "data", NULL) : g_strdup(name);
	return r;
}

static int start_or_free(struct vp_reader *r, struct vp_reader **out, struct vp_error *err)
{
	int result = start(r, err);
	if (result < 0)
		vp_reader_free(r);
	else
		*out = r;
	return result;
}

static int open_path(const char *path, bool stores_pipe, struct vp_reader **out,
		     struct vp_error *err)
{
	bool from_stdin = !strcmp(path, "-");
	struct vp_reader *r =
		from_stdin ? new_reader(STDIN_NAME, NULL) : new_reader(path, directory_of(path));
	r->stores_pipe = stores_pipe;
	r->fd = from_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3)
			   : open(r->data_path, O_RDONLY | O_CLOEXEC);
	return start_or_free(r, out, err);
}

int vp_reader_open(const char *path, struct vp_reader **out, struct vp_error *err)
{
	return open_path(path, false, out, err);
}

int vp_reader_open_stored(const char *path, struct vp_reader **out, struct vp_error *err)
{
	return open_path(path, true, out, err);
}

int vp_reader_open_beside(const struct vp_reader *r, const char *file, struct vp_reader **out,
			  struct vp_error *err)
{
	struct vp_reader *other = new_reader(r->info.name, g_strdup(r->info.directory));
	g_free(other->data_path);
	other->data_path = g_build_filename(r->info.directory, file, NULL);
	other->fd = open(other->data_path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	return start_or_free(other, out, err);
}

int vp_reader_open_memory(const char *name, struct vp_cursor bytes, struct vp_reader **out,
			  struct vp_error *err)
{
	VP_AUTO(vp_closep) int fd = memfd_create("recording", MFD_CLOEXEC);
	if (fd < 0 || vp_pwrite_all(fd, bytes.at, bytes.left, 0) < 0)
		return vp_error_errno(err, "cannot hold %s in memory", name);
	VP_TRY(vp_reader_open_fd(name, vp_take_fd(&fd), out, err));
	(*out)->info.mtime_ns = 0;
	return 0;
}

int vp_reader_open_fd(const char *name, int fd, struct vp_reader **out, struct vp_error *err)
{
	struct vp_reader *r = new_reader(name, NULL);
	r->fd = fd;
	lseek(fd, 0, SEEK_SET);
	return start_or_free(r, out, err);
}

/* perf writes the events first and the magic last, so a header that can be read is whole. */
static int open_growing(const char *path, struct vp_reader **out, struct vp_error *err)
{
	/* --kcore makes a directory too, but with all records in one file. */
	g_autofree char *data = g_file_test(path, G_FILE_TEST_IS_DIR)
					? g_build_filename(path, "data", NULL)
					: g_strdup(path);
	struct vp_reader *r = new_reader(data, NULL);
	r->quiet = true;
	r->fd = open(data, O_RDONLY | O_CLOEXEC);
	return start_or_free(r, out, err);
}

int vp_reader_follow(const char *path, struct vp_reader **out, struct vp_error *err)
{
	struct vp_reader *r = NULL;
	if (open_growing(path, &r, err) < 0)
		return -EAGAIN;
	g_autofree char *first_part = g_build_filename(path, "data.0", NULL);
	if (g_file_test(first_part, G_FILE_TEST_EXISTS)) {
		vp_reader_free(r);
		return vp_error_set(err, ENOTSUP, "%s is written by several threads", path);
	}
	r->info.size = 0;
	r->info.rereadable = false;
	vp_stream_follow(r->main);
	*out = r;
	return 0;
}

int vp_reader_reopen(const struct vp_reader *r, struct vp_reader **out, struct vp_error *err)
{
	struct vp_reader *again = new_reader(r->info.name, g_strdup(r->info.directory));
	again->quiet = true;
	again->fd = vp_reopen_regular(r->fd);
	return start_or_free(again, out, err);
}

struct vp_header *vp_reader_header(const struct vp_reader *r)
{
	return r->header;
}

const struct vp_reader_info *vp_reader_info(const struct vp_reader *r)
{
	return &r->info;
}

char *vp_reader_path(const struct vp_reader *r)
{
	return vp_is_stream(r->data_path) || !strcmp(r->info.name, STDIN_NAME)
		       ? g_strdup_printf("/proc/%d/fd/%d", getpid(), r->fd)
		       : g_strdup(r->info.name);
}

uint64_t vp_reader_progress(const struct vp_reader *r)
{
	return r->progress;
}
