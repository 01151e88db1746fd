#include "host/events/frames.h"

#include "host/base/string_hash.h"
#include "host/model/id.h"

static guint hash_frame(const void *pointer)
{
	const struct vp_stack_frame *frame = pointer;
	return vp_string_hash(frame->name) * 31 + vp_string_hash(frame->file);
}

static gboolean same_frame(const void *left, const void *right)
{
	const struct vp_stack_frame *a = left, *b = right;
	return a->has_function == b->has_function && a->in_guest == b->in_guest &&
	       a->in_kernel == b->in_kernel && !strcmp(a->name, b->name) &&
	       !strcmp(a->file, b->file);
}

static const void *keep_frame(const struct vp_stack_frame *wanted, void *frames)
{
	struct vp_stack_frame *frame = g_hash_table_lookup(frames, wanted);
	if (frame)
		return frame;
	size_t name_size = strlen(wanted->name) + 1, file_size = strlen(wanted->file) + 1;
	frame = g_malloc(sizeof(*frame) + name_size + file_size);
	char *texts = (char *)(frame + 1);
	*frame = *wanted;
	frame->name = memcpy(texts, wanted->name, name_size);
	frame->file = memcpy(texts + name_size, wanted->file, file_size);
	g_hash_table_add(frames, frame);
	return frame;
}

GHashTable *vp_stack_frames_new(void)
{
	return g_hash_table_new_full(hash_frame, same_frame, g_free, NULL);
}

struct vp_frame_mapper vp_stack_frames_mapper(GHashTable *frames)
{
	return (struct vp_frame_mapper){ vp_new_id(), keep_frame, frames };
}

const struct vp_stack_frame *vp_stack_frames_get(GHashTable *frames, bool in_guest, bool in_kernel,
						 const char *function, const char *file)
{
	return vp_map_frame(&(struct vp_frame_mapper){ .map = keep_frame, .context = frames },
			    in_guest, in_kernel, function, file);
}

const void *vp_map_frame(const struct vp_frame_mapper *mapper, bool in_guest, bool in_kernel,
			 const char *function, const char *file)
{
	const char *slash = file && !function ? strrchr(file, '/') : NULL;
	g_autofree char *by_file = slash ? g_strdup_printf("[%s]", slash + 1) : NULL;
	const char *name = function ? function : by_file ? by_file : file;
	const struct vp_stack_frame frame = { .name = name && name[0] ? name : VP_UNKNOWN_FRAME,
					      .file = file ? file : "",
					      .has_function = function,
					      .in_guest = in_guest,
					      .in_kernel = in_kernel };
	return mapper->map(&frame, mapper->context);
}
