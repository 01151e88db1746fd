#include "host/perfdata/writer.h"

#include "host/perfdata/header_out.h"
#include "host/perfdata/sink.h"

#include <zstd.h>

#define ZSTD_LEVEL 1
#define ZSTD_FEATURE_TYPE 1
/* This is so little that the compressed result always fits one record. */
#define COMPRESS_STEP (56U << 10)
/* perf unpacks each record into a buffer of this size, beside what the last one left over. */
#define UNPACK_BUFFER (516U << 10)

struct writer {
	struct vp_writer hot; /* points into `staged` when compressing, else into `block` */
	struct vp_header *header;
	struct vp_writer_options options;
	struct vp_sink *sink;
	struct vp_buffer *buffer; /* takes the bytes in place of the sink; may be NULL */
	uint8_t *block, *staged;
	size_t block_used; /* lags behind `hot` unless compressing */
	uint64_t given, data_offset;
	ZSTD_CCtx *zstd;
	uint64_t staged_total, packed_total;
	struct vp_buffer aux_index;
	int refused; /* the header has no form as a stream, so all is discarded */
	struct vp_error refusal;
};

static struct writer *self(const struct vp_writer *w)
{
	return (struct writer *)w;
}

static void next_block(struct writer *w)
{
	if (w->buffer)
		vp_buffer_put(w->buffer, w->block, w->block_used);
	vp_sink_give(w->sink, w->block_used);
	w->given += w->block_used;
	w->block = vp_sink_take(w->sink);
	w->block_used = 0;
}

static void put_bytes(struct writer *w, const uint8_t *data, size_t len)
{
	while (len) {
		if (w->block_used == VP_SINK_BLOCK)
			next_block(w);
		size_t step = MIN(len, VP_SINK_BLOCK - w->block_used);
		memcpy(w->block + w->block_used, data, step);
		w->block_used += step;
		data += step;
		len -= step;
	}
}

static void compress_staged(struct writer *w)
{
	uint8_t record[VP_RECORD_MAX];
	for (const uint8_t *from = w->staged; from < w->hot.at; from += COMPRESS_STEP) {
		ZSTD_inBuffer in = { from, MIN((size_t)(w->hot.at - from), COMPRESS_STEP), 0 };
		ZSTD_outBuffer out = { record, sizeof(record), VP_RECORD_HEADER_SIZE };
		if (ZSTD_compressStream2(w->zstd, &out, &in, ZSTD_e_flush) != 0)
			g_error("zstd failed on a block that fits");
		vp_store(record, vp_record_header(VP_RECORD_COMPRESSED, 0, out.pos), 8);
		put_bytes(w, record, out.pos);
		w->staged_total += in.size;
		w->packed_total += out.pos;
	}
}

/* Everything else is written between leave_hot_path() and enter_hot_path(). */
static void leave_hot_path(struct writer *w)
{
	if (w->zstd)
		compress_staged(w);
	else
		w->block_used = (size_t)(w->hot.at - w->block);
}

static void enter_hot_path(struct writer *w)
{
	w->hot.at = w->zstd ? w->staged : w->block + w->block_used;
	w->hot.end = (w->zstd ? w->staged : w->block) + VP_SINK_BLOCK;
}

static void describe_compression(struct writer *w)
{
	struct vp_buffer *feature = vp_header_edit_feature(w->header, VP_FEATURE_COMPRESSED);
	feature->len = 0;
	vp_buffer_le32(feature, 0);
	vp_buffer_le32(feature, ZSTD_FEATURE_TYPE);
	vp_buffer_le32(feature, ZSTD_LEVEL);
	vp_buffer_le32(feature, w->packed_total ? w->staged_total / w->packed_total : 1);
	vp_buffer_le32(feature, UNPACK_BUFFER);
}

struct vp_writer *vp_writer_new_memory(struct vp_header *h, const struct vp_writer_options *options,
				       struct vp_buffer *buffer)
{
	struct writer *w = g_new0(struct writer, 1);
	w->header = h;
	w->options = *options;
	w->refused = options->stream ? vp_header_check_pipe(h, &w->refusal) : 0;
	w->buffer = w->refused ? NULL : buffer;
	w->sink = vp_sink_new(buffer || w->refused ? -1 : options->fd);
	w->block = vp_sink_take(w->sink);
	vp_header_drop_feature(h, VP_FEATURE_DIR_FORMAT);
	vp_header_drop_feature(h, VP_FEATURE_COMPRESSED);
	if (options->compress) {
		w->zstd = ZSTD_createCCtx();
		ZSTD_CCtx_setParameter(w->zstd, ZSTD_c_compressionLevel, ZSTD_LEVEL);
		w->staged = g_malloc(VP_SINK_BLOCK);
		describe_compression(w);
	}
	VP_AUTO_BUFFER front = { 0 };
	if (options->stream && !w->refused)
		vp_header_put_pipe(h, &front);
	else /* The header comes last, so that half a file never passes for a whole one. */
		vp_buffer_zeros(&front, vp_header_data_offset(h));
	w->data_offset = front.len;
	put_bytes(w, front.data, front.len);
	enter_hot_path(w);
	return &w->hot;
}

