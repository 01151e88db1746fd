#include "host/session/live_capture.h"

#include "host/capture/compact.h"

#include <fcntl.h>

/* A guest may send faster than it can be decoded, and the loop has other work too. */
#define READ_BUDGET (100 * VP_MS)
#define WORTH_COMPACTING (256U << 10)
/* A new connection costs the guest as much as the start of a recording, so it waits until the
 * history has doubled and grown by this much, if there is room for that. */
#define WORTH_RENEWING (8U << 20)

struct vp_live_capture {
	struct vp_capture_input file;	      /* the descriptor is -1 in a store */
	const struct vp_capture_store *store; /* may be NULL */
	char *path;			      /* in the store; NULL once it is discarded */
	struct vp_capture *writer;
	struct vp_capture_reader *reader; /* NULL unless there is more to decode */
	struct vp_decoder *decoder;

	uint64_t compacted_to, compacted_size;
	struct vp_compaction first_of_connection;
	bool holds_old_connection;
};

static struct vp_live_capture *new_capture(int fd, const char *name)
{
	struct vp_live_capture *c = g_new0(struct vp_live_capture, 1);
	c->file.fd = -1;
	c->writer = vp_capture_new(fd, name);
	vp_capture_keep_time(c->writer);
	return c;
}

struct vp_live_capture *vp_live_capture_new(const struct vp_capture_input *file)
{
	struct vp_live_capture *c = new_capture(fcntl(file->fd, F_DUPFD_CLOEXEC, 3), file->name);
	c->file = *file;
	return c;
}

int vp_live_capture_create(const struct vp_capture_store *store, struct vp_live_capture **out,
			   struct vp_error *err)
{
	g_autofree char *path = store->new_path(store->context);
	int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0)
		return vp_error_errno(err, "cannot create %s", path);
	struct vp_live_capture *c = new_capture(fd, path);
	c->store = store;
	c->path = g_steal_pointer(&path);
	/* This reader follows the file through compactions. */
	int r = vp_capture_reader_open(c->path, &c->reader, err);
	if (r < 0)
		vp_live_capture_free(c, false);
	else
		*out = c;
	return r;
}

void vp_live_capture_free(struct vp_live_capture *c, bool is_in_use)
{
	if (!c)
		return;
	if (c->path)
		c->store->retire(c->store->context, c->path);
	vp_decoder_free(c->decoder);
	vp_capture_reader_free(c->reader);
	if (!is_in_use)
		vp_capture_free(c->writer);
	g_free(c->path);
	g_free(c);
}

struct vp_capture *vp_live_capture_writer(const struct vp_live_capture *c)
{
	return c->writer;
}

uint64_t vp_live_capture_bytes(const struct vp_live_capture *c)
{
	return c->store && !c->path ? 0 : vp_capture_size(c->writer);
}

struct vp_decoder *vp_live_capture_decode(struct vp_live_capture *c, struct vp_model *model,
					  const struct vp_timebase *timebase)
{
	if (c->decoder)
		g_clear_pointer(&c->reader, vp_capture_reader_free);
	g_clear_pointer(&c->decoder, vp_decoder_free);
	if (!model)
		return NULL;
	c->reader = c->reader ? c->reader : vp_capture_reader_new(&c->file);
	vp_capture_reader_set_budget(c->reader, READ_BUDGET);
	c->decoder = vp_decoder_new(model, &(struct vp_decoder_options){ .timebase = *timebase });
	return c->decoder;
}

int vp_live_capture_read(struct vp_live_capture *c, int64_t lead, struct vp_error *err)
{
	if (!c->reader)
		return 0;
	VP_TRY(vp_decoder_read(c->decoder, c->reader, err));
	vp_decoder_catch_up(c->decoder, lead);
	return 0;
}

bool vp_live_capture_is_behind(const struct vp_live_capture *c)
{
	return c->reader && vp_capture_reader_is_behind(c->reader);
}

static void end_decoding(struct vp_live_capture *c)
{
	if (c->reader)
		vp_decoder_end(c->decoder);
	g_clear_pointer(&c->reader, vp_capture_reader_free);
}

int vp_live_capture_read_rest(struct vp_live_capture *c, struct vp_error *err)
{
	if (!c->reader)
		return 0;
	vp_capture_reader_set_budget(c->reader, 0);
	int r = vp_decoder_read(c->decoder, c->reader, err);
	end_decoding(c);
	return r;
}

void vp_live_capture_drop_read(struct vp_live_capture *c)
{
	uint64_t read_up_to = c->reader ? vp_capture_reader_good_up_to(c->reader) : VP_FOREVER;
	if (read_up_to != VP_FOREVER)
		fallocate(c->file.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
			  (off_t)read_up_to);
}

/* Task events go only with their connection, so compaction leaves them. */
static bool needs_new_connection(struct vp_live_capture *c, const struct vp_compaction *done,
				 uint64_t room)
{
	struct vp_compaction *first = &c->first_of_connection;
	if (done->connected_at != first->connected_at) {
		*first = *done;
		c->holds_old_connection = false;
		return false;
	}
	uint64_t allowed =
		MAX(first->lasting_bytes / 2, MIN(first->lasting_bytes + WORTH_RENEWING, room));
	if (!done->connected_at || c->holds_old_connection ||
	    done->lasting_bytes <= first->lasting_bytes + allowed)
		return false;
	c->holds_old_connection = true;
	return true;
}

int vp_live_capture_compact(struct vp_live_capture *c, enum vp_compaction_need need, uint64_t room,
			    struct vp_error *err)
{
	uint64_t horizon = c->store->needed_from;
	uint64_t growth = c->compacted_size / (need == VP_COMPACT_SOON ? 8 : 2);
	uint64_t grown =
		need == VP_COMPACT_NOW || c->holds_old_connection ? 0 : c->compacted_size + growth;
	if (!c->reader || horizon <= c->compacted_to ||
	    vp_live_capture_bytes(c) < MAX(grown, WORTH_COMPACTING))
		return 0;
	/* The reader can follow one move at a time. */
	VP_TRY(vp_decoder_read(c->decoder, c->reader, err));
	if (vp_live_capture_is_behind(c))
		return 0;
	struct vp_compaction done;
	VP_TRY(vp_capture_compact(c->writer, c->path, horizon, &done, err));
	c->compacted_to = horizon;
	c->compacted_size = vp_live_capture_bytes(c);
	return needs_new_connection(c, &done, room);
}

void vp_live_capture_discard(struct vp_live_capture *c)
{
	struct vp_error ignored;
	vp_capture_close(c->writer, &ignored);
	end_decoding(c);
	if (c->path)
		unlink(c->path);
	g_clear_pointer(&c->path, g_free);
}
