/* A file is known by its build-id where the recording has one: in the map's record, or else in the
 * header, which lists them by path. Without one, a file here counts only on the host that made the
 * recording, with the map's inode, and unchanged since.
 *
 * In a profile, the symbols of a host's file are in .debug/virt-perf-host/KEY/, where the key is a
 * hash of what the map says. If the file has a build-id, a link leads stock perf there too. */
#include "host/symbols/file_store.h"

#include "common/perf_map.h"
#include "host/base/files.h"
#include "host/base/perf_tool.h"
#include "host/base/string_hash.h"
#include "host/symbols/elf_reader.h"
#include "host/symbols/minimal_elf.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#define PERF_MAP "perf.map"
#define VDSO "[vdso]"

struct vp_file_store {
	const struct vp_header *header;
	uint64_t written_at; /* VP_FOREVER for a pipe */
	bool has_own_cache;
	char *caches[2]; /* the profile's, if it has one, and perf's */
	bool is_this_boot;
	GHashTable *files;
	GHashTable *at_path;  /* a host's path to its file, or to NULL if it has had several */
	GHashTable *by_build; /* the vp_symbols of guests' files, which many guests share */
};

static guint hash_file(const void *pointer)
{
	const struct vp_stored_file *file = pointer;
	return vp_string_hash(file->path) + file->machine_pid + (guint)file->identity.inode;
}

static gboolean same_file(const void *left, const void *right)
{
	const struct vp_stored_file *a = left, *b = right;
	const struct vp_file_identity *x = &a->identity, *y = &b->identity;
	return a->machine_pid == b->machine_pid && x->inode == y->inode && x->major == y->major &&
	       x->minor == y->minor && !memcmp(&x->id, &y->id, sizeof(x->id)) &&
	       !strcmp(a->path, b->path);
}

static void free_file(void *file)
{
	g_free(((struct vp_stored_file *)file)->path);
	g_free(file);
}

struct vp_file_store *vp_file_store_new(const struct vp_reader *reader)
{
	const struct vp_reader_info *info = vp_reader_info(reader);
	char *usual = vp_perf_cache_dir();
	struct vp_file_store *store = g_new(struct vp_file_store, 1);
	*store = (struct vp_file_store){
		.header = vp_reader_header(reader),
		.written_at = info->mtime_ns ? info->mtime_ns : VP_FOREVER,
		.has_own_cache = info->directory,
		.caches = { info->directory ? g_build_filename(info->directory, ".debug", NULL)
					    : g_strdup(usual),
			    usual },
		.files = g_hash_table_new_full(hash_file, same_file, free_file, NULL),
		.at_path = g_hash_table_new(vp_string_hash, g_str_equal),
		.by_build = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free,
						  (GDestroyNotify)vp_symbols_unref),
	};
	return store;
}

void vp_file_store_free(struct vp_file_store *store)
{
	if (!store)
		return;
	g_hash_table_unref(store->by_build);
	g_hash_table_unref(store->at_path);
	g_hash_table_unref(store->files);
	g_free(store->caches[0]);
	g_free(store->caches[1]);
	g_free(store);
}

void vp_file_store_trust_boot(struct vp_file_store *store)
{
	/* Without KASLR, every boot has its kernel at the same address. */
	store->is_this_boot =
		store->written_at >= vp_clock_ns(CLOCK_REALTIME) - vp_clock_ns(CLOCK_BOOTTIME);
}

struct vp_stored_file *vp_file_store_get(struct vp_file_store *store, uint32_t machine_pid,
					 const struct vp_task_event *map,
					 const struct vp_file_identity *identity)
{
	struct vp_stored_file wanted = { .path = (char *)map->name,
					 .identity = *identity,
					 .machine_pid = machine_pid };
	char perf_map[32];
	if (vp_map_is_anonymous(map->name)) {
		g_snprintf(perf_map, sizeof(perf_map), "/tmp/perf-%u.map", map->pid);
		wanted = (struct vp_stored_file){ .path = perf_map,
						  .kind = VP_FILE_JIT,
						  .machine_pid = machine_pid };
	}
	struct vp_stored_file *file = g_hash_table_lookup(store->files, &wanted);
	if (!file) {
		file = g_memdup2(&wanted, sizeof(wanted));
		file->path = g_strdup(wanted.path);
		g_hash_table_add(store->files, file);
		if (!machine_pid && !identity->id.len)
			g_hash_table_insert(
				store->at_path, file->path,
				g_hash_table_contains(store->at_path, file->path) ? NULL : file);
	}
	file->pid = map->pid;
	return file;
}

