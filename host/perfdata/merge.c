#include "host/perfdata/merge.h"

#include "host/perfdata/rounds.h"

#include <fcntl.h>

struct batch_times {
	uint64_t oldest_from_here; /* of this batch and all that follow it in the file */
	uint64_t newest;
};

struct merged_part {
	struct vp_stream *stream;
	GArray *times;
	guint next;
};

struct vp_merge {
	GPtrArray *parts;
	struct vp_rounds rounds;
	uint64_t round_record, size;
};

static void free_part(void *pointer)
{
	struct merged_part *part = pointer;
	vp_stream_free(part->stream);
	g_array_unref(part->times);
	g_free(part);
}

void vp_merge_free(struct vp_merge *m)
{
	if (m)
		g_ptr_array_unref(m->parts);
	g_free(m);
}

static int open_stream(const char *path, struct vp_stream **out, struct vp_error *err)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return vp_error_errno(err, "cannot open %s", path);
	*out = vp_stream_new(fd, path, 0, VP_FOREVER);
	return 0;
}

static struct batch_times times_of(struct vp_header *h, struct vp_cursor batch)
{
	struct batch_times times = { VP_FOREVER, 0 };
	for (struct vp_record record; vp_batch_next(&batch, &record);) {
		if (record.type >= VP_RECORD_FIRST_OF_TOOL)
			continue;
		uint64_t time = vp_record_origin(vp_header_owner(h, &record)->event, &record).time;
		if (time && time != VP_FOREVER) {
			times.oldest_from_here = MIN(times.oldest_from_here, time);
			times.newest = MAX(times.newest, time);
		}
	}
	return times;
}

static int add_part(struct vp_merge *m, const char *path, struct vp_header *h, struct vp_error *err)
{
	struct merged_part *part = g_new0(struct merged_part, 1);
	part->times = g_array_new(FALSE, FALSE, sizeof(struct batch_times));
	g_ptr_array_add(m->parts, part);

	VP_AUTO(vp_stream_freep) struct vp_stream *scan = NULL;
	VP_TRY(open_stream(path, &scan, err));
	for (;;) {
		struct vp_cursor batch;
		VP_TRY(vp_stream_next(scan, &batch, err));
		if (!batch.left)
			break;
		struct batch_times times = times_of(h, batch);
		g_array_append_val(part->times, times);
	}
	if (vp_stream_cut(scan))
		vp_warn("%s", vp_stream_cut(scan));
	m->size += vp_stream_offset(scan, NULL);
	struct batch_times *times = (struct batch_times *)(void *)part->times->data;
	for (guint i = part->times->len; i > 1; i--)
		times[i - 2].oldest_from_here =
			MIN(times[i - 2].oldest_from_here, times[i - 1].oldest_from_here);
	return open_stream(path, &part->stream, err);
}

static int by_version(const void *a, const void *b)
{
	return strverscmp(*(char *const *)a, *(char *const *)b);
}

int vp_merge_open(const char *directory, struct vp_header *h, struct vp_merge **out,
		  struct vp_error *err)
{
	g_autoptr(GDir) dir = g_dir_open(directory, 0, NULL);
	if (!dir)
		return vp_error_errno(err, "cannot list %s", directory);
	g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
	for (const char *name; (name = g_dir_read_name(dir));)
		if (g_regex_match_simple("^data\\.[0-9]+$", name, 0, 0))
			g_ptr_array_add(paths, g_build_filename(directory, name, NULL));
	g_ptr_array_sort(paths, by_version);

	struct vp_merge *m = g_new0(struct vp_merge, 1);
	m->parts = g_ptr_array_new_with_free_func(free_part);
	m->round_record = vp_record_header(VP_RECORD_FINISHED_ROUND, 0, VP_RECORD_HEADER_SIZE);
	VP_EACH(char, path, paths) {
		int r = add_part(m, path, h, err);
		if (r < 0) {
			vp_merge_free(m);
			return r;
		}
	}
	*out = m;
	return 0;
}

static const struct batch_times *upcoming(const struct merged_part *part)
{
	return &g_array_index(part->times, struct batch_times, part->next);
}

int vp_merge_next(struct vp_merge *m, struct vp_cursor *batch, struct vp_stream **source,
		  struct vp_error *err)
{
	struct merged_part *oldest = NULL;
	VP_EACH(struct merged_part, part, m->parts)
		if (part->next < part->times->len &&
		    (!oldest ||
		     upcoming(part)->oldest_from_here < upcoming(oldest)->oldest_from_here))
			oldest = part;
	*batch = vp_cursor_over(NULL, 0);
	if (!oldest)
		return 0;
	if (m->rounds.newest > m->rounds.newest_before &&
	    upcoming(oldest)->oldest_from_here > m->rounds.newest_before) {
		vp_rounds_finish(&m->rounds);
		*batch = vp_cursor_over(&m->round_record, sizeof(m->round_record));
		return 0;
	}
	vp_rounds_see(&m->rounds, upcoming(oldest)->newest);
	oldest->next++;
	*source = oldest->stream;
	return vp_stream_next(oldest->stream, batch, err);
}

uint64_t vp_merge_size(const struct vp_merge *m)
{
	return m->size;
}
