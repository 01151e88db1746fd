#include "guest-agent/proc_maps.h"

#include "common/cleanup.h"
#include "common/io.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define MAX_LINES 200000

/* "START-END rwxp OFFSET DEVICE INODE NAME" */
static bool parse_line(char *line, struct vp_task_event *map)
{
	char *at = line;
	map->start = strtoull(at, &at, 16);
	map->len = *at == '-' ? strtoull(at + 1, &at, 16) - map->start : 0;
	if (strnlen(at, 6) < 6 || at[3] != 'x')
		return false;
	map->offset = strtoull(at + 5, &at, 16);
	for (int field = 0; field < 2; field++) {
		at += strspn(at, " ");
		at += strcspn(at, " \n");
	}
	at += strspn(at, " ");
	at[strcspn(at, "\n")] = '\0';
	map->name = at;
	return true;
}

void vp_proc_maps_each(uint32_t pid, bool (*visit)(struct vp_task_event *map, void *context),
		       void *context)
{
	char path[32], *line = NULL;
	snprintf(path, sizeof(path), "/proc/%u/maps", pid);
	FILE *maps = fopen(path, "re");
	if (!maps)
		return;
	/* Or exit() would wait for a thread that is stuck in here. */
	__fsetlocking(maps, FSETLOCKING_BYCALLER);
	size_t capacity = 0;
	for (unsigned count = 0; count < MAX_LINES && getline(&line, &capacity, maps) > 0;
	     count++) {
		struct vp_task_event map = { .kind = VP_TASK_MAP, .pid = pid, .tid = pid };
		if (parse_line(line, &map) && !visit(&map, context))
			break;
	}
	free(line);
	fclose(maps);
}

static int open_exactly(uint32_t pid, uint64_t start, uint64_t end)
{
	char path[80];
	snprintf(path, sizeof(path), "/proc/%u/map_files/%" PRIx64 "-%" PRIx64, pid, start, end);
	return open(path, O_PATH | O_CLOEXEC);
}

struct search {
	uint64_t address;
	int fd;
};

static bool open_if_it_holds(struct vp_task_event *map, void *context)
{
	struct search *search = context;
	if (search->address - map->start < map->len)
		search->fd = open_exactly(map->pid, map->start, map->start + map->len);
	return map->start + map->len <= search->address;
}

int vp_proc_open_mapped(uint32_t pid, uint64_t start, uint64_t end)
{
	struct search search = { start, open_exactly(pid, start, end) };
	/* The map may have been split or merged since. */
	if (search.fd < 0)
		vp_proc_maps_each(pid, open_if_it_holds, &search);
	return search.fd;
}

int vp_proc_open_root(uint32_t pid)
{
	char path[32];
	snprintf(path, sizeof(path), "/proc/%u/root", pid);
	return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

uint64_t vp_proc_root_key(uint32_t pid)
{
	char path[32];
	snprintf(path, sizeof(path), "/proc/%u/root", pid);
	struct statx root;
	if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_INO, &root) < 0)
		return 0;
	return root.stx_ino ^ (uint64_t)root.stx_dev_major << 52 ^
	       (uint64_t)root.stx_dev_minor << 32;
}

static bool copy_if_vdso(struct vp_task_event *map, void *fd)
{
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
