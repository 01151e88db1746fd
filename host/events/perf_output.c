#include "host/events/perf_output.h"

#include "host/perfdata/stream.h"

#define NAME "perf's output"

struct vp_perf_output {
	char *path; /* NULL for a pipe */
	struct vp_reader *header;

	/* The rest is for a pipe. */
	int fd; /* until the stream takes it over */
	struct vp_stream *stream;
	struct vp_buffer preamble;
	struct vp_buffer early; /* the threads and maps that perf writes before its header ends */
};

struct vp_perf_output *vp_perf_output_of_pipe(int fd)
{
	return g_memdup2(&(struct vp_perf_output){ .fd = fd }, sizeof(struct vp_perf_output));
}

struct vp_perf_output *vp_perf_output_of_file(const char *path)
{
	struct vp_perf_output *o = vp_perf_output_of_pipe(-1);
	o->path = g_strdup(path);
	return o;
}

void vp_perf_output_free(struct vp_perf_output *o)
{
	if (!o)
		return;
	vp_reader_free(o->header);
	vp_closep(&o->fd);
	vp_stream_free(o->stream);
	vp_buffer_clear(&o->preamble);
	vp_buffer_clear(&o->early);
	g_free(o->path);
	g_free(o);
}

static int start_stream(struct vp_perf_output *o)
{
	while (o->preamble.len < VP_PIPE_HEADER_SIZE) {
		size_t missing = VP_PIPE_HEADER_SIZE - o->preamble.len;
		ssize_t n = read(o->fd, vp_buffer_room(&o->preamble, missing), missing);
		if (n <= 0)
			return n < 0 && errno == EAGAIN ? -EAGAIN : -EPIPE;
		o->preamble.len += (size_t)n;
	}
	o->stream = vp_stream_new(vp_take_fd(&o->fd), NAME, VP_PIPE_HEADER_SIZE, VP_FOREVER);
	vp_stream_follow(o->stream);
	return 0;
}

/* Splits off the record that perf itself has put at the end of a batch, unless it ends a round. */
static int next_of_pipe(struct vp_perf_output *o, struct vp_cursor *batch, struct vp_record *own,
			struct vp_error *err)
{
	if (!o->stream)
		VP_TRY(start_stream(o));
	VP_TRY(vp_stream_next(o->stream, batch, err));
	if (!batch->left)
		return -EPIPE;
	struct vp_record last = vp_stream_tool_record(o->stream);
	if (last.data && vp_record_payload_size(&last))
		return vp_error_set(err, ENOTSUP, NAME " holds more than records");
	*own = last.data && last.type != VP_RECORD_FINISHED_ROUND ? last : (struct vp_record){ 0 };
	batch->left -= own->size;
	return 0;
}

static bool has_sample(struct vp_cursor batch)
{
	for (struct vp_record record; vp_batch_next(&batch, &record);)
		if (record.type == PERF_RECORD_SAMPLE)
			return true;
	return false;
}

/* Older versions of perf write no FINISHED_INIT, so the first sample ends the header too. */
static int read_header_of_pipe(struct vp_perf_output *o, struct vp_error *err)
{
	for (bool has_ended = false; !has_ended;) {
		struct vp_cursor batch;
		struct vp_record own = { 0 };
		VP_TRY(next_of_pipe(o, &batch, &own, err));
		vp_buffer_put(&o->early, batch.at, batch.left);
		vp_buffer_put(&o->preamble, own.data, own.size);
		has_ended = own.type == VP_RECORD_FINISHED_INIT || has_sample(batch);
	}
	VP_TRY(vp_reader_open_memory(NAME, vp_buffer_cursor(&o->preamble), &o->header, err));
	/* The records that follow the header's own say which id is whose. */
	for (struct vp_cursor batch = { .left = 1 }; batch.left;)
		VP_TRY(vp_reader_next(o->header, &batch, err));
	return 0;
}

int vp_perf_output_next(struct vp_perf_output *o, struct vp_cursor *batch, struct vp_error *err)
{
	if (!o->header) {
		VP_TRY(o->path ? vp_reader_follow(o->path, &o->header, err)
			       : read_header_of_pipe(o, err));
		*batch = vp_buffer_cursor(&o->early);
		return 0;
	}
	vp_buffer_clear(&o->early);
	struct vp_record own;
	if (!o->path)
		return next_of_pipe(o, batch, &own, err);
	VP_TRY(vp_reader_next(o->header, batch, err));
	return batch->left ? 0 : -EPIPE;
}

struct vp_reader *vp_perf_output_header(const struct vp_perf_output *o)
{
	return o->header;
}

struct vp_cursor vp_perf_output_preamble(const struct vp_perf_output *o)
{
	return vp_buffer_cursor(&o->preamble);
}
