#include "guest-agent/files/file_lookup.h"

#include "common/cleanup.h"
#include "common/io.h"
#include "guest-agent/base/watchdog.h"
#include "guest-agent/files/proc_maps.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <zlib.h>

#define CHECKED_SPAN (256ULL << 10)
#define DEVICE_ALIASES 64

/* On btrfs and overlayfs, stat gives another device than the kernel's record does. The pairs are
 * learnt from processes that still run, and used for those that are gone. */
static struct device_alias {
	uint64_t recorded, stated;
} aliases[DEVICE_ALIASES];

struct lookup_job {
	struct vp_map_query query;
	struct device_alias aliases[DEVICE_ALIASES];
	struct vp_found_file found;
	bool refused; /* its filesystem hangs */
};

static uint64_t nanoseconds(struct statx_timestamp time)
{
	return (uint64_t)time.tv_sec * VP_SECOND + time.tv_nsec;
}

/* Before Linux 4.11 the C library emulates statx(), and refuses AT_STATX_DONT_SYNC. */
static bool stat_cached(int fd, struct statx *st)
{
	return statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_BASIC_STATS, st) == 0 ||
	       (errno == EINVAL && statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, st) == 0);
}

bool vp_file_state_read(int fd, struct vp_file_state *state)
{
	struct statx st;
	if (fd < 0 || !stat_cached(fd, &st))
		return false;
	*state = (struct vp_file_state){ .device = makedev(st.stx_dev_major, st.stx_dev_minor),
					 .inode = st.stx_ino,
					 .size = st.stx_size,
					 .mtime = nanoseconds(st.stx_mtime),
					 .ctime = nanoseconds(st.stx_ctime),
					 .links = st.stx_nlink,
					 .mode = st.stx_mode,
					 .owner = st.stx_uid };
	return true;
}

bool vp_file_state_equal(const struct vp_file_state *a, const struct vp_file_state *b)
{
	return a->device == b->device && a->inode == b->inode && a->size == b->size &&
	       a->mtime == b->mtime && a->ctime == b->ctime;
}

/* A time in the future comes from another machine's clock, and says nothing. */
static bool lies_after(uint64_t real_time, uint64_t lag, uint64_t time)
{
	uint64_t real_now = vp_clock_ns(CLOCK_REALTIME);
	return real_time <= real_now && real_time + lag + (vp_now() - time) > real_now;
}

bool vp_file_settled_by(const struct vp_file_state *state, uint64_t time)
{
	/* Some filesystems keep whole seconds. */
	return !lies_after(state->ctime, state->ctime % VP_SECOND ? VP_FILE_TIME_LAG : VP_SECOND,
			   time);
}

static uLong add_range(uLong sum, int fd, uint64_t from, uint64_t until)
{
	uint8_t block[1 << 15];
	for (size_t len; from < until; from += len) {
		len = until - from < sizeof(block) ? (size_t)(until - from) : sizeof(block);
		if (vp_pread_all(fd, block, len, from) < 0)
			break;
		sum = crc32(sum, block, (uInt)len);
	}
	return sum;
}

uint32_t vp_file_checksum(int fd, uint64_t size, uint64_t span)
{
	if (size <= 2 * span)
		return (uint32_t)add_range(0, fd, 0, size);
	return (uint32_t)add_range(add_range(0, fd, 0, span), fd, size - span, size);
}

struct vp_file_content vp_file_content_read(int fd, uint64_t size)
{
	struct vp_file_content content = { .id = vp_buildid_from_elf(fd) };
	if (!content.id.len)
		content.checksum = vp_file_checksum(fd, size, CHECKED_SPAN);
	return content;
}

bool vp_file_is_unchanged(const struct vp_file_state *before, const struct vp_file_content *had,
			  const struct vp_file_state *now, const struct vp_file_content *has)
{
	if (before->size != now->size)
		return false;
	/* A build-id does not cover the names, so two builds can share one. */
	if (had->id.len || has->id.len)
		return vp_buildid_equal(&had->id, &has->id) && before->mtime == now->mtime;
	/* Where the checksum leaves a part out, the times decide. Unlinking changes the ctime. */
	return had->checksum == has->checksum &&
	       (now->size <= 2 * CHECKED_SPAN ||
		(before->mtime == now->mtime &&
		 (before->ctime == now->ctime || before->links != now->links)));
}

void vp_found_file_clear(struct vp_found_file *found)
{
	vp_closep(&found->fd);
	vp_closep(&found->root);
}

static uint64_t recorded_device(const struct vp_map_query *query)
{
	return makedev(query->identity.major, query->identity.minor);
}

static bool is_alias(const struct device_alias *known, uint64_t recorded, uint64_t stated)
{
	for (size_t i = 0; i < DEVICE_ALIASES && recorded != stated; i++)
		if (known[i].recorded == recorded && known[i].stated == stated)
			return true;
	return recorded == stated;
}

