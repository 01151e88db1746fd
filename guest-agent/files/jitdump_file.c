#include "guest-agent/files/jitdump_file.h"

#include "common/cleanup.h"
#include "common/io.h"
#include "common/jitdump.h"
#include "guest-agent/base/sysfs.h"
#include "guest-agent/base/watchdog.h"
#include "guest-agent/files/jit_clock.h"
#include "guest-agent/files/proc_maps.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define READING_INTERVAL (250 * VP_MS)
#define TIME_SLACK ((int64_t)VP_SECOND)
#define DRIFT_DIVISOR 50 /* far from the readings, a conversion is only roughly right */

static struct vp_jit_clock jit_clock;

struct jitdump_job {
	struct vp_map_query query;
	uint32_t owner;
	char path[PATH_MAX];
	struct vp_jitdump_file found;
};

static void discard(void *job)
{
	vp_closep(&((struct jitdump_job *)job)->found.fd);
}

/* Takes over `fd`. */
static bool is_the_file(struct jitdump_job *job, int fd)
{
	struct vp_jitdump_file *found = &job->found;
	vp_closep(&found->fd);
	found->fd = fd;
	return vp_file_state_read(fd, &found->state) && S_ISREG(found->state.mode) &&
	       found->state.inode == job->query.identity.inode;
}

static int64_t monotonic_offset_of(uint32_t pid)
{
	static const char label[] = "monotonic ";
	char text[256];
	vp_read_small(text, sizeof(text), "/proc/%u/timens_offsets", pid);
	char *at = strstr(text, label);
	if (!at)
		return 0;
	int64_t seconds = strtoll(at + strlen(label), &at, 10);
	return seconds * (int64_t)VP_SECOND + strtoll(at, NULL, 10);
}

static void run(void *pointer)
{
	struct jitdump_job *job = pointer;
	const struct vp_task_event *map = &job->query.map;
	uint32_t tid = job->query.threads[1] ? job->query.threads[1] : map->tid;
	job->found.monotonic_offset = monotonic_offset_of(map->pid);
	if (is_the_file(job, vp_proc_open_mapped(tid, map->start, map->start + map->len)))
		return;
	/* The JIT may have unmapped the file at once. The user chooses the path, so that user must
	 * own the file. */
	VP_AUTO(vp_closep) int root = vp_proc_open_root(tid);
	if (!is_the_file(job, vp_find_in_root(root, job->path)) ||
	    job->found.state.owner != job->owner)
		discard(job);
}

bool vp_jitdump_file_find(const struct vp_map_query *query, const struct vp_perf_map *process,
			  struct vp_jitdump_file *out)
{
	static const struct vp_job_type type = { run, discard, sizeof(struct jitdump_job) };
	struct jitdump_job job = { .query = *query, .owner = process->owner, .found.fd = -1 };
	snprintf(job.path, sizeof(job.path), "%s", query->map.name);
	job.query.map.name = NULL;
	vp_jitdump_file_tick();
	if (!vp_watchdog_run(
		    (struct vp_account){ process->owner, process->pid, process->pid, false }, &type,
		    &job) ||
	    job.found.fd < 0)
		return false;
	*out = job.found;
	return true;
}

void vp_jitdump_file_tick(void)
{
	if (!jit_clock.count ||
	    vp_now() > jit_clock.readings[jit_clock.count - 1].raw + READING_INTERVAL)
		vp_jit_clock_add(&jit_clock, vp_clock_reading_now());
}

void vp_jitdump_file_end(struct vp_jitdump_file *dump)
{
	dump->has_ended = true;
	vp_file_state_read(dump->fd, &dump->state);
}

int vp_jitdump_file_open_memory(const struct vp_jitdump_file *dump,
				const struct vp_perf_map *process)
{
	int memory = dump->fd < 0 || dump->has_ended ? -1 : vp_proc_open_memory(process->pid);
	/* Once the process is gone, a read gives nothing instead of an error. */
	if (memory >= 0 && pread(memory, &(char){ 0 }, 1, 0) == 0)
		vp_closep(&memory);
	return memory;
}

struct conversion {
	int64_t monotonic_offset;
	int64_t earliest, latest;
};

static uint64_t to_time(const void *context, uint64_t timestamp, bool is_counter)
{
	const struct conversion *c = context;
	int64_t time = vp_jit_clock_convert(
		&jit_clock, is_counter ? timestamp : timestamp - (uint64_t)c->monotonic_offset,
		is_counter);
	if (!timestamp || time < c->earliest || time > c->latest)
		return 0;
	return time > 0 ? (uint64_t)time : 1;
}

bool vp_jitdump_file_read(const struct vp_jitdump_file *dump, const struct vp_perf_map *process,
			  int readable, int memory, struct vp_buffer *loads,
			  struct vp_buffer *untimed)
{
	struct vp_file_state state;
	if (!vp_file_state_read(readable, &state))
		return true;
	struct vp_clock_reading now = vp_clock_reading_now();
	vp_jit_clock_add(&jit_clock, now);
	int64_t age = llabs((int64_t)(vp_clock_ns(CLOCK_REALTIME) - process->not_before));
	const struct conversion conversion = { dump->monotonic_offset,
					       (int64_t)now.raw - age - age / DRIFT_DIVISOR -
						       TIME_SLACK,
					       (int64_t)now.raw + TIME_SLACK };
	const struct vp_jitdump_input input = { readable, process->own_pid, memory, to_time,
						&conversion };
	size_t before = untimed->len;
	bool whole = vp_jitdump_read(&input, loads, untimed);
	/* A later program with this pid has started the file anew. Only times keep the two apart.
	 */
	if (dump->has_ended && state.mtime != dump->state.mtime)
		untimed->len = before;
	return whole;
}
