#include "guest-agent/files/files.h"

#include "common/io.h"
#include "guest-agent/files/mapped.h"
#include "guest-agent/files/proc_maps.h"

#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>
#include <zlib.h>

#define MAX_FILES 65536
#define MAX_IDLE_FILES 16384
#define MAX_IDLE_DESCRIPTORS 2048
#define MAX_PINNED_BYTES (128ULL << 20)
#define SPARE_DESCRIPTORS 256
#define MAX_PATH_SENT 1024
#define SWEEP_INTERVAL VP_SECOND
#define GRACE_UNSERVED (20 * VP_SECOND)
#define GRACE_BACKLOG (120 * VP_SECOND)
/* A program that runs again and again is recognised fastest through its descriptor, and keeps its
 * number, so that it is not parsed each time. */
#define GRACE_SERVED_DESCRIPTOR (3 * VP_SECOND)
#define GRACE_SERVED (300 * VP_SECOND)
/* This pause is longer than the fetcher sleeps while it has work. */
#define FETCHING_PAUSE (600 * VP_MS)
#define NEVER UINT64_MAX

enum key_kind {
	KEY_MAP,  /* the device, inode and name in a map */
	KEY_FILE, /* those that the agent sees */
	KEY_GONE,
	KEY_VDSO,
	KEY_DIRECTORY,
};

struct file_key {
	uint64_t kind, device, inode, name;
};

/* An entry of the index, which leads to the latest file with this key. That file owns the entry. */
struct vp_alias {
	struct file_key key;
	struct vp_held_file *file;
	struct vp_alias *next;
};

/* Many files share one directory, and so one descriptor. */
struct vp_directory {
	struct file_key key;
	int fd;
	uint32_t references;
};

struct vp_files {
	struct vp_port *port;
	bool reported_full, reported_evicted, reported_hurried;
	void *by_key;
	struct vp_buffer list; /* pointers, in the order of their numbers */
	uint32_t last_number, number_at_sweep;
	size_t max_descriptors;
	uint64_t swept_at, fetching_until;
};

static int by_key(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct file_key));
}

static void *find(const struct vp_files *files, const struct file_key *key)
{
	void **found = tfind(key, &files->by_key, by_key);
	return found ? *found : NULL;
}

static void insert(struct vp_files *files, const struct file_key *key)
{
	if (!tsearch(key, &files->by_key, by_key))
		abort();
}

static struct vp_held_file **all(const struct vp_files *files)
{
	return (struct vp_held_file **)(void *)files->list.data;
}

static size_t count(const struct vp_files *files)
{
	return files->list.len / sizeof(void *);
}

static struct vp_held_file *file_with(const struct vp_files *files, const struct file_key *key)
{
	const struct vp_alias *alias = find(files, key);
	return alias ? alias->file : NULL;
}

static void add_alias(struct vp_files *files, const struct file_key *key, struct vp_held_file *file)
{
	if (!file || file_with(files, key) == file)
		return;
	tdelete(key, &files->by_key, by_key);
	struct vp_alias *alias = vp_alloc(sizeof(*alias));
	*alias = (struct vp_alias){ *key, file, file->aliases };
	file->aliases = alias;
	insert(files, &alias->key);
}

static void drop_directory(struct vp_files *files, struct vp_held_file *file)
{
	struct vp_directory *directory = file->directory;
	file->directory = NULL;
	if (!directory || --directory->references)
		return;
	tdelete(&directory->key, &files->by_key, by_key);
	close(directory->fd);
	free(directory);
}

/* Takes over `*fd` if the directory is new. Two containers can have one root with different mounts.
 * Sharing its descriptor is safe, because it serves only to find debug files, which are
 * validated. */
static void hold_directory(struct vp_files *files, struct vp_held_file *file, int *fd)
{
	struct vp_file_state state;
	if (file->directory || !vp_file_state_read(*fd, &state))
		return;
	struct file_key key = { KEY_DIRECTORY, state.device, state.inode, 0 };
	file->directory = find(files, &key);
	if (!file->directory) {
		file->directory = vp_alloc(sizeof(*file->directory));
		*file->directory = (struct vp_directory){ key, vp_take_fd(fd), 0 };
		insert(files, &file->directory->key);
	}
	file->directory->references++;
}

