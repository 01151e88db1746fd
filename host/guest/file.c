#include "host/guest/file.h"

#include "common/elf_symbols.h"
#include "common/perf_map.h"
#include "host/guest/budget.h"
#include "host/guest/debuginfod.h"

#include <sys/stat.h>

struct vp_file *vp_file_new(enum vp_file_kind kind, const char *path)
{
	struct vp_file *file = g_new0(struct vp_file, 1);
	file->kind = kind;
	file->path = vp_printable(path, VP_MAX_PATH);
	file->root_fd = -1;
	return file;
}

void vp_file_free(struct vp_file *file)
{
	vp_symtab_free(file->symbols);
	vp_spool_free(file->content);
	g_clear_pointer(&file->places, g_ptr_array_unref);
	g_free(file->path);
	g_free(file);
}

static void try_place(struct vp_file *file, const char *path)
{
	struct stat st;
	VP_AUTO(vp_closep) int fd = vp_open_in_root(file->root_fd, path);
	if (fd < 0 || fstat(fd, &st) < 0 || (uint64_t)st.st_size > VP_ELF_MAX_BYTES)
		return;
	if (file->kind == VP_FILE_JIT) {
		VP_AUTO_BUFFER text = { 0 };
		if (vp_read_fd(fd, VP_SYMTAB_MAX_BYTES, &text) == 0)
			file->symbols = vp_perf_map_parse(vp_buffer_text(&text));
		return;
	}
	struct vp_buildid id = vp_buildid_from_elf(fd);
	if (file->id.len ? !vp_buildid_equal(&id, &file->id) : id.len && file->must_lack_id) {
		vp_warn("%s under --guestmount is not the file that the guest ran (its build-id "
			"differs), so it is not used",
			path);
		return;
	}
	struct vp_error err;
	struct vp_debug_search search = { path, { file->root_fd, -1 } };
	if (vp_elf_read_symbols(fd, &search, &file->symbols, &err) < 0)
		vp_detail("%s under --guestmount: %s", path, err.message);
}

void vp_file_want(struct vp_file *file)
{
	(file->twin ? file->twin : file)->wanted = true;
}

const struct vp_symtab *vp_file_symbols(struct vp_file *file)
{
	file = file->twin ? file->twin : file;
	if (file->resolved)
		return file->symbols;
	file->resolved = true;
	for (guint i = 0; file->places && i < file->places->len && !file->symbols; i++)
		try_place(file, file->places->pdata[i]);
	if (file->symbols && file->symbols->partial) {
		VP_AUTO(vp_closep) int fd = vp_debuginfod_open(&file->symbols->id);
		if (fd >= 0)
			vp_elf_add_debug_file(file->symbols, fd);
	}
	return file->symbols;
}
