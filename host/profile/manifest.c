#include "host/profile/manifest.h"

#include "host/base/files.h"
#include "host/profile/output.h"
#include "host/profile/tables.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <zlib.h>

#define MAGIC "VPSIDECR"
#define MAGIC_SIZE 8
#define FOOTER_SIZE (8 + MAGIC_SIZE)
#define MAX_MANIFEST_BYTES (256U << 20)
/* Of a larger file, such as a kcore, only this much is read at either end. */
#define SUMMED_AT_EACH_END (8U << 20)
/* A kallsyms has its boot's addresses at both ends, and a guest's ends with its own checksum. */
#define SUMMED_OF_KALLSYMS (64U << 10)
#define MAX_DEPTH 4
/* These files are stored under a hash of their content, so they can be cut short but not mixed up.
 */
#define GUEST_SYMBOLS ".debug/virt-perf/"
/* These links lead stock perf to the symbol files. A copy may turn them into directories. */
#define LINKS ".debug/.build-id"

static bool sum_range(int fd, struct vp_span bytes, uLong *sum)
{
	uint8_t block[1 << 16];
	for (size_t step; bytes.from < bytes.until; bytes.from += step) {
		step = MIN(sizeof(block), bytes.until - bytes.from);
		if (vp_pread_all(fd, block, step, bytes.from) < 0)
			return false;
		*sum = crc32(*sum, block, (uInt)step);
	}
	return true;
}

/* Returns NULL with errno set if the file cannot be read. A table goes by its id and not by its
 * bytes: it may be edited, and one that is cut short does not parse. */
static char *fingerprint(const char *directory, const char *name)
{
	g_autofree char *path = g_build_filename(directory, name, NULL);
	VP_AUTO(vp_closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	struct stat st;
	if (fd < 0 || fstat(fd, &st) < 0)
		return NULL;
	if (g_str_has_suffix(name, ".json"))
		return vp_table_id(fd);
	uint64_t summed =
		g_str_has_suffix(name, "/kallsyms") ? SUMMED_OF_KALLSYMS : SUMMED_AT_EACH_END;
	uint64_t size = (uint64_t)st.st_size, head = MIN(size, summed);
	if (g_str_has_prefix(name, GUEST_SYMBOLS))
		return g_strdup_printf("%" PRIu64, size);
	struct vp_span tail = { MAX(head, vp_sub_sat(size, summed)), size };
	uLong sum = 0;
	return sum_range(fd, (struct vp_span){ 0, head }, &sum) && sum_range(fd, tail, &sum)
		       ? g_strdup_printf("%" PRIu64 "-%08lx", size, sum)
		       : NULL;
}

/* Adds the names of the regular files below `folder`, in order. */
static void list_sidecars(const char *directory, const char *folder, unsigned depth, GPtrArray *out)
{
	g_autofree char *parent = g_build_filename(directory, folder, NULL);
	g_autoptr(GPtrArray) paths = vp_list_matching(parent, "*");
	VP_EACH(const char, path, paths) {
		g_autofree char *last = g_path_get_basename(path);
		g_autofree char *name = g_build_filename(folder, last, NULL);
		struct stat st;
		if ((!depth && !vp_is_sidecar(name)) || !strcmp(name, LINKS) ||
		    lstat(path, &st) < 0)
			continue;
		if (S_ISREG(st.st_mode))
			g_ptr_array_add(out, g_steal_pointer(&name));
		else if (S_ISDIR(st.st_mode) && depth < MAX_DEPTH)
			list_sidecars(directory, name, depth + 1, out);
	}
}

int vp_manifest_write(const char *directory, int fd, struct vp_error *err)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
	list_sidecars(directory, "", 0, names);
	VP_AUTO_BUFFER bytes = { 0 };
	VP_EACH(const char, name, names) {
		g_autofree char *print = fingerprint(directory, name);
		if (!print)
			return vp_error_errno(err, "cannot read %s/%s", directory, name);
		vp_buffer_string(&bytes, name);
		vp_buffer_string(&bytes, print);
	}
	vp_buffer_le64(&bytes, bytes.len);
	vp_buffer_put(&bytes, MAGIC, MAGIC_SIZE);
	int r = lseek(fd, 0, SEEK_END) < 0 ? -errno : vp_write_all(fd, bytes.data, bytes.len);
	return r < 0 ? vp_error_set(err, -r, "cannot write %s/data: %s", directory, g_strerror(-r))
		     : 0;
}

