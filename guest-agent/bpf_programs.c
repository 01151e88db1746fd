#include "guest-agent/bpf_programs.h"

#include "common/cleanup.h"
#include "common/io.h"
#include "common/messages.h"

#include <linux/bpf.h>
#include <sys/syscall.h>

#define MAX_FUNCTIONS 256 /* the kernel's limit for one program */

static int bpf(int command, union bpf_attr *attr)
{
	return (int)syscall(SYS_bpf, command, attr, sizeof(*attr));
}

static uint32_t next_id(uint32_t after)
{
	union bpf_attr attr;
	memset(&attr, 0, sizeof(attr));
	attr.start_id = after;
	return bpf(BPF_PROG_GET_NEXT_ID, &attr) < 0 ? 0 : attr.next_id;
}

void vp_bpf_put_ids(struct vp_buffer *out)
{
	for (uint32_t id = 0; (id = next_id(id));)
		vp_buffer_le32(out, id);
}

static void put_program(uint32_t id, struct vp_buffer *out, size_t limit)
{
	union bpf_attr attr;
	memset(&attr, 0, sizeof(attr));
	attr.prog_id = id;
	VP_AUTO(vp_closep) int fd = bpf(BPF_PROG_GET_FD_BY_ID, &attr);
	uint64_t starts[MAX_FUNCTIONS] = { 0 };
	uint32_t sizes[MAX_FUNCTIONS] = { 0 };
	struct bpf_prog_info info = { .nr_jited_ksyms = MAX_FUNCTIONS,
				      .jited_ksyms = (uintptr_t)starts,
				      .nr_jited_func_lens = MAX_FUNCTIONS,
				      .jited_func_lens = (uintptr_t)sizes };
	memset(&attr, 0, sizeof(attr));
	attr.info.bpf_fd = (uint32_t)fd;
	attr.info.info_len = sizeof(info);
	attr.info.info = (uintptr_t)&info;
	if (fd < 0 || bpf(BPF_OBJ_GET_INFO_BY_FD, &attr) < 0)
		return;
	uint64_t age = vp_clock_ns(CLOCK_BOOTTIME) - info.load_time, now = vp_now();
	for (size_t i = 0; i < MAX_FUNCTIONS && starts[i] && sizes[i] && out->len < limit; i++)
		vp_kernel_part_encode(
			&(struct vp_kernel_part){ .name = "",
						  .start = starts[i],
						  .size = sizes[i],
						  .loaded_at = age < now ? now - age : 0 },
			out);
}

void vp_bpf_put_functions(struct vp_buffer *out, size_t limit)
{
	for (uint32_t id = 0; (id = next_id(id));)
		put_program(id, out, limit);
}
