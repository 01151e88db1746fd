#include "host/symbols/debug_dir.h"

#include "host/base/files.h"
#include "host/base/string_hash.h"
#include "host/symbols/elf_reader.h"

#include <fcntl.h>
#include <fts.h>
#include <sys/stat.h>

#define MAX_WARNINGS 10

struct vp_debug_dir {
	char *path;
	GHashTable *builds; /* a build-id to an array of paths; NULL until the tree has been read */
	unsigned unreadable;
};

int vp_debug_dir_open(const char *path, struct vp_debug_dir **out, struct vp_error *err)
{
	VP_AUTO(vp_closep) int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return vp_error_set(err, errno,
				    "cannot open --debug-dir %s: %s; give a directory of debug "
				    "files, and unpack a package first",
				    path, g_strerror(errno));
	*out = g_new0(struct vp_debug_dir, 1);
	(*out)->path = g_strdup(path);
	return 0;
}

void vp_debug_dir_free(struct vp_debug_dir *dir)
{
	g_clear_pointer(&dir->builds, g_hash_table_unref);
	g_free(dir->path);
	g_free(dir);
}

GPtrArray *vp_debug_dir_by_path(const struct vp_debug_dir *dir, const struct vp_buildid *id)
{
	struct vp_buildid_hex hex = vp_buildid_hex(id);
	g_autofree char *split = g_strdup_printf("%.2s/%s.debug", hex.text, hex.text + 2);
	const char *const places[][2] = { { ".build-id", split },
					  { "usr/lib/debug/.build-id", split },
					  { hex.text, "debuginfo" } };
	GPtrArray *found = g_ptr_array_new_with_free_func(g_free);
	for (size_t i = 0; i < VP_COUNT(places); i++) {
		g_autofree char *path =
			g_build_filename(dir->path, places[i][0], places[i][1], NULL);
		struct stat st;
		if (lstat(path, &st) == 0)
			g_ptr_array_add(found, g_steal_pointer(&path));
	}
	return found;
}

/* Old versions of perf pad a short id with zeros. */
static struct vp_buildid_hex key_of(struct vp_buildid id)
{
	id.len = VP_BUILDID_MAX;
	return vp_buildid_hex(&id);
}

static void say_unreadable(struct vp_debug_dir *dir, const char *path, int error)
{
	if (dir->unreadable++ < MAX_WARNINGS)
		vp_warn("%s under --debug-dir cannot be read: %s", path, g_strerror(error));
	else
		vp_detail("%s cannot be read: %s", path, g_strerror(error));
}

static void add_file(struct vp_debug_dir *dir, const char *path)
{
	/* A package's links to its programs lead nowhere once it is unpacked alone. */
	if (!g_file_test(path, G_FILE_TEST_IS_REGULAR))
		return;
	VP_AUTO(vp_closep) int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0) {
		say_unreadable(dir, path, errno);
		return;
	}
	struct vp_buildid id = vp_elf_reader_build_id(fd);
	if (!id.len)
		return;
	struct vp_buildid_hex key = key_of(id);
	GPtrArray *paths = g_hash_table_lookup(dir->builds, key.text);
	if (!paths) {
		paths = g_ptr_array_new_with_free_func(g_free);
		g_hash_table_insert(dir->builds, g_strdup(key.text), paths);
	}
	g_ptr_array_add(paths, g_strdup(path));
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
	return strcmp((*a)->fts_name, (*b)->fts_name);
}

static void read_tree(struct vp_debug_dir *dir)
{
	dir->builds = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free,
					    (GDestroyNotify)g_ptr_array_unref);
	FTS *walk = fts_open((char *[]){ dir->path, NULL },
			     FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, by_name);
	if (!walk) {
		say_unreadable(dir, dir->path, errno);
		return;
	}
	uint64_t files = 0;
	for (FTSENT *entry; !vp_interrupted() && (entry = fts_read(walk));) {
		if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_NS)
			say_unreadable(dir, entry->fts_path, entry->fts_errno);
		if (entry->fts_info != FTS_F && entry->fts_info != FTS_SL)
			continue;
		add_file(dir, entry->fts_path);
		vp_progress(dir->path, "reading build-ids", ++files, 0, "files");
	}
	vp_progress_done(dir->path);
	fts_close(walk);
}

static gboolean same_file(const void *a, const void *b)
{
	return vp_same_file(a, b);
}

GPtrArray *vp_debug_dir_by_content(struct vp_debug_dir *dir, const struct vp_buildid *id)
{
	if (!dir->builds)
		read_tree(dir);
	GPtrArray *found = g_ptr_array_new_with_free_func(g_free);
	const GPtrArray *paths = g_hash_table_lookup(dir->builds, key_of(*id).text);
	g_autoptr(GPtrArray) claimed = vp_debug_dir_by_path(dir, id);
	for (guint i = 0; paths && i < paths->len; i++)
		if (!g_ptr_array_find_with_equal_func(claimed, paths->pdata[i], same_file, NULL))
			g_ptr_array_add(found, g_strdup(paths->pdata[i]));
	return found;
}
