#include "host/base/symbol_cache.h"

#include "host/base/files.h"
#include "host/base/perf_tool.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#define FOLDER "virt-perf"
#define IDS "[0-9a-f][0-9a-f]+([0-9a-f])"
#define PROFILE_LIST "users"
#define FOR_GOOD "always\n"

struct cache_entry {
	char *path;
	uint64_t used_at;
};

/* The time of birth distinguishes a directory from an earlier one with its inode. */
static char *line_for(const char *directory)
{
	struct statx st;
	if (!directory || statx(AT_FDCWD, directory, 0, STATX_INO | STATX_BTIME, &st) < 0)
		return g_strdup(FOR_GOOD);
	return g_strdup_printf("inode %ju born %jd.%09u\n", (uintmax_t)st.stx_ino,
			       (intmax_t)st.stx_btime.tv_sec, st.stx_btime.tv_nsec);
}

static int lock(const char *root, int operation)
{
	g_autofree char *folder = g_build_filename(root, FOLDER, NULL);
	VP_AUTO(vp_closep) int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	/* A file system that has no locks must not cost a profile its symbols. */
	if (fd < 0 || (TEMP_FAILURE_RETRY(flock(fd, operation)) < 0 && operation != LOCK_SH))
		return -1;
	return vp_take_fd(&fd);
}

static int add_user(const char *entry, bool is_new, const char *directory)
{
	g_autofree char *profiles = vp_read_text(entry, PROFILE_LIST);
	if (profiles ? strstr(profiles, FOR_GOOD) != NULL : !is_new)
		return 0;
	g_autofree char *line = line_for(directory);
	if (profiles && strstr(profiles, line))
		return 0;
	g_autofree char *path = g_build_filename(entry, PROFILE_LIST, NULL);
	VP_AUTO(vp_closep) int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	return fd < 0 ? vp_negative(errno) : vp_write_all(fd, line, strlen(line));
}

int vp_symbol_cache_hold(const char *root, const char *id, const char *directory,
			 struct vp_error *err)
{
	g_autofree char *folder = g_build_filename(root, FOLDER, NULL);
	g_autofree char *entry = g_build_filename(folder, id, NULL);
	VP_AUTO(vp_closep)
	int held = g_mkdir_with_parents(folder, 0700) < 0 ? -1 : lock(root, LOCK_SH);
	int r = held < 0 ? vp_negative(errno) : add_user(entry, mkdir(entry, 0700) == 0, directory);
	return r < 0 ? vp_error_set(err, -r, "cannot create %s: %s", entry, g_strerror(-r))
		     : vp_take_fd(&held);
}

static GPtrArray *entries_in(const char *root)
{
	g_autofree char *folder = g_build_filename(root, FOLDER, NULL);
	return vp_list_matching(folder, IDS);
}

/* Returns where the cache at `root` has the entries of a profile. The caller frees the array. */
static GPtrArray *entries_of(const char *directory, const char *root)
{
	g_autofree char *copy = g_build_filename(directory, ".debug", NULL);
	GPtrArray *entries = entries_in(copy);
	for (guint i = 0; i < entries->len; i++) {
		g_autofree char *own = entries->pdata[i];
		entries->pdata[i] = g_build_filename(root, FOLDER, strrchr(own, '/'), NULL);
	}
	return entries;
}

void vp_symbol_cache_share(const char *from, const char *directory)
{
	g_autofree char *root = vp_perf_cache_dir();
	g_autoptr(GPtrArray) entries = entries_of(from, root);
	G_GNUC_UNUSED VP_AUTO(vp_closep) int held = lock(root, LOCK_SH);
	VP_EACH(const char, entry, entries)
		add_user(entry, false, directory);
}

static void delete_entry(const char *root, const char *entry)
{
	const char *id = strrchr(entry, '/') + 1;
	g_autofree char *link = g_strdup_printf("%s/.build-id/%.2s/%s", root, id, id + 2);
	g_autofree char *target = g_file_read_link(link, NULL);
	if (target && g_str_has_prefix(target, "../../" FOLDER "/"))
		unlink(link);
	vp_remove_tree(entry);
}

/* A monitor must not wait for another run's lock. The entries that it leaves are trimmed later. */
void vp_symbol_cache_release(const char *directory)
{
	g_autofree char *root = vp_perf_cache_dir();
	g_autofree char *line = line_for(directory);
	g_autoptr(GPtrArray) entries = entries_of(directory, root);
	VP_AUTO(vp_closep) int held = lock(root, LOCK_EX | LOCK_NB);
	if (held < 0 || !strcmp(line, FOR_GOOD))
		return;
	VP_EACH(const char, entry, entries) {
		g_autofree char *text = vp_read_text(entry, PROFILE_LIST);
		g_autoptr(GString) profiles = g_string_new(text);
		if (!g_string_replace(profiles, line, "", 0))
			continue;
		g_autofree char *path = g_build_filename(entry, PROFILE_LIST, NULL);
		struct vp_error ignored;
		if (profiles->len)
			vp_save_file(path, profiles->str, profiles->len, &ignored);
		else
			delete_entry(root, entry);
	}
}

static int latest_first(const void *a, const void *b)
{
	return vp_compare(((const struct cache_entry *)b)->used_at,
			  ((const struct cache_entry *)a)->used_at);
}

void vp_symbol_cache_trim(const char *root, uint64_t size)
{
	VP_AUTO(vp_closep) int held = lock(root, LOCK_EX | LOCK_NB);
	if (held < 0)
		return;
	g_autoptr(GPtrArray) paths = entries_in(root);
	g_autoptr(GArray) entries = g_array_new(FALSE, FALSE, sizeof(struct cache_entry));
	VP_EACH(char, path, paths) {
		g_autofree char *profiles = vp_read_text(path, PROFILE_LIST);
		struct stat st;
		/* Each injection writes its entries' files anew. */
		if (profiles && !strstr(profiles, FOR_GOOD) && lstat(path, &st) == 0)
			g_array_append_vals(
				entries, &(struct cache_entry){ path, (uint64_t)st.st_mtime }, 1);
	}
	g_array_sort(entries, latest_first);
	uint64_t taken = 0;
	for (guint i = 0; i < entries->len; i++) {
		const char *path = g_array_index(entries, struct cache_entry, i).path;
		taken += vp_tree_size(path);
		if (taken > size)
			delete_entry(root, path);
	}
}
