#include "host/recorder/retention.h"

#include "host/base/files.h"
#include "host/base/symbol_cache.h"
#include "host/profile/output.h"
#include "host/profile/tables.h"
#include "host/recorder/ring.h"

#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define PROFILES "perf-+([0-9])-+([0-9])Z.data"
#define ASIDE "unsaved"
/* The reserve takes what is written between two checks of the disk. */
#define RESERVE (64U << 20)
#define RESERVES_A_DISK 8
#define RESERVE_OF_INODES 256
/* The disk holds the ring, a scratch copy of it, the profile that is being made, and the last one.
 */
#define RINGS_A_DISK 4
#define FOR_ROOM "to make room on its disk"

struct kept {
	char *path;
	uint64_t serial;
	bool is_ring;
};

static bool exists(const char *path)
{
	struct stat st;
	return lstat(path, &st) == 0;
}

static bool is_directory(const char *path)
{
	struct stat st;
	return lstat(path, &st) == 0 && S_ISDIR(st.st_mode);
}

/* A name comes again within a second, or after the clock was set back. */
char *vp_retention_new_path(const char *directory)
{
	for (gint64 second = g_get_real_time() / G_USEC_PER_SEC;; second++) {
		g_autoptr(GDateTime) time = g_date_time_new_from_unix_utc(second);
		g_autofree char *name = g_date_time_format(time, "perf-%Y%m%d-%H%M%SZ.data");
		g_autofree char *path = g_build_filename(directory, name, NULL);
		if (!exists(path))
			return g_steal_pointer(&path);
	}
}

/* A profile without a serial number gets 0, and is ordered by its name. */
static uint64_t serial_in(const char *directory)
{
	g_autoptr(json_object) rows = NULL;
	struct vp_error none;
	if (vp_table_load(directory, VP_TRIGGER_TABLE, &rows, &none) < 0)
		return 0;
	return vp_json_number(json_object_array_get_idx(rows, 0), "serial");
}

static int oldest_first(const void *first, const void *second)
{
	const struct kept *a = first, *b = second;
	if (a->serial != b->serial)
		return vp_compare(a->serial, b->serial);
	/* NAME.old comes before NAME. */
	size_t a_len = strlen(a->path), b_len = strlen(b->path);
	int order = strncmp(a->path, b->path, MIN(a_len, b_len));
	return order ? order : vp_compare(b_len, a_len);
}

static void clear_kept(void *kept)
{
	g_free(((struct kept *)kept)->path);
}

static GArray *list_kept(const char *directory)
{
	GArray *all = g_array_new(FALSE, FALSE, sizeof(struct kept));
	g_array_set_clear_func(all, clear_kept);
	g_autoptr(GPtrArray) profiles = vp_list_matching(directory, PROFILES "?(.old)");
	VP_EACH(const char, path, profiles)
		if (vp_is_profile_directory(path))
			g_array_append_vals(
				all, &(struct kept){ g_strdup(path), serial_in(path), false }, 1);
	g_autoptr(GPtrArray) asides = vp_list_matching(directory, ASIDE "?(-+([0-9]))");
	VP_EACH(const char, path, asides) {
		g_autofree char *ring = g_build_filename(path, VP_RING, NULL);
		if (is_directory(path) && vp_ring_state_at(ring) == VP_RING_LEFT &&
		    vp_ring_has_begun(ring))
			g_array_append_vals(
				all, &(struct kept){ g_strdup(path), serial_in(ring), true }, 1);
	}
	g_array_sort(all, oldest_first);
	return all;
}

uint64_t vp_retention_next_serial(const char *directory)
{
	g_autoptr(GArray) all = list_kept(directory);
	return all->len ? g_array_index(all, struct kept, all->len - 1).serial + 1 : 1;
}

int vp_retention_put_aside(const char *directory, char **aside, struct vp_error *err)
{
	g_autofree char *ring = g_build_filename(directory, VP_RING, NULL);
	g_autofree char *path = g_build_filename(directory, ASIDE, NULL);
	for (unsigned number = 2; exists(path); number++) {
		g_free(path);
		path = g_strdup_printf("%s/" ASIDE "-%u", directory, number);
	}
	g_autofree char *moved = g_build_filename(path, VP_RING, NULL);
	if (mkdir(path, 0700) < 0)
		return vp_error_errno(err, "cannot create %s", path);
	if (rename(ring, moved) < 0) {
		int r = vp_error_errno(err, "cannot move %s to %s", ring, moved);
		rmdir(path);
		return r;
	}
	*aside = g_steal_pointer(&path);
	return 0;
}

