#include "guest-agent/files.h"

#include "common/io.h"
#include "guest-agent/proc_maps.h"
#include "guest-agent/sighting.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysmacros.h>
#include <zlib.h>

#define MAX_FILES 32768
#define MAX_PATH_SENT 1024

enum key_kind {
	KEY_INODE,
	KEY_UNREACHED,
	KEY_JIT,
	KEY_VDSO,
	KEY_DIRECTORY,
	KEY_SHORTCUT
};

struct vp_files {
	struct vp_port *port;
	void *by_key;
	struct vp_buffer numbered; /* pointers */
	size_t shortcuts;
};

static int by_key(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(((struct vp_held_file *)NULL)->key));
}

static void free_file(void *pointer)
{
	struct vp_held_file *file = pointer;
	vp_closep(&file->fd);
	free(file->path);
	free(file);
}

struct vp_files *vp_files_new(struct vp_port *port)
{
	struct vp_files *files = vp_alloc(sizeof(*files));
	files->port = port;
	return files;
}

void vp_files_free(struct vp_files *files)
{
	if (!files)
		return;
	tdestroy(files->by_key, free_file);
	vp_buffer_clear(&files->numbered);
	free(files);
}

static size_t count(const struct vp_files *files)
{
	return files->numbered.len / sizeof(void *);
}

struct vp_held_file *vp_files_get(const struct vp_files *files, uint32_t number)
{
	return number && number <= count(files)
		       ? ((struct vp_held_file **)(void *)files->numbered.data)[number - 1]
		       : NULL;
}

static struct vp_held_file *find(const struct vp_files *files, const struct vp_held_file *wanted)
{
	struct vp_held_file **found = tfind(wanted, &files->by_key, by_key);
	return found ? *found : NULL;
}

/* Takes over the file's descriptor. */
static struct vp_held_file *keep(struct vp_files *files, const struct vp_held_file *file)
{
	struct vp_held_file *kept = vp_alloc(sizeof(*kept));
	*kept = *file;
	if (!tsearch(kept, &files->by_key, by_key))
		abort();
	return kept;
}

static struct vp_held_file *announce(struct vp_files *files, const struct vp_held_file *file,
				     const char *path)
{
	struct vp_held_file *kept = keep(files, file);
	size_t len = vp_path_len_undeleted(path);
	len = len < MAX_PATH_SENT ? len : MAX_PATH_SENT;
	kept->path = memcpy(vp_alloc(len + 1), path, len);
	vp_buffer_put(&files->numbered, &kept, sizeof(void *));
	kept->number = (uint32_t)count(files);
	VP_AUTO_BUFFER message = { 0 };
	vp_buffer_le32(&message, kept->number);
	vp_buffer_u8(&message, kept->kind);
	vp_buildid_encode(&kept->id, &message);
	vp_buffer_string(&message, kept->path);
	vp_port_flush(files->port, VP_MSG_FILE, &message);
	return kept;
}

/* Many files share one directory, and so one descriptor. */
static int hold_directory(struct vp_files *files, struct vp_sighting *seen)
{
	if (seen->directory < 0)
		return -1;
	struct vp_held_file directory = { .key = { KEY_DIRECTORY, seen->directory_state.st_dev,
						   seen->directory_state.st_ino } };
	const struct vp_held_file *known = find(files, &directory);
	if (known)
		return known->fd;
	directory.fd = vp_take_fd(&seen->directory);
	return keep(files, &directory)->fd;
}

static struct vp_sighting sighting_of(const struct vp_task_event *map)
{
	struct vp_sighting seen = { .pid = map->pid,
				    .start = map->start,
				    .end = map->start + map->len,
				    .fd = -1,
				    .directory = -1 };
	snprintf(seen.path, sizeof(seen.path), "%s", map->name);
	return seen;
}

static struct vp_held_file *jit_file(struct vp_files *files, const struct vp_task_event *map)
{
	VP_AUTO(vp_sighting_clear) struct vp_sighting seen = sighting_of(map);
	if (!vp_sight_jit(&seen))
		return NULL;
	struct vp_held_file wanted = { .key = { KEY_JIT, map->pid, seen.process.start.ticks },
				       .kind = VP_FILE_JIT,
				       .fd = -1,
				       .process = seen.process };
	struct vp_held_file *file = find(files, &wanted);
	if (!file) {
		wanted.directory = hold_directory(files, &seen);
		file = announce(files, &wanted, seen.path);
	}
	if (file->fd < 0)
		file->fd = vp_take_fd(&seen.fd);
	return file;
}

static struct vp_held_file *vdso_file(struct vp_files *files)
{
	struct vp_held_file wanted = { .key = { KEY_VDSO }, .directory = -1 };
	struct vp_held_file *known = find(files, &wanted);
	if (known)
		return known;
	wanted.fd = vp_proc_copy_vdso();
	wanted.id = vp_buildid_from_elf(wanted.fd);
	fstat(wanted.fd, &wanted.state);
	return announce(files, &wanted, "[vdso]");
}

