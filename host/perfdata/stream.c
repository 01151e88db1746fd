#include "host/perfdata/stream.h"

#include <zstd.h>

/* Holds the largest record several times, and fits the CPU's cache. */
#define BUFFER_SIZE (256U << 10)
#define HIGHEST_PLAUSIBLE_TYPE 0xffff

struct read_buffer {
	uint8_t *data;
	size_t at, len;
};

struct vp_stream {
	int fd;
	char *name, *cut;
	bool sized, ended;
	uint64_t offset; /* of the end of `raw` */
	uint64_t unread, payload_left;
	struct read_buffer raw, unpacked;
	ZSTD_DStream *zstd;
	ZSTD_inBuffer packed; /* points into `raw` */
	bool zstd_holds_more;
	struct vp_record tool_record;
	bool follows, is_growing_file;
};

struct vp_stream *vp_stream_new(int fd, const char *name, uint64_t offset, uint64_t size)
{
	struct vp_stream *s = g_new0(struct vp_stream, 1);
	s->fd = fd;
	s->name = g_strdup(name);
	s->offset = offset;
	s->unread = size;
	s->sized = size != VP_FOREVER;
	s->raw.data = g_malloc(BUFFER_SIZE);
	return s;
}

void vp_stream_follow(struct vp_stream *s)
{
	s->follows = true;
	s->is_growing_file = lseek(s->fd, 0, SEEK_CUR) >= 0;
}

void vp_stream_free(struct vp_stream *s)
{
	if (!s)
		return;
	close(s->fd);
	ZSTD_freeDStream(s->zstd);
	g_free(s->raw.data);
	g_free(s->unpacked.data);
	g_free(s->name);
	g_free(s->cut);
	g_free(s);
}

uint64_t vp_stream_offset(const struct vp_stream *s, const uint8_t *at)
{
	size_t index = (uintptr_t)at - (uintptr_t)s->raw.data;
	return s->offset - s->raw.len + (index < s->raw.len ? index : s->raw.at);
}

struct vp_record vp_stream_tool_record(const struct vp_stream *s)
{
	return s->tool_record;
}

const char *vp_stream_cut(const struct vp_stream *s)
{
	return s->cut;
}

static void slide(struct read_buffer *w)
{
	memmove(w->data, w->data + w->at, w->len - w->at);
	w->len -= w->at;
	w->at = 0;
}

/* Returns the number of new bytes. */
static int refill(struct vp_stream *s, struct vp_error *err)
{
	slide(&s->raw);
	ssize_t n;
	do {
		if (vp_interrupted() && !s->follows)
			return vp_error_set(err, EINTR, "interrupted while reading %s", s->name);
		n = read(s->fd, s->raw.data + s->raw.len, MIN(BUFFER_SIZE - s->raw.len, s->unread));
	} while (n < 0 && errno == EINTR);
	if (n == 0 ? s->is_growing_file : n < 0 && s->follows && errno == EAGAIN)
		return -EAGAIN;
	if (n < 0)
		return vp_error_errno(err, "cannot read %s at offset %" PRIu64, s->name, s->offset);
	s->raw.len += (size_t)n;
	s->offset += (uint64_t)n;
	s->unread -= (uint64_t)n;
	return (int)n;
}

static bool plausible(const struct vp_record *record)
{
	return record->size >= VP_RECORD_HEADER_SIZE && record->type &&
	       record->type <= HIGHEST_PLAUSIBLE_TYPE;
}

static bool is_packed(const struct vp_record *record)
{
	return record->type == VP_RECORD_COMPRESSED || record->type == VP_RECORD_COMPRESSED2;
}

enum stop {
	NEEDS_MORE,
	DAMAGED,
	PACKED
};

/* Takes the whole records at the front of a buffer. If there are none, says what is there. */
static enum stop take_batch(struct vp_stream *s, struct read_buffer *w, struct vp_cursor *batch)
{
	enum stop stop = NEEDS_MORE;
	size_t end = w->at;
	while (w->len - end >= VP_RECORD_HEADER_SIZE) {
		struct vp_record record = vp_record_at(w->data + end);
		if (!plausible(&record)) {
			stop = DAMAGED;
			break;
		}
		if (record.size > w->len - end)
			break;
		if (record.type >= VP_RECORD_FIRST_OF_TOOL) {
			if (is_packed(&record)) {
				stop = PACKED;
			} else {
				end += record.size;
				s->tool_record = record;
				s->payload_left = vp_record_payload_size(&record);
			}
			break;
		}
		end += record.size;
	}
	*batch = vp_cursor_over(w->data + w->at, end - w->at);
	w->at = end;
	return stop;
}

static int damaged(const struct vp_stream *s, uint64_t offset, const char *what,
		   struct vp_error *err)
{
	return vp_error_set(err, EBADMSG,
			    "%s is damaged at offset %" PRIu64 ": %s. To keep what comes before, "
			    "cut a copy there with 'head -c %" PRIu64 "'",
			    s->name, offset, what, offset);
}

