#include "guest-agent/trace/tasks.h"

#include "common/io.h"
#include "guest-agent/base/sysfs.h"
#include "guest-agent/base/watchdog.h"
#include "guest-agent/files/proc_maps.h"
#include "guest-agent/trace/map_tracker.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#define KTHREADD 2
#define PF_KTHREAD 0x200000
#define COMM_SIZE 16
#define MAX_LISTING_BYTES (32U << 20)
/* The kernel reports no munmap(), so only a scan shows which maps are still there. */
#define MAX_STALE_MAPS 65536
#define RESCAN_DELAY VP_SECOND
#define MAX_DOUBLINGS 8
#define JITS_AT_ONCE 32
#define MOST_TURNS 8 /* that it takes to check all JITs */

struct vp_task_tracker {
	struct vp_map_tracker maps;
	struct vp_buffer *out;
	void *by_pid;
	struct vp_tracee *latest;     /* that a map was of, since the next mostly is too; or NULL */
	struct vp_buffer jit_pids;    /* u32, with the one to check next in front */
	struct vp_buffer rescan_pids; /* u32 */
	struct vp_buffer forked_pids; /* u32, of this batch's children of JITs */
	uint32_t cut_pid;
};

static int by_pid(const void *a, const void *b)
{
	uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;
	return (left > right) - (left < right);
}

static struct vp_tracee *find(const struct vp_task_tracker *tasks, uint32_t pid)
{
	if (tasks->latest && tasks->latest->pid == pid)
		return tasks->latest;
	struct vp_tracee **found = tfind(&pid, &tasks->by_pid, by_pid);
	return found ? *found : NULL;
}

const struct vp_tracee *vp_task_tracker_find(const struct vp_task_tracker *tasks, uint32_t pid)
{
	return find(tasks, pid);
}

static struct vp_tracee *find_or_add(struct vp_task_tracker *tasks, uint32_t pid)
{
	struct vp_tracee *p = find(tasks, pid);
	if (p)
		return p;
	p = vp_alloc(sizeof(*p));
	p->pid = pid;
	if (!tsearch(p, &tasks->by_pid, by_pid))
		abort();
	return p;
}

static void take_out(struct vp_task_tracker *tasks, const struct vp_tracee *p)
{
	tdelete(p, &tasks->by_pid, by_pid);
	tasks->latest = NULL;
}

static void free_process(void *p)
{
	vp_tracee_clear(p);
	free(p);
}

struct vp_task_tracker *vp_task_tracker_new(struct vp_files *files, struct vp_buffer *out)
{
	struct vp_task_tracker *tasks = vp_alloc(sizeof(*tasks));
	*tasks = (struct vp_task_tracker){ .maps = { .files = files, .out = out }, .out = out };
	return tasks;
}

void vp_task_tracker_reset(struct vp_task_tracker *tasks)
{
	tdestroy(tasks->by_pid, free_process);
	tasks->by_pid = tasks->latest = NULL;
	vp_buffer_clear(&tasks->jit_pids);
	vp_buffer_clear(&tasks->rescan_pids);
	vp_buffer_clear(&tasks->forked_pids);
}

void vp_task_tracker_free(struct vp_task_tracker *tasks)
{
	if (tasks)
		vp_task_tracker_reset(tasks);
	free(tasks);
}

static void watch_jit(struct vp_task_tracker *tasks, struct vp_tracee *p)
{
	if (!p->jit || p->is_among_jits)
		return;
	p->is_among_jits = true;
	vp_buffer_le32(&tasks->jit_pids, p->pid);
}

static struct vp_tracee *jit_at(const struct vp_task_tracker *tasks, size_t index)
{
	return find(tasks, vp_load32(tasks->jit_pids.data + index * sizeof(uint32_t)));
}

void vp_task_tracker_check_jits(struct vp_task_tracker *tasks, bool all)
{
	size_t count = tasks->jit_pids.len / sizeof(uint32_t);
	if (!all && count > JITS_AT_ONCE)
		count = count / MOST_TURNS > JITS_AT_ONCE ? count / MOST_TURNS : JITS_AT_ONCE;
	for (size_t i = 0; i < count; i++) {
		struct vp_tracee *p = jit_at(tasks, i);
		/* An earlier process with this pid can have left the pid in the list. */
		if (!p || !p->is_among_jits)
			continue;
		p->is_among_jits = false;
		vp_map_tracker_check_jit(&tasks->maps, p);
	}
	for (size_t i = 0; i < count; i++)
		if (jit_at(tasks, i))
			watch_jit(tasks, jit_at(tasks, i));
	vp_buffer_drop_front(&tasks->jit_pids, count * sizeof(uint32_t));
}

