#include "host/events/state_records.h"

#include <limits.h>
#include <sys/mman.h>

static size_t begin_record(struct vp_buffer *out)
{
	vp_buffer_zeros(out, VP_RECORD_HEADER_SIZE);
	return out->len - VP_RECORD_HEADER_SIZE;
}

/* Each of these records ends in a name, which is padded to eight bytes. */
static void end_record(const struct vp_header *h, size_t start, uint32_t type, uint16_t misc,
		       const char *name, struct vp_buffer *out)
{
	size_t len = strnlen(name, PATH_MAX - 1);
	vp_buffer_put(out, name, len);
	vp_buffer_zeros(out, 8 - len % 8);
	vp_buffer_zeros(out, ((const struct vp_evsel *)h->events->pdata[0])->trailer_size);
	vp_store(out->data + start, vp_record_header(type, misc, out->len - start), 8);
}

void vp_put_comm_record(const struct vp_header *h, uint32_t pid, uint32_t tid, const char *name,
			struct vp_buffer *out)
{
	size_t start = begin_record(out);
	vp_buffer_le32(out, pid);
	vp_buffer_le32(out, tid);
	end_record(h, start, PERF_RECORD_COMM, 0, name, out);
}

void vp_put_map_record(const struct vp_header *h, const struct vp_task_event *map,
		       const struct vp_file_identity *identity, struct vp_buffer *out)
{
	size_t start = begin_record(out);
	vp_buffer_le32(out, map->pid);
	vp_buffer_le32(out, map->pid);
	vp_buffer_le64(out, map->start);
	vp_buffer_le64(out, map->len);
	vp_buffer_le64(out, map->offset);
	if (identity->id.len) {
		vp_buffer_le32(out, identity->id.len);
		vp_buffer_put(out, identity->id.bytes, VP_BUILDID_MAX);
	} else {
		vp_buffer_le32(out, identity->major);
		vp_buffer_le32(out, identity->minor);
		vp_buffer_le64(out, identity->inode);
		vp_buffer_le64(out, identity->generation);
	}
	vp_buffer_le32(out, PROT_READ | PROT_EXEC);
	vp_buffer_le32(out, MAP_PRIVATE);
	end_record(h, start, PERF_RECORD_MMAP2,
		   PERF_RECORD_MISC_USER | (identity->id.len ? PERF_RECORD_MISC_MMAP_BUILD_ID : 0),
		   map->name, out);
}

void vp_put_ksymbol_record(const struct vp_header *h, const char *name, uint64_t start,
			   uint64_t len, struct vp_buffer *out)
{
	size_t at = begin_record(out);
	vp_buffer_le64(out, start);
	vp_buffer_le32(out, len);
	/* All else is the code of ftrace and kprobes, which the kernel calls "out of line". */
	vp_buffer_le16(out, g_str_has_prefix(name, "bpf_") ? PERF_RECORD_KSYMBOL_TYPE_BPF
							   : PERF_RECORD_KSYMBOL_TYPE_OOL);
	vp_buffer_le16(out, 0);
	end_record(h, at, PERF_RECORD_KSYMBOL, 0, name, out);
}
