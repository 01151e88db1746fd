#include "guest-agent/unwind/walk.h"

bool vp_walk_locate(const struct vp_walk *w, uint64_t address, struct vp_walk_place *out)
{
	const struct vp_unwind_input *input = w->input;
	size_t low = 0, high = input->map_count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (input->maps[middle].end > address)
			high = middle;
		else
			low = middle + 1;
	}
	if (low == input->map_count || input->maps[low].start > address)
		return false;
	const struct vp_unwind_map *map = &input->maps[low];
	*out = (struct vp_walk_place){ .map = map, .offset = address - map->start + map->offset };
	out->unreadable = map->file && !input->find_table(input->context, map->file, &out->table);
	return true;
}

/* A JIT's interpreter pushes return addresses that follow no call, so any address in its code may
 * be one. No call leads to the code that a signal handler or a goroutine returns to either. */
bool vp_walk_is_return_address(const struct vp_walk *w, uint64_t address)
{
	struct vp_walk_place place;
	if (!vp_walk_locate(w, (address & w->arch->address_mask) - 1, &place))
		return false;
	if (!place.table || vp_unwind_table_follows_call(place.table, place.offset + 1, NULL))
		return true;
	const uint64_t kind = vp_unwind_table_row(place.table, place.offset)->kind;
	return kind == VP_ROW_SIGNAL || kind == VP_ROW_SIGRETURN || kind == VP_ROW_GOEXIT;
}

void vp_walk_keep_scratch(const struct vp_walk *w, struct vp_walk_frame *caller)
{
	caller->regs = w->frame.regs;
	caller->regs.known &= ~(1ULL << w->arch->pc);
	for (size_t i = 0; i < w->arch->restored_count; i++)
		caller->regs.known &= ~(1ULL << w->arch->restored[i]);
}

struct vp_code vp_walk_code(const struct vp_walk *w, const struct vp_walk_place *place,
			    uint64_t *at)
{
	*at = place->offset;
	if (place->table)
		return vp_unwind_table_code(place->table, place->offset);
	if (w->input->memory.will_read)
		w->input->memory.will_read(w->input->context);
	*at += place->map->start - place->map->offset;
	return (struct vp_code){ .memory = place->unreadable ? -1 : w->input->memory.fd,
				 .start = place->map->start,
				 .end = place->map->end };
}

const struct vp_scanned_frame *vp_walk_scan(const struct vp_walk *w,
					    const struct vp_walk_place *place, uint64_t entry)
{
	const struct vp_unwind_memory *memory = &w->input->memory;
	struct vp_scan_query query = { .arch = w->arch,
				       .code_id = place->table ? place->map->file : memory->id,
				       .interrupted = w->frame.interrupted,
				       .entry = entry,
				       .sampled_at = memory->sampled_at,
				       .now = memory->now };
	query.code = vp_walk_code(w, place, &query.pc);
	query.pc += !w->frame.interrupted;
	return vp_scan_cache_find(w->input->scans, &query);
}
