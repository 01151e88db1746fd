#include "host/base/files.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

void vp_allow_many_descriptors(void)
{
	struct rlimit limit;
	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

const char *vp_scratch_directory(void)
{
	/* /tmp is often memory, which is what a scratch file is meant to spare. */
	const char *dir = g_getenv("TMPDIR");
	return dir && *dir ? dir : access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

int vp_scratch_file(struct vp_error *err)
{
	const char *dir = vp_scratch_directory();
	g_autofree char *path = g_build_filename(dir, "virt-perf.XXXXXX", NULL);
	int fd = g_mkstemp_full(path, O_RDWR | O_CLOEXEC, 0600);
	if (fd < 0)
		return vp_error_errno(err, "cannot make a scratch file in %s (set TMPDIR)", dir);
	unlink(path);
	return fd;
}

static int write_and_close(int fd, const char *path, vp_piece_fn piece_at, void *context,
			   struct vp_error *err)
{
	int r = 0;
	struct vp_cursor piece;
	for (size_t i = 0; r == 0 && piece_at(context, i, &piece); i++)
		r = vp_write_all(fd, piece.at, piece.left);
	if (close(fd) < 0 && r == 0)
		r = -errno;
	return r < 0 ? vp_error_set(err, -r, "cannot write %s: %s", path, g_strerror(-r)) : 0;
}

static int replace_file(const char *path, int mode, vp_piece_fn piece_at, void *context,
			struct vp_error *err)
{
	g_autofree char *partial = g_strconcat(path, ".partial-XXXXXX", NULL);
	int fd = g_mkstemp_full(partial, O_WRONLY | O_CLOEXEC, mode);
	if (fd < 0)
		return vp_error_errno(err, "cannot create %s", path);
	int r = write_and_close(fd, path, piece_at, context, err);
	if (r == 0 && rename(partial, path) < 0)
		r = vp_error_errno(err, "cannot create %s", path);
	if (r < 0)
		unlink(partial);
	return r;
}

int vp_save_pieces(const char *path, vp_piece_fn piece_at, void *context, struct vp_error *err)
{
	g_autofree char *dir = g_path_get_dirname(path);
	if (g_mkdir_with_parents(dir, 0700) < 0)
		return vp_error_errno(err, "cannot create %s", dir);
	return replace_file(path, 0600, piece_at, context, err);
}

static bool only_piece(void *whole, size_t index, struct vp_cursor *piece)
{
	*piece = *(struct vp_cursor *)whole;
	return index == 0;
}

int vp_save_file(const char *path, const void *data, size_t len, struct vp_error *err)
{
	struct vp_cursor whole = vp_cursor_over(data, len);
	return vp_save_pieces(path, only_piece, &whole, err);
}

int vp_publish_file(const char *path, const void *data, size_t len, int mode, struct vp_error *err)
{
	struct vp_cursor whole = vp_cursor_over(data, len);
	return replace_file(path, mode, only_piece, &whole, err);
}

int vp_save_output_pieces(const char *path, vp_piece_fn piece_at, void *context,
			  struct vp_error *err)
{
	if (!vp_is_stream(path))
		return replace_file(path, 0600, piece_at, context, err);
	int fd = vp_open_stream(path, err);
	return fd < 0 ? fd : write_and_close(fd, path, piece_at, context, err);
}

int vp_save_output(const char *path, const void *data, size_t len, struct vp_error *err)
{
	struct vp_cursor whole = vp_cursor_over(data, len);
	return vp_save_output_pieces(path, only_piece, &whole, err);
}

int vp_copy_range(int from, struct vp_span bytes, int to)
{
	for (off_t at = (off_t)bytes.from; (uint64_t)at < bytes.until;) {
		ssize_t copied = sendfile(to, from, &at, MIN(bytes.until - (uint64_t)at, 1 << 30));
		if (copied == 0 || (copied < 0 && errno != EINTR))
			return copied ? vp_negative(errno) : -ENODATA;
	}
	return 0;
}

static int copy_file(const char *from, const char *to, struct vp_error *err)
{
	VP_AUTO(vp_closep) int in = open(from, O_RDONLY | O_CLOEXEC);
	VP_AUTO(vp_closep)
	int out = in < 0 ? -1 : open(to, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	ssize_t copied = out < 0 ? -1 : 1;
	while (copied > 0)
		copied = sendfile(out, in, NULL, 1 << 30);
	if (copied < 0 || close(vp_take_fd(&out)) < 0)
		return vp_error_errno(err, "cannot copy %s to %s", from, to);
	return 0;
}

int vp_copy_tree(const char *from, const char *to, struct vp_error *err)
{
	g_autofree char *target = g_file_read_link(from, NULL);
	if (target)
		return symlink(target, to) < 0 ? vp_error_errno(err, "cannot create %s", to) : 0;
	if (g_file_test(from, G_FILE_TEST_IS_REGULAR))
		return copy_file(from, to, err);
	g_autoptr(GDir) dir = g_dir_open(from, 0, NULL);
	if (!dir || g_mkdir_with_parents(to, 0700) < 0)
		return vp_error_errno(err, "cannot copy %s to %s", from, to);
	for (const char *name; (name = g_dir_read_name(dir));) {
		g_autofree char *source = g_build_filename(from, name, NULL);
		g_autofree char *copy = g_build_filename(to, name, NULL);
		VP_TRY(vp_copy_tree(source, copy, err));
	}
	return 0;
}

static int remove_entry(const char *path, const struct stat *st, int kind, struct FTW *walk)
{
	(void)st, (void)kind, (void)walk;
	remove(path);
	return 0;
}

void vp_remove_tree(const char *path)
{
	nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static int by_name(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

GPtrArray *vp_list_matching(const char *directory, const char *pattern)
{
	GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GDir) dir = g_dir_open(directory, 0, NULL);
	for (const char *name; dir && (name = g_dir_read_name(dir));)
		if (fnmatch(pattern, name, FNM_EXTMATCH) == 0)
			g_ptr_array_add(paths, g_build_filename(directory, name, NULL));
	g_ptr_array_sort(paths, by_name);
	return paths;
}

uint64_t vp_tree_size(const char *path)
{
	struct stat st;
	if (lstat(path, &st) < 0)
		return 0;
	uint64_t size = (uint64_t)st.st_blocks * S_BLKSIZE;
	g_autoptr(GPtrArray) entries = S_ISDIR(st.st_mode) ? vp_list_matching(path, "*") : NULL;
	for (guint i = 0; entries && i < entries->len; i++)
		size += vp_tree_size(entries->pdata[i]);
	return size;
}

bool vp_file_begins_with(const char *path, const char *text)
{
	struct stat st;
	if (lstat(path, &st) < 0 || !S_ISREG(st.st_mode))
		return false;
	VP_AUTO(vp_closep) int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	g_autofree char *start = g_strnfill(strlen(text), '\0');
	return fd >= 0 && vp_pread_all(fd, start, strlen(text), 0) == 0 && !strcmp(start, text);
}

bool vp_same_file(const char *a, const char *b)
{
	struct stat first, second;
	return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

static bool is_stdout(const char *path)
{
	return !strcmp(path, "-") || !strcmp(path, "/dev/stdout");
}

bool vp_is_stream(const char *path)
{
	struct stat st;
	return is_stdout(path) ||
	       (stat(path, &st) == 0 && !S_ISREG(st.st_mode) && !S_ISDIR(st.st_mode));
}

int vp_open_stream(const char *path, struct vp_error *err)
{
	int fd = is_stdout(path) ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3)
				 : open(path, O_WRONLY | O_CLOEXEC);
	return fd < 0 ? vp_error_errno(err, "cannot open %s", path) : fd;
}

char *vp_read_text(const char *directory, const char *name)
{
	g_autofree char *path = g_build_filename(directory, name, NULL);
	VP_AUTO_BUFFER text = { 0 };
	return vp_read_file(path, 1 << 20, &text) < 0 ? NULL : g_strdup(vp_buffer_text(&text));
}
