/* Where RAM is shared or comes from a snapshot, the pagemap shows a page that is only in the file
 * just like one that was never used. Taking it for unused could hide the real kernel, so that a
 * forged one would be the only one found. So such pages are read from the file, which allocates
 * nothing for a hole.
 */
#include "host/vm/ram_mappings.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

/* Smaller mappings are stacks, ROMs and video memory. */
#define MIN_BLOCK (32 * VP_MIB)
#define MAX_BLOCKS 1024
#define REGION_ALIGNMENT (128 * VP_MIB)

/* A line of /proc/PID/maps. */
struct vmm_mapping {
	struct vp_span range;
	uint64_t offset, device, inode;
	bool is_shared, may_be_ram;
	const char *path;
};

/* A mapping with a regular file behind it. */
struct backed {
	struct vp_span range;
	uint64_t offset;
	int fd; /* belongs to `fds`; -1 if the file could not be opened */
};

struct vp_ram_mappings {
	uint32_t pid;
	GArray *blocks, *backed, *fds;
	bool lacks_file;
};

/* Reading the registers of a device that is passed through could act on it. */
static bool is_device(const char *path)
{
	return g_str_has_prefix(path, "anon_inode:") || g_str_has_prefix(path, "/dev/vfio") ||
	       g_str_has_prefix(path, "/sys/");
}

static struct vmm_mapping parse_line(char *line)
{
	struct vmm_mapping m = { 0 };
	char *range = strsep(&line, " "), *access = strsep(&line, " "), *rest;
	if (!line)
		return m;
	m.range.from = g_ascii_strtoull(range, &rest, 16);
	m.range.until = g_ascii_strtoull(rest + (*rest == '-'), NULL, 16);
	m.offset = g_ascii_strtoull(line, &rest, 16);
	const unsigned major = (unsigned)g_ascii_strtoull(rest, &rest, 16);
	m.device = makedev(major, (unsigned)g_ascii_strtoull(rest + (*rest == ':'), &rest, 16));
	m.inode = g_ascii_strtoull(rest, &rest, 10);
	m.path = g_strchug(rest);
	m.is_shared = g_str_has_suffix(access, "s");
	m.may_be_ram = g_str_has_prefix(access, "rw-") && !is_device(m.path) &&
		       strcmp(m.path, "[heap]") != 0;
	return m;
}

static bool is_file_of(const struct vmm_mapping *m, int fd)
{
	struct stat st;
	return fd >= 0 && fstat(fd, &st) == 0 && st.st_dev == m->device && st.st_ino == m->inode;
}

/* Returns an O_PATH descriptor, or -1. Only root may use map_files, so the VMM's own user finds the
 * file among its descriptors, or by its path. */
static int find_file(uint32_t pid, const struct vmm_mapping *m)
{
	g_autofree char *link = g_strdup_printf("/proc/%u/map_files/%" PRIx64 "-%" PRIx64, pid,
						m->range.from, m->range.until);
	int fd = open(link, O_PATH | O_CLOEXEC);
	if (fd >= 0)
		return fd;
	g_autofree char *folder = g_strdup_printf("/proc/%u/fd", pid);
	g_autoptr(GDir) dir = g_dir_open(folder, 0, NULL);
	for (const char *name = ""; name;) {
		name = dir ? g_dir_read_name(dir) : NULL;
		g_autofree char *path = name ? g_build_filename(folder, name, NULL)
					     : g_strdup_printf("/proc/%u/root/%s", pid, m->path);
		VP_AUTO(vp_closep) int found = open(path, O_PATH | O_CLOEXEC);
		if (is_file_of(m, found))
			return vp_take_fd(&found);
	}
	return -1;
}

static bool are_adjacent(const struct vmm_mapping *low, const struct vmm_mapping *high)
{
	return low->may_be_ram && high->may_be_ram && low->range.until == high->range.from;
}

static bool goes_on_in_file(const struct vmm_mapping *first, const struct vmm_mapping *m)
{
	return m->inode == first->inode && m->device == first->device &&
	       m->offset - first->offset == m->range.from - first->range.from;
}

/* A block of a file falls into several mappings where its parts get different advice. Firecracker's
 * balloon also maps anonymous pages over parts of a snapshot, which the guest may use again later.
 * Returns the block that `first` belongs to, in a file of that size. */
static struct vp_span block_around(const struct vmm_mapping *first, uint64_t file_size)
{
	struct vp_span block = first->range;
	const uint64_t file_end = first->range.from + vp_sub_sat(file_size, first->offset);
	for (const struct vmm_mapping *m = first + 1;
	     are_adjacent(m - 1, m) && m->range.from < file_end; m++) {
		if (m->inode ? !goes_on_in_file(first, m) : first->is_shared)
			break;
		block.until = m->inode ? m->range.until : MIN(m->range.until, file_end);
	}
	if (!first->is_shared && !first[-1].inode && are_adjacent(first - 1, first)) {
		const uint64_t lowest =
			vp_sub_sat(first->offset, first->range.from - first[-1].range.from);
		block.from -= vp_sub_sat(first->offset,
					 (lowest + REGION_ALIGNMENT - 1) & -REGION_ALIGNMENT);
	}
	return block;
}