/* Takes over `fd`. The state is read last, so that it covers a change during the reading. */
static bool examine(struct lookup_job *job, int fd)
{
	struct vp_found_file *found = &job->found;
	const struct vp_file_identity *identity = &job->query.identity;
	vp_found_file_clear(found);
	found->fd = fd;
	if (!vp_file_state_read(fd, &found->state) || !S_ISREG(found->state.mode) ||
	    found->state.inode != identity->inode)
		return false;
	job->refused = !vp_watchdog_enter_filesystem(found->state.device);
	if (job->refused)
		return false;
	VP_AUTO(vp_closep) int readable = vp_reopen_regular(fd);
	long generation = 0;
	ioctl(readable, FS_IOC_GETVERSION, &generation);
	found->generation = (uint32_t)generation;
	if (found->generation && identity->generation && found->generation != identity->generation)
		return false;
	found->content = vp_file_content_read(readable, found->state.size);
	return vp_file_state_read(fd, &found->state);
}

static bool find_mapped(struct lookup_job *job, uint32_t tid)
{
	const struct vp_task_event *map = &job->query.map;
	if (!examine(job, vp_proc_open_mapped(tid, map->start, map->start + map->len)) ||
	    lies_after(job->found.state.mtime, 0, map->time))
		return false;
	if (vp_file_settled_by(&job->found.state, map->time))
		return true;
	/* The file may have been unmapped and written over while it was read. */
	VP_AUTO(vp_closep) int again = vp_proc_open_mapped(tid, map->start, map->start + map->len);
	return again >= 0;
}

/* The path is the user's choice, so the file must be one that anybody may read. */
static bool find_by_path(struct lookup_job *job, uint32_t tid)
{
	VP_AUTO(vp_closep) int root = vp_proc_open_root(tid);
	const struct vp_file_state *state = &job->found.state;
	return root >= 0 && !job->refused && examine(job, vp_find_in_root(root, job->found.path)) &&
	       state->mode & S_IROTH &&
	       is_alias(job->aliases, recorded_device(&job->query), state->device) &&
	       vp_file_settled_by(state, job->query.map.time);
}

static bool has_other_mounts(uint32_t tid)
{
	char path[32];
	struct stat own, other;
	snprintf(path, sizeof(path), "/proc/%u/ns/mnt", tid);
	return stat("/proc/self/ns/mnt", &own) == 0 &&
	       (stat(path, &other) < 0 || other.st_ino != own.st_ino);
}

static void add_surroundings(struct vp_found_file *found, uint32_t tid)
{
	char link[32];
	snprintf(link, sizeof(link), "/proc/self/fd/%d", found->fd);
	ssize_t len = readlink(link, found->path, sizeof(found->path) - 1);
	if (len > 0)
		found->path[len] = '\0';
	found->root = vp_proc_open_root(tid);
	found->foreign = has_other_mounts(tid);
	struct statfs fs;
	if (found->foreign && fstatfs(found->fd, &fs) == 0 && fs.f_type == TMPFS_MAGIC)
		found->tmpfs_bytes = (fs.f_blocks - fs.f_bfree) * (uint64_t)fs.f_bsize;
}

/* Returns the thread through which the file was found, or 0. */
static uint32_t find(struct lookup_job *job)
{
	const uint32_t *threads = job->query.threads;
	for (size_t i = 0; i < 2; i++)
		if (threads[i] && find_mapped(job, threads[i]))
			return threads[i];
	/* A short-lived process is gone by now, but it most likely had the same root as its
	 * ancestors. */
	for (size_t i = 0; i < VP_LOOKUP_THREADS; i++)
		if (threads[i] && find_by_path(job, threads[i]))
			return threads[i];
	return find_by_path(job, (uint32_t)getpid()) ? (uint32_t)getpid() : 0;
}

static void discard(void *job)
{
	vp_found_file_clear(&((struct lookup_job *)job)->found);
}

static void run(void *pointer)
{
	struct lookup_job *job = pointer;
	uint32_t tid = find(job);
	if (tid)
		add_surroundings(&job->found, tid);
	else
		discard(job);
}

/* A process that is gone is charged to its nearest relative that is not. A path that
 * blocks stops only the lookups on that device. */
static struct vp_account account_for(const struct vp_map_query *query)
{
	struct vp_account account = vp_account_of(query->threads[0]);
	if (!account.exited)
		return account;
	for (size_t i = 1; i < VP_LOOKUP_THREADS && account.exited; i++)
		account = vp_account_of(query->threads[i]);
	return (struct vp_account){ account.user, query->map.pid,
				    recorded_device(query) | 1ULL << 63, true };
}

bool vp_file_lookup(const struct vp_map_query *query, struct vp_found_file *found)
{
	static const struct vp_job_type type = { run, discard, sizeof(struct lookup_job) };
	static size_t next_alias;
	struct lookup_job job = { .query = *query, .found = { .fd = -1, .root = -1 } };
	memcpy(job.aliases, aliases, sizeof(aliases));
	snprintf(job.found.path, sizeof(job.found.path), "%s", query->map.name);
	job.query.map.name = NULL;
	if (!vp_watchdog_run(account_for(query), &type, &job) || job.found.fd < 0)
		return false;
	*found = job.found;
	if (!is_alias(aliases, recorded_device(query), found->state.device))
		aliases[next_alias++ % DEVICE_ALIASES] =
			(struct device_alias){ recorded_device(query), found->state.device };
	return true;
}
