#include "guest-agent/files/proc_maps.h"

#include "common/cleanup.h"
#include "common/io.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* "START-END rwxp OFFSET DEVICE INODE NAME" */
static bool parse_line(char *line, struct vp_task_event *map, struct vp_file_identity *identity)
{
	char *at = line;
	map->start = strtoull(at, &at, 16);
	map->len = *at == '-' ? strtoull(at + 1, &at, 16) - map->start : 0;
	if (strnlen(at, 6) < 6)
		return false;
	identity->is_code = at[3] == 'x';
	identity->is_writable = at[2] == 'w' || at[4] == 's';
	map->offset = strtoull(at + 5, &at, 16);
	identity->major = (uint32_t)strtoul(at, &at, 16);
	identity->minor = (uint32_t)strtoul(at + (*at == ':'), &at, 16);
	identity->inode = strtoull(at, &at, 10);
	at += strspn(at, " ");
	at[strcspn(at, "\n")] = '\0';
	map->name = at;
	return true;
}

bool vp_proc_maps_each(uint32_t tid, vp_map_visitor *visit, void *context)
{
	char path[32], *line = NULL;
	snprintf(path, sizeof(path), "/proc/%u/maps", tid);
	FILE *maps = fopen(path, "re");
	if (!maps)
		return false;
	/* With stdio's lock, exit() would wait for a thread that is stuck in this read. */
	__fsetlocking(maps, FSETLOCKING_BYCALLER);
	size_t capacity = 0;
	for (unsigned count = 0;
	     count < VP_PROC_MAPS_MAX_LINES && getline(&line, &capacity, maps) > 0; count++) {
		struct vp_task_event map = { .kind = VP_TASK_MAP, .pid = tid, .tid = tid };
		struct vp_file_identity identity = { 0 };
		if (parse_line(line, &map, &identity) && !visit(&map, &identity, context))
			break;
	}
	bool whole = feof(maps);
	free(line);
	fclose(maps);
	return whole;
}

static int open_exactly(uint32_t tid, uint64_t start, uint64_t end)
{
	char path[80];
	snprintf(path, sizeof(path), "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, tid, start, end);
	return open(path, O_PATH | O_CLOEXEC);
}

struct map_search {
	uint64_t address;
	int fd;
};

static bool open_if_it_holds(struct vp_task_event *map, const struct vp_file_identity *identity,
			     void *context)
{
	struct map_search *search = context;
	if (identity->is_code && search->address - map->start < map->len)
		search->fd = open_exactly(map->pid, map->start, map->start + map->len);
	return map->start + map->len <= search->address;
}

int vp_proc_open_mapped(uint32_t tid, uint64_t start, uint64_t end)
{
	struct map_search search = { start, open_exactly(tid, start, end) };
	/* The map may have been split or merged since. */
	if (search.fd < 0)
		vp_proc_maps_each(tid, open_if_it_holds, &search);
	return search.fd;
}

int vp_proc_open_root(uint32_t tid)
{
	char path[32];
	snprintf(path, sizeof(path), "/proc/%u/root", tid);
	return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

int vp_proc_open_memory(uint32_t tid)
{
	char path[32];
	snprintf(path, sizeof(path), "/proc/%u/mem", tid);
	return open(path, O_RDONLY | O_CLOEXEC);
}

static bool copy_if_vdso(struct vp_task_event *map, const struct vp_file_identity *identity,
			 void *fd)
{
	(void)identity;
	if (strcmp(map->name, "[vdso]") != 0)
		return true;
	vp_write_all(*(int *)fd, (const void *)(uintptr_t)map->start, map->len);
	return false;
}

int vp_proc_copy_vdso(void)
{
	int fd = memfd_create("vdso", MFD_CLOEXEC);
	vp_proc_maps_each((uint32_t)getpid(), copy_if_vdso, &fd);
	return fd;
}
