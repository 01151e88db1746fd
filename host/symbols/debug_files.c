#include "host/symbols/debug_files.h"

#include "host/base/string_hash.h"
#include "host/symbols/debug_dir.h"
#include "host/symbols/debuginfod.h"
#include "host/symbols/elf_reader.h"

#include <fcntl.h>
#include <sys/stat.h>

/* Forgetting a build only means that it is sought again. */
#define MAX_REMEMBERED 4096

struct vp_debug_files {
	GPtrArray *directories;
	struct vp_debuginfod *servers; /* may be NULL */
	GHashTable *missing_programs;
};

/* The search for one build. */
struct build_search {
	const char *name;
	const struct vp_buildid *id;
	enum vp_debuginfod_kind kind;
	struct vp_symtab *table; /* to be completed, or the program's once it is found */
	bool is_found, is_done;
	char *problem;	     /* of the first file that was of no use */
	struct vp_error why; /* of the last one */
};

int vp_debug_files_open(char *const *directories, struct vp_debug_files **out, struct vp_error *err)
{
	struct vp_debug_files *files = g_new(struct vp_debug_files, 1);
	*files = (struct vp_debug_files){
		g_ptr_array_new_with_free_func((GDestroyNotify)vp_debug_dir_free),
		vp_debuginfod_new(),
		g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL),
	};
	int r = 0;
	for (; r == 0 && directories && *directories; directories++) {
		struct vp_debug_dir *dir = NULL;
		r = vp_debug_dir_open(*directories, &dir, err);
		if (r == 0)
			g_ptr_array_add(files->directories, dir);
	}
	if (r < 0 || (!files->directories->len && !files->servers))
		g_clear_pointer(&files, vp_debug_files_free);
	*out = files;
	return r;
}

void vp_debug_files_free(struct vp_debug_files *files)
{
	if (!files)
		return;
	g_ptr_array_unref(files->directories);
	vp_debuginfod_free(files->servers);
	g_hash_table_unref(files->missing_programs);
	g_free(files);
}

static const char *read_program(struct build_search *s, int fd)
{
	struct vp_buildid id = vp_elf_reader_build_id(fd);
	if (!vp_buildid_equal(&id, s->id))
		return "it is damaged, or belongs to another build";
	if (!vp_elf_reader_has_code(fd))
		return "the guest did not send this program, so a copy of it is needed too";
	return vp_elf_reader_symbols(VP_ELF_OF_GUEST, fd, -1, NULL, &s->table, &s->why) < 0
		       ? "it is damaged"
		       : NULL;
}

/* Returns NULL if the file was used, and otherwise why it cannot be. */
static const char *use_file(struct build_search *s, const char *path)
{
	VP_AUTO(vp_closep) int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	struct stat st;
	if (fd < 0 || fstat(fd, &st) < 0)
		return g_strerror(errno);
	if (!S_ISREG(st.st_mode))
		return "it is not a regular file";
	if ((uint64_t)st.st_size > VP_ELF_MAX_BYTES)
		return "it is larger than 4 GiB";
	if (s->kind == VP_DEBUGINFOD_PROGRAM)
		return read_program(s, fd);
	return vp_elf_reader_add_debug_file(VP_ELF_OF_GUEST, s->table, fd, &s->why) < 0
		       ? s->why.message
		       : NULL;
}

static void try_file(struct build_search *s, const char *path)
{
	const char *problem = use_file(s, path);
	if (problem && !s->problem)
		s->problem = g_strdup_printf("the debug file %s cannot be used: %s", path, problem);
	if (problem)
		return;
	vp_detail("%s is named from %s", s->name, path);
	s->is_found = true;
	s->is_done = s->kind == VP_DEBUGINFOD_PROGRAM || !s->table->partial;
}

/* Takes over `paths`. */
static void try_files(struct build_search *s, GPtrArray *paths)
{
	for (guint i = 0; i < paths->len && !s->is_done; i++)
		try_file(s, paths->pdata[i]);
	g_ptr_array_unref(paths);
}

/* The cheapest places come first. */
static void seek(struct vp_debug_files *files, struct build_search *s)
{
	VP_EACH(struct vp_debug_dir, dir, files->directories)
		try_files(s, vp_debug_dir_by_path(dir, s->id));
	VP_EACH(struct vp_debug_dir, dir, files->directories)
		if (!s->is_done)
			try_files(s, vp_debug_dir_by_content(dir, s->id));
	g_autofree char *fetched =
		files->servers && !s->is_done
			? vp_debuginfod_fetch(files->servers, s->kind, s->id, s->name)
			: NULL;
	if (fetched)
		try_file(s, fetched);
	if (s->problem && s->is_found)
		vp_detail("%s: %s", s->name, s->problem);
	else if (s->problem)
		vp_warn("%s gets no further names: %s", s->name, s->problem);
	g_free(s->problem);
}

bool vp_debug_files_complete(struct vp_debug_files *files, const char *name,
			     struct vp_symtab *table)
{
	struct build_search s = { name, &table->id, VP_DEBUGINFOD_DEBUG_FILE, .table = table };
	if (table->partial && table->id.len)
		seek(files, &s);
	return s.is_found;
}

struct vp_symtab *vp_debug_files_read_program(struct vp_debug_files *files, const char *name,
					      const struct vp_buildid *id)
{
	struct vp_buildid_hex hex = vp_buildid_hex(id);
	if (!id->len || g_hash_table_contains(files->missing_programs, hex.text))
		return NULL;
	struct build_search s = { name, id, .kind = VP_DEBUGINFOD_PROGRAM };
	seek(files, &s);
	if (g_hash_table_size(files->missing_programs) >= MAX_REMEMBERED)
		g_hash_table_remove_all(files->missing_programs);
	if (!s.is_found)
		g_hash_table_add(files->missing_programs, g_strdup(hex.text));
	return s.table;
}
