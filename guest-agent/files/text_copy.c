#include "guest-agent/files/text_copy.h"

#include "common/cleanup.h"
#include "common/io.h"
#include "guest-agent/base/watchdog.h"
#include "guest-agent/files/proc_maps.h"

#include <fcntl.h>
#include <stdio.h>

#define PAGE 4096U /* the unit of the proof, whatever the kernel's is */
#define PAGES_AT_ONCE 8
#define LEAST_EVIDENCE 64 /* bytes */
#define MAX_MISSES 64	  /* pages in a row, after which the rest is taken for a JIT's */
#define MAX_COMPARED (1ULL << 30)
#define MAX_GAP (4U << 20) /* between the segments of one file */
#define MAX_GUESSES 256

/* A program may copy only its text, and leave the rest of a page at either end empty. */
static bool is_copy(const uint8_t *page, const uint8_t *text)
{
	size_t first = 0, end = PAGE;
	while (first < end && !page[first])
		first++;
	while (first < end && !page[end - 1])
		end--;
	return end - first >= LEAST_EVIDENCE ? !memcmp(page + first, text + first, end - first)
					     : first < end && !memcmp(page, text, PAGE);
}

static void compare(int memory, struct vp_address_range range, int file, uint64_t base,
		    struct vp_text_copies *out)
{
	uint8_t pages[PAGES_AT_ONCE * PAGE], text[sizeof(pages)];
	unsigned misses = 0;
	for (uint64_t at = range.start;
	     at < range.end && at - range.start < MAX_COMPARED && misses < MAX_MISSES;) {
		size_t len =
			range.end - at < sizeof(pages) ? (size_t)(range.end - at) : sizeof(pages);
		ssize_t in_file = pread(file, text, len, (off_t)(at - base));
		if (len % PAGE || in_file <= 0 || vp_pread_all(memory, pages, len, at) < 0)
			return;
		memset(text + in_file, 0, len - (size_t)in_file);
		for (size_t done = 0; done < len; done += PAGE, at += PAGE) {
			misses = is_copy(pages + done, text + done) ? 0 : misses + 1;
			if (misses)
				continue;
			if (out->count && out->ranges[out->count - 1].end == at)
				out->ranges[out->count - 1].end += PAGE;
			else if (out->count < VP_MAX_TEXT_COPIES)
				out->ranges[out->count++] =
					(struct vp_address_range){ at, at + PAGE };
		}
	}
}

struct compare_job {
	uint32_t tid;
	struct vp_address_range range;
	uint64_t base;
	int held; /* a copy, since a job that is left behind outlives the agent's own */
	struct vp_file_state state;
	struct vp_file_content content;
	char path[PATH_MAX];
	struct vp_text_copies copies;
};

static void discard(void *job)
{
	vp_closep(&((struct compare_job *)job)->held);
}

/* Returns -1 unless `found` is the file that the host knows by that number. */
static int open_if_same(const struct compare_job *job, int found)
{
	struct vp_file_state state;
	if (!vp_file_state_read(found, &state) || state.device != job->state.device ||
	    state.inode != job->state.inode)
		return -1;
	VP_AUTO(vp_closep) int fd = vp_reopen_regular(found);
	struct vp_file_content content = vp_file_content_read(fd, state.size);
	return vp_file_is_unchanged(&job->state, &job->content, &state, &content) ? vp_take_fd(&fd)
										  : -1;
}

static void run(void *pointer)
{
	struct compare_job *job = pointer;
	if (!vp_watchdog_enter_filesystem(job->state.device)) {
		discard(job);
		return;
	}
	VP_AUTO(vp_closep) int file = open_if_same(job, job->held);
	const uint32_t viewers[] = { job->tid, (uint32_t)getpid() };
	for (size_t i = 0; file < 0 && i < VP_COUNT(viewers); i++) {
		VP_AUTO(vp_closep) int root = vp_proc_open_root(viewers[i]);
		VP_AUTO(vp_closep) int by_path = vp_find_in_root(root, job->path);
		file = open_if_same(job, by_path);
	}
	VP_AUTO(vp_closep) int memory = vp_proc_open_memory(job->tid);
	compare(memory, job->range, file, job->base, &job->copies);
	discard(job);
}