static void end_early(struct vp_stream *s, uint64_t offset, const char *why)
{
	s->ended = true;
	if (!s->cut)
		s->cut = g_strdup_printf("%s %s at offset %" PRIu64 "; every whole record is kept",
					 s->name, why, offset);
}

/* perf's own messages, or the zeros of a crash, may end a recording. Anything else is damage. */
static int end_at_garbage(struct vp_stream *s, struct vp_error *err)
{
	uint64_t offset = vp_stream_offset(s, NULL);
	for (int more = 1; more; more = refill(s, err)) {
		if (more < 0)
			return more;
		for (; s->raw.at < s->raw.len; s->raw.at++) {
			uint8_t byte = s->raw.data[s->raw.at];
			if (s->sized || (byte && byte < ' ' && !strchr("\t\n\r\033", byte)))
				return damaged(s, offset, "no record starts there", err);
		}
	}
	end_early(s, offset, "ends in text or zeros");
	return 0;
}

/* In a growing file, what is no record is a hole that --aio has yet to fill, or the table of
 * features that perf ends with. That starts with an offset, which reads as a size of 0. */
static int read_again_later(struct vp_stream *s)
{
	s->offset = vp_stream_offset(s, NULL);
	s->raw.at = s->raw.len = 0;
	s->ended = lseek(s->fd, (off_t)s->offset, SEEK_SET) < 0;
	return -EAGAIN;
}

static void start_unpacking(struct vp_stream *s)
{
	struct vp_record record = vp_record_at(s->raw.data + s->raw.at);
	struct vp_cursor c = vp_record_body(&record);
	uint64_t len = record.type == VP_RECORD_COMPRESSED2 ? vp_cursor_le64(&c) : c.left;
	s->packed = (ZSTD_inBuffer){ c.at, MIN(len, c.left), 0 };
	s->raw.at += record.size;
	if (!s->zstd) {
		s->zstd = ZSTD_createDStream();
		s->unpacked.data = g_malloc(BUFFER_SIZE);
	}
}

/* Leaves the batch empty once the last compressed record is used up. */
static int next_unpacked(struct vp_stream *s, struct vp_cursor *batch, struct vp_error *err)
{
	for (;;) {
		enum stop stop = take_batch(s, &s->unpacked, batch);
		if (s->payload_left || (!batch->left && stop != NEEDS_MORE))
			return damaged(s, vp_stream_offset(s, NULL),
				       "compressed data holds no record", err);
		if (batch->left || (s->packed.pos == s->packed.size && !s->zstd_holds_more))
			return 0;
		slide(&s->unpacked);
		ZSTD_outBuffer out = { s->unpacked.data, BUFFER_SIZE, s->unpacked.len };
		size_t status = ZSTD_decompressStream(s->zstd, &out, &s->packed);
		if (ZSTD_isError(status))
			return damaged(s, vp_stream_offset(s, NULL), ZSTD_getErrorName(status),
				       err);
		s->unpacked.len = out.pos;
		s->zstd_holds_more = out.pos == out.size;
	}
}

static void end_at_eof(struct vp_stream *s)
{
	s->ended = true;
	if (s->raw.at < s->raw.len || s->unpacked.at < s->unpacked.len || (s->sized && s->unread))
		end_early(s, vp_stream_offset(s, NULL), "is cut short");
}

int vp_stream_next(struct vp_stream *s, struct vp_cursor *batch, struct vp_error *err)
{
	*batch = vp_cursor_over(NULL, 0);
	s->tool_record.data = NULL;
	for (struct vp_cursor skipped; s->payload_left;)
		VP_TRY(vp_stream_payload(s, &skipped, err));
	while (!s->ended) {
		if (s->zstd)
			VP_TRY(next_unpacked(s, batch, err));
		if (batch->left)
			break;
		enum stop stop = take_batch(s, &s->raw, batch);
		if (batch->left)
			break;
		if (stop == DAMAGED && s->is_growing_file)
			return read_again_later(s);
		if (stop == DAMAGED)
			return end_at_garbage(s, err);
		if (stop == PACKED) {
			start_unpacking(s);
			continue;
		}
		int more = refill(s, err);
		if (more < 0)
			return more;
		if (!more)
			end_at_eof(s);
	}
	return 0;
}

int vp_stream_payload(struct vp_stream *s, struct vp_cursor *piece, struct vp_error *err)
{
	if (s->payload_left && s->raw.at == s->raw.len) {
		int more = refill(s, err);
		if (more < 0)
			return more;
		if (!more) {
			end_early(s, s->offset, "is cut short inside trace data");
			s->payload_left = 0;
		}
	}
	size_t len = MIN(s->payload_left, s->raw.len - s->raw.at);
	*piece = vp_cursor_over(s->raw.data + s->raw.at, len);
	s->raw.at += len;
	s->payload_left -= len;
	return 0;
}
