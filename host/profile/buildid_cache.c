#include "host/profile/buildid_cache.h"

#include "host/base/files.h"
#include "host/base/perf_tool.h"
#include "host/base/string_hash.h"
#include "host/base/symbol_cache.h"
#include "host/profile/module_imports.h"
#include "host/symbols/minimal_elf.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

/* A symbol table that is forgotten is only written again. */
#define MAX_REMEMBERED 4096
#define NOTHING "virt-perf:no-symbols"

struct file_id {
	uint64_t symbols;
	struct vp_buildid id;
};

struct vp_buildid_cache {
	const struct vp_output *output;
	char *folder; /* of perf's own cache; NULL until it is needed, empty once it has failed */
	GHashTable *file_ids, *written;
};

struct symbol_file {
	struct vp_buffer elf;
	const struct vp_spool *content; /* may be NULL */
	struct vp_spool_reader reader;
	struct vp_buildid id;
	bool is_kernel;
};

static void clear_entry(struct symbol_file *entry)
{
	vp_buffer_clear(&entry->elf);
	vp_spool_reader_clear(&entry->reader);
}

struct vp_buildid_cache *vp_buildid_cache_new(const struct vp_output *output)
{
	struct vp_buildid_cache *cache = g_new0(struct vp_buildid_cache, 1);
	cache->output = output;
	cache->file_ids = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	cache->written = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL);
	return cache;
}

void vp_buildid_cache_free(struct vp_buildid_cache *cache)
{
	if (cache->folder && cache->folder[0])
		vp_symbol_cache_trim(cache->folder, VP_SYMBOL_CACHE_SIZE);
	g_hash_table_unref(cache->file_ids);
	g_hash_table_unref(cache->written);
	g_free(cache->folder);
	g_free(cache);
}

static bool content_at(void *entry, size_t index, struct vp_cursor *piece)
{
	struct symbol_file *e = entry;
	if (!e->content || index >= vp_spool_end(e->content))
		return false;
	*piece = vp_spool_read(e->content, index, &e->reader);
	return true;
}

static void build(struct symbol_file *entry, const struct vp_symtab *symbols, uint64_t base,
		  const struct vp_minimal_elf_code *code)
{
	size_t id_offset = vp_minimal_elf_with_code(symbols, base, code, &entry->elf);
	g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);
	g_checksum_update(sum, entry->elf.data, (gssize)entry->elf.len);
	struct vp_cursor piece;
	for (size_t i = 0; content_at(entry, i, &piece); i++)
		g_checksum_update(sum, piece.at, (gssize)piece.left);
	uint8_t digest[32];
	gsize len = sizeof(digest);
	g_checksum_get_digest(sum, digest, &len);
	entry->id = vp_buildid_of(digest, VP_BUILDID_MAX);
	memcpy(entry->elf.data + id_offset, digest, VP_BUILDID_MAX);
}

static int save_in(const char *root, struct symbol_file *entry, struct vp_error *err)
{
	struct vp_buildid_hex hex = vp_buildid_hex(&entry->id);
	/* perf takes symbols from "debug" when the id of "elf" differs, and still annotates "elf".
	 */
	g_autofree char *elf = g_strdup_printf("%s/virt-perf/%s/elf", root, hex.text);
	g_autofree char *debug = g_strdup_printf("%s/virt-perf/%s/debug", root, hex.text);
	VP_TRY(vp_save_file(entry->content ? debug : elf, entry->elf.data, entry->elf.len, err));
	if (entry->content)
		VP_TRY(vp_save_pieces(elf, content_at, entry, err));

	/* For kernel code that has no path, perf 6.1 opens the entry under this name. */
	g_autofree char *alias = g_strdup_printf("%s/virt-perf/%s/kallsyms", root, hex.text);
	if (entry->is_kernel && symlink("elf", alias) < 0 && errno != EEXIST)
		return vp_error_errno(err, "cannot create %s", alias);

	/* If this is no link, `perf annotate` opens the guest's path on the host. */
	g_autofree char *folder = g_strdup_printf("%s/.build-id/%.2s", root, hex.text);
	g_autofree char *link = g_build_filename(folder, hex.text + 2, NULL);
	g_autofree char *target = g_strconcat("../../virt-perf/", hex.text, NULL);
	if (g_mkdir_with_parents(folder, 0700) < 0 ||
	    (symlink(target, link) < 0 && errno != EEXIST))
		return vp_error_errno(err, "cannot create %s", link);
	return 0;
}

static int save_for_perf(const struct vp_buildid_cache *cache, struct symbol_file *entry,
			 struct vp_error *err)
{
	const struct vp_output *output = cache->output;
	VP_AUTO(vp_closep)
	int held = vp_symbol_cache_hold(
		cache->folder, vp_buildid_hex(&entry->id).text,
		output->layout == VP_LAYOUT_DIRECTORY ? output->staging : NULL, err);
	return held < 0 ? held : save_in(cache->folder, entry, err);
}

static int save(struct vp_buildid_cache *cache, struct symbol_file *entry, struct vp_error *err)
{
	if (!g_hash_table_add(cache->written, g_strdup(vp_buildid_hex(&entry->id).text)))
		return 0;
	bool has_copy = cache->output->layout == VP_LAYOUT_DIRECTORY;
	if (has_copy) {
		g_autofree char *copy = g_build_filename(cache->output->staging, ".debug", NULL);
		VP_TRY(save_in(copy, entry, err));
	}
	if (!cache->folder)
		cache->folder = vp_perf_cache_dir();
	struct vp_error why;
	if (cache->folder[0] && save_for_perf(cache, entry, &why) < 0) {
		if (has_copy)
			vp_warn("%s. For all names, run: perf --buildid-dir %s/.debug report",
				why.message, cache->output->path);
		else
			vp_warn("%s, so guest programs stay unnamed; write a directory, which "
				"needs no cache",
				why.message);
		cache->folder[0] = '\0';
	}
	return 0;
}

