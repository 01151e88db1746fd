#include "host/source/qga_commands.h"

#define READ_CHUNK (64U << 10)
#define WRITE_CHUNK (48U << 10) /* much larger ones arrive garbled */
#define TIMEOUTS_FOR_A_FILE 6

const char *const vp_qga_reading[] = { "guest-file-open", "guest-file-read", "guest-file-close",
				       NULL };
const char *const vp_qga_deploying[] = { "guest-exec",	     "guest-exec-status", "guest-file-open",
					 "guest-file-write", "guest-file-close",  NULL };

static json_object *with_number(const char *name, uint64_t number)
{
	json_object *arguments = json_object_new_object();
	vp_json_set_number(arguments, name, number);
	return arguments;
}

static int open_file(struct vp_qga *qga, const char *path, const char *mode, uint64_t *handle,
		     struct vp_error *err)
{
	json_object *arguments = json_object_new_object();
	vp_json_set_text(arguments, "path", path);
	vp_json_set_text(arguments, "mode", mode);
	g_autoptr(json_object) result = NULL;
	VP_TRY(vp_qga_execute(qga, "guest-file-open", arguments, &result, err));
	*handle = json_object_get_uint64(result);
	return 0;
}

/* Keeps the first failure. An agent that has stopped answering is not waited for again. */
static int close_file(struct vp_qga *qga, uint64_t handle, int result, struct vp_error *err)
{
	if (result == -ETIMEDOUT || result == -EPIPE || result == -EIO)
		return result;
	struct vp_error ignored;
	int closed = vp_qga_execute(qga, "guest-file-close", with_number("handle", handle), NULL,
				    result < 0 ? &ignored : err);
	return result < 0 ? result : closed;
}

static void put_decoded(const char *base64, struct vp_buffer *out)
{
	gsize len = 0;
	g_autofree guchar *bytes = base64 ? g_base64_decode(base64, &len) : NULL;
	vp_buffer_put(out, bytes, len);
}

static int check_pace(uint64_t deadline, const char *path, struct vp_error *err)
{
	if (vp_interrupted())
		return vp_error_set(err, EINTR, "interrupted");
	return vp_now() > deadline
		       ? vp_error_set(err, ETIME,
				      "qemu-ga takes too long over %s; --timeout allows more", path)
		       : 0;
}

static int read_chunks(struct vp_qga *qga, uint64_t handle, const char *path, size_t limit,
		       struct vp_buffer *out, struct vp_error *err)
{
	for (uint64_t deadline = vp_now() + TIMEOUTS_FOR_A_FILE * vp_qga_timeout(qga);;) {
		json_object *arguments = with_number("handle", handle);
		vp_json_set_number(arguments, "count", READ_CHUNK);
		g_autoptr(json_object) result = NULL;
		VP_TRY(vp_qga_execute(qga, "guest-file-read", arguments, &result, err));
		size_t before = out->len;
		put_decoded(vp_json_text(result, "buf-b64"), out);
		if (out->len - before != vp_json_number(result, "count"))
			return vp_error_set(err, EBADMSG, "qemu-ga sent a malformed piece of %s",
					    path);
		if (out->len > limit)
			return vp_error_set(err, EFBIG, "%s is past the limit of %zu bytes", path,
					    limit);
		if (vp_json_flag(result, "eof") || out->len == before)
			return 0;
		VP_TRY(check_pace(deadline, path, err));
	}
}

int vp_qga_read_file(struct vp_qga *qga, const char *path, size_t limit, struct vp_buffer *out,
		     struct vp_error *err)
{
	uint64_t handle;
	out->len = 0;
	VP_TRY(open_file(qga, path, "r", &handle, err));
	return close_file(qga, handle, read_chunks(qga, handle, path, limit, out, err), err);
}

static int write_chunks(struct vp_qga *qga, uint64_t handle, const char *path,
			struct vp_cursor content, struct vp_error *err)
{
	for (uint64_t deadline = vp_now() + TIMEOUTS_FOR_A_FILE * vp_qga_timeout(qga);
	     content.left;) {
		VP_TRY(check_pace(deadline, path, err));
		size_t len = MIN(content.left, WRITE_CHUNK);
		g_autofree char *base64 = g_base64_encode(vp_cursor_bytes(&content, len), len);
		json_object *arguments = with_number("handle", handle);
		vp_json_set_text(arguments, "buf-b64", base64);
		g_autoptr(json_object) result = NULL;
		VP_TRY(vp_qga_execute(qga, "guest-file-write", arguments, &result, err));
		if (vp_json_number(result, "count") != len)
			return vp_error_set(err, ENOSPC,
					    "only a part of %s could be written in the guest",
					    path);
	}
	return 0;
}

int vp_qga_write_file(struct vp_qga *qga, const char *path, struct vp_cursor content,
		      struct vp_error *err)
{
	uint64_t handle;
	VP_TRY(open_file(qga, path, "w", &handle, err));
	return close_file(qga, handle, write_chunks(qga, handle, path, content, err), err);
}

static char *captured(json_object *status, const char *name)
{
	VP_AUTO_BUFFER text = { 0 };
	put_decoded(vp_json_text(status, name), &text);
	return vp_printable(g_strstrip(g_strdelimit(vp_buffer_text(&text), "\n", ' ')), 200);
}

static int await_script(struct vp_qga *qga, uint64_t pid, char **output, struct vp_error *err)
{
	for (uint64_t deadline = vp_now() + vp_qga_timeout(qga); vp_now() < deadline;
	     g_usleep(20000)) {
		g_autoptr(json_object) status = NULL;
		VP_TRY(vp_qga_execute(qga, "guest-exec-status", with_number("pid", pid), &status,
				      err));
		if (!vp_json_flag(status, "exited"))
			continue;
		g_autofree char *complaint = captured(status, "err-data");
		if (vp_json_number(status, "exitcode") || vp_json_number(status, "signal"))
			return vp_error_set(err, EREMOTEIO, "%s",
					    complaint[0] ? complaint
							 : "a command failed in the guest");
		if (output)
			*output = captured(status, "out-data");
		return 0;
	}
	return vp_error_set(err, ETIME, "a command does not end in the guest");
}

int vp_qga_run_script(struct vp_qga *qga, const char *script, const char *argument, char **output,
		      struct vp_error *err)
{
	g_autofree char *whole = g_strconcat("PATH=$PATH:/usr/bin:/bin; ", script, NULL);
	const char *const words[] = { "-c", whole, "sh", argument };
	json_object *arguments = json_object_new_object(), *list = json_object_new_array();
	for (size_t i = 0; i < VP_COUNT(words); i++)
		json_object_array_add(list, json_object_new_string(words[i]));
	vp_json_set_text(arguments, "path", "/bin/sh");
	json_object_object_add(arguments, "arg", list);
	vp_json_set_flag(arguments, "capture-output", true);
	g_autoptr(json_object) started = NULL;
	VP_TRY(vp_qga_execute(qga, "guest-exec", arguments, &started, err));
	return await_script(qga, vp_json_number(started, "pid"), output, err);
}

bool vp_qga_is_windows(struct vp_qga *qga)
{
	struct vp_error ignored;
	g_autoptr(json_object) system = NULL;
	return vp_qga_require(qga, (const char *[]){ "guest-get-osinfo", NULL }, &ignored) == 0 &&
	       vp_qga_execute(qga, "guest-get-osinfo", NULL, &system, &ignored) == 0 &&
	       !g_strcmp0(vp_json_text(system, "id"), "mswindows");
}
