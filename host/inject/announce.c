#include "host/inject/announce.h"

#include <sys/mman.h>

struct vp_buffer *vp_announcement_begin(struct vp_injector *inj)
{
	inj->scratch.len = 0;
	vp_buffer_zeros(&inj->scratch, VP_RECORD_HEADER_SIZE);
	return &inj->scratch;
}

void vp_announcement_name(struct vp_buffer *record, const char *name)
{
	vp_buffer_string(record, name);
	vp_buffer_align(record, 8);
}

uint64_t vp_announcement_time(const struct vp_occasion *o, uint64_t from)
{
	/* An older sample may still come in this round, so the sample's own time is too late. */
	return MIN(o->origin.time, MAX(from, o->inj->rounds.delivered));
}

void vp_announcement_end(const struct vp_occasion *o, uint32_t type, uint16_t misc, uint64_t from)
{
	struct vp_buffer *record = &o->inj->scratch;
	struct vp_origin origin = o->origin;
	origin.time = vp_announcement_time(o, from);
	vp_trailer_put(vp_header_output_type(o->inj->header, o->event), &origin, record);
	vp_store(record->data, vp_record_header(type, misc, record->len), 8);
	vp_writer_put_records(o->inj->writer, record->data, record->len);
}

void vp_announce_map_record(const struct vp_occasion *o, const struct vp_map_record *map,
			    uint64_t from)
{
	struct vp_buffer *record = vp_announcement_begin(o->inj);
	vp_buffer_le32(record, map->pid);
	vp_buffer_le32(record, map->pid);
	vp_buffer_le64(record, map->start);
	vp_buffer_le64(record, map->end - map->start);
	vp_buffer_le64(record, map->offset);
	if (map->id) {
		vp_buffer_le32(record, map->id->len);
		vp_buffer_put(record, map->id->bytes, VP_BUILDID_MAX);
		vp_buffer_le32(record, PROT_READ | PROT_EXEC);
		vp_buffer_le32(record, MAP_PRIVATE);
	}
	vp_announcement_name(record, map->name);
	vp_announcement_end(o, map->id ? PERF_RECORD_MMAP2 : PERF_RECORD_MMAP,
			    map->cpumode | (map->id ? PERF_RECORD_MISC_MMAP_BUILD_ID : 0), from);
}
