#include "host/profile/make/renamer.h"

#include "host/base/perf_tool.h"
#include "host/base/string_hash.h"
#include "host/model/limits.h"
#include "host/profile/buildid_cache.h"
#include "host/profile/make/rename_sites.h"
#include "host/symbols/elf_reader.h"
#include "host/symbols/minimal_elf.h"

#include <fcntl.h>

#define FILES_SHOWN 10
/* In an MMAP2 record: the header, pid and tid, start, length, offset and the id's length. */
#define ID_OFFSET (VP_RECORD_HEADER_SIZE + 8 + 3 * 8 + 4)

enum result {
	COMPLETE, /* no debug file could add to it */
	RENAMED,
	NOT_FOUND,
	TOO_OLD, /* its symbol file does not record its build */
	LOST,	 /* its symbol file is missing or damaged */
	RESULTS,
};

struct renamed_file {
	char *name;
	enum result result;
	struct vp_buildid build_id, new_id;
	size_t names_before, names_after;
};

struct vp_renamer {
	const struct vp_reader_info *input;
	const struct vp_output *output;
	struct vp_debug_files *debug_files;
	struct vp_scratch scratch;
	struct vp_buildid_cache *cache;
	char *roots[2]; /* the profile's own cache, which may be NULL, and perf's */
	GHashTable *by_old_id;
	GPtrArray *files;
	struct vp_site_renamer *sites; /* NULL until a file has new names */
};

static void free_file(void *file)
{
	g_free(((struct renamed_file *)file)->name);
	g_free(file);
}

struct vp_renamer *vp_renamer_new(const struct vp_reader_info *input,
				  const struct vp_output *output,
				  struct vp_debug_files *debug_files)
{
	const char *directory = input->directory;
	struct vp_renamer *r = g_new(struct vp_renamer, 1);
	*r = (struct vp_renamer){
		.input = input,
		.output = output,
		.debug_files = debug_files,
		.scratch.fd = -1,
		.cache = vp_buildid_cache_new(output),
		.roots = { directory ? g_build_filename(directory, ".debug", NULL) : NULL },
		.by_old_id = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL),
		.files = g_ptr_array_new_with_free_func(free_file),
	};
	return r;
}

void vp_renamer_free(struct vp_renamer *r)
{
	if (!r)
		return;
	vp_buildid_cache_free(r->cache);
	g_free(r->roots[0]);
	g_free(r->roots[1]);
	g_hash_table_unref(r->by_old_id);
	g_ptr_array_unref(r->files);
	vp_site_renamer_free(r->sites);
	vp_scratch_clear(&r->scratch);
	g_free(r);
}

static size_t count_real_names(const struct vp_symtab *table)
{
	size_t count = 0;
	for (size_t i = 0; i < vp_symtab_count(table); i++)
		count += !vp_symtab_at(table, i)->generated;
	return count;
}

/* Returns the table of a symbol file, or NULL with the reason in `file`. `*program` becomes the
 * program's own bytes, if they were fetched. */
static struct vp_symtab *read_entry(struct vp_renamer *r, const struct vp_buildid *id,
				    struct renamed_file *file, int *program)
{
	if (!r->roots[1])
		r->roots[1] = vp_perf_cache_dir();
	file->result = LOST;
	for (size_t i = 0; i < VP_COUNT(r->roots); i++) {
		vp_closep(program);
		VP_AUTO(vp_closep)
		int fd = r->roots[i] ? vp_buildid_cache_open(r->roots[i], id, program) : -1;
		bool has_build = false;
		struct vp_symtab *table = fd < 0 ? NULL : vp_elf_reader_symbol_file(fd, &has_build);
		if (!table)
			continue;
		if (!has_build && *program >= 0) {
			table->id = vp_elf_reader_build_id(*program);
			table->partial = true;
		} else if (!has_build) {
			file->result = TOO_OLD;
			g_clear_pointer(&table, vp_symtab_free);
		}
		return table;
	}
	return NULL;
}

static int spool_program(int fd, const char *name, struct vp_spool *content, struct vp_error *err)
{
	uint8_t block[1 << 16];
	for (ssize_t n; (n = read(fd, block, sizeof(block)));) {
		if (n < 0)
			return vp_error_errno(err, "cannot read the profile's copy of %s", name);
		vp_spool_append(content, 0, block, (size_t)n);
	}
	return 0;
}

/* Takes over the table. */
static int save_entry(struct vp_renamer *r, struct vp_symtab *table, int program,
		      struct renamed_file *file, struct vp_error *err)
{
	struct vp_dso dso = { .symbols = vp_symbols_new(table),
			      .content = program < 0 ? NULL : vp_spool_new(&r->scratch) };
	int result = program < 0 ? 0 : spool_program(program, file->name, dso.content, err);
	if (result == 0)
		result = vp_buildid_cache_add_dso(r->cache, &dso, &file->new_id, err);
	if (result == 0 && r->scratch.status < 0) {
		*err = r->scratch.error;
		result = r->scratch.status;
	}
	vp_symbols_unref(dso.symbols);
	vp_spool_free(dso.content);
	return result;
}

