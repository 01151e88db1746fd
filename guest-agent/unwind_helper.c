#include "guest-agent/unwind_helper.h"

#include "common/buffer.h"
#include "common/cleanup.h"
#include "guest-agent/sandbox.h"

#include <fcntl.h>
#include <malloc.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define DATA_LIMIT (256ULL << 20) /* of address space, beyond what it inherits */
#define RESIDENT_GROWTH (10ULL << 20)
#define SAMPLES_BETWEEN_CHECKS 16
#define STATM_RESIDENT 1
#define STATM_DATA 5

struct file {
	uint32_t number;
	struct vp_cursor image;
	const struct vp_unwind_arch *arch; /* for which `table` was made; NULL before that */
	struct vp_unwind_table *table;
};

struct helper {
	int socket, statm;
	volatile uint32_t *reading;
	void *files;
	const struct vp_unwind_arch *arch; /* of the present sample */
	uint64_t samples, resident_limit;
};

static int by_number(const void *a, const void *b)
{
	uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;
	return (left > right) - (left < right);
}

static struct file *find(const struct helper *h, uint32_t number)
{
	struct file **found = tfind(&number, &h->files, by_number);
	return found ? *found : NULL;
}

/* Only the pages that are needed get read. A file that is cut short meanwhile ends this process,
 * and the agent starts another. */
static void add_file(struct helper *h, uint32_t number, int fd)
{
	off_t size = lseek(fd, 0, SEEK_END);
	void *image = size > 0 && !find(h, number)
			      ? mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, fd, 0)
			      : MAP_FAILED;
	if (image == MAP_FAILED)
		return;
	struct file *file = vp_alloc(sizeof(*file));
	*file = (struct file){ .number = number, .image = vp_cursor_over(image, (size_t)size) };
	if (!tsearch(file, &h->files, by_number))
		abort();
}

static void drop_file(struct helper *h, uint32_t number)
{
	struct file *file = find(h, number);
	if (!file)
		return;
	tdelete(file, &h->files, by_number);
	vp_unwind_table_free(file->table);
	munmap((void *)file->image.at, file->image.left);
	free(file);
}

static bool find_table(void *context, uint64_t number, struct vp_unwind_table **out)
{
	struct helper *h = context;
	struct file *file = find(h, (uint32_t)number);
	if (!file)
		return false;
	*h->reading = file->number;
	if (file->arch != h->arch) {
		vp_unwind_table_free(file->table);
		file->table = vp_unwind_table_new(file->image, h->arch);
		file->arch = h->arch;
	}
	*out = file->table;
	return true;
}

/* Returns a field of /proc/self/statm, in bytes. */
static uint64_t memory_in_use(const struct helper *h, int field)
{
	char text[128] = "", *at = text;
	uint64_t pages = 0;
	if (pread(h->statm, text, sizeof(text) - 1, 0) > 0)
		for (int i = 0; i <= field; i++)
			pages = strtoull(at, &at, 10);
	return pages * (uint64_t)getpagesize();
}

static void forget_table(const void *node, VISIT visit, int depth)
{
	(void)depth;
	struct file *file = *(struct file *const *)node;
	if (visit != postorder && visit != leaf)
		return;
	vp_unwind_table_free(file->table);
	file->table = NULL;
	file->arch = NULL;
	madvise((void *)file->image.at, file->image.left, MADV_DONTNEED);
}

/* libdw keeps all that it has parsed, so the only way to shrink is to start afresh. */
static void bound_memory(struct helper *h)
{
	if (++h->samples % SAMPLES_BETWEEN_CHECKS ||
	    memory_in_use(h, STATM_RESIDENT) < h->resident_limit)
		return;
	twalk(h->files, forget_table);
	malloc_trim(0);
}

static bool answer(struct helper *h, const struct vp_unwind_request *request, struct vp_cursor rest)
{
	struct vp_unwound result;
	result.depth = result.finished = 0;
	const void *maps = vp_cursor_array(&rest, request->map_count, sizeof(struct vp_unwind_map));
	h->arch = vp_unwind_arch_of(request->abi);
	if (h->arch && maps)
		vp_unwind(&(struct vp_unwind_input){ h->arch, request->sampled, rest, maps,
						     (size_t)request->map_count, find_table, h },
			  &result);
	*h->reading = 0;
	bound_memory(h);
	size_t len = offsetof(struct vp_unwound, frames) + result.depth * sizeof(result.frames[0]);
	return write(h->socket, &result, len) > 0;
}

static bool serve_one(struct helper *h)
{
	static struct {
		struct vp_unwind_request request;
		uint8_t rest[VP_UNWIND_MAX_MAPS * sizeof(struct vp_unwind_map) +
			     VP_UNWIND_MAX_STACK];
	} packet;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
	struct msghdr message = { .msg_iov = &(struct iovec){ &packet, sizeof(packet) },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	ssize_t len = recvmsg(h->socket, &message, 0);
	if (len < (ssize_t)sizeof(packet.request))
		return false;
	if (packet.request.kind == VP_UNWIND_SAMPLE)
		return answer(h, &packet.request,
			      vp_cursor_over(packet.rest, (size_t)len - sizeof(packet.request)));
	*h->reading = packet.request.file;
	VP_AUTO(vp_closep) int fd = -1;
	if (CMSG_FIRSTHDR(&message))
		memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof(fd));
	if (packet.request.kind == VP_UNWIND_ADD_FILE)
		add_file(h, packet.request.file, fd);
	else
		drop_file(h, packet.request.file);
	return true;
}

static bool confine(struct helper *h)
{
	static const int allowed[] = { SYS_recvmsg, SYS_write,	 SYS_close,  SYS_lseek,
				       SYS_pread64, SYS_mmap,	 SYS_munmap, SYS_mremap,
				       SYS_brk,	    SYS_madvise, SYS_futex,  SYS_exit_group };
	vp_close_all_but(&h->socket, 1);
	prctl(PR_SET_NAME, "virt-perf-stack");
	h->statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
	h->resident_limit = memory_in_use(h, STATM_RESIDENT) + RESIDENT_GROWTH;
	rlim_t data = memory_in_use(h, STATM_DATA) + DATA_LIMIT;
	setrlimit(RLIMIT_DATA, &(struct rlimit){ data, data });
	if (!vp_drop_privilege())
		return false;
	/* A kernel without seccomp leaves the helper with what any user can do. */
	vp_allow_only_syscalls(allowed, VP_COUNT(allowed));
	return true;
}

void vp_unwind_helper_run(int socket, volatile uint32_t *reading)
{
	struct helper h = { .socket = socket };
	h.reading = reading;
	if (confine(&h))
		while (serve_one(&h))
			continue;
}