static void close_file(struct vp_files *files, struct vp_held_file *file)
{
	vp_closep(&file->fd);
	vp_closep(&file->jitdump.fd);
	drop_directory(files, file);
}

static void free_file(struct vp_files *files, struct vp_held_file *file)
{
	for (struct vp_alias *alias; (alias = file->aliases); free(alias)) {
		if (find(files, &alias->key) == alias)
			tdelete(&alias->key, &files->by_key, by_key);
		file->aliases = alias->next;
	}
	close_file(files, file);
	free(file->perf_map);
	free(file->path);
	free(file);
}

struct vp_files *vp_files_new(struct vp_port *port)
{
	struct vp_files *files = vp_alloc(sizeof(*files));
	struct rlimit limit = { 0 };
	getrlimit(RLIMIT_NOFILE, &limit);
	*files = (struct vp_files){ .port = port,

				    .max_descriptors = limit.rlim_cur / 2 < MAX_IDLE_DESCRIPTORS
							       ? limit.rlim_cur / 2
							       : MAX_IDLE_DESCRIPTORS };
	return files;
}

void vp_files_free(struct vp_files *files)
{
	if (!files)
		return;
	for (size_t i = 0; i < count(files); i++)
		free_file(files, all(files)[i]);
	vp_buffer_clear(&files->list);
	free(files);
}

static int by_number(const void *number, const void *element)
{
	uint32_t a = *(const uint32_t *)number,
		 b = (*(struct vp_held_file *const *)element)->number;
	return (a > b) - (a < b);
}

struct vp_held_file *vp_files_get(const struct vp_files *files, uint32_t number)
{
	struct vp_held_file **found =
		count(files) ? bsearch(&number, all(files), count(files), sizeof(void *), by_number)
			     : NULL;
	return found ? *found : NULL;
}

int vp_file_directory(const struct vp_held_file *file)
{
	return file->directory ? file->directory->fd : -1;
}

struct vp_held_file *vp_file_ref(struct vp_held_file *file)
{
	if (file)
		file->references++;
	return file;
}

void vp_file_unref(struct vp_held_file *file)
{
	if (file && !--file->references && !(file->served && file->kind == VP_FILE_ELF))
		file->used_at = vp_now();
}

static size_t path_len(const char *path)
{
	size_t len = vp_path_len_undeleted(path);
	return len < MAX_PATH_SENT ? len : MAX_PATH_SENT;
}

static uint64_t hash_of(const char *path)
{
	uInt len = (uInt)path_len(path);
	return (uint64_t)crc32(0, (const Bytef *)path, len) << 32 |
	       adler32(1, (const Bytef *)path, len);
}

static struct vp_held_file *add_file(struct vp_files *files, enum vp_file_kind kind,
				     const char *path, const struct vp_file_content *content)
{
	if (count(files) >= MAX_FILES || files->last_number == UINT32_MAX) {
		if (!files->reported_full)
			vp_port_notice(files->port,
				       "the guest is past the limit of %d files, so programs that "
				       "are new from now on stay unnamed",
				       MAX_FILES);
		files->reported_full = true;
		return NULL;
	}
	struct vp_held_file *file = vp_alloc(sizeof(*file));
	size_t len = path_len(path);
	*file = (struct vp_held_file){ .number = ++files->last_number,
				       .kind = kind,
				       .path = memcpy(vp_alloc(len + 1), path, len),
				       .fd = -1,
				       .jitdump.fd = -1,
				       .seen_at = NEVER,
				       .used_at = vp_now() };
	if (content)
		file->content = *content;
	vp_buffer_put(&files->list, &file, sizeof(void *));
	VP_AUTO_BUFFER message = { 0 };
	vp_file_report_encode(&(struct vp_file_report){ file->number, (uint8_t)kind,
							file->content.id, file->path },
			      &message);
	vp_port_flush(files->port, VP_MSG_FILE, &message);
	return file;
}

static struct vp_held_file *add_jit_file(struct vp_files *files, const struct vp_perf_map *map,
					 const char *path)
{
	struct vp_held_file *file = add_file(files, VP_FILE_JIT, path, NULL);
	if (file)
		file->perf_map = memcpy(vp_alloc(sizeof(*map)), map, sizeof(*map));
	return file;
}