struct vp_writer *vp_writer_new(struct vp_header *h, const struct vp_writer_options *options)
{
	return vp_writer_new_memory(h, options, NULL);
}

void vp_writer_free(struct vp_writer *writer)
{
	struct writer *w = self(writer);
	if (!w)
		return;
	vp_sink_free(w->sink);
	ZSTD_freeCCtx(w->zstd);
	vp_buffer_clear(&w->aux_index);
	g_free(w->staged);
	g_free(w);
}

void vp_writer_make_room(struct vp_writer *writer)
{
	struct writer *w = self(writer);
	leave_hot_path(w);
	if (!w->zstd)
		next_block(w);
	enter_hot_path(w);
}

void vp_writer_put_records(struct vp_writer *writer, const uint8_t *data, size_t len)
{
	/* A record may span two blocks, compressed or not. */
	while (len) {
		if (writer->at == writer->end)
			vp_writer_make_room(writer);
		size_t step = MIN(len, (size_t)(writer->end - writer->at));
		memcpy(vp_writer_claim(writer, step), data, step);
		data += step;
		len -= step;
	}
}

void vp_writer_put_payload(struct vp_writer *writer, const void *data, size_t len)
{
	leave_hot_path(self(writer));
	put_bytes(self(writer), data, len);
	enter_hot_path(self(writer));
}

void vp_writer_put_tool_record(struct vp_writer *writer, const struct vp_record *record)
{
	struct writer *w = self(writer);
	vp_writer_put_payload(writer, record->data, record->size);
	if (record->type == VP_RECORD_AUXTRACE && !w->options.stream) {
		vp_buffer_le64(&w->aux_index, w->given + w->block_used - record->size);
		vp_buffer_le64(&w->aux_index, record->size);
	}
}

void vp_writer_flush(struct vp_writer *writer)
{
	leave_hot_path(self(writer));
	next_block(self(writer));
	enter_hot_path(self(writer));
}

static int write_failed(const struct writer *w, int result, struct vp_error *err)
{
	const char *remedy = result == -ENOSPC || result == -EDQUOT
				     ? "; make room, or write elsewhere with -o"
				     : "";
	return vp_error_set(err, -result, "cannot write %s: %s%s", w->options.name,
			    g_strerror(-result), remedy);
}

int vp_writer_check(const struct vp_writer *writer, struct vp_error *err)
{
	if (self(writer)->refused)
		return vp_error_set(err, -self(writer)->refused, "cannot write %s: %s",
				    self(writer)->options.name, self(writer)->refusal.message);
	int status = vp_sink_status(self(writer)->sink);
	return status < 0 ? write_failed(self(writer), status, err) : 0;
}

static int write_file_header(struct writer *w, struct vp_error *err)
{
	if (w->zstd)
		describe_compression(w);
	if (w->aux_index.len || w->header->features[VP_FEATURE_AUXTRACE]) {
		struct vp_buffer *index = vp_header_edit_feature(w->header, VP_FEATURE_AUXTRACE);
		index->len = 0;
		vp_buffer_le64(index, w->aux_index.len / 16);
		vp_buffer_put(index, w->aux_index.data, w->aux_index.len);
	}
	VP_AUTO_BUFFER front = { 0 };
	VP_AUTO_BUFFER back = { 0 };
	vp_header_put_file(w->header, w->data_offset, w->given - w->data_offset, &front, &back);
	if (w->buffer) {
		vp_buffer_put(w->buffer, back.data, back.len);
		memcpy(w->buffer->data, front.data, front.len);
		return 0;
	}
	int r = vp_pwrite_all(w->options.fd, back.data, back.len, w->given);
	if (r == 0)
		r = vp_pwrite_all(w->options.fd, front.data, front.len, 0);
	return r < 0 ? write_failed(w, r, err) : 0;
}

int vp_writer_finish(struct vp_writer *writer, struct vp_error *err)
{
	struct writer *w = self(writer);
	vp_writer_flush(writer);
	if (w->given == w->data_offset && !w->options.stream) {
		/* perf takes a data size of 0 for a crashed recording. */
		uint64_t round =
			vp_record_header(VP_RECORD_FINISHED_ROUND, 0, VP_RECORD_HEADER_SIZE);
		vp_writer_put_payload(writer, &round, sizeof(round));
		vp_writer_flush(writer);
	}
	vp_sink_drain(w->sink);
	VP_TRY(vp_writer_check(writer, err));
	bool discards = !w->buffer && w->options.fd < 0;
	return w->options.stream || discards ? 0 : write_file_header(w, err);
}
