/* Counts a guest's TLB misses with the PMU. Nothing else tells what small pages cost a guest that
 * does not fault. The counter is one that perf could use, so it is taken only while most of the
 * VM's RAM is on small pages. It is not pinned, so the guest's own counters come first. */
#include "host/base/files.h"
#include "host/counters/reader.h"

#include <linux/perf_event.h>
#include <sys/syscall.h>

#define CHECK_INTERVAL (10 * VP_SECOND)
#define PAGES_IN_2M 512

struct tlb_vcpu {
	int fd;
	uint64_t count, enabled, running; /* at the reading before */
};

struct tlb_counting {
	GArray *vcpus;
	uint64_t misses, next_check;
};

static void close_vcpu(void *vcpu)
{
	close(((struct tlb_vcpu *)vcpu)->fd);
}

static uint64_t pages_of(const struct vp_polled_vm *vm, const char *size)
{
	g_autofree char *text = vm->kvm_directory ? vp_read_text(vm->kvm_directory, size) : NULL;
	return vp_number_at(text, 0);
}

static void open_counters(const struct vp_polled_vm *vm, GArray *vcpus)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_HW_CACHE,
		.size = sizeof(attr),
		.config = PERF_COUNT_HW_CACHE_DTLB | PERF_COUNT_HW_CACHE_OP_READ << 8 |
			  PERF_COUNT_HW_CACHE_RESULT_MISS << 16,
		.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
		.exclude_host = 1,
	};
	for (guint i = 0; i < vm->vcpu_tids->len; i++) {
		uint32_t tid = g_array_index(vm->vcpu_tids, uint32_t, i);
		struct tlb_vcpu vcpu = { .fd = tid ? (int)syscall(SYS_perf_event_open, &attr, tid,
								  -1, -1, PERF_FLAG_FD_CLOEXEC)
						   : -1 };
		if (vcpu.fd >= 0)
			g_array_append_val(vcpus, vcpu);
	}
}

/* A counter that had to share the PMU has seen only a part of the time. */
static uint64_t new_misses(struct tlb_vcpu *vcpu)
{
	uint64_t now[3];
	if (read(vcpu->fd, now, sizeof(now)) != sizeof(now) || now[2] <= vcpu->running)
		return 0;
	double misses = (double)(now[0] - vcpu->count) * (double)(now[1] - vcpu->enabled) /
			(double)(now[2] - vcpu->running);
	*vcpu = (struct tlb_vcpu){ vcpu->fd, now[0], now[1], now[2] };
	return (uint64_t)misses;
}

static void read_vm(struct vp_poll *poll, const struct vp_polled_vm *vm, void **state)
{
	struct tlb_counting *c = *state;
	if (!c) {
		c = *state = g_new0(struct tlb_counting, 1);
		c->vcpus = g_array_new(FALSE, FALSE, sizeof(struct tlb_vcpu));
		g_array_set_clear_func(c->vcpus, close_vcpu);
	}
	if (poll->reading->time >= c->next_check) {
		c->next_check = poll->reading->time + CHECK_INTERVAL;
		uint64_t huge = PAGES_IN_2M *
				(pages_of(vm, "pages_2m") + PAGES_IN_2M * pages_of(vm, "pages_1g"));
		if (pages_of(vm, "pages_4k") <= huge)
			g_array_set_size(c->vcpus, 0);
		else if (!c->vcpus->len)
			open_counters(vm, c->vcpus);
	}
	for (guint i = 0; i < c->vcpus->len; i++)
		c->misses += new_misses(&g_array_index(c->vcpus, struct tlb_vcpu, i));
	if (c->vcpus->len)
		vp_reading_put(poll->reading, VP_OF_VM(vm->pid), VP_COUNTER_TLB_MISSES, c->misses);
}

static void free_counting(void *counting)
{
	g_array_unref(((struct tlb_counting *)counting)->vcpus);
	g_free(counting);
}

const struct vp_counter_reader vp_tlb_reader = { .name = "tlb",
						 .read_vm = read_vm,
						 .free_vm_state = free_counting };