struct vp_held_file *vp_files_add_jit(struct vp_files *files, uint32_t pid, uint32_t tid,
				      uint64_t started)
{
	struct vp_perf_map map;
	VP_AUTO(vp_closep) int directory = -1;
	if (!vp_perf_map_locate(pid, tid, started, &map, &directory))
		return NULL;
	char path[32];
	snprintf(path, sizeof(path), "/tmp/perf-%u.map", map.own_pid);
	struct vp_held_file *file = add_jit_file(files, &map, path);
	if (file)
		hold_directory(files, file, &directory);
	return file;
}

struct vp_held_file *vp_files_add_jitdump(struct vp_files *files, const struct vp_held_file *old,
					  const char *path, struct vp_jitdump_file *dump)
{
	const struct vp_perf_map map = { .pid = old->perf_map->pid,
					 .own_pid = old->perf_map->own_pid,
					 .owner = old->perf_map->owner,
					 .not_before = old->perf_map->not_before,
					 .missing = true };
	struct vp_held_file *file = add_jit_file(files, &map, path);
	if (!file) {
		vp_closep(&dump->fd);
		return NULL;
	}
	file->jitdump = *dump;
	if ((file->directory = old->directory))
		file->directory->references++;
	return file;
}

struct vp_held_file *vp_files_renew_jit(struct vp_files *files, const struct vp_held_file *old)
{
	struct vp_jitdump_file dump = old->jitdump;
	dump.fd = fcntl(dump.fd, F_DUPFD_CLOEXEC, 0);
	return vp_files_add_jitdump(files, old, old->path, &dump);
}

/* Takes over `*fd`. */
static struct vp_held_file *add_vdso(struct vp_files *files, const struct file_key *key,
				     const char *name, int *fd)
{
	struct vp_file_state state = { 0 };
	vp_file_state_read(*fd, &state);
	struct vp_file_content content = vp_file_content_read(*fd, state.size);
	struct vp_held_file *file = add_file(files, VP_FILE_ELF, name, &content);
	if (file) {
		file->fd = vp_take_fd(fd);
		file->state = state;
	}
	add_alias(files, key, file);
	return file;
}

static struct vp_held_file *vdso_file(struct vp_files *files)
{
	const struct file_key key = { .kind = KEY_VDSO };
	struct vp_held_file *file = file_with(files, &key);
	if (file)
		return file;
	VP_AUTO(vp_closep) int fd = vp_proc_copy_vdso();
	return vp_file_ref(add_vdso(files, &key, "[vdso]", &fd));
}

/* A process of another word size has another vDSO than the agent. Its user can write over it, so a
 * copy serves only those processes that have the same bytes. */
static struct vp_held_file *other_vdso_file(struct vp_files *files,
					    const struct vp_map_query *query)
{
	struct vp_digest digest;
	VP_AUTO(vp_closep) int fd = vp_mapped_vdso_copy(query, &digest);
	if (fd < 0)
		return NULL;
	const struct file_key key = { KEY_VDSO, vp_load64(digest.bytes),
				      vp_load64(digest.bytes + 8), vp_load64(digest.bytes + 16) };
	struct vp_held_file *file = file_with(files, &key);
	return file && file->fd >= 0
		       ? file
		       : add_vdso(files, &key,
				  query->map.start > UINT32_MAX ? "[vdso]" : "[vdso32]", &fd);
}

static struct vp_held_file *gone_file(struct vp_files *files, const char *name)
{
	const struct file_key key = { .kind = KEY_GONE, .name = hash_of(name) };
	struct vp_held_file *file = file_with(files, &key);
	file = file ? file : add_file(files, VP_FILE_GONE, name, NULL);
	add_alias(files, &key, file);
	return file;
}