/* The key in `at_path` belongs to one of the path's files. Without the entry, the others count as
 * files of a path that has had several, which is the safe side. */
void vp_file_store_remove(struct vp_file_store *store, struct vp_stored_file *file)
{
	void *key = NULL;
	if (g_hash_table_lookup_extended(store->at_path, file->path, &key, NULL) &&
	    key == file->path)
		g_hash_table_remove(store->at_path, key);
	g_hash_table_remove(store->files, file);
}

struct vp_buildid vp_listed_build_id(const struct vp_header *h, uint32_t machine_pid,
				     const char *path)
{
	struct vp_buildid found = { 0 };
	struct vp_cursor table = vp_header_feature(h, VP_FEATURE_BUILD_ID);
	struct vp_build_id_entry entry;
	for (struct vp_record record; vp_build_id_next(&table, &entry, &record);) {
		if (machine_pid ? entry.pid != machine_pid : vp_record_is_guest(&record))
			continue;
		if (strcmp(entry.name, path) != 0)
			continue;
		if (found.len && !vp_buildid_equal(&found, &entry.id))
			return (struct vp_buildid){ 0 };
		found = entry.id;
	}
	return found;
}

static bool feature_is(const struct vp_header *h, unsigned feature, const char *text)
{
	struct vp_cursor c = vp_header_feature(h, feature);
	vp_cursor_le32(&c);
	return !strcmp(vp_cursor_string(&c), text) && !c.overrun;
}

bool vp_recorded_here(const struct vp_header *h)
{
	struct utsname own;
	return uname(&own) == 0 && feature_is(h, VP_FEATURE_HOSTNAME, own.nodename) &&
	       feature_is(h, VP_FEATURE_OSRELEASE, own.release);
}

/* The header's id may be that of any of the files that had the path. */
static struct vp_buildid recorded_id(const struct vp_file_store *store,
				     const struct vp_stored_file *file)
{
	if (file->identity.id.len ||
	    (!file->machine_pid && !g_hash_table_lookup(store->at_path, file->path)))
		return file->identity.id;
	return vp_listed_build_id(store->header, file->machine_pid, file->path);
}

/* Unlike open(), this does not wait on a pipe or touch a device that a recording names. */
static int open_regular(const char *path)
{
	VP_AUTO(vp_closep) int found = open(path, O_PATH | O_CLOEXEC);
	int fd = found < 0 ? -1 : vp_reopen_regular(found);
	struct stat st;
	if (fd >= 0 && (fstat(fd, &st) < 0 || (uint64_t)st.st_size > VP_ELF_MAX_BYTES))
		vp_closep(&fd);
	return MAX(fd, -1);
}

static struct vp_symtab *read_elf(enum vp_elf_origin origin, int fd, int root, const char *path)
{
	struct vp_symtab *table = NULL;
	struct vp_error ignored;
	return vp_elf_reader_symbols(origin, fd, root, path, &table, &ignored) == 0 ? table : NULL;
}

static struct vp_symtab *read_minimal_elf(int fd)
{
	bool has_build;
	return vp_elf_reader_symbol_file(fd, &has_build);
}

static bool has_id(int fd, const struct vp_buildid *id)
{
	struct vp_buildid own = vp_elf_reader_build_id(fd);
	return vp_buildid_equal(&own, id);
}

/* Opens the file `name` of a build's entry in either cache, if it is of that build. */
static int open_cached(struct vp_file_store *store, const struct vp_buildid *id, const char *name)
{
	struct vp_buildid_hex hex = vp_buildid_hex(id);
	for (size_t i = 0; id->len && i < VP_COUNT(store->caches); i++) {
		g_autofree char *path = g_strdup_printf("%s/.build-id/%.2s/%s/%s", store->caches[i],
							hex.text, hex.text + 2, name);
		VP_AUTO(vp_closep) int fd = open_regular(path);
		if (has_id(fd, id))
			return vp_take_fd(&fd);
	}
	return -1;
}