bool vp_buildid_cache_is_nothing(const struct vp_buildid *id)
{
	return !memcmp(id->bytes, NOTHING, VP_BUILDID_MAX);
}

static int open_in_entry(int root, const struct vp_buildid *id, const char *name)
{
	g_autofree char *path = g_build_filename("virt-perf", vp_buildid_hex(id).text, name, NULL);
	int fd = vp_open_in_root(root, path);
	return MAX(fd, -1);
}

int vp_buildid_cache_open(const char *root, const struct vp_buildid *id, int *program)
{
	VP_AUTO(vp_closep) int root_fd = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	int debug = open_in_entry(root_fd, id, "debug"), elf = open_in_entry(root_fd, id, "elf");
	*program = debug < 0 ? -1 : elf;
	return debug < 0 ? elf : debug;
}

/* A link that was copied with a profile can lead anywhere, even into perf's own cache. */
static void remove_within(const char *root, const char *path)
{
	g_autofree char *real_root = realpath(root, NULL);
	g_autofree char *whole = g_build_filename(real_root ? real_root : root, path, NULL);
	g_autofree char *parent = g_path_get_dirname(whole);
	g_autofree char *real_parent = realpath(parent, NULL);
	if (!g_strcmp0(parent, real_parent))
		vp_remove_tree(whole);
}

void vp_buildid_cache_drop_copy(struct vp_buildid_cache *cache, const struct vp_buildid *id)
{
	if (cache->output->layout != VP_LAYOUT_DIRECTORY)
		return;
	struct vp_buildid_hex hex = vp_buildid_hex(id);
	g_autofree char *entry = g_strconcat(".debug/virt-perf/", hex.text, NULL);
	g_autofree char *link = g_strdup_printf(".debug/.build-id/%.2s/%s", hex.text, hex.text + 2);
	remove_within(cache->output->staging, entry);
	remove_within(cache->output->staging, link);
}

/* An empty table keeps the file's build-id, by which it can be named later. */
static int add_without_symbols(struct vp_buildid_cache *cache, const struct vp_dso *dso,
			       struct vp_buildid *id, struct vp_error *err)
{
	*id = vp_buildid_of((const uint8_t *)NOTHING, VP_BUILDID_MAX);
	if (!dso || !dso->build_id.len)
		return 0;
	VP_AUTO(clear_entry) struct symbol_file entry = { 0 };
	build(&entry, &(struct vp_symtab){ .id = dso->build_id, .partial = true }, 0, NULL);
	*id = entry.id;
	return save(cache, &entry, err);
}

int vp_buildid_cache_add_dso(struct vp_buildid_cache *cache, const struct vp_dso *dso,
			     struct vp_buildid *id, struct vp_error *err)
{
	if (g_hash_table_size(cache->file_ids) >= MAX_REMEMBERED ||
	    g_hash_table_size(cache->written) >= MAX_REMEMBERED) {
		g_hash_table_remove_all(cache->file_ids);
		g_hash_table_remove_all(cache->written);
	}
	const struct vp_symbols *symbols = dso ? dso->symbols : NULL;
	if (!symbols)
		return add_without_symbols(cache, dso, id, err);
	const struct file_id *known = g_hash_table_lookup(cache->file_ids, &symbols->id);
	if (known) {
		*id = known->id;
		return 0;
	}
	VP_AUTO(clear_entry) struct symbol_file entry = { .content = dso->content };
	build(&entry, symbols->table, 0, NULL);
	const struct file_id made = { symbols->id, entry.id };
	g_hash_table_add(cache->file_ids, g_memdup2(&made, sizeof(made)));
	*id = entry.id;
	return save(cache, &entry, err);
}

/* A module is at offset 0, so that it agrees with the symbols that perf adds to it from kallsyms.
 */
static void build_region(struct symbol_file *entry, const struct vp_kernel *kernel,
			 const struct vp_region *region)
{
	struct vp_symtab view = *region->symbols;
	view.segments[0] =
		(struct vp_segment){ region->start - region->bias, 0, region->end - region->start };
	view.segment_count = 1;
	entry->is_kernel = true;
	bool is_module = region->kind == VP_REGION_MODULE;
	VP_AUTO_BUFFER bytes = { 0 };
	VP_AUTO(vp_symtab_freep) struct vp_symtab *imports = NULL;
	struct vp_minimal_elf_code code = { 0 };
	if (region->text) {
		vp_kernel_text_read(region->text, &bytes);
		code.runs = vp_kernel_text_runs(region->text);
		code.bytes = vp_buffer_cursor(&bytes);
		imports = is_module ? vp_module_imports(kernel, region, code.bytes) : NULL;
		code.imports = imports;
	}
	build(entry, &view, (is_module ? region->start : 0) - region->bias,
	      region->text ? &code : NULL);
}

struct vp_buildid vp_buildid_cache_region_id(const struct vp_kernel *kernel,
					     const struct vp_region *region)
{
	VP_AUTO(clear_entry) struct symbol_file entry = { 0 };
	build_region(&entry, kernel, region);
	return entry.id;
}

int vp_buildid_cache_add_region(struct vp_buildid_cache *cache, const struct vp_kernel *kernel,
				const struct vp_region *region, struct vp_buildid *id,
				struct vp_error *err)
{
	VP_AUTO(clear_entry) struct symbol_file entry = { 0 };
	build_region(&entry, kernel, region);
	*id = entry.id;
	return save(cache, &entry, err);
}
