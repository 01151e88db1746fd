/* Writes the records that tell perf about a guest, each once and just ahead of its first use. */
#pragma once

#include "host/inject/machines.h"

/* The sample that needs them. */
struct vp_occasion {
	struct vp_injector *inj;
	struct vp_machine *machine;
	const struct vp_event *event;
	struct vp_origin origin; /* with the machine's id */
};

struct vp_map_record {
	uint16_t cpumode;
	uint32_t pid;
	uint64_t start, end, offset;
	const struct vp_buildid *id; /* NULL for none */
	const char *name;
};

/* Starts a record; vp_announcement_end() fills in its header and writes it. */
struct vp_buffer *vp_announcement_begin(struct vp_injector *inj);
void vp_announcement_name(struct vp_buffer *record, const char *name);
/* Times the record as early as it is true, `from`, and as perf's sorting allows. */
void vp_announcement_end(const struct vp_occasion *o, uint32_t type, uint16_t misc, uint64_t from);
uint64_t vp_announcement_time(const struct vp_occasion *o, uint64_t from);
void vp_announce_map_record(const struct vp_occasion *o, const struct vp_map_record *map,
			    uint64_t from);