uint64_t vp_task_tracker_final_until(const struct vp_task_tracker *tasks)
{
	for (size_t i = 0; i < tasks->jit_pids.len / sizeof(uint32_t); i++) {
		const struct vp_tracee *p = jit_at(tasks, i);
		if (p && p->jit && p->jit->fd >= 0)
			return p->jit_checked_at;
	}
	return UINT64_MAX;
}

static void scan_later(struct vp_task_tracker *tasks, struct vp_tracee *p)
{
	if (p->rescan_at || !p->pid)
		return;
	p->rescan_at = vp_now() + (RESCAN_DELAY << p->failed_scans);
	vp_buffer_le32(&tasks->rescan_pids, p->pid);
}

uint32_t vp_task_tracker_next_to_scan(struct vp_task_tracker *tasks, uint64_t now)
{
	struct vp_buffer *pids = &tasks->rescan_pids;
	for (size_t at = pids->len; at;) {
		at -= sizeof(uint32_t);
		struct vp_tracee *p = find(tasks, vp_load32(pids->data + at));
		if (p && p->rescan_at > now)
			continue;
		pids->len -= sizeof(uint32_t);
		memmove(pids->data + at, pids->data + pids->len, sizeof(uint32_t));
		if (p && p->rescan_at) {
			p->rescan_at = 0;
			return p->pid;
		}
	}
	return 0;
}

uint32_t vp_task_tracker_take_cut(struct vp_task_tracker *tasks)
{
	uint32_t pid = tasks->cut_pid;
	tasks->cut_pid = 0;
	return pid;
}

static bool on_map(struct vp_task_tracker *tasks, struct vp_tracee *p,
		   const struct vp_task_event *event, const struct vp_file_identity *identity)
{
	/* Only the lookup of a file needs the ancestors. */
	const struct vp_tracee *parent = identity->inode ? find(tasks, p->parent) : NULL;
	const struct vp_map_query query = { *event,
					    *identity,
					    { event->tid, vp_tracee_other_thread(p, event->tid),
					      p->parent, parent ? parent->parent : 0 } };
	uint64_t failures = vp_watchdog_failures();
	bool looked_up = vp_map_tracker_add(&tasks->maps, p, &query);
	if (vp_watchdog_failures() != failures ||
	    vp_tracee_map_count(p) > 2 * p->scanned_maps + MAX_STALE_MAPS)
		scan_later(tasks, p);
	watch_jit(tasks, p);
	return looked_up;
}

static bool emit_name(struct vp_task_tracker *tasks, struct vp_task_event event)
{
	char name[COMM_SIZE];
	bool found =
		vp_read_small(name, sizeof(name), "/proc/%u/task/%u/comm", event.pid, event.tid);
	event.name = found ? name : event.name;
	if (event.name)
		vp_task_event_encode(&event, tasks->out);
	return found;
}

static bool is_described(const struct vp_tracee *p)
{
	return p && (p->started || p->scanned_at) && !p->rescan_at;
}

static void on_fork(struct vp_task_tracker *tasks, const struct vp_task_event *event,
		    uint32_t parent_pid)
{
	struct vp_tracee *child = find_or_add(tasks, event->pid);
	const struct vp_tracee *parent = find(tasks, parent_pid);
	vp_map_tracker_end_program(&tasks->maps, child);
	child->parent = parent_pid;
	child->started = event->time;
	vp_tracee_add_thread(child, event->tid);
	vp_map_tracker_fork(child, parent);
	if (child->has_inherited_code)
		vp_buffer_le32(&tasks->forked_pids, child->pid);
	/* Newer kernels name a kernel thread as they make it, and write no record of that. */
	if (parent_pid == KTHREADD && !(parent && vp_tracee_map_count(parent)))
		emit_name(tasks, (struct vp_task_event){ .kind = VP_TASK_COMM,
							 .time = event->time + 1,
							 .pid = event->pid,
							 .tid = event->tid,
							 .name = "kthread" });
	/* If the pids have wrapped round, a scan of all processes may already have passed this
	 * pid. */
	else if (!is_described(parent))
		scan_later(tasks, child);
}

