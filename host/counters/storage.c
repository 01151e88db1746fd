/* A descriptor's fdinfo gives the id of its mount, and mountinfo gives that mount's device, all
 * without a call into the filesystem. From there sysfs leads downwards: from a partition to its
 * disk, from a mapped device or an array to its "slaves", and from a loop device to the path of its
 * file, whose mount is found by comparing text. */
#include "host/counters/storage.h"

#include "common/text.h"
#include "host/base/files.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define MOST_DEVICES 64
#define MOST_DEPTH 16

struct mount {
	int id;
	dev_t number;
	char *point, *type, *source, *options;
};

struct vp_mounts {
	char *root;
	char *process;
	/* Those of that process and of virt-perf itself are read when they are first needed. */
	GPtrArray *its, *own;
};

static void free_mount(void *item)
{
	struct mount *mount = item;
	g_free(mount->point);
	g_free(mount->type);
	g_free(mount->source);
	g_free(mount->options);
	g_free(mount);
}

static bool parse_number(const char *text, dev_t *out)
{
	char *colon;
	unsigned long major = strtoul(text, &colon, 10);
	if (*colon != ':')
		return false;
	*out = makedev((unsigned)major, (unsigned)strtoul(colon + 1, NULL, 10));
	return true;
}

static GPtrArray *read_mounts(const char *root, const char *process)
{
	GPtrArray *mounts = g_ptr_array_new_with_free_func(free_mount);
	g_autofree char *path = g_strdup_printf("%s/proc/%s/mountinfo", root, process);
	VP_AUTO_BUFFER text = { 0 };
	vp_read_file(path, 16 << 20, &text);
	char *rest = vp_buffer_text(&text);
	for (char *line; (line = strsep(&rest, "\n"));) {
		char *dash = strstr(line, " - "), *before[5], *after[3];
		dev_t number;
		if (!dash || vp_text_split(dash + 3, after, 3) < 3 ||
		    vp_text_split(line, before, 5) < 5 || !parse_number(before[2], &number))
			continue;
		/* Blanks and backslashes are written in octal. */
		struct mount mount = { (int)strtol(before[0], NULL, 10), number,
				       g_strcompress(before[4]),	 g_strdup(after[0]),
				       g_strcompress(after[1]),		 g_strdup(after[2]) };
		g_ptr_array_add(mounts, g_memdup2(&mount, sizeof mount));
	}
	return mounts;
}

struct vp_mounts *vp_mounts_new(const char *root, uint32_t pid)
{
	struct vp_mounts mounts = { g_strdup(root), g_strdup_printf("%u", pid), NULL, NULL };
	return g_memdup2(&mounts, sizeof mounts);
}

void vp_mounts_free(struct vp_mounts *mounts)
{
	if (!mounts)
		return;
	g_free(mounts->root);
	g_free(mounts->process);
	g_clear_pointer(&mounts->its, g_ptr_array_unref);
	g_clear_pointer(&mounts->own, g_ptr_array_unref);
	g_free(mounts);
}

static const GPtrArray *own_mounts(struct vp_mounts *mounts)
{
	if (!mounts->own)
		mounts->own = read_mounts(mounts->root, "self");
	return mounts->own;
}

/* Ids are unique across namespaces, and a VMM's manager may have opened the file for it. */
static const struct mount *mount_with_id(struct vp_mounts *mounts, int id)
{
	if (!mounts->its)
		mounts->its = read_mounts(mounts->root, mounts->process);
	VP_EACH(const struct mount, mount, mounts->its)
		if (mount->id == id)
			return mount;
	VP_EACH(const struct mount, mount, own_mounts(mounts))
		if (mount->id == id)
			return mount;
	return NULL;
}

static const struct mount *mount_of_path(struct vp_mounts *mounts, const char *path)
{
	const struct mount *best = NULL;
	VP_EACH(const struct mount, mount, own_mounts(mounts)) {
		size_t len = strlen(mount->point);
		if (g_str_has_prefix(path, mount->point) &&
		    (len == 1 || path[len] == '/' || !path[len]) &&
		    (!best || len >= strlen(best->point)))
			best = mount;
	}
	return best;
}

static bool is_on_network(const struct mount *mount)
{
	static const char *const types[] = { "nfs",    "nfs4",	 "cifs",     "smb3", "ceph",
					     "9p",     "afs",	 "virtiofs", "gpfs", "lustre",
					     "beegfs", "wekafs", "fuse",     NULL };
	return g_strv_contains(types, mount->type) || g_str_has_prefix(mount->type, "fuse.");
}