/* Most files are libraries, which need not be opened. */
static bool may_be_large(const struct vmm_mapping *m)
{
	const uint64_t from = are_adjacent(m - 1, m) ? m[-1].range.from : m->range.from;
	while (m->range.until - from < MIN_BLOCK && are_adjacent(m, m + 1))
		m++;
	return m->range.until - from >= MIN_BLOCK;
}

static void add_block(struct vp_ram_mappings *r, struct vp_span range, bool may_be_merged)
{
	const struct vp_ram_block block = { range.from, range.until - range.from, may_be_merged };
	if (block.size >= MIN_BLOCK && r->blocks->len < MAX_BLOCKS)
		g_array_append_val(r->blocks, block);
}

/* Adds the block that `first` begins, and marks the mappings within it as taken. */
static void add_block_of_file(struct vp_ram_mappings *r, struct vmm_mapping *first)
{
	VP_AUTO(vp_closep) int found = find_file(r->pid, first);
	struct stat st = { .st_mode = S_IFREG };
	if (found >= 0 && fstat(found, &st) < 0)
		vp_closep(&found);
	const struct vp_span block = block_around(first, (uint64_t)st.st_size);
	const guint count = r->blocks->len;
	add_block(r, block, false);
	/* A device such as DAX has no pages but those that are mapped. */
	if (r->blocks->len == count || !S_ISREG(st.st_mode))
		return;
	const int fd = found < 0 ? -1 : vp_reopen_regular(found);
	r->lacks_file |= fd < 0;
	g_array_append_val(r->fds, fd);
	for (struct vmm_mapping *m = first - 1;
	     m < first || (m->may_be_ram && m->range.from < block.until); m++) {
		if (m->range.from < block.from || m->range.until > block.until)
			continue;
		m->may_be_ram = false;
		if (m->inode)
			g_array_append_vals(r->backed,
					    &((struct backed){ m->range, m->offset, fd }), 1);
	}
}

struct vp_ram_mappings *vp_ram_mappings_new(uint32_t pid, char *maps, bool may_merge)
{
	struct vp_ram_mappings *r = g_new(struct vp_ram_mappings, 1);
	*r = (struct vp_ram_mappings){
		pid, .blocks = g_array_new(FALSE, FALSE, sizeof(struct vp_ram_block)),
		.backed = g_array_new(FALSE, FALSE, sizeof(struct backed)),
		.fds = g_array_new(FALSE, FALSE, sizeof(int))
	};
	g_array_set_clear_func(r->fds, (GDestroyNotify)vp_closep);
	/* An empty line at each end gives every mapping two neighbours. */
	g_autoptr(GArray) lines = g_array_new(TRUE, TRUE, sizeof(struct vmm_mapping));
	g_array_set_size(lines, 1);
	while (maps) {
		const struct vmm_mapping line = parse_line(strsep(&maps, "\n"));
		g_array_append_val(lines, line);
	}
	struct vmm_mapping *all = &g_array_index(lines, struct vmm_mapping, 0);
	for (guint i = 1; i < lines->len; i++)
		if (all[i].may_be_ram && all[i].inode && may_be_large(&all[i]))
			add_block_of_file(r, &all[i]);
	for (guint i = 1; i < lines->len; i++)
		if (all[i].may_be_ram && !all[i].inode)
			add_block(r, all[i].range, may_merge);
	return r;
}

void vp_ram_mappings_free(struct vp_ram_mappings *m)
{
	if (!m)
		return;
	g_array_unref(m->blocks);
	g_array_unref(m->backed);
	g_array_unref(m->fds);
	g_free(m);
}

int vp_ram_mappings_check(const struct vp_ram_mappings *m, struct vp_error *err)
{
	return m->lacks_file ? vp_error_set(err, EACCES,
					    "this user may not read the file behind its RAM, in "
					    "/proc/%u/map_files; run as root, with CAP_SYS_ADMIN",
					    m->pid)
			     : 0;
}

const GArray *vp_ram_mappings_blocks(const struct vp_ram_mappings *m)
{
	return m->blocks;
}

static int by_address(const void *key, const void *item)
{
	const uint64_t address = *(const uint64_t *)key;
	const struct backed *b = item;
	return vp_span_has(b->range, address) ? 0 : vp_compare(address, b->range.from);
}

int vp_ram_mappings_read_file(const struct vp_ram_mappings *m, uint64_t address, void *out,
			      size_t len)
{
	for (uint8_t *to = out; len;) {
		const struct backed *b = m->backed->len
						 ? bsearch(&address, m->backed->data,
							   m->backed->len, sizeof(*b), by_address)
						 : NULL;
		if (!b)
			return -EFAULT;
		const size_t part = MIN(len, b->range.until - address);
		const int r = vp_pread_all(b->fd, to, part, b->offset + (address - b->range.from));
		if (r < 0)
			return r == -ENODATA ? -EFAULT : -EAGAIN;
		to += part;
		address += part;
		len -= part;
	}
	return 0;
}
