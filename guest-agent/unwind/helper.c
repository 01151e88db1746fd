#include "guest-agent/unwind/helper.h"

#include "common/buffer.h"
#include "common/cleanup.h"
#include "guest-agent/base/children.h"

#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define MEMORY_LIMIT (256ULL << 20)
#define HEAP_GROWTH (4ULL << 20)
#define MAPPED_GROWTH (6ULL << 20) /* in resident pages of files */
#define SAMPLES_BETWEEN_CHECKS 16

struct memory {
	uint64_t heap, mapped;
};

struct file {
	uint32_t number;
	struct vp_cursor image;
	const struct vp_unwind_arch *arch; /* for which `table` was made; NULL before that */
	struct vp_unwind_table *table;
	struct vp_unwind_jit *jit;	/* in place of the others, for a jitdump */
	struct vp_unwind_memory memory; /* likewise, if it has an id */
};

struct helper {
	int socket, statm;
	volatile uint32_t *reading;
	void *files;
	const struct vp_unwind_arch *arch; /* of the present sample */
	uint32_t memory;		   /* likewise */
	uint64_t samples, memories;
	struct vp_scan_cache *scans;
	struct memory inherited;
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

static struct file *add(struct helper *h, uint32_t number)
{
	struct file *file = vp_alloc(sizeof(*file));
	file->number = number;
	if (!tsearch(file, &h->files, by_number))
		abort();
	return file;
}

/* Only the pages that are needed get read. A file that is cut short meanwhile ends this process,
 * and the agent starts another. */
static void add_program(struct helper *h, uint32_t number, int fd)
{
	off_t size = lseek(fd, 0, SEEK_END);
	void *image =
		size > 0 ? mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
	if (image != MAP_FAILED)
		add(h, number)->image = vp_cursor_over(image, (size_t)size);
}

static void drop_file(struct helper *h, uint32_t number)
{
	struct file *file = find(h, number);
	if (!file)
		return;
	tdelete(file, &h->files, by_number);
	vp_unwind_table_free(file->table);
	vp_unwind_jit_free(file->jit);
	if (file->memory.id)
		close(file->memory.fd);
	if (file->image.left)
		munmap((void *)file->image.at, file->image.left);
	free(file);
}

static bool find_table(void *context, uint64_t number, struct vp_unwind_table **out)
{
	struct helper *h = context;
	struct file *file = find(h, (uint32_t)number);
	if (!file || !file->image.left)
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

/* A jitdump is used only once it has been read to its end, since a later record may replace any
 * code. */
static struct vp_unwind_jit *jitdump_of(const struct helper *h, uint32_t number)
{
	const struct file *file = find(h, number);
	*h->reading = number;
	return file && file->jit && vp_unwind_jit_catch_up(file->jit) ? file->jit : NULL;
}

/* A process can make a read of its memory block, and the file that was read last must not get the
 * blame. */
static void will_read_memory(void *context)
{
	struct helper *h = context;
	*h->reading = h->memory;
}

static struct vp_unwind_memory memory_of(struct helper *h, const struct vp_unwind_request *request)
{
	h->memory = (uint32_t)request->memory;
	const struct file *file = find(h, h->memory);
	struct vp_unwind_memory memory =
		file && file->memory.id ? file->memory : (struct vp_unwind_memory){ .fd = -1 };
	memory.sampled_at = request->sampled_at;
	memory.will_read = will_read_memory;
	memory.now = request->asked_at;
	return memory;
}

static struct memory memory_in_use(const struct helper *h)
{
	enum {
		RESIDENT = 1,
		SHARED = 2
	};
	char text[128] = "", *at = text;
	uint64_t statm[SHARED + 1] = { 0 };
	if (pread(h->statm, text, sizeof(text) - 1, 0) > 0)
		for (size_t i = 0; i < VP_COUNT(statm); i++)
			statm[i] = (uint64_t)strtoull(at, &at, 10) * (uint64_t)getpagesize();
	return (struct memory){ statm[RESIDENT] - statm[SHARED], statm[SHARED] };
}

/* libdw keeps all that it has parsed, so the only way to shrink is to start afresh. */
static void forget_table(const void *node, VISIT visit, int depth)
{
	(void)depth;
	struct file *file = *(struct file *const *)node;
	if (visit != postorder && visit != leaf)
		return;
	vp_unwind_jit_shrink(file->jit);
	vp_unwind_table_free(file->table);
	file->table = NULL;
	file->arch = NULL;
}

static void unmap_pages(const void *node, VISIT visit, int depth)
{
	(void)depth;
	const struct file *file = *(struct file *const *)node;
	if ((visit == postorder || visit == leaf) && file->table)
		madvise((void *)file->image.at, file->image.left, MADV_DONTNEED);
}

static void bound_memory(struct helper *h)
{
	if (++h->samples % SAMPLES_BETWEEN_CHECKS)
		return;
	const struct memory now = memory_in_use(h);
	bool forgets = now.heap > h->inherited.heap + HEAP_GROWTH;
	if (forgets || now.mapped > h->inherited.mapped + MAPPED_GROWTH)
		twalk(h->files, unmap_pages);
	if (forgets) {
		twalk(h->files, forget_table);
		malloc_trim(0);
	}
}

static bool answer(struct helper *h, const struct vp_unwind_request *request, struct vp_cursor rest)
{
	static struct vp_unwound result;
	result.depth = result.finished = 0;
	const void *maps = vp_cursor_array(&rest, request->map_count, sizeof(struct vp_unwind_map));
	const uint8_t *chain = vp_cursor_bytes(&rest, request->chain_size);
	h->arch = vp_unwind_arch_of(request->abi);
	if (h->arch && !rest.overrun)
		vp_unwind(&(struct vp_unwind_input){ h->arch, request->sampled, rest, maps,
						     (size_t)request->map_count, find_table, h,
						     jitdump_of(h, request->file),
						     vp_cursor_over(chain,
								    (size_t)request->chain_size),
						     memory_of(h, request), h->scans },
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
			     VP_UNWIND_MAX_CHAIN + VP_UNWIND_MAX_STACK];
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
	drop_file(h, packet.request.file);
	if (packet.request.kind == VP_UNWIND_ADD_PROGRAM)
		add_program(h, packet.request.file, fd);
	else if (packet.request.kind == VP_UNWIND_ADD_JITDUMP)
		add(h, packet.request.file)->jit = vp_unwind_jit_new(vp_take_fd(&fd));
	else if (packet.request.kind == VP_UNWIND_ADD_MEMORY)
		add(h, packet.request.file)->memory =
			(struct vp_unwind_memory){ .fd = vp_take_fd(&fd),
						   .id = ++h->memories << 32 };
	return true;
}

static void prepare(void *context)
{
	struct helper *h = context;
	/* Otherwise the helper would preempt the agent for each sample of a batch. */
	sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){ 0 });
	h->statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
}

static void serve(void *context, bool is_confined)
{
	struct helper *h = context;
	h->scans = vp_scan_cache_new();
	h->inherited = memory_in_use(h);
	while (is_confined && serve_one(h))
		continue;
}

pid_t vp_unwind_helper_start(int socket, volatile uint32_t *reading)
{
	struct helper h = { .socket = socket };
	h.reading = reading;
	const struct vp_confinement how = { .name = "virt-perf-stack",
					    .kept = &socket,
					    .kept_count = 1,
					    .open_inputs = prepare,
					    .context = &h,
					    .memory = MEMORY_LIMIT,
					    .maps_files = true };
	return vp_child_start(&how, serve);
}