bool vp_mounts_is_local(struct vp_mounts *mounts, int mount_id)
{
	static const char *const types[] = { "ext4",  "ext3",	  "ext2",    "xfs",
					     "btrfs", "devtmpfs", "tmpfs",   "rootfs",
					     "zfs",   "f2fs",	  "overlay", NULL };
	const struct mount *mount = mount_with_id(mounts, mount_id);
	return mount && g_strv_contains(types, mount->type);
}

struct storage_walk {
	struct vp_mounts *mounts;
	struct vp_storage *storage;
	unsigned depth;
};

static void add_mount(struct storage_walk walk, const struct mount *mount,
		      struct vp_block_device *above);

static char *read_line(const char *directory, const char *name)
{
	char *text = vp_read_text(directory, name);
	return text ? g_strchomp(text) : NULL;
}

static bool has_entry(const char *directory, const char *name)
{
	g_autofree char *path = g_build_filename(directory, name, NULL);
	return access(path, F_OK) == 0;
}

static const char *kind_of(const char *directory, const char *name)
{
	g_autofree char *uuid = read_line(directory, "dm/uuid");
	g_autofree char *rotational = read_line(directory, "queue/rotational");
	if (uuid)
		return g_str_has_prefix(uuid, "CRYPT-") ? "crypt" : "dm";
	if (has_entry(directory, "md"))
		return "md";
	if (has_entry(directory, "loop"))
		return "loop";
	if (g_str_has_prefix(name, "nbd") || g_str_has_prefix(name, "rbd") ||
	    g_str_has_prefix(name, "drbd"))
		return "network";
	/* These claim to rotate, whatever lies behind them. */
	if (g_str_has_prefix(name, "vd") || g_str_has_prefix(name, "xvd"))
		return "virtual";
	return g_strcmp0(rotational, "1") ? "solid-state" : "rotating";
}

/* Returns the directory in sysfs of the device that a path under /dev names. */
static char *directory_of_node(const char *root, const char *node)
{
	g_autofree char *path = g_strconcat(root, node, NULL);
	struct stat st;
	if (g_str_has_prefix(node, "/dev/") && stat(path, &st) == 0 && S_ISBLK(st.st_mode))
		return g_strdup_printf("%s/sys/dev/block/%u:%u", root, major(st.st_rdev),
				       minor(st.st_rdev));
	g_autofree char *name = g_path_get_basename(node);
	return g_strconcat(root, "/sys/class/block/", name, NULL);
}

static void note_below(struct vp_block_device *above, const char *name)
{
	g_auto(GStrv) names = above ? g_strsplit(above->below->str, " ", -1) : NULL;
	if (names && !g_strv_contains((const char *const *)names, name))
		g_string_append_printf(above->below, "%s%s", names[0] ? " " : "", name);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void add_device(struct storage_walk walk, const char *link, struct vp_block_device *above)
{
	g_autofree char *directory = realpath(link, NULL);
	if (!directory || walk.depth++ > MOST_DEPTH || walk.storage->devices->len >= MOST_DEVICES)
		return;
	if (has_entry(directory, "partition"))
		*strrchr(directory, '/') = '\0';
	const char *name = strrchr(directory, '/') + 1;
	g_autofree char *number = read_line(directory, "dev");
	struct vp_block_device found = { 0 };
	if (!number || !parse_number(number, &found.number))
		return;
	note_below(above, name);
	VP_EACH(const struct vp_block_device, known, walk.storage->devices)
		if (known->number == found.number)
			return;
	found.name = g_strdup(name);
	found.label = read_line(directory, "dm/name");
	found.kind = kind_of(directory, name);
	found.below = g_string_new(NULL);
	struct vp_block_device *device = g_memdup2(&found, sizeof found);
	g_ptr_array_add(walk.storage->devices, device);

	g_autofree char *slaves = g_build_filename(directory, "slaves", NULL);
	g_autoptr(GPtrArray) parts = vp_list_matching(slaves, "*");
	VP_EACH(const char, part, parts)
		add_device(walk, part, device);
	g_autofree char *file = read_line(directory, "loop/backing_file");
	const struct mount *mount = file ? mount_of_path(walk.mounts, file) : NULL;
	if (mount && !strcmp(mount->point, "/dev")) {
		g_autofree char *below = directory_of_node(walk.mounts->root, file);
		add_device(walk, below, device);
	} else if (mount) {
		add_mount(walk, mount, device);
	}
}

/* A btrfs has an anonymous device number, and its mount names only one of its devices. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static void add_btrfs(struct storage_walk walk, const struct mount *mount,
		      struct vp_block_device *above)
{
	g_autofree char *link = directory_of_node(walk.mounts->root, mount->source);
	g_autofree char *source = realpath(link, NULL);
	g_autofree char *all = g_strconcat(walk.mounts->root, "/sys/fs/btrfs", NULL);
	g_autoptr(GPtrArray) filesystems = vp_list_matching(all, "*-*");
	VP_EACH(const char, filesystem, filesystems) {
		g_autofree char *directory = g_build_filename(filesystem, "devices", NULL);
		if (!source || !has_entry(directory, strrchr(source, '/') + 1))
			continue;
		g_autoptr(GPtrArray) devices = vp_list_matching(directory, "*");
		VP_EACH(const char, device, devices)
			add_device(walk, device, above);
	}
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void add_number(struct storage_walk walk, dev_t number, struct vp_block_device *above)
{
	g_autofree char *link = g_strdup_printf("%s/sys/dev/block/%u:%u", walk.mounts->root,
						major(number), minor(number));
	add_device(walk, link, above);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void add_mount(struct storage_walk walk, const struct mount *mount,
		      struct vp_block_device *above)
{
	const char *upper = strstr(mount->options, "upperdir=");
	if (is_on_network(mount)) {
		g_free(walk.storage->network);
		walk.storage->network = g_strdup(mount->type);
	} else if (!strcmp(mount->type, "btrfs")) {
		add_btrfs(walk, mount, above);
	} else if (!strcmp(mount->type, "overlay") && upper && walk.depth++ < MOST_DEPTH) {
		/* A file that is open for writing has been copied to the upper layer. */
		upper += strlen("upperdir=");
		g_autofree char *escaped = g_strndup(upper, strcspn(upper, ","));
		g_autofree char *path = g_strcompress(escaped);
		const struct mount *below = mount_of_path(walk.mounts, path);
		if (below)
			add_mount(walk, below, above);
	} else {
		add_number(walk, mount->number, above);
	}
}