/* This is the fast path, which takes one system call for all the maps of a file in a batch. */
static bool is_at_hand(struct vp_held_file *file, const struct vp_map_query *query)
{
	uint64_t time = query->map.time;
	if (file->fd < 0 || file->seen_at == NEVER ||
	    (time < file->seen_at && !vp_file_settled_by(&file->state, time)) ||
	    (file->generation && query->identity.generation &&
	     file->generation != query->identity.generation))
		return false;
	if (file->checked_at >= time)
		return true;
	uint64_t now = vp_now();
	struct vp_file_state state;
	if (!vp_file_state_read(file->fd, &state) || !vp_file_state_equal(&state, &file->state))
		return false;
	file->checked_at = now;
	return true;
}

static struct vp_held_file *look_up(struct vp_files *files, const struct vp_map_query *query)
{
	uint64_t began = vp_now();
	VP_AUTO(vp_found_file_clear) struct vp_found_file found = { .fd = -1, .root = -1 };
	if (!vp_file_lookup(query, &found))
		return NULL;
	const struct file_key key = { KEY_FILE, found.state.device, found.state.inode,
				      hash_of(found.path) };
	struct vp_held_file *file = file_with(files, &key);
	if (!file || file->generation != found.generation ||
	    !vp_file_is_unchanged(&file->state, &file->content, &found.state, &found.content))
		file = add_file(files, VP_FILE_ELF, found.path, &found.content);
	if (!file)
		return NULL;
	add_alias(files, &key, file);
	if (file->fd < 0) {
		file->fd = vp_take_fd(&found.fd);
		file->foreign = found.foreign;
		file->tmpfs_bytes = found.tmpfs_bytes;
	}
	if (!file->served)
		hold_directory(files, file, &found.root);
	file->state = found.state;
	file->generation = found.generation;
	/* A write within a tick of the last write would not show in the file's state. */
	file->seen_at = vp_file_settled_by(&found.state, began) ? began : NEVER;
	file->checked_at = began;
	return file;
}

static struct vp_held_file *file_of(struct vp_files *files, const struct vp_map_query *query,
				    bool *looked_up)
{
	const struct vp_task_event *map = &query->map;
	if (!strcmp(map->name, "[vdso]")) {
		*looked_up = (map->start > UINT32_MAX) != (UINTPTR_MAX > UINT32_MAX);
		struct vp_held_file *vdso =
			*looked_up ? other_vdso_file(files, query) : vdso_file(files);
		return vdso ? vdso : gone_file(files, map->name);
	}
	if (map->name[0] != '/')
		return gone_file(files, map->name);
	const struct file_key key = { KEY_MAP,
				      makedev(query->identity.major, query->identity.minor),
				      query->identity.inode, hash_of(map->name) };
	struct vp_held_file *file = file_with(files, &key);
	if (file && is_at_hand(file, query))
		return file;
	*looked_up = true;
	file = look_up(files, query);
	add_alias(files, &key, file);
	return file ? file : gone_file(files, map->name);
}

struct vp_held_file *vp_files_identify(struct vp_files *files, const struct vp_map_query *query,
				       bool *looked_up)
{
	struct vp_held_file *file = file_of(files, query, looked_up);
	if (file && file->used_at < query->map.time)
		file->used_at = query->map.time;
	return file;
}

void vp_files_mark_served(struct vp_files *files, struct vp_held_file *file)
{
	file->served = true;
	if (file->kind == VP_FILE_ELF)
		drop_directory(files, file);
}

void vp_files_note_fetching(struct vp_files *files, uint64_t now)
{
	files->fetching_until = now + FETCHING_PAUSE;
}

static bool holds_anything(const struct vp_held_file *file)
{
	return file->fd >= 0 || file->jitdump.fd >= 0 || file->directory;
}

static bool is_program(const struct vp_held_file *file)
{
	return file->kind == VP_FILE_ELF && file->path[0] == '/';
}

/* Returns true if the file can be opened again by its path. */
static bool is_in_place(const struct vp_held_file *file)
{
	struct vp_file_state now;
	return file->kind == VP_FILE_ELF && !file->foreign && vp_file_state_read(file->fd, &now) &&
	       now.links;
}

static int newest_first(const void *left, const void *right)
{
	const struct vp_held_file *a = *(struct vp_held_file *const *)left,
				  *b = *(struct vp_held_file *const *)right;
	return (a->used_at < b->used_at) - (a->used_at > b->used_at);
}