/* The section headers come last, so a file that is cut short has no note. */
static bool is_symbol_file_of(int fd, const struct vp_buildid *id)
{
	struct vp_buildid own = vp_elf_reader_section_build_id(fd);
	return vp_buildid_equal(&own, id);
}

/* inject files a guest's symbols under a hash of their content, beside any copy of the program.
 * Only a whole symbol file has that hash for its id. */
static int open_injected(const struct vp_file_store *store, const struct vp_buildid *id)
{
	int fd = -1;
	for (size_t i = 0; id->len && fd < 0 && i < 2 * VP_COUNT(store->caches); i++) {
		g_autofree char *path =
			g_build_filename(store->caches[i / 2], "virt-perf", vp_buildid_hex(id).text,
					 i % 2 ? "elf" : "debug", NULL);
		fd = open_regular(path);
		if (!is_symbol_file_of(fd, id))
			vp_closep(&fd);
	}
	return fd;
}

static struct vp_symbols *load_of_guest(struct vp_file_store *store,
					const struct vp_stored_file *file)
{
	struct vp_buildid id = recorded_id(store, file);
	void *symbols = NULL;
	if (!g_hash_table_lookup_extended(store->by_build, vp_buildid_hex(&id).text, NULL,
					  &symbols)) {
		VP_AUTO(vp_closep) int fd = open_injected(store, &id);
		/* `perf inject --guest-data` leaves a guest's files under their real ids. */
		VP_AUTO(vp_closep) int real = fd < 0 ? open_cached(store, &id, "elf") : -1;
		struct vp_symtab *table =
			fd >= 0 ? read_minimal_elf(fd) : read_elf(VP_ELF_OF_GUEST, real, -1, NULL);
		symbols = table ? vp_symbols_new(table) : NULL;
		g_hash_table_insert(store->by_build, g_strdup(vp_buildid_hex(&id).text), symbols);
	}
	return vp_symbols_ref(symbols);
}

static int open_own_vdso(void)
{
	const Elf64_Ehdr *image = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR); /* NOLINT */
	VP_AUTO(vp_closep) int fd = memfd_create("vdso", MFD_CLOEXEC);
	if (fd < 0 || !image || image->e_ident[EI_CLASS] != ELFCLASS64 ||
	    vp_pwrite_all(fd, image, image->e_shoff + (size_t)image->e_shnum * image->e_shentsize,
			  0) < 0)
		return -1;
	return vp_take_fd(&fd);
}

/* btrfs and overlayfs give stat() another device than a map has, so that is not compared. */
static bool is_same_inode(const struct vp_file_store *store, const struct vp_stored_file *file,
			  int fd)
{
	struct stat st;
	return fd >= 0 && vp_recorded_here(store->header) && fstat(fd, &st) == 0 &&
	       st.st_ino == file->identity.inode &&
	       (uint64_t)st.st_ctim.tv_sec * VP_SECOND + (uint64_t)st.st_ctim.tv_nsec <=
		       store->written_at;
}

static int open_here(struct vp_file_store *store, const struct vp_stored_file *file,
		     const struct vp_buildid *id)
{
	if (!strcmp(file->path, VDSO)) {
		VP_AUTO(vp_closep) int fd = open_own_vdso();
		return (id->len ? has_id(fd, id) : store->is_this_boot)
			       ? vp_take_fd(&fd)
			       : open_cached(store, id, "vdso");
	}
	/* The process may be in a container. */
	g_autofree char *in_root = g_strdup_printf("/proc/%u/root%s", file->pid, file->path);
	const char *const paths[] = { file->path, in_root };
	for (size_t i = 0; file->path[0] == '/' && i < VP_COUNT(paths); i++) {
		VP_AUTO(vp_closep) int fd = open_regular(paths[i]);
		if (id->len ? has_id(fd, id) : is_same_inode(store, file, fd))
			return vp_take_fd(&fd);
	}
	return open_cached(store, id, "elf");
}