static void free_device(void *item)
{
	struct vp_block_device *device = item;
	g_free(device->name);
	g_free(device->label);
	g_string_free(device->below, TRUE);
	g_free(device);
}

static struct storage_walk start_walk(struct vp_mounts *mounts)
{
	struct vp_storage *storage = g_new0(struct vp_storage, 1);
	storage->devices = g_ptr_array_new_with_free_func(free_device);
	return (struct storage_walk){ mounts, storage, 0 };
}

struct vp_storage *vp_storage_of_file(struct vp_mounts *mounts, int mount_id)
{
	struct storage_walk walk = start_walk(mounts);
	const struct mount *mount = mount_with_id(mounts, mount_id);
	if (mount) {
		walk.storage->mount_point = g_strdup(mount->point);
		walk.storage->filesystem = g_strdup(mount->type);
		add_mount(walk, mount, NULL);
	}
	return walk.storage;
}

struct vp_storage *vp_storage_of_device(struct vp_mounts *mounts, dev_t number)
{
	struct storage_walk walk = start_walk(mounts);
	add_number(walk, number, NULL);
	return walk.storage;
}

void vp_storage_free(struct vp_storage *storage)
{
	if (!storage)
		return;
	g_free(storage->mount_point);
	g_free(storage->filesystem);
	g_free(storage->network);
	g_ptr_array_unref(storage->devices);
	g_free(storage);
}

bool vp_block_device_stats(const char *root, const struct vp_block_device *device,
			   struct vp_block_stats *out)
{
	g_autofree char *directory = g_strconcat(root, "/sys/class/block/", device->name, NULL);
	g_autofree char *text = vp_read_text(directory, "stat");
	g_autofree char *suspended = device->label ? read_line(directory, "dm/suspended") : NULL;
	char *words[17];
	uint64_t field[VP_COUNT(words)] = { 0 };
	size_t count = text ? vp_text_split(g_strchomp(text), words, VP_COUNT(words)) : 0;
	for (size_t i = 0; i < count; i++)
		field[i] = g_ascii_strtoull(words[i], NULL, 10);
	*out = (struct vp_block_stats){
		.reads = field[0],
		.read_bytes = field[2] * 512,
		.read_ns = field[3] * VP_MS,
		.writes = field[4],
		.write_bytes = field[6] * 512,
		.write_ns = field[7] * VP_MS,
		.in_flight = field[8],
		.busy_ns = field[9] * VP_MS,
		.flushes = field[15],
		.flush_ns = field[16] * VP_MS,
		.has_flushes =
			count == VP_COUNT(words) && !device->label && g_strcmp0(device->kind, "md"),
		.is_suspended = !g_strcmp0(suspended, "1"),
	};
	if (count < 11)
		return false;
	g_autofree char *is_counted =
		out->reads + out->writes ? NULL : read_line(directory, "queue/iostats");
	return g_strcmp0(is_counted, "0") != 0;
}
