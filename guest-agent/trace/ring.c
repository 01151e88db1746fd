#include "guest-agent/trace/ring.h"

#include "common/cleanup.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

#define LARGEST_RECORD 4608 /* a map with the longest path */

struct perf_event_attr vp_perf_ring_attr(uint64_t config)
{
	return (struct perf_event_attr){ .type = PERF_TYPE_SOFTWARE,
					 .size = sizeof(struct perf_event_attr),
					 .config = config,
					 .sample_type = PERF_SAMPLE_TIME,
					 .sample_id_all = 1,
					 .watermark = 1,
					 .use_clockid = 1,
					 .clockid = CLOCK_MONOTONIC_RAW };
}

int vp_event_open(struct perf_event_attr *attr, int cpu)
{
	return (int)syscall(SYS_perf_event_open, attr, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC);
}

int vp_perf_ring_open(struct vp_perf_ring *ring, struct perf_event_attr *attr, int cpu, size_t size)
{
	VP_AUTO(vp_closep) int fd = vp_event_open(attr, cpu);
	void *page = fd < 0 ? MAP_FAILED
			    : mmap(NULL, (size_t)getpagesize() + size, PROT_READ | PROT_WRITE,
				   MAP_SHARED, fd, 0);
	if (page == MAP_FAILED)
		return -errno;
	*ring = (struct vp_perf_ring){ vp_take_fd(&fd), page, size };
	return 0;
}

void vp_perf_ring_close(struct vp_perf_ring *ring)
{
	if (ring->fd >= 0)
		munmap(ring->page, (size_t)getpagesize() + ring->size);
	vp_closep(&ring->fd);
}

uint64_t vp_perf_ring_drain(struct vp_perf_ring *ring,
			    bool (*visit)(const struct vp_perf_ring_record *, void *),
			    void *context, bool *was_full)
{
	static uint8_t joined[1 << 16];
	*was_full = false;
	if (ring->fd < 0)
		return 0;
	const uint8_t *data = (const uint8_t *)ring->page + getpagesize();
	const uint64_t start = ring->page->data_tail,
		       head = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
	uint64_t lost = 0;
	uint64_t tail = start;
	while (tail < head) {
		size_t at = tail & (ring->size - 1), until_wrap = ring->size - at;
		struct perf_event_header header;
		memcpy(&header, data + at, sizeof(header));
		if (header.size < sizeof(header)) {
			tail = head;
			break;
		}
		const uint8_t *bytes = data + at;
		if (header.size > until_wrap) {
			memcpy(joined, bytes, until_wrap);
			memcpy(joined + until_wrap, data, header.size - until_wrap);
			bytes = joined;
		}
		struct vp_perf_ring_record record = {
			header.type, header.misc,
			vp_cursor_over(bytes + sizeof(header), header.size - sizeof(header))
		};
		if (!visit(&record, context))
			break;
		if (header.type == PERF_RECORD_LOST && record.body.left >= 16)
			lost += vp_load64(record.body.at + 8);
		tail += header.size;
	}
	*was_full = __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE) - start >
		    ring->size - LARGEST_RECORD;
	__atomic_store_n(&ring->page->data_tail, tail, __ATOMIC_RELEASE);
	return lost;
}
