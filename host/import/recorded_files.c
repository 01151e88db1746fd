#include "host/import/recorded_files.h"

#include "host/base/string_hash.h"
#include "host/model/limits.h"

#define MAX_PATHS 8

struct recorded_entry {
	struct vp_dso *file;
	uint64_t generation;
	bool path_is_from_proc;
};

struct vp_recorded_files {
	struct vp_boot *boot;
	int root_fd;
	GPtrArray *entries;
	GHashTable *by_identity;
	GHashTable *claims; /* a path to the one file that bore it, or to NULL if several did */
	bool has_build_ids;
};

struct vp_recorded_files *vp_recorded_files_new(struct vp_boot *boot, int root_fd)
{
	struct vp_recorded_files *files = g_new0(struct vp_recorded_files, 1);
	files->boot = boot;
	files->root_fd = root_fd;
	files->entries = g_ptr_array_new_with_free_func(g_free);
	files->by_identity = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL);
	files->claims = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL);
	return files;
}

void vp_recorded_files_free(struct vp_recorded_files *files)
{
	g_ptr_array_unref(files->entries);
	g_hash_table_unref(files->by_identity);
	g_hash_table_unref(files->claims);
	g_free(files);
}

static char *key_of(const char *path, const struct vp_file_identity *identity)
{
	if (identity->id.len) {
		struct vp_buildid padded = identity->id;
		padded.len = VP_BUILDID_MAX;
		return g_strdup(vp_buildid_hex(&padded).text);
	}
	return identity->inode ? g_strdup_printf("%u:%u:%" PRIu64, identity->major, identity->minor,
						 identity->inode)
			       : g_strconcat("path ", path, NULL);
}

static struct recorded_entry *find_or_add(struct vp_recorded_files *files, enum vp_file_kind kind,
					  const char *path, const struct vp_file_identity *identity)
{
	g_autofree char *key = key_of(path, identity);
	struct recorded_entry *entry = g_hash_table_lookup(files->by_identity, key);
	/* /proc gives no generation. Two different ones mean that the inode was reused. */
	if (entry && (!entry->generation || !identity->generation ||
		      entry->generation == identity->generation)) {
		entry->generation = entry->generation ? entry->generation : identity->generation;
		return entry;
	}
	struct vp_dso *dso = vp_dsos_add(vp_boot_dsos(files->boot), kind, path, &identity->id,
					 (struct vp_dso_handle){ 0 });
	if (!dso)
		return NULL;
	entry = g_new0(struct recorded_entry, 1);
	entry->generation = identity->generation;
	entry->file = dso;
	entry->file->paths.root_fd = files->root_fd;
	entry->file->paths.list = g_ptr_array_new_with_free_func(g_free);
	g_ptr_array_add(files->entries, entry);
	g_hash_table_insert(files->by_identity, g_steal_pointer(&key), entry);
	return entry;
}

struct vp_dso *vp_recorded_files_get(struct vp_recorded_files *files,
				     const struct vp_task_event *map,
				     const struct vp_file_identity *identity, bool from_proc)
{
	static const struct vp_file_identity no_identity = { 0 };
	bool anonymous = vp_map_is_anonymous(map->name);
	g_autofree char *path = anonymous ? g_strdup_printf("/tmp/perf-%u.map", map->pid)
					  : g_strndup(map->name, vp_path_len_undeleted(map->name));
	struct recorded_entry *entry = find_or_add(files, anonymous ? VP_FILE_JIT : VP_FILE_ELF,
						   path, anonymous ? &no_identity : identity);
	if (!entry)
		return NULL;
	files->has_build_ids |= identity->id.len > 0;

	bool claimed = g_hash_table_contains(files->claims, path);
	g_hash_table_insert(files->claims, g_strdup(path),
			    !claimed || g_hash_table_lookup(files->claims, path) == entry ? entry
											  : NULL);
	GPtrArray *paths = entry->file->paths.list;
	bool deleted = !anonymous && strcmp(path, map->name) != 0;
	if (path[0] != '/' || (deleted && !identity->id.len) || files->root_fd < 0)
		return entry->file;
	if (!paths->len)
		entry->path_is_from_proc = from_proc;
	if (paths->len < MAX_PATHS &&
	    !g_ptr_array_find_with_equal_func(paths, path, g_str_equal, NULL))
		g_ptr_array_add(paths, g_steal_pointer(&path));
	return entry->file;
}

void vp_recorded_files_finish(struct vp_recorded_files *files, const struct vp_header *header)
{
	g_autoptr(GHashTable) listed =
		g_hash_table_new_full(vp_string_hash, g_str_equal, NULL, g_free);
	struct vp_cursor table = vp_header_feature(header, VP_FEATURE_BUILD_ID);
	struct vp_build_id_entry row;
	for (struct vp_record record; vp_build_id_next(&table, &row, &record);)
		g_hash_table_insert(listed, (char *)row.name, g_memdup2(&row.id, sizeof(row.id)));

	VP_EACH(struct recorded_entry, entry, files->entries) {
		struct vp_dso *file = entry->file;
		if (file->build_id.len || !file->paths.list->len)
			continue;
		/* No build-id can validate the file, so only one path is tried, and only a safe
		 * one.
		 */
		const char *path = file->paths.list->pdata[0];
		bool safe = entry->path_is_from_proc ||
			    g_hash_table_lookup(files->claims, path) == entry;
		const struct vp_buildid *id = g_hash_table_lookup(listed, path);
		file->paths.must_lack_id = files->has_build_ids;
		if (id && !files->has_build_ids)
			file->build_id = *id;
		g_ptr_array_set_size(file->paths.list, safe);
	}
}
