#include "host/counters/descriptors.h"

#include "host/base/files.h"
#include "host/vm/command_line.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* An empty qcow2 is larger, and pid files and locks are smaller. */
#define SMALLEST_IMAGE (128 << 10)

static void free_file(void *item)
{
	g_free(((struct vp_open_file *)item)->path);
	g_free(item);
}

static void free_tap(void *item)
{
	g_free(((struct vp_open_tap *)item)->name);
	g_free(item);
}

static const char *field(const char *info, const char *label)
{
	const char *line = info ? strstr(info, label) : NULL;
	return line ? line + strlen(label) : NULL;
}

static void add_queue(GPtrArray *taps, const char *name, int index)
{
	VP_EACH(struct vp_open_tap, tap, taps)
		if (!g_strcmp0(tap->name, name) && tap->index == index) {
			tap->queues++;
			return;
		}
	struct vp_open_tap tap = { g_strdup(name), index, 1 };
	g_ptr_array_add(taps, g_memdup2(&tap, sizeof tap));
}

static void add_descriptor(struct vp_descriptors *descriptors, const char *fd, const char *path)
{
	if (!strcmp(path, "/dev/vhost-net")) {
		descriptors->vhost_queues++;
		return;
	}
	if (g_str_has_prefix(path, "/dev/tap") && g_ascii_isdigit(path[8])) {
		add_queue(descriptors->taps, NULL, (int)strtol(path + 8, NULL, 10));
		return;
	}
	g_autofree char *directory = g_strdup_printf("/proc/%u/fdinfo", descriptors->pid);
	g_autofree char *info = vp_read_text(directory, fd);
	const char *flags = field(info, "\nflags:\t"), *mount = field(info, "\nmnt_id:\t");
	const char *tap = field(info, "\niff:\t");
	if (tap) {
		g_autofree char *name = g_strndup(tap, strcspn(tap, "\n"));
		if (*name)
			add_queue(descriptors->taps, name, 0);
	} else if (flags && mount) {
		long mode = strtol(flags, NULL, 8);
		struct vp_open_file file = {
			.path = g_strdup(path),
			.fd = (int)strtol(fd, NULL, 10),
			.mount_id = (int)strtol(mount, NULL, 10),
			.is_writable = (mode & (O_ACCMODE | O_APPEND)) == O_RDWR,
		};
		g_ptr_array_add(descriptors->files, g_memdup2(&file, sizeof file));
	}
}

struct vp_descriptors *vp_descriptors_read(const char *root, uint32_t pid)
{
	g_autofree char *path = g_strdup_printf("/proc/%u/fd", pid);
	VP_AUTO(vp_closedirp) DIR *directory = opendir(path);
	if (!directory)
		return NULL;
	struct vp_descriptors *descriptors = g_new(struct vp_descriptors, 1);
	*descriptors = (struct vp_descriptors){ pid, g_ptr_array_new_with_free_func(free_file),
						g_ptr_array_new_with_free_func(free_tap), 0,
						vp_mounts_new(root, pid) };
	for (const struct dirent *entry; (entry = readdir(directory));) {
		char target[PATH_MAX];
		ssize_t len =
			readlinkat(dirfd(directory), entry->d_name, target, sizeof target - 1);
		target[MAX(len, 0)] = '\0';
		if (target[0] == '/')
			add_descriptor(descriptors, entry->d_name, target);
	}
	return descriptors;
}

void vp_descriptors_free(struct vp_descriptors *descriptors)
{
	if (!descriptors)
		return;
	g_ptr_array_unref(descriptors->files);
	g_ptr_array_unref(descriptors->taps);
	vp_mounts_free(descriptors->mounts);
	g_free(descriptors);
}

/* Resolves a path's symbolic links as the VMM would. Outside /dev, it fails rather than wait for a
 * filesystem. */
static char *resolve(uint32_t pid, const char *path)
{
	g_autofree char *root_path = g_strdup_printf("/proc/%u/root", pid);
	struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT };
	how.resolve |= g_str_has_prefix(path, "/dev/") ? RESOLVE_NO_MAGICLINKS : RESOLVE_CACHED;
	VP_AUTO(vp_closep) int root = open(root_path, O_PATH | O_CLOEXEC);
	VP_AUTO(vp_closep) int fd = (int)syscall(SYS_openat2, root, path, &how, sizeof how);
	g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
	return fd < 0 ? NULL : g_file_read_link(link, NULL);
}

static const struct vp_open_file *file_at(const struct vp_descriptors *descriptors,
					  const char *path)
{
	VP_EACH(const struct vp_open_file, file, descriptors->files)
		if (!g_strcmp0(file->path, path))
			return file;
	return NULL;
}

const struct vp_open_file *vp_descriptors_find(const struct vp_descriptors *descriptors,
					       const char *path)
{
	const struct vp_open_file *found = file_at(descriptors, path);
	if (found || path[0] != '/')
		return found;
	g_autofree char *resolved = resolve(descriptors->pid, path);
	if (resolved)
		return file_at(descriptors, resolved);
	/* A link to another directory keeps the file's name. */
	VP_EACH(const struct vp_open_file, file, descriptors->files) {
		if (!g_str_has_suffix(file->path, strrchr(path, '/')))
			continue;
		if (found && strcmp(found->path, file->path) != 0)
			return NULL;
		found = file;
	}
	return found;
}

static bool examine(const struct vp_descriptors *descriptors, const struct vp_open_file *file,
		    struct stat *st)
{
	g_autofree char *link = g_strdup_printf("/proc/%u/fd/%d", descriptors->pid, file->fd);
	return vp_mounts_is_local(descriptors->mounts, file->mount_id) && stat(link, st) == 0;
}

/* The guest's RAM and its firmware's variables are large writable files too. */
static bool is_memory(char *const *words, const char *path)
{
	for (const char *before = ""; *words; before = *words++)
		if (strstr(*words, strrchr(path, '/') + 1) &&
		    (strstr(*words, "pflash") || strstr(*words, "mem-path") ||
		     strstr(before, "-pflash") || strstr(before, "-mem-path")))
			return true;
	return g_str_has_suffix(path, " (deleted)");
}

GPtrArray *vp_descriptors_images(const struct vp_descriptors *descriptors)
{
	GPtrArray *images = g_ptr_array_new();
	g_auto(GStrv) words = vp_command_line_read(descriptors->pid);
	VP_EACH(struct vp_open_file, file, descriptors->files) {
		struct stat st;
		if (!file->is_writable || is_memory(words, file->path))
			continue;
		bool is_image;
		if (examine(descriptors, file, &st)) {
			is_image = S_ISBLK(st.st_mode) ||
				   (S_ISREG(st.st_mode) && st.st_size >= SMALLEST_IMAGE);
		} else {
			VP_AUTO(vp_storage_freep)
			struct vp_storage *storage =
				vp_storage_of_file(descriptors->mounts, file->mount_id);
			is_image = storage->network || storage->devices->len;
		}
		VP_EACH(const struct vp_open_file, image, images)
			is_image &= strcmp(image->path, file->path) != 0;
		if (is_image)
			g_ptr_array_add(images, file);
	}
	return images;
}

struct vp_storage *vp_descriptors_storage(const struct vp_descriptors *descriptors,
					  const struct vp_open_file *file)
{
	struct stat st;
	return examine(descriptors, file, &st) && S_ISBLK(st.st_mode)
		       ? vp_storage_of_device(descriptors->mounts, st.st_rdev)
		       : vp_storage_of_file(descriptors->mounts, file->mount_id);
}