/* Most children of a JIT have gone on to an exec by now, so their perf maps need no check. */
void vp_task_tracker_end_batch(struct vp_task_tracker *tasks)
{
	for (size_t at = 0; at < tasks->forked_pids.len; at += sizeof(uint32_t)) {
		struct vp_tracee *child = find(tasks, vp_load32(tasks->forked_pids.data + at));
		if (!child)
			continue;
		uint64_t failures = vp_watchdog_failures();
		vp_map_tracker_adopt_code(&tasks->maps, child);
		watch_jit(tasks, child);
		if (vp_watchdog_failures() != failures)
			scan_later(tasks, child);
	}
	tasks->forked_pids.len = 0;
}

bool vp_task_tracker_apply(struct vp_task_tracker *tasks, const struct vp_task_event *event,
			   const struct vp_file_identity *identity)
{
	if (event->kind == VP_TASK_MAP) {
		tasks->latest = find_or_add(tasks, event->pid);
		return on_map(tasks, tasks->latest, event, identity);
	}
	vp_task_event_encode(event, tasks->out);
	struct vp_tracee *p = find(tasks, event->pid);
	if (event->kind == VP_TASK_EXIT && p) {
		vp_tracee_remove_thread(p, event->tid);
		if (!p->threads.len) {
			vp_map_tracker_end_program(&tasks->maps, p);
			take_out(tasks, p);
			free(p);
		}
	} else if (p && event->time < p->scanned_at) {
		return false;
	} else if (event->kind == VP_TASK_EXEC) {
		p = find_or_add(tasks, event->pid);
		vp_map_tracker_retract_all(&tasks->maps, p, event->time);
		vp_map_tracker_end_program(&tasks->maps, p);
		p->started = event->time;
		p->rescan_at = p->failed_scans = 0;
		vp_tracee_add_thread(p, event->pid);
	} else if (event->kind == VP_TASK_FORK && event->pid == event->tid) {
		on_fork(tasks, event, event->parent_pid);
	} else if (event->kind == VP_TASK_FORK) {
		vp_tracee_add_thread(find_or_add(tasks, event->pid), event->tid);
	}
	return false;
}

static bool has_memory(uint32_t tid)
{
	char path[32], target;
	snprintf(path, sizeof(path), "/proc/%u/exe", tid);
	return readlink(path, &target, 1) >= 0 || errno != ENOENT;
}

struct map_listing {
	uint32_t tid;
	bool whole, may_have_copies;
	size_t lines, count;	  /* of all maps, and of those with code */
	struct vp_buffer origins; /* vp_text_origin */
	struct vp_buffer maps;	  /* each a vp_file_identity and an encoded event */
};

static bool list_map(struct vp_task_event *map, const struct vp_file_identity *identity, void *job)
{
	struct map_listing *listing = job;
	listing->lines++;
	if (!identity->is_code)
		return true;
	listing->may_have_copies |= !identity->is_writable && (vp_map_is_anonymous(map->name) ||
							       vp_map_is_deleted(map->name));
	listing->count++;
	vp_buffer_put(&listing->maps, identity, sizeof(*identity));
	vp_task_event_encode(map, &listing->maps);
	return listing->maps.len < MAX_LISTING_BYTES;
}

static void list_maps(void *job)
{
	struct map_listing *listing = job;
	listing->whole = vp_proc_maps_each(listing->tid, list_map, listing);
	/* If a thread ends while its maps are read, the list just stops, without an error. */
	if (!has_memory(listing->tid))
		listing->count = 0;
	if (listing->may_have_copies)
		vp_text_origins_find(listing->tid, &listing->origins);
}

static void clear_listing(void *job)
{
	vp_buffer_clear(&((struct map_listing *)job)->maps);
	vp_buffer_clear(&((struct map_listing *)job)->origins);
}

/* Call this only for a task without memory, since a task in the middle of an exec can block this
 * read. */