static bool is_the_mapped_file(const struct vp_held_file *file,
			       const struct vp_file_identity *identity, bool by_path)
{
	if (!identity)
		return true;
	if (identity->id.len)
		return vp_buildid_equal(&identity->id, &file->id);
	/* On btrfs and overlayfs, stat gives another device than the kernel's record does. */
	return identity->inode == file->state.st_ino &&
	       (!by_path || makedev(identity->major, identity->minor) == file->state.st_dev);
}

static struct vp_held_file *elf_file(struct vp_files *files, const struct vp_task_event *map,
				     const struct vp_file_identity *identity, bool by_path)
{
	VP_AUTO(vp_sighting_clear) struct vp_sighting seen = sighting_of(map);
	if (!(by_path ? vp_sight_by_path(&seen) : vp_sight_mapped(&seen)))
		return NULL;
	const struct stat *st = &seen.state;
	struct vp_held_file wanted = { .key = { KEY_INODE, st->st_dev, st->st_ino,
						(uint64_t)st->st_size, (uint64_t)st->st_mtim.tv_sec,
						(uint64_t)st->st_mtim.tv_nsec },
				       .state = *st };
	struct vp_held_file *known = find(files, &wanted);
	if (known)
		return is_the_mapped_file(known, identity, by_path) ? known : NULL;
	if (!vp_sight_details(&seen))
		return NULL;
	wanted.id = seen.id;
	if (!is_the_mapped_file(&wanted, identity, by_path))
		return NULL;
	wanted.fd = vp_take_fd(&seen.fd);
	wanted.directory = hold_directory(files, &seen);
	return announce(files, &wanted, seen.path);
}

static struct vp_held_file *held_with_inode(const struct vp_files *files,
					    const struct vp_file_identity *identity)
{
	for (uint32_t number = (uint32_t)count(files); number && identity && identity->inode;
	     number--) {
		struct vp_held_file *file = vp_files_get(files, number);
		if (file->kind == VP_FILE_ELF && is_the_mapped_file(file, identity, true))
			return file;
	}
	return NULL;
}

static uint64_t hash_of(const char *name)
{
	return crc32(0, (const Bytef *)name, (uInt)strlen(name));
}

static struct vp_held_file *unreached_file(struct vp_files *files, const struct vp_task_event *map,
					   const struct vp_file_identity *identity)
{
	struct vp_held_file wanted = { .key = { KEY_UNREACHED, hash_of(map->name) },
				       .kind = VP_FILE_GONE,
				       .fd = -1 };
	if (identity) {
		wanted.id = identity->id;
		memcpy(&wanted.key[2], wanted.id.bytes, sizeof(wanted.id.bytes));
	}
	struct vp_held_file *known = find(files, &wanted);
	return known ? known : announce(files, &wanted, map->name);
}

static struct vp_held_file *look_for_elf_file(struct vp_files *files,
					      const struct vp_task_event *map,
					      const struct vp_file_identity *identity)
{
	struct vp_held_file *file = elf_file(files, map, identity, false);
	/* A short-lived process is gone by now. Its path is a hint, which the identity checks. */
	if (!file && identity)
		file = elf_file(files, map, identity, true);
	return file ? file : held_with_inode(files, identity);
}

/* Most maps are of a build that was seen before, at the same path under the same root. */
static struct vp_held_file *file_with_build_id(struct vp_files *files,
					       const struct vp_task_event *map,
					       const struct vp_file_identity *identity)
{
	struct vp_held_file shortcut = {
		.key = { KEY_SHORTCUT, vp_proc_root_key(map->pid), hash_of(map->name) }, .fd = -1
	};
	memcpy(&shortcut.key[3], identity->id.bytes, sizeof(identity->id.bytes));
	const struct vp_held_file *known = find(files, &shortcut);
	struct vp_held_file *file = known ? vp_files_get(files, known->number)
					  : look_for_elf_file(files, map, identity);
	if (file && !known && files->shortcuts++ < MAX_FILES) {
		shortcut.number = file->number;
		keep(files, &shortcut);
	}
	return file;
}

static struct vp_held_file *file_of(struct vp_files *files, const struct vp_task_event *map,
				    const struct vp_file_identity *identity)
{
	if (vp_map_is_anonymous(map->name))
		return jit_file(files, map);
	/* A 32-bit process has another vDSO than the agent. */
	if (!strcmp(map->name, "[vdso]") && (map->start > UINT32_MAX) == (UINTPTR_MAX > UINT32_MAX))
		return vdso_file(files);
	if (map->name[0] != '/')
		return unreached_file(files, map, NULL);
	struct vp_held_file *file = identity && identity->id.len
					    ? file_with_build_id(files, map, identity)
					    : look_for_elf_file(files, map, identity);
	return file ? file : unreached_file(files, map, identity);
}

uint32_t vp_files_identify(struct vp_files *files, const struct vp_task_event *map,
			   const struct vp_file_identity *identity)
{
	const struct vp_held_file *file =
		count(files) < MAX_FILES ? file_of(files, map, identity) : NULL;
	return file ? file->number : 0;
}
