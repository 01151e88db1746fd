#include "host/profile/tables.h"

#include "host/base/files.h"
#include "host/counters/series.h"
#include "host/profile/output.h"

#include <zlib.h>

#define MAX_TABLE_BYTES (1U << 30)

json_object *vp_vm_row(const char *name, uint32_t pid, const GArray *vcpu_tids)
{
	json_object *row = json_object_new_object(), *tids = json_object_new_array();
	vp_json_set_text(row, "vm", name);
	vp_json_set_number(row, "pid", pid);
	json_object_object_add(row, "vcpu_tids", tids);
	for (guint i = 0; i < vcpu_tids->len; i++)
		json_object_array_add(
			tids, json_object_new_uint64(g_array_index(vcpu_tids, uint32_t, i)));
	return row;
}

int vp_table_save(const char *directory, const char *name, json_object *rows, struct vp_error *err)
{
	g_autoptr(json_object) owned = rows;
	size_t len = 0;
	const char *text = json_object_to_json_string_length(
		owned, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE, &len);
	g_autofree char *table =
		g_strdup_printf("{\"version\":%d,\"id\":\"%zx-%08lx\",\"rows\":%s}",
				VP_TABLE_VERSION, len, crc32_z(0, (const Bytef *)text, len), text);
	g_autofree char *path = g_build_filename(directory, name, NULL);
	return vp_save_file(path, table, strlen(table), err);
}

/* The id stands before the rows, which can be many. */
char *vp_table_id(int fd)
{
	char start[128] = "";
	g_autoptr(GRegex) pattern =
		g_regex_new("^[^[]*\"id\" *: *\"([0-9a-f-]+)\"", G_REGEX_RAW, 0, NULL);
	g_autoptr(GMatchInfo) match = NULL;
	return pread(fd, start, sizeof(start) - 1, 0) > 0 &&
			       g_regex_match(pattern, start, 0, &match)
		       ? g_match_info_fetch(match, 1)
		       : g_strdup("");
}

int vp_table_load(const char *directory, const char *name, json_object **rows, struct vp_error *err)
{
	g_autofree char *path = g_build_filename(directory, name, NULL);
	VP_AUTO_BUFFER text = { 0 };
	int r = vp_read_file(path, MAX_TABLE_BYTES, &text);
	if (r < 0)
		return vp_error_set(err, r == -ENOTDIR ? ENOENT : -r, "cannot read %s: %s", path,
				    g_strerror(-r));
	json_tokener *parser = json_tokener_new();
	g_autoptr(json_object) table =
		json_tokener_parse_ex(parser, vp_buffer_text(&text), (int)text.len);
	size_t offset = json_tokener_get_parse_end(parser);
	json_tokener_free(parser);
	uint64_t version = vp_json_number(table, "version");
	if (version > VP_TABLE_VERSION)
		return vp_error_set(err, ENOTSUP,
				    "%s has version %" PRIu64
				    ", and this virt-perf reads version %d; upgrade it",
				    path, version, VP_TABLE_VERSION);
	json_object *found = vp_json_member(table, "rows", json_type_array);
	if (!version || !found)
		return vp_error_set(
			err, EBADMSG,
			"%s is damaged at offset %zu; copy it again, or inject the recording again",
			path, offset);
	*rows = json_object_get(found);
	return 0;
}

int vp_counters_load(const char *directory, struct vp_counters **out, struct vp_error *err)
{
	g_autoptr(json_object) rows = NULL;
	VP_TRY(vp_table_load(directory, VP_COUNTERS_TABLE, &rows, err));
	*out = vp_counters_of_rows(rows);
	return 0;
}

static char *name_beside(const char *recording)
{
	g_autofree char *path = vp_path_without_slash(recording);
	return g_strconcat(path, "." VP_COUNTERS_TABLE, NULL);
}

int vp_counters_save_beside(const char *recording, json_object *rows, struct vp_error *err)
{
	g_autofree char *path = name_beside(recording);
	return vp_table_save("", path, json_object_get(rows), err);
}

int vp_counters_load_beside(const char *recording, json_object **rows, struct vp_error *err)
{
	g_autofree char *path = name_beside(recording);
	return access(path, F_OK) == 0 ? vp_table_load("", path, rows, err) : 0;
}