static bool is_kernel_thread(uint32_t pid)
{
	char stat[256];
	vp_read_small(stat, sizeof(stat), "/proc/%u/stat", pid);
	const char *field = strrchr(stat, ')');
	for (int number = 2; field && number < 9; number++)
		field = strchr(field + 1, ' ');
	return field && strtoul(field, NULL, 10) & PF_KTHREAD;
}

/* Returns a thread through which the maps can be read, or 0. A main thread that has exited stays in
 * the list, without them. */
static uint32_t list_threads(struct vp_tracee *p, bool leader_has_memory)
{
	char path[32];
	snprintf(path, sizeof(path), "/proc/%u/task", p->pid);
	VP_AUTO(vp_closedirp) DIR *threads = opendir(path);
	for (const struct dirent *entry; threads && (entry = readdir(threads));) {
		uint32_t tid = vp_pid_of_entry(entry->d_name);
		if (tid && (tid != p->pid || leader_has_memory))
			vp_buffer_le32(&p->threads, tid);
	}
	return vp_tracee_other_thread(p, 0);
}

static void take_listing(struct vp_task_tracker *tasks, struct vp_tracee *p,
			 const struct map_listing *listing, uint64_t time)
{
	struct vp_buffer threads = p->threads;
	p->threads = (struct vp_buffer){ 0 };
	vp_map_tracker_end_program(&tasks->maps, p);
	p->threads = threads;
	p->scanned_at = time;
	p->scanned_maps = listing->count;
	for (size_t at = 0; at < listing->origins.len; at += sizeof(struct vp_text_origin))
		vp_map_tracker_add_origin(&tasks->maps, p, (void *)(listing->origins.data + at),
					  time);
	for (struct vp_cursor c = vp_buffer_cursor(&listing->maps); c.left;) {
		struct vp_file_identity identity;
		struct vp_task_event map;
		memcpy(&identity, c.at, sizeof(identity));
		vp_cursor_bytes(&c, sizeof(identity));
		vp_task_event_decode(&c, &map);
		map.time = time;
		on_map(tasks, p, &map, &identity);
	}
	if (listing->maps.len >= MAX_LISTING_BYTES || listing->lines >= VP_PROC_MAPS_MAX_LINES)
		tasks->cut_pid = p->pid;
	else if (!listing->whole)
		scan_later(tasks, p);
}

void vp_task_tracker_scan(struct vp_task_tracker *tasks, uint32_t pid)
{
	static const struct vp_job_type type = { list_maps, clear_listing,
						 sizeof(struct map_listing) };
	/* The event is timed before /proc is read, so that the kernel's record of any change
	 * meanwhile overrides it. */
	struct vp_task_event event = {
		.kind = VP_TASK_EXEC, .time = vp_now(), .pid = pid, .tid = pid
	};
	bool leader_has_memory = has_memory(pid);
	if (!leader_has_memory && is_kernel_thread(pid)) {
		event.parent_tid = KTHREADD;
		emit_name(tasks, event);
		return;
	}
	struct vp_tracee *p = find_or_add(tasks, pid);
	vp_buffer_clear(&p->threads);
	struct map_listing listing = { .tid = list_threads(p, leader_has_memory) };
	if (!listing.tid || !vp_watchdog_run(vp_account_of(listing.tid), &type, &listing))
		listing = (struct map_listing){ 0 };
	/* The host takes an exec to mean that the process has no other maps, so only a complete
	 * list starts with one. */
	event.kind = listing.count && listing.whole ? VP_TASK_EXEC : VP_TASK_COMM;
	emit_name(tasks, event);
	event.kind = VP_TASK_COMM;
	for (size_t at = 0; at < p->threads.len; at += sizeof(uint32_t))
		if ((event.tid = vp_load32(p->threads.data + at)) != pid)
			emit_name(tasks, event);

	p->rescan_at = 0;
	if (listing.count)
		take_listing(tasks, p, &listing, event.time);
	else
		scan_later(tasks, p);
	p->failed_scans = p->rescan_at ? p->failed_scans + (p->failed_scans < MAX_DOUBLINGS) : 0;
	clear_listing(&listing);
	if (!p->threads.len) {
		take_out(tasks, p);
		free_process(p);
	}
}