/* perf has no names for functions of which only the bounds are known, and the reports agree. */
static void drop_generated(struct vp_symtab *table)
{
	for (size_t i = 0; i < vp_symtab_count(table); i++)
		if (vp_symtab_at(table, i)->generated)
			vp_symtab_at(table, i)->size = 0;
	vp_symtab_finish(table);
}

static struct vp_symtab *read_here(struct vp_file_store *store, const struct vp_stored_file *file)
{
	struct vp_buildid id = recorded_id(store, file);
	VP_AUTO(vp_closep) int fd = open_here(store, file, &id);
	VP_AUTO(vp_closep) int root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct vp_symtab *table = read_elf(VP_ELF_OF_HOST, fd, root, file->path);
	if (!table)
		return NULL;
	struct vp_buildid_hex hex = vp_buildid_hex(&table->id);
	g_autofree char *installed =
		g_strdup_printf("/usr/lib/debug/.build-id/%.2s/%s.debug", hex.text, hex.text + 2);
	VP_AUTO(vp_closep) int debug = open_regular(installed);
	if (!has_id(debug, &table->id)) {
		vp_closep(&debug);
		debug = open_cached(store, &table->id, "debug");
	}
	struct vp_error ignored;
	if (debug >= 0 && table->partial)
		vp_elf_reader_add_debug_file(VP_ELF_OF_HOST, table, debug, &ignored);
	vp_elf_reader_choose_aliases(table, debug >= 0 ? debug : fd);
	drop_generated(table);
	return table;
}

static char *key_of(const struct vp_stored_file *file)
{
	const struct vp_file_identity *i = &file->identity;
	g_autofree char *text =
		g_strdup_printf("%s %u %u %" PRIu64 " %s", vp_buildid_hex(&i->id).text, i->major,
				i->minor, i->inode, file->path);
	char *key = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
	key[2 * (size_t)VP_BUILDID_MAX] = '\0';
	return key;
}

/* Under "debug" perf takes only symbols from an entry, and still unwinds and annotates the file
 * itself where it has that. */
static const char *name_in_entry(const struct vp_stored_file *file)
{
	return file->kind == VP_FILE_JIT ? PERF_MAP : !strcmp(file->path, VDSO) ? "vdso" : "debug";
}

static char *entry_path(const char *cache, const struct vp_stored_file *file)
{
	g_autofree char *key = key_of(file);
	return g_build_filename(cache, VP_HOST_FOLDER, key, name_in_entry(file), NULL);
}

static int open_in_profile(const struct vp_file_store *store, const struct vp_stored_file *file)
{
	g_autofree char *path = entry_path(store->caches[0], file);
	return store->has_own_cache ? open_regular(path) : -1;
}

static bool read_perf_map(const struct vp_file_store *store, const struct vp_stored_file *file,
			  struct vp_buffer *text)
{
	VP_AUTO(vp_closep) int fd = open_in_profile(store, file);
	/* Anyone can write to /tmp, and root must not be led to other files by a link there. */
	if (fd < 0 && store->is_this_boot && !g_file_test(file->path, G_FILE_TEST_IS_SYMLINK))
		fd = open_regular(file->path);
	if (fd < 0 || vp_read_fd(fd, VP_SYMTAB_MAX_BYTES, text) < 0)
		return false;
	/* A line without its end has only the start of a name. */
	while (text->len && text->data[text->len - 1] != '\n')
		text->len--;
	return true;
}

/* A debug file may have been installed since the profile was made. */
static struct vp_symtab *read_of_host(struct vp_file_store *store,
				      const struct vp_stored_file *file)
{
	VP_AUTO_BUFFER text = { 0 };
	if (file->kind == VP_FILE_JIT)
		return read_perf_map(store, file, &text) ? vp_perf_map_parse(vp_buffer_text(&text))
							 : NULL;
	VP_AUTO(vp_closep) int fd = open_in_profile(store, file);
	VP_AUTO(vp_symtab_freep) struct vp_symtab *kept = read_minimal_elf(fd);
	VP_AUTO(vp_symtab_freep) struct vp_symtab *own = read_here(store, file);
	bool own_is_better = !kept || (own && vp_symtab_count(own) > vp_symtab_count(kept));
	return own_is_better ? g_steal_pointer(&own) : g_steal_pointer(&kept);
}

