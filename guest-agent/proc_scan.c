#include "guest-agent/proc_scan.h"

#include "common/io.h"
#include "guest-agent/guard.h"
#include "guest-agent/proc_maps.h"
#include "guest-agent/sysfs.h"

#include <stdio.h>

#define COMM_SIZE 16
#define MAX_LISTING_BYTES (8U << 20)

struct scan {
	struct vp_files *files;
	struct vp_buffer *out;
	uint64_t time;
};

struct listing {
	uint32_t pid;
	struct vp_buffer maps;
};

static bool list_map(struct vp_task_event *map, void *maps)
{
	vp_task_event_encode(map, maps);
	return ((struct vp_buffer *)maps)->len < MAX_LISTING_BYTES;
}

static void list_maps(void *job)
{
	struct listing *listing = job;
	vp_proc_maps_each(listing->pid, list_map, &listing->maps);
}

static void clear_listing(void *job)
{
	vp_buffer_clear(&((struct listing *)job)->maps);
}

static void put_maps(const struct scan *scan, uint32_t pid)
{
	struct listing listing = { .pid = pid };
	if (!vp_guard_run(pid, (struct vp_look){ list_maps, clear_listing, sizeof(listing) },
			  &listing))
		return;
	struct vp_task_event map;
	for (struct vp_cursor c = vp_buffer_cursor(&listing.maps);
	     c.left && vp_task_event_decode(&c, &map);) {
		map.time = scan->time;
		map.file = vp_files_identify(scan->files, &map, NULL);
		map.name = "";
		vp_task_event_encode(&map, scan->out);
	}
	clear_listing(&listing);
}

static void put_thread(const struct scan *scan, uint32_t pid, uint32_t tid)
{
	char name[COMM_SIZE];
	if (vp_read_small(name, sizeof(name), "/proc/%u/task/%u/comm", pid, tid))
		vp_task_event_encode(
			&(struct vp_task_event){ .kind = pid == tid ? VP_TASK_EXEC : VP_TASK_COMM,
						 .time = scan->time,
						 .pid = pid,
						 .tid = tid,
						 .name = name },
			scan->out);
}

static void put_process(struct scan *scan, uint32_t pid)
{
	/* Timed before the reading, so that the kernel's record of any change meanwhile comes on
	 * top. */
	scan->time = vp_now();
	put_thread(scan, pid, pid);
	char path[32];
	snprintf(path, sizeof(path), "/proc/%u/task", pid);
	VP_AUTO(vp_closedirp) DIR *threads = opendir(path);
	for (const struct dirent *entry; threads && (entry = readdir(threads));) {
		uint32_t tid = vp_pid_of_entry(entry->d_name);
		if (tid && tid != pid)
			put_thread(scan, pid, tid);
	}
	put_maps(scan, pid);
}

void vp_proc_scan(struct vp_files *files, struct vp_buffer *out, void (*after_each)(void *),
		  void *context)
{
	struct scan scan = { .files = files, .out = out };
	VP_AUTO(vp_closedirp) DIR *processes = opendir("/proc");
	for (const struct dirent *entry; processes && (entry = readdir(processes));) {
		if (!vp_pid_of_entry(entry->d_name))
			continue;
		put_process(&scan, vp_pid_of_entry(entry->d_name));
		after_each(context);
	}
}
