#include "host/symbols/loader.h"

#include "common/perf_map.h"
#include "host/symbols/elf_reader.h"

#include <sys/stat.h>

static struct vp_symtab *read_in_tree(const struct vp_dso *dso, const char *path)
{
	struct stat st;
	VP_AUTO(vp_closep) int fd = vp_open_in_root(dso->paths.root_fd, path);
	if (fd < 0 || fstat(fd, &st) < 0 || (uint64_t)st.st_size > VP_ELF_MAX_BYTES)
		return NULL;
	if (dso->kind == VP_FILE_JIT) {
		VP_AUTO_BUFFER text = { 0 };
		return vp_read_fd(fd, VP_SYMTAB_MAX_BYTES, &text) == 0
			       ? vp_perf_map_parse(vp_buffer_text(&text))
			       : NULL;
	}
	struct vp_buildid id = vp_elf_reader_build_id(fd);
	if (dso->build_id.len ? !vp_buildid_equal(&id, &dso->build_id)
			      : id.len && dso->paths.must_lack_id) {
		vp_warn("%s under --guestmount is not the file that the guest ran (its build-id "
			"differs), so it is not used",
			path);
		return NULL;
	}
	struct vp_symtab *table = NULL;
	struct vp_error err;
	if (vp_elf_reader_symbols(VP_ELF_OF_GUEST, fd, dso->paths.root_fd, path, &table, &err) < 0)
		vp_detail("%s under --guestmount: %s", path, err.message);
	else if (table->truncated)
		vp_warn("the symbols of %s were cut at a limit, so some of its code stays unnamed",
			path);
	return table;
}

static void add_debug_file(struct vp_debug_files *debug_files, const struct vp_dso *dso,
			   struct vp_symbols *symbols)
{
	struct vp_symtab *table = symbols->table;
	symbols->debug_file_was_sought = true;
	if (debug_files)
		vp_debug_files_complete(debug_files, dso->path, table);
	if (table->debug_problem)
		vp_warn("%s keeps only its own symbols: %s", dso->path, table->debug_problem);
	g_clear_pointer(&table->debug_problem, free);
}

static void set_table(const struct vp_boot *boot, struct vp_dso *dso, struct vp_symtab *table)
{
	if (table)
		vp_dsos_set_symbols(vp_boot_dsos(boot), dso, vp_symbols_new(table));
}

void vp_load_symbols(void *debug_files, const struct vp_boot *boot, struct vp_dso *dso)
{
	g_autoptr(GPtrArray) paths = g_steal_pointer(&dso->paths.list);
	for (guint i = 0; paths && i < paths->len && !dso->symbols; i++)
		set_table(boot, dso, read_in_tree(dso, paths->pdata[i]));
	/* An agent that can still send the file may have a debug file for it too. */
	if (debug_files && !vp_dso_provider(dso)->symbols && !vp_dso_to_fetch(dso))
		set_table(boot, dso,
			  vp_debug_files_read_program(debug_files, dso->path, &dso->build_id));
	struct vp_symbols *symbols = vp_dso_provider(dso)->symbols;
	if (symbols && !symbols->debug_file_was_sought)
		add_debug_file(debug_files, dso, symbols);
}
