#include "host/source/qga_files.h"

#define READ_CHUNK (256U << 10)
#define BOOT_ID "/proc/sys/kernel/random/boot_id"
#define MAX_BOOT_ID 4096

/* qemu-ga uses these numbers in every guest. */
enum whence {
	FROM_START,
	FROM_POSITION,
};

struct kept_file {
	char *path;
	uint64_t handle;
	char *why_missing; /* NULL if the file is open */
};

struct vp_qga_files {
	struct vp_qga *qga;
	GPtrArray *kept;
	struct vp_buffer boot_id;
	bool can_seek;
	bool was_cut_off; /* qemu-ga has not answered the last command */
};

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
		VP_TRY(vp_qga_execute_when_thawed(qga, "guest-file-read", arguments, &result,
						  failure));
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

static int open_file(struct vp_qga *qga, const char *path, uint64_t *handle,
		     struct vp_failure *failure)
{
	json_object *arguments = json_object_new_object();
	vp_json_set_text(arguments, "path", path);
	vp_json_set_text(arguments, "mode", "r");
	g_autoptr(json_object) opened = NULL;
	VP_TRY(vp_qga_execute_when_thawed(qga, "guest-file-open", arguments, &opened, failure));
	*handle = json_object_get_uint64(opened);
	return 0;
}

static int close_file(struct vp_qga *qga, uint64_t handle, struct vp_failure *failure)
{
	return vp_qga_execute_when_thawed(qga, "guest-file-close", with_handle(handle), NULL,
					  failure);
}

static bool got_no_answer(int result, const struct vp_failure *failure)
{
	return result < 0 && failure->recovery == VP_RETRY;
}

int vp_qga_read_file(struct vp_qga *qga, const char *path, size_t limit, struct vp_buffer *out,
		     struct vp_failure *failure)
{
	out->len = 0;
	uint64_t handle = 0;
	VP_TRY(open_file(qga, path, &handle, failure));
	int r = read_chunks(qga, handle, path, limit, out, failure);
	/* A qemu-ga that has stopped answering is not waited for again. */
	if (got_no_answer(r, failure))
		return r;
	struct vp_failure ignored;
	int closed = close_file(qga, handle, r < 0 ? &ignored : failure);
	return r < 0 ? r : closed;
}

static void free_kept_file(void *pointer)
{
	struct kept_file *file = pointer;
	g_free(file->path);
	g_free(file->why_missing);
	g_free(file);
}

struct vp_qga_files *vp_qga_files_new(struct vp_qga *qga)
{
	struct vp_failure ignored;
	struct vp_qga_files *files = g_new(struct vp_qga_files, 1);
	*files = (struct vp_qga_files){
		.qga = qga,
		.kept = g_ptr_array_new_with_free_func(free_kept_file),
		.can_seek =
			!vp_qga_require(qga, (const char *[]){ "guest-file-seek", NULL }, &ignored),
	};
	return files;
}

static struct kept_file *find(const struct vp_qga_files *files, const char *path)
{
	VP_EACH(struct kept_file, file, files->kept)
		if (!strcmp(file->path, path))
			return file;
	return NULL;
}

/* Passes a result on, and notes whether qemu-ga has answered. */
static int note(struct vp_qga_files *files, int result, const struct vp_failure *failure)
{
	files->was_cut_off = got_no_answer(result, failure);
	return result;
}

/* Returns 1 and the file's position, or 0 if qemu-ga refuses. */
static int seek(struct vp_qga_files *files, const struct kept_file *file, enum whence whence,
		uint64_t *position, struct vp_failure *failure)
{
	json_object *arguments = with_handle(file->handle);
	vp_json_set_number(arguments, "offset", 0);
	vp_json_set_number(arguments, "whence", whence);
	g_autoptr(json_object) result = NULL;
	int r = vp_qga_execute_when_thawed(files->qga, "guest-file-seek", arguments, &result,
					   failure);
	if (r < 0 && failure->recovery != VP_DEGRADE && failure->recovery != VP_DROP)
		return r;
	*position = vp_json_number(result, "position");
	return vp_json_member(result, "position", json_type_int) != NULL;
}

/* Returns 1 if a handle is still that of the boot id. Nothing here moves another client's file. */
static int is_boot_id(struct vp_qga_files *files, const struct kept_file *file,
		      struct vp_failure *failure)
{
	uint64_t position = 0;
	if (files->can_seek) {
		int r = seek(files, file, FROM_POSITION, &position, failure);
		return r <= 0 ? r
			      : position == files->boot_id.len || (!position && files->was_cut_off);
	}
	/* A valid handle proves the same boot only while the guest has had no time to reboot. */
	json_object *arguments = with_handle(file->handle);
	vp_json_set_number(arguments, "count", 0);
	int r = vp_qga_execute_when_thawed(files->qga, "guest-file-read", arguments, NULL, failure);
	return got_no_answer(r, failure) ? r : r == 0 && !files->was_cut_off;
}