struct vp_text_copies vp_text_copies_find(uint32_t tid, struct vp_address_range range,
					  const struct vp_held_file *file, uint64_t base)
{
	static const struct vp_job_type type = { run, discard, sizeof(struct compare_job) };
	struct vp_account account = vp_account_of(tid);
	if (account.exited)
		return (struct vp_text_copies){ 0 };
	struct compare_job job = { .tid = tid,
				   .range = range,
				   .base = base,
				   .held = fcntl(file->fd, F_DUPFD_CLOEXEC, 0),
				   .state = file->state,
				   .content = file->content };
	snprintf(job.path, sizeof(job.path), "%s", file->path);
	return vp_watchdog_run(account, &type, &job) ? job.copies : (struct vp_text_copies){ 0 };
}

struct origin_search {
	int memory;
	unsigned guesses;
	struct vp_text_origin last_file; /* the length of its map is 0 if there was none */
	struct vp_address_range waiting; /* for the next file, since the last was not its origin */
	struct vp_buffer *out;
};

/* A linker can start each segment on a new page of memory without doing so in the file, so the
 * bases of neighbours differ by up to a page or two. Text can also be the first segment. */
static bool try_neighbour(struct origin_search *s, struct vp_address_range copy)
{
	const struct vp_task_event *map = &s->last_file.query.map;
	bool is_before = map->start < copy.start;
	uint64_t gap = is_before ? copy.start - (map->start + map->len) : map->start - copy.end;
	if (!map->len || copy.start == copy.end || gap > MAX_GAP || s->guesses++ >= MAX_GUESSES ||
	    s->out->len == VP_MAX_TEXT_ORIGINS * sizeof(s->last_file))
		return false;
	VP_AUTO(vp_closep)
	int found = vp_proc_open_mapped(map->tid, map->start, map->start + map->len);
	VP_AUTO(vp_closep) int file = vp_reopen_regular(found);
	uint64_t base = map->start - map->offset, step = (uint64_t)getpagesize();
	step = is_before ? step : -step;
	const uint64_t bases[] = { base, base + step, base + 2 * step,
				   base + (is_before ? gap + step : -gap + step), copy.start };
	for (size_t i = 0; file >= 0 && i < VP_COUNT(bases); i++) {
		struct vp_text_copies copies = { 0 };
		compare(s->memory, (struct vp_address_range){ copy.start, copy.start + PAGE }, file,
			bases[i], &copies);
		if (copies.count) {
			s->last_file.copy = copy;
			s->last_file.base = bases[i];
			vp_buffer_put(s->out, &s->last_file, sizeof(s->last_file));
			return true;
		}
	}
	return false;
}

static bool visit(struct vp_task_event *map, const struct vp_file_identity *identity, void *context)
{
	struct origin_search *s = context;
	const struct vp_address_range range = { map->start, map->start + map->len };
	if (identity->is_code && (vp_map_is_anonymous(map->name) || vp_map_is_deleted(map->name))) {
		if (!identity->is_writable && !try_neighbour(s, range))
			s->waiting = range;
	} else if (map->name[0] == '/' && !vp_map_is_anonymous(map->name)) {
		s->last_file.query = (struct vp_map_query){ *map, *identity, { map->tid } };
		snprintf(s->last_file.path, sizeof(s->last_file.path), "%s", map->name);
		try_neighbour(s, s->waiting);
		s->waiting = (struct vp_address_range){ 0 };
	}
	return true;
}

void vp_text_origins_find(uint32_t tid, struct vp_buffer *out)
{
	VP_AUTO(vp_closep) int memory = vp_proc_open_memory(tid);
	vp_proc_maps_each(tid, visit, &(struct origin_search){ .memory = memory, .out = out });
}
