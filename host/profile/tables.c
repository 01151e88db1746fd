#include "host/profile/tables.h"

#include "host/base/files.h"

#define MAX_TABLE_BYTES (1U << 30)

int vp_table_save(const char *directory, const char *name, json_object *rows, struct vp_error *err)
{
	g_autoptr(json_object) table = json_object_new_object();
	vp_json_set_number(table, "version", VP_TABLE_VERSION);
	json_object_object_add(table, "rows", rows);
	g_autofree char *path = g_build_filename(directory, name, NULL);
	const char *text = json_object_to_json_string_ext(
		table, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE);
	return vp_save_file(path, text, strlen(text), err);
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
		return vp_error_set(err, EBADMSG,
				    "%s is damaged at offset %zu; inject the recording again", path,
				    offset);
	*rows = json_object_get(found);
	return 0;
}