/* Leaves `out` empty if the data has no manifest. */
static void read_manifest(const char *directory, struct vp_buffer *out)
{
	g_autofree char *path = g_build_filename(directory, "data", NULL);
	VP_AUTO(vp_closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	off_t end = fd < 0 ? -1 : lseek(fd, -FOOTER_SIZE, SEEK_END);
	uint8_t footer[FOOTER_SIZE];
	if (end < 0 || vp_pread_all(fd, footer, sizeof(footer), (uint64_t)end) < 0 ||
	    memcmp(footer + 8, MAGIC, MAGIC_SIZE) != 0)
		return;
	uint64_t size = vp_load64(footer);
	if (size && size <= MIN((uint64_t)end, MAX_MANIFEST_BYTES) &&
	    vp_pread_all(fd, vp_buffer_room(out, size), size, (uint64_t)end - size) == 0)
		out->len = size;
}

int vp_sidecar_misfits(const char *directory, const char *name, struct vp_error *err)
{
	g_autofree char *shown = vp_printable(name, PATH_MAX);
	return vp_error_set(err, EBADMSG,
			    "%s/%s is damaged, or is from another profile; copy the profile again "
			    "into a new directory, or remove that file to do without it",
			    directory, shown);
}

/* Takes each name that the manifest lists out of `present`. */
static int check_listed(const char *directory, GHashTable *present, struct vp_error *err)
{
	VP_AUTO_BUFFER manifest = { 0 };
	read_manifest(directory, &manifest);
	g_autofree char *first_missing = NULL;
	unsigned missing = 0;
	for (struct vp_cursor c = vp_buffer_cursor(&manifest); c.left;) {
		const char *name = vp_cursor_string(&c), *expected = vp_cursor_string(&c);
		if (c.overrun || strstr(name, "../"))
			return vp_error_set(err, EBADMSG,
					    "%s/data is damaged at its end; copy it again",
					    directory);
		g_hash_table_remove(present, name);
		g_autofree char *found = fingerprint(directory, name);
		if (!found && errno != ENOENT)
			return vp_error_errno(err, "cannot read a file beside %s/data", directory);
		if (found && strcmp(found, expected) != 0)
			return vp_sidecar_misfits(directory, name, err);
		/* The symbol files sort first, but their names mean the least to a reader. */
		if (!found && (!missing++ || first_missing[0] == '.')) {
			g_free(first_missing);
			first_missing = vp_printable(name, PATH_MAX);
		}
	}
	if (missing)
		vp_warn("%s was copied in part: it lacks %u of its files, such as %s, and what "
			"they "
			"hold stays unknown",
			directory, missing, first_missing);
	return 0;
}

int vp_manifest_check(const char *directory, GHashTable *unlisted, struct vp_error *err)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
	list_sidecars(directory, "", 0, names);
	VP_EACH(const char, name, names)
		g_hash_table_add(unlisted, g_strdup(name));
	VP_TRY(check_listed(directory, unlisted, err));
	/* A table with an id is in some manifest, so a table that this manifest lacks is left over
	 * from another profile. */
	VP_EACH(const char, name, names) {
		if (!g_str_has_suffix(name, ".json") || !g_hash_table_contains(unlisted, name))
			continue;
		g_autofree char *id = fingerprint(directory, name);
		if (id && id[0])
			return vp_sidecar_misfits(directory, name, err);
	}
	return 0;
}