/* An unfinished profile may have no header yet, so only the names of its files identify it. */
static bool is_unfinished_profile(const char *path)
{
	g_autoptr(GPtrArray) entries = vp_list_matching(path, "!(data|*" VP_UNFINISHED ")");
	VP_EACH(const char, entry, entries)
		if (!vp_is_sidecar(strrchr(entry, '/') + 1))
			return false;
	g_autofree char *data = g_build_filename(path, "data", NULL);
	return is_directory(path) && !is_directory(data);
}

static void remove_unfinished(const char *directory, const char *pattern)
{
	g_autoptr(GPtrArray) paths = vp_list_matching(directory, pattern);
	VP_EACH(const char, path, paths) {
		if (!is_unfinished_profile(path))
			continue;
		vp_symbol_cache_release(path);
		vp_remove_tree(path);
	}
}

void vp_retention_remove_unfinished(const char *path)
{
	g_autofree char *directory = g_path_get_dirname(path), *name = g_path_get_basename(path);
	g_autofree char *pattern = g_strconcat(name, VP_UNFINISHED, NULL);
	remove_unfinished(directory, pattern);
}

void vp_retention_sweep(const char *directory)
{
	remove_unfinished(directory, PROFILES VP_UNFINISHED);
}

static bool is_newest_of_its_kind(const GArray *all, guint index)
{
	for (guint i = index + 1; i < all->len; i++)
		if (g_array_index(all, struct kept, i).is_ring ==
		    g_array_index(all, struct kept, index).is_ring)
			return false;
	return true;
}

/* Deletes from the oldest on until `bytes` are freed, and returns how many were. */
static uint64_t free_up(const GArray *all, uint64_t bytes, const char *why)
{
	uint64_t freed = 0;
	for (guint i = 0; i < all->len && freed < bytes; i++) {
		const struct kept *kept = &g_array_index(all, struct kept, i);
		if (is_newest_of_its_kind(all, i))
			continue;
		uint64_t size = vp_tree_size(kept->path);
		if (kept->is_ring) {
			g_autofree char *ring = g_build_filename(kept->path, VP_RING, NULL);
			vp_ring_remove(ring);
			rmdir(kept->path);
		} else {
			vp_remove_profile(kept->path);
		}
		size = vp_sub_sat(size, vp_tree_size(kept->path));
		if (size)
			vp_note("deleted %s, %s", kept->path, why);
		freed += size;
	}
	return freed;
}

void vp_retention_prune(const char *directory, uint64_t size)
{
	g_autoptr(GArray) all = list_kept(directory);
	uint64_t taken = 0;
	for (guint i = 0; i < all->len; i++)
		taken += vp_tree_size(g_array_index(all, struct kept, i).path);
	free_up(all, vp_sub_sat(taken, size), "to stay within --profiles-size");
}

bool vp_retention_delete_oldest(const char *directory)
{
	g_autoptr(GArray) all = list_kept(directory);
	return free_up(all, 1, FOR_ROOM) > 0;
}

static bool holds_scratch_files(const char *directory)
{
	struct stat own, scratch;
	return stat(directory, &own) == 0 && stat(vp_scratch_directory(), &scratch) == 0 &&
	       own.st_dev == scratch.st_dev;
}

/* The blocks that are reserved for root count as taken, since a VM's disk cannot grow into them. */
bool vp_retention_make_room(const char *directory, uint64_t ring_bytes)
{
	struct statvfs disk;
	if (statvfs(directory, &disk) < 0)
		return false;
	uint64_t room = (uint64_t)disk.f_bavail * disk.f_frsize;
	uint64_t reserve = MIN(RESERVE, (uint64_t)disk.f_blocks * disk.f_frsize / RESERVES_A_DISK);
	uint64_t wanted = reserve + ring_bytes * (holds_scratch_files(directory) ? 2 : 1);
	uint64_t lacking = disk.f_blocks ? vp_sub_sat(wanted, room) : 0;
	if (!lacking && disk.f_favail >= MIN(RESERVE_OF_INODES, disk.f_files / RESERVES_A_DISK))
		return true;
	g_autoptr(GArray) all = list_kept(directory);
	return room + free_up(all, MAX(lacking, 1), FOR_ROOM) >= reserve;
}

uint64_t vp_retention_largest_ring(const char *directory)
{
	struct statvfs disk;
	return statvfs(directory, &disk) == 0 && disk.f_blocks
		       ? (uint64_t)disk.f_blocks * disk.f_frsize / RINGS_A_DISK
		       : UINT64_MAX;
}
