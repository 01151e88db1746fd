#include "host/inject/symbol_store.h"

#include "host/base/files.h"
#include "host/base/perf_tool.h"
#include "host/inject/minimal_elf.h"

#include <fcntl.h>
#include <stdio.h>

struct vp_symbol_store {
	const struct vp_output *output;
	char *cache; /* NULL until it is needed, empty once it has failed */
	GHashTable *file_ids, *written;
};

struct entry {
	struct vp_buffer elf;
	struct vp_spool *content; /* may be NULL */
	struct vp_buildid id;
	bool is_module;
};

static void clear_entry(struct entry *entry)
{
	vp_buffer_clear(&entry->elf);
}

struct vp_symbol_store *vp_symbol_store_new(const struct vp_output *output)
{
	struct vp_symbol_store *store = g_new0(struct vp_symbol_store, 1);
	store->output = output;
	store->file_ids = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	store->written = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	return store;
}

void vp_symbol_store_free(struct vp_symbol_store *store)
{
	g_hash_table_unref(store->file_ids);
	g_hash_table_unref(store->written);
	g_free(store->cache);
	g_free(store);
}

static void build(struct entry *entry, const struct vp_symtab *symbols, uint64_t base)
{
	size_t id_offset = vp_minimal_elf(symbols, base, &entry->elf);
	g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);
	g_checksum_update(sum, entry->elf.data, (gssize)entry->elf.len);
	for (size_t i = 0; entry->content && i < vp_spool_block_count(entry->content); i++) {
		struct vp_cursor block = vp_spool_block(entry->content, i);
		g_checksum_update(sum, block.at, (gssize)block.left);
	}
	uint8_t digest[32];
	gsize len = sizeof(digest);
	g_checksum_get_digest(sum, digest, &len);
	entry->id = vp_buildid_of(digest, VP_BUILDID_MAX);
	memcpy(entry->elf.data + id_offset, digest, VP_BUILDID_MAX);
}

static int save_content(const char *path, struct vp_spool *content, struct vp_error *err)
{
	g_autofree char *partial = g_strconcat(path, ".XXXXXX", NULL);
	VP_AUTO(vp_closep) int fd = g_mkstemp_full(partial, O_WRONLY | O_CLOEXEC, 0600);
	bool good = fd >= 0;
	for (size_t i = 0; good && i < vp_spool_block_count(content); i++) {
		struct vp_cursor block = vp_spool_block(content, i);
		good = vp_write_all(fd, block.at, block.left) == 0;
	}
	if (good && close(vp_take_fd(&fd)) == 0 && rename(partial, path) == 0)
		return 0;
	int r = vp_error_errno(err, "cannot write %s", path);
	unlink(partial);
	return r;
}

static int save_in(const char *cache, const struct entry *entry, struct vp_error *err)
{
	struct vp_buildid_hex hex = vp_buildid_hex(&entry->id);
	/* perf takes symbols from "debug" when the id of "elf" differs, and still annotates "elf".
	 */
	g_autofree char *elf = g_strdup_printf("%s/virt-perf/%s/elf", cache, hex.text);
	g_autofree char *debug = g_strdup_printf("%s/virt-perf/%s/debug", cache, hex.text);
	VP_TRY(vp_save_file(entry->content ? debug : elf, entry->elf.data, entry->elf.len, err));
	if (entry->content)
		VP_TRY(save_content(elf, entry->content, err));

	/* For kernel code that has no path, perf 6.1 opens the entry under this name. */
	g_autofree char *alias = g_strdup_printf("%s/virt-perf/%s/kallsyms", cache, hex.text);
	if (entry->is_module && symlink("elf", alias) < 0 && errno != EEXIST)
		return vp_error_errno(err, "cannot create %s", alias);

	/* If this is no link, `perf annotate` opens the guest's path on the host. */
	g_autofree char *folder = g_strdup_printf("%s/.build-id/%.2s", cache, hex.text);
	g_autofree char *link = g_build_filename(folder, hex.text + 2, NULL);
	g_autofree char *target = g_strconcat("../../virt-perf/", hex.text, NULL);
	if (g_mkdir_with_parents(folder, 0700) < 0 ||
	    (symlink(target, link) < 0 && errno != EEXIST))
		return vp_error_errno(err, "cannot create %s", link);
	return 0;
}

static int save(struct vp_symbol_store *store, const struct entry *entry, struct vp_error *err)
{
	if (store->output->layout == VP_LAYOUT_NOWHERE ||
	    !g_hash_table_add(store->written, g_strdup(vp_buildid_hex(&entry->id).text)))
		return 0;
	bool has_copy = store->output->layout == VP_LAYOUT_DIRECTORY;
	if (has_copy) {
		g_autofree char *copy = g_build_filename(store->output->staging, ".debug", NULL);
		VP_TRY(save_in(copy, entry, err));
	}
	if (!store->cache)
		store->cache = vp_perf_cache_dir();
	struct vp_error why;
	if (store->cache[0] && save_in(store->cache, entry, &why) < 0) {
		if (has_copy)
			vp_warn("%s. For all names, run: perf --buildid-dir %s/.debug report",
				why.message, store->output->path);
		else
			vp_warn("%s, so guest programs stay unnamed; write a directory, which "
				"needs no cache",
				why.message);
		store->cache[0] = '\0';
	}
	return 0;
}

int vp_symbol_store_add_file(struct vp_symbol_store *store, struct vp_file *file,
			     struct vp_buildid *id, struct vp_error *err)
{
	static const char nothing[VP_BUILDID_MAX] = "virt-perf:no-symbols";
	const struct vp_symtab *symbols = file ? vp_file_symbols(file) : NULL;
	const struct vp_buildid *known = g_hash_table_lookup(store->file_ids, symbols);
	if (!symbols || known) {
		*id = known ? *known : vp_buildid_of((const uint8_t *)nothing, sizeof(nothing));
		return 0;
	}
	VP_AUTO(clear_entry)
	struct entry entry = { .content = (file->twin ? file->twin : file)->content };
	build(&entry, symbols, 0);
	g_hash_table_insert(store->file_ids, (void *)symbols,
			    g_memdup2(&entry.id, sizeof(entry.id)));
	*id = entry.id;
	return save(store, &entry, err);
}

/* At offset 0, so that it agrees with the symbols that perf adds to the module from kallsyms. */
static void build_module(struct entry *entry, const struct vp_region *module)
{
	struct vp_symtab view = *module->symbols;
	view.segments[0] = (struct vp_segment){ module->start, 0, module->end - module->start };
	view.segment_count = 1;
	entry->is_module = true;
	build(entry, &view, module->start);
}

struct vp_buildid vp_symbol_store_module_id(const struct vp_region *module)
{
	VP_AUTO(clear_entry) struct entry entry = { 0 };
	build_module(&entry, module);
	return entry.id;
}

int vp_symbol_store_add_module(struct vp_symbol_store *store, const struct vp_region *module,
			       struct vp_error *err)
{
	VP_AUTO(clear_entry) struct entry entry = { 0 };
	build_module(&entry, module);
	return save(store, &entry, err);
}
