#include "guest-agent/files/mapped.h"

#include "common/cleanup.h"
#include "common/io.h"
#include "guest-agent/base/watchdog.h"
#include "guest-agent/files/proc_maps.h"

#include <elf.h>
#include <sys/mman.h>

#define LARGEST_VDSO (256U << 10)

struct mapped_job {
	struct vp_map_query query; /* whose name must not be used */
	bool is_known, is_elf;
	int copy;
	struct vp_digest digest;
};

static void discard(void *job)
{
	vp_closep(&((struct mapped_job *)job)->copy);
}

static bool run(const struct vp_job_type *type, const struct vp_map_query *query,
		struct mapped_job *job)
{
	*job = (struct mapped_job){ .query = *query, .copy = -1 };
	struct vp_account account = vp_account_of(query->map.tid);
	if (account.exited && query->threads[1])
		account = vp_account_of(job->query.map.tid = query->threads[1]);
	return !account.exited && vp_watchdog_run(account, type, job);
}

static void read_magic(void *pointer)
{
	struct mapped_job *job = pointer;
	const struct vp_task_event *map = &job->query.map;
	VP_AUTO(vp_closep)
	int found = vp_proc_open_mapped(map->tid, map->start, map->start + map->len);
	struct vp_file_state state;
	if (!vp_file_state_read(found, &state) || state.inode != job->query.identity.inode ||
	    !vp_watchdog_enter_filesystem(state.device))
		return;
	VP_AUTO(vp_closep) int fd = vp_reopen_regular(found);
	char magic[SELFMAG] = "";
	job->is_known = pread(fd, magic, sizeof(magic), 0) >= 0;
	job->is_elf = !memcmp(magic, ELFMAG, SELFMAG);
}

bool vp_mapped_file_is_elf(const struct vp_map_query *query, bool *is_elf)
{
	static const struct vp_job_type type = { read_magic, discard, sizeof(struct mapped_job) };
	struct mapped_job job;
	if (!run(&type, query, &job))
		return false;
	*is_elf = job.is_elf;
	return job.is_known;
}

static void copy_vdso(void *pointer)
{
	struct mapped_job *job = pointer;
	const struct vp_task_event *map = &job->query.map;
	size_t len = (size_t)map->len;
	VP_AUTO_BUFFER image = { 0 };
	VP_AUTO(vp_closep) int memory = vp_proc_open_memory(map->tid);
	if (map->len < SELFMAG || map->len > LARGEST_VDSO ||
	    vp_pread_all(memory, vp_buffer_room(&image, len), len, map->start) < 0 ||
	    memcmp(image.data, ELFMAG, SELFMAG) != 0)
		return;
	job->digest = vp_digest_of(image.data, len);
	job->copy = memfd_create("vdso", MFD_CLOEXEC);
	if (vp_write_all(job->copy, image.data, len) < 0)
		discard(job);
}

int vp_mapped_vdso_copy(const struct vp_map_query *query, struct vp_digest *digest)
{
	static const struct vp_job_type type = { copy_vdso, discard, sizeof(struct mapped_job) };
	struct mapped_job job;
	if (!run(&type, query, &job))
		return -1;
	*digest = job.digest;
	return job.copy;
}