static int rename_file(struct vp_renamer *r, const struct vp_buildid *old_id,
		       struct renamed_file *file, struct vp_error *err)
{
	struct vp_debug_files *debug_files = r->debug_files;
	VP_AUTO(vp_closep) int program = -1;
	VP_AUTO(vp_symtab_freep) struct vp_symtab *table = read_entry(r, old_id, file, &program);
	if (!table)
		return 0;
	file->build_id = table->id;
	file->result = table->partial && table->id.len ? NOT_FOUND : COMPLETE;
	file->names_before = count_real_names(table);
	bool is_better = false;
	if (!table->segment_count) {
		vp_symtab_free(table);
		table = vp_debug_files_read_program(debug_files, file->name, &file->build_id);
		is_better = table;
	}
	if (!table || !(vp_debug_files_complete(debug_files, file->name, table) || is_better))
		return 0;
	file->names_after = count_real_names(table);
	const struct vp_output *output = r->output;
	if (!r->sites)
		VP_TRY(vp_site_renamer_open(output->layout == VP_LAYOUT_DIRECTORY ? output->staging
										  : NULL,
					    &r->sites, err));
	vp_site_renamer_add(r->sites, table);
	VP_TRY(save_entry(r, g_steal_pointer(&table), program, file, err));
	if (vp_buildid_equal(&file->new_id, old_id))
		return 0;
	file->result = RENAMED;
	vp_buildid_cache_drop_copy(r->cache, old_id);
	return 0;
}

int vp_renamer_patch(const struct vp_record *map, void *renamer, struct vp_error *err)
{
	struct vp_renamer *r = renamer;
	struct vp_cursor c = vp_cursor_over(map->data, map->size);
	vp_cursor_bytes(&c, ID_OFFSET);
	struct vp_buildid id = vp_buildid_of(vp_cursor_bytes(&c, VP_BUILDID_MAX), VP_BUILDID_MAX);
	vp_cursor_le64(&c); /* protection and flags */
	const char *name = vp_cursor_string(&c);
	if (map->type != PERF_RECORD_MMAP2 || c.overrun ||
	    vp_record_cpumode(map) != PERF_RECORD_MISC_GUEST_USER ||
	    !(map->misc & PERF_RECORD_MISC_MMAP_BUILD_ID) || vp_buildid_cache_is_nothing(&id))
		return 0;

	struct vp_buildid_hex hex = vp_buildid_hex(&id);
	struct renamed_file *file = g_hash_table_lookup(r->by_old_id, hex.text);
	if (!file) {
		file = g_new0(struct renamed_file, 1);
		file->name = vp_printable(name, VP_MAX_PATH);
		g_ptr_array_add(r->files, file);
		g_hash_table_insert(r->by_old_id, g_strdup(hex.text), file);
		VP_TRY(rename_file(r, &id, file, err));
	}
	/* A batch lies in the reader's own buffer, and is read once. */
	if (file->result == RENAMED)
		memcpy((uint8_t *)map->data + ID_OFFSET, file->new_id.bytes, VP_BUILDID_MAX);
	return 0;
}

static void say_file(const struct renamed_file *file, size_t rank)
{
	enum vp_diagnostic_kind kind =
		rank < FILES_SHOWN ? VP_DIAGNOSTIC_NOTE : VP_DIAGNOSTIC_DETAIL;
	if (file->result == RENAMED)
		vp_diagnose(kind, NULL, "  %s: %zu names, where it had %zu", file->name,
			    file->names_after, file->names_before);
	else
		vp_diagnose(kind, NULL, "  %s, build-id %s", file->name,
			    vp_buildid_hex(&file->build_id).text);
}

static void say_files(const struct vp_renamer *r, enum result result, const char *heading)
{
	size_t count = 0;
	VP_EACH(const struct renamed_file, file, r->files) {
		if (file->result != result)
			continue;
		if (!count)
			vp_note("%s", heading);
		say_file(file, count++);
	}
	if (count > FILES_SHOWN)
		vp_note("  %zu in all; -v lists them", count);
}

int vp_renamer_finish(const struct vp_renamer *r, bool must_work, struct vp_error *err)
{
	unsigned counts[RESULTS] = { 0 };
	const char *example[RESULTS] = { 0 };
	VP_EACH(const struct renamed_file, file, r->files)
		if (!counts[file->result]++)
			example[file->result] = file->name;
	say_files(r, RENAMED, "named again:");
	say_files(r, NOT_FOUND, "stripped, and no debug file was found:");

	if (r->sites)
		VP_TRY(vp_site_renamer_save(r->sites, err));

	int result = 0;
	if (counts[TOO_OLD])
		result = vp_error_set(
			err, ENOTSUP,
			"%s is from virt-perf 0.1.0, which kept no build-ids, so files "
			"such as %s cannot be named again; inject the raw recording "
			"and its capture, or record again",
			r->input->name, example[TOO_OLD]);
	else if (counts[LOST])
		result =
			vp_error_set(err, ENOENT,
				     "the symbols of files such as %s are neither in %s nor in %s, "
				     "so they cannot be named again; run this as the user who made "
				     "the profile, on that machine",
				     example[LOST], r->input->name, r->roots[1]);
	if (result < 0 && must_work && !counts[RENAMED])
		return result;
	if (result < 0)
		vp_warn("%s", err->message);
	return (int)counts[RENAMED];
}