bool vp_qga_files_have_boot_id(const struct vp_qga_files *files)
{
	const struct kept_file *file = find(files, BOOT_ID);
	return !file || !file->why_missing;
}

int vp_qga_files_are_held(struct vp_qga_files *files, struct vp_failure *failure)
{
	const struct kept_file *file = find(files, BOOT_ID);
	if (!file || file->why_missing)
		return 0;
	int r = is_boot_id(files, file, failure);
	if (r == 0)
		g_ptr_array_set_size(files->kept, 0);
	/* The file stays rewound until it is read. */
	files->was_cut_off |= got_no_answer(r, failure);
	return r;
}

int vp_qga_files_close(struct vp_qga_files *files, const char *path, struct vp_failure *failure)
{
	struct kept_file *file = find(files, path);
	int r = file && !file->why_missing ? close_file(files->qga, file->handle, failure) : 0;
	g_ptr_array_remove(files->kept, file);
	return got_no_answer(r, failure) ? note(files, r, failure) : 0;
}

void vp_qga_files_retry_missing(struct vp_qga_files *files)
{
	for (guint i = files->kept->len; i--;)
		if (((struct kept_file *)files->kept->pdata[i])->why_missing)
			g_ptr_array_remove_index(files->kept, i);
}

/* Returns 0 if the file has to be opened anew, as when its module has been unloaded. */
static int read_again(struct vp_qga_files *files, const struct kept_file *file, size_t limit,
		      struct vp_buffer *out, struct vp_failure *failure)
{
	uint64_t position = 0;
	int r = files->can_seek ? seek(files, file, FROM_START, &position, failure) : 0;
	if (r <= 0)
		return r;
	r = read_chunks(files->qga, file->handle, file->path, limit, out, failure);
	return r < 0 && failure->recovery != VP_DEGRADE ? r : r == 0;
}

static int read_anew(struct vp_qga_files *files, const char *path, size_t limit,
		     struct vp_buffer *out, struct vp_failure *failure)
{
	VP_TRY(vp_qga_files_close(files, path, failure));
	uint64_t handle = 0;
	int r = open_file(files->qga, path, &handle, failure);
	if (r < 0 && failure->recovery != VP_DEGRADE)
		return r;
	const struct kept_file file = { g_strdup(path), handle,
					r < 0 ? g_strdup(failure->error.message) : NULL };
	g_ptr_array_add(files->kept, g_memdup2(&file, sizeof(file)));
	out->len = 0;
	return r < 0 ? r : read_chunks(files->qga, handle, path, limit, out, failure);
}

int vp_qga_files_read(struct vp_qga_files *files, const char *path, size_t limit,
		      struct vp_buffer *out, struct vp_failure *failure)
{
	out->len = 0;
	const struct kept_file *file = find(files, path);
	if (file && file->why_missing)
		return vp_fail(failure, VP_DEGRADE, "%s", file->why_missing);
	int r = file ? read_again(files, file, limit, out, failure) : 0;
	return note(files, r ? MIN(r, 0) : read_anew(files, path, limit, out, failure), failure);
}

int vp_qga_files_read_boot_id(struct vp_qga_files *files, struct vp_buffer *out,
			      struct vp_failure *failure)
{
	int held = vp_qga_files_are_held(files, failure);
	VP_TRY(held);
	VP_TRY(vp_qga_files_read(files, BOOT_ID, MAX_BOOT_ID, out, failure));
	struct kept_file *file = find(files, BOOT_ID);
	uint64_t position = 0;
	/* A qemu-ga that does not list its commands shows only now whether it seeks. */
	if (!held && files->can_seek) {
		int r = note(files, seek(files, file, FROM_POSITION, &position, failure), failure);
		VP_TRY(r);
		files->can_seek = r && position == out->len;
	}
	/* In another boot, only this handle is known to be the file that it was. */
	if (held && strcmp(vp_buffer_text(out), vp_buffer_text(&files->boot_id)) != 0)
		for (guint i = files->kept->len; i--;)
			if (files->kept->pdata[i] != file)
				g_ptr_array_remove_index(files->kept, i);
	files->boot_id.len = 0;
	vp_buffer_put(&files->boot_id, out->data, out->len);
	return 0;
}

void vp_qga_files_free(struct vp_qga_files *files)
{
	struct vp_failure failure;
	if (!files->was_cut_off)
		vp_qga_files_are_held(files, &failure);
	VP_EACH(const struct kept_file, file, files->kept)
		if (!file->why_missing && !files->was_cut_off)
			note(files, close_file(files->qga, file->handle, &failure), &failure);
	g_ptr_array_unref(files->kept);
	vp_buffer_clear(&files->boot_id);
	g_free(files);
}