struct vp_symbols *vp_file_store_load(struct vp_file_store *store,
				      const struct vp_stored_file *file)
{
	if (file->machine_pid)
		return load_of_guest(store, file);
	struct vp_symtab *table = read_of_host(store, file);
	return table ? vp_symbols_new(table) : NULL;
}

static int link_build(const char *cache, const char *group, const char *key,
		      const struct vp_buildid *id, struct vp_error *err)
{
	struct vp_buildid_hex hex = vp_buildid_hex(id);
	g_autofree char *folder = g_strdup_printf("%s/.build-id/%.2s", cache, hex.text);
	g_autofree char *link = g_build_filename(folder, hex.text + 2, NULL);
	g_autofree char *target = g_build_filename("../..", group, key, NULL);
	if (g_mkdir_with_parents(folder, 0700) < 0 ||
	    (symlink(target, link) < 0 && errno != EEXIST))
		return vp_error_errno(err, "cannot create %s", link);
	return 0;
}

int vp_file_store_save(struct vp_file_store *store, const struct vp_stored_file *file,
		       const char *directory, struct vp_error *err)
{
	g_autofree char *cache = g_build_filename(directory, ".debug", NULL);
	g_autofree char *path = entry_path(cache, file);
	VP_AUTO_BUFFER bytes = { 0 };
	if (access(path, F_OK) == 0)
		return 0;
	if (file->kind == VP_FILE_JIT)
		return read_perf_map(store, file, &bytes)
			       ? vp_save_file(path, bytes.data, bytes.len, err)
			       : 0;
	VP_AUTO(vp_symtab_freep) struct vp_symtab *table = read_here(store, file);
	if (!table)
		return 0;
	/* The note is as long as the longest id, and perf goes by the length that it states. */
	size_t id_at = vp_minimal_elf(table, 0, &bytes);
	memcpy(bytes.data + id_at, table->id.bytes, table->id.len);
	vp_store(bytes.data + id_at - sizeof(ELF_NOTE_GNU) - sizeof(Elf64_Nhdr) +
			 offsetof(Elf64_Nhdr, n_descsz),
		 table->id.len, 4);
	VP_TRY(vp_save_file(path, bytes.data, bytes.len, err));
	g_autofree char *key = key_of(file);
	return table->id.len ? link_build(cache, VP_HOST_FOLDER, key, &table->id, err) : 0;
}

/* Once the vDSO has a build-id, perf searches for it only in its cache, where `perf record` puts
 * it.
 */
static bool cache_vdso(const struct vp_file_store *store, int fd, const struct vp_buildid *id)
{
	struct vp_buildid_hex hex = vp_buildid_hex(id);
	g_autofree char *path = g_build_filename(store->caches[1], VDSO, hex.text, "vdso", NULL);
	VP_AUTO_BUFFER image = { 0 };
	struct vp_error ignored;
	return id->len && vp_read_fd(fd, VP_SYMTAB_MAX_BYTES, &image) == 0 &&
	       vp_save_file(path, image.data, image.len, &ignored) == 0 &&
	       link_build(store->caches[1], VDSO, hex.text, id, &ignored) == 0;
}

struct vp_buildid vp_file_store_unlisted_id(struct vp_file_store *store,
					    const struct vp_stored_file *file)
{
	const struct vp_buildid none = { 0 };
	if (file->kind == VP_FILE_JIT || g_hash_table_lookup(store->at_path, file->path) != file ||
	    recorded_id(store, file).len)
		return none;
	VP_AUTO(vp_closep) int fd = open_here(store, file, &none);
	struct vp_buildid id = fd >= 0 ? vp_elf_reader_build_id(fd) : none;
	return strcmp(file->path, VDSO) != 0 || cache_vdso(store, fd, &id) ? id : none;
}
