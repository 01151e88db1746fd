#include "host/source/qga_files.h"

#define READ_CHUNK (256U << 10)

const char *const vp_qga_reading[] = { "guest-file-open", "guest-file-read", "guest-file-close",
				       NULL };

static json_object *with_handle(uint64_t handle)
{
	json_object *arguments = json_object_new_object();
	vp_json_set_number(arguments, "handle", handle);
	return arguments;
}

void vp_qga_decode(const char *base64, struct vp_buffer *out)
{
	gsize len = 0;
	g_autofree guchar *bytes = base64 ? g_base64_decode(base64, &len) : NULL;
	vp_buffer_put(out, bytes, len);
}

static int read_chunks(struct vp_qga *qga, uint64_t handle, const char *path, size_t limit,
		       struct vp_buffer *out, struct vp_failure *failure)
{
	struct vp_watchdog *watchdog = vp_qga_watchdog(qga);
	for (;;) {
		json_object *arguments = with_handle(handle);
		vp_json_set_number(arguments, "count", MIN(READ_CHUNK, limit + 1));
		g_autoptr(json_object) result = NULL;
		VP_TRY(vp_qga_execute(qga, "guest-file-read", arguments, &result, failure));
		size_t before = out->len;
		vp_qga_decode(vp_json_text(result, "buf-b64"), out);
		if (out->len - before != vp_json_number(result, "count"))
			return vp_fail(failure, VP_DISCARD, "qemu-ga sent a malformed piece of %s",
				       path);
		if (out->len > limit)
			return vp_fail(failure, VP_DROP, "%s is past the limit of %zu bytes", path,
				       limit);
		if (vp_json_flag(result, "eof") || out->len == before)
			return 0;
		vp_watchdog_count(watchdog, out->len, 0, VP_UNIT_BYTES);
		if (vp_watchdog_check(watchdog, failure) < 0)
			return vp_failure_set(failure, VP_DROP);
	}
}

int vp_qga_read_file(struct vp_qga *qga, const char *path, size_t limit, struct vp_buffer *out,
		     struct vp_failure *failure)
{
	out->len = 0;
	json_object *arguments = json_object_new_object();
	vp_json_set_text(arguments, "path", path);
	vp_json_set_text(arguments, "mode", "r");
	g_autoptr(json_object) opened = NULL;
	VP_TRY(vp_qga_execute(qga, "guest-file-open", arguments, &opened, failure));
	uint64_t handle = json_object_get_uint64(opened);
	int r = read_chunks(qga, handle, path, limit, out, failure);
	/* A qemu-ga that has stopped answering is not waited for again. */
	if (r < 0 && failure->recovery == VP_RETRY)
		return r;
	struct vp_failure ignored;
	int closed = vp_qga_execute(qga, "guest-file-close", with_handle(handle), NULL,
				    r < 0 ? &ignored : failure);
	return r < 0 ? r : closed;
}