/* One descriptor keeps all of a container's tmpfs in memory, so each tmpfs is counted once. */
static uint64_t bytes_pinned_by(const struct vp_held_file *file, struct vp_buffer *devices)
{
	if (!file->tmpfs_bytes)
		return file->perf_map ? file->perf_map->state.size + file->jitdump.state.size
				      : file->state.size;
	for (size_t at = 0; at < devices->len; at += sizeof(uint64_t))
		if (vp_load64(devices->data + at) == file->state.device)
			return 0;
	vp_buffer_le64(devices, file->state.device);
	return file->tmpfs_bytes;
}

/* Keeps the descriptors of the files that ran last. Those that have only just ended are kept
 * whatever their size, since the host has had no time to ask for them. */
static void enforce_bounds(struct vp_files *files, struct vp_held_file **idle, size_t idle_count,
			   uint64_t now)
{
	VP_AUTO_BUFFER devices = { 0 };
	uint64_t bytes = 0;
	size_t descriptors = 0;
	qsort(idle, idle_count, sizeof(void *), newest_first);
	for (size_t i = 0; i < idle_count; i++) {
		struct vp_held_file *file = idle[i];
		bool in_place = is_in_place(file);
		bytes += in_place ? 0 : bytes_pinned_by(file, &devices);
		bool too_large = !in_place && i && bytes > MAX_PINNED_BYTES &&
				 file->used_at + GRACE_SERVED_DESCRIPTOR < now;
		if (!too_large && descriptors++ < files->max_descriptors)
			continue;
		if (!in_place && !file->served && !files->reported_evicted) {
			vp_port_notice(
				files->port,
				"some deleted programs or ended containers, such as %.100s, "
				"stay unnamed: the agent holds at most %zu of them, in %llu MiB",
				file->path, files->max_descriptors, MAX_PINNED_BYTES >> 20);
			files->reported_evicted = true;
		}
		close_file(files, file);
	}
}

/* Returns how long a file keeps its number once nothing refers to it. `newer` files were added
 * after it. */
static uint64_t grace_of(const struct vp_files *files, const struct vp_held_file *file,
			 size_t newer, uint64_t now)
{
	if (newer >= MAX_IDLE_FILES)
		return GRACE_SERVED_DESCRIPTOR;
	if (file->served && is_program(file))
		return GRACE_SERVED;
	/* A host asks for a few files at a time, so it may not have come to this file yet. */
	return now < files->fetching_until ? GRACE_BACKLOG : GRACE_UNSERVED;
}

static void release(struct vp_files *files, struct vp_held_file *file, uint64_t now,
		    struct vp_buffer *released)
{
	if (!file->served && file->kind != VP_FILE_GONE && file->used_at + GRACE_UNSERVED > now &&
	    !files->reported_hurried) {
		vp_port_notice(files->port,
			       "some short-lived programs, such as %.100s, may stay unnamed: the "
			       "agent keeps only the last %d files that have ended",
			       file->path, MAX_IDLE_FILES);
		files->reported_hurried = true;
	}
	vp_released_encode(file->number, released);
	free_file(files, file);
}

void vp_files_sweep(struct vp_files *files, uint64_t now, struct vp_buffer *released)
{
	if (now < files->swept_at + SWEEP_INTERVAL &&
	    files->last_number - files->number_at_sweep < SPARE_DESCRIPTORS)
		return;
	files->swept_at = now;
	files->number_at_sweep = files->last_number;
	VP_AUTO_BUFFER idle = { 0 };
	size_t total = count(files), kept = 0;
	for (size_t i = 0; i < total; i++) {
		struct vp_held_file *file = all(files)[i];
		if (is_program(file) && file->served &&
		    file->used_at + GRACE_SERVED_DESCRIPTOR < now)
			close_file(files, file);
		uint64_t grace = grace_of(files, file, total - 1 - i, now);
		if (!file->references && file->used_at + grace < now) {
			release(files, file, now, released);
			continue;
		}
		all(files)[kept++] = file;
		if (!file->references && holds_anything(file))
			vp_buffer_put(&idle, &file, sizeof(void *));
	}
	files->list.len = kept * sizeof(void *);
	if (idle.len)
		enforce_bounds(files, (void *)idle.data, idle.len / sizeof(void *), now);
}
