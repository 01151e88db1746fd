/* sites.bin holds struct vp_site_change as a little-endian host has it in memory. */
#include "host/profile/sites.h"

#include "host/base/files.h"
#include "host/profile/output.h"
#include "host/profile/tables.h"

#include <fcntl.h>

#define CHANGES_A_READ 2048

struct site_saving {
	struct vp_sites *sites;
	struct vp_sites_iter iter;
};

static bool next_piece(void *context, size_t index, struct vp_cursor *piece)
{
	(void)index;
	struct site_saving *saving = context;
	return vp_sites_next_changes(saving->sites, &saving->iter, piece);
}

int vp_sites_save(struct vp_sites *sites, const char *directory, struct vp_error *err)
{
	struct vp_cursor first;
	if (!vp_sites_next_changes(sites, &(struct vp_sites_iter){ 0 }, &first))
		return 0;
	json_object *rows = json_object_new_array();
	VP_EACH(const struct vp_site, site, vp_sites_all(sites)) {
		json_object *row = json_object_new_object();
		vp_json_set_text(row, "process", site->process);
		vp_json_set_text(row, "function", site->function);
		vp_json_set_text(row, "reason", site->reason);
		vp_json_set_text(row, "mode", site->in_kernel ? "kernel" : "user");
		if (site->build_id) {
			vp_json_set_text(row, "build_id", site->build_id);
			vp_json_set_number(row, "size", site->size);
		}
		json_object_array_add(rows, row);
	}
	VP_TRY(vp_table_save(directory, VP_SITES_TABLE, rows, err));
	g_autofree char *path = g_build_filename(directory, VP_SITE_CHANGES, NULL);
	VP_TRY(vp_save_pieces(path, next_piece, &(struct site_saving){ .sites = sites }, err));
	return vp_sites_check(sites, err);
}

static int load_changes(struct vp_sites *sites, const char *directory, struct vp_error *err)
{
	g_autofree char *path = g_build_filename(directory, VP_SITE_CHANGES, NULL);
	VP_AUTO(vp_closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	struct vp_site_change changes[CHANGES_A_READ];
	guint site_count = vp_sites_all(sites)->len;
	ssize_t size = -1;
	while (fd >= 0 && (size = read(fd, changes, sizeof(changes))) > 0)
		for (size_t i = 0; i * sizeof(*changes) < (size_t)size; i++) {
			if ((size_t)size % sizeof(*changes) || changes[i].site >= site_count)
				return vp_error_set(err, EBADMSG,
						    "%s is damaged; inject the recording again",
						    path);
			vp_sites_append_change(sites, changes[i]);
		}
	if (size < 0 && errno != ENOENT)
		return vp_error_errno(err, "cannot read %s", path);
	return size < 0 ? -ENOENT : vp_sites_check(sites, err);
}

static int load(struct vp_sites *sites, const char *directory, struct vp_error *err)
{
	g_autoptr(json_object) rows = NULL;
	VP_TRY(vp_table_load(directory, VP_SITES_TABLE, &rows, err));
	for (size_t i = 1; i < vp_json_length(rows); i++) {
		json_object *row = json_object_array_get_idx(rows, i);
		vp_sites_append(
			sites, &(struct vp_site){
				       .process = vp_json_text(row, "process"),
				       .function = vp_json_text(row, "function"),
				       .reason = vp_json_text(row, "reason"),
				       .in_kernel = !g_strcmp0(vp_json_text(row, "mode"), "kernel"),
				       .build_id = vp_json_text(row, "build_id"),
				       .size = (uint32_t)vp_json_number(row, "size") });
	}
	return load_changes(sites, directory, err);
}

int vp_sites_load(const char *directory, struct vp_sites **out, struct vp_error *err)
{
	VP_AUTO(vp_sites_freep) struct vp_sites *sites = vp_sites_new();
	int r = directory ? load(sites, directory, err) : -ENOENT;
	if (r == 0)
		*out = g_steal_pointer(&sites);
	return r == -ENOENT ? 0 : r;
}
