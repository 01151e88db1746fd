#include "guest-agent/process.h"

static void release_map(const struct vp_process_map *map)
{
	vp_file_unref(map->file);
	vp_file_unref(map->origin);
}

size_t vp_process_find_map(const struct vp_process *p, uint64_t address)
{
	size_t low = 0, high = vp_process_map_count(p);
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (vp_process_map_at(p, middle)->end > address)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

void vp_process_add_map(struct vp_process *p, const struct vp_process_map *map)
{
	size_t count = vp_process_map_count(p), first = vp_process_find_map(p, map->start),
	       after = first;
	while (after < count && vp_process_map_at(p, after)->start < map->end)
		after++;
	/* The maps from `first` to `after` give way to the new one and to what is left at its
	 * sides. */
	struct vp_process_map pieces[3];
	size_t used = 0;
	if (first < after && vp_process_map_at(p, first)->start < map->start) {
		pieces[used] = *vp_process_map_at(p, first);
		pieces[used++].end = map->start;
	}
	pieces[used++] = *map;
	if (first < after && vp_process_map_at(p, after - 1)->end > map->end) {
		pieces[used] = *vp_process_map_at(p, after - 1);
		pieces[used++].start = map->end;
	}
	for (size_t i = 0; i < used; i++) {
		vp_file_ref(pieces[i].file);
		vp_file_ref(pieces[i].origin);
	}
	for (size_t i = first; i < after; i++)
		release_map(vp_process_map_at(p, i));
	vp_buffer_room(&p->maps, used * sizeof(*map));
	memmove(vp_process_map_at(p, first + used), vp_process_map_at(p, after),
		(count - after) * sizeof(*map));
	memcpy(vp_process_map_at(p, first), pieces, used * sizeof(*map));
	p->maps.len = (count - (after - first) + used) * sizeof(*map);
}

static uint8_t *find_thread(const struct vp_process *p, uint32_t tid)
{
	for (size_t at = p->threads.len; at; at -= sizeof(tid))
		if (vp_load32(p->threads.data + at - sizeof(tid)) == tid)
			return p->threads.data + at - sizeof(tid);
	return NULL;
}

void vp_process_add_thread(struct vp_process *p, uint32_t tid)
{
	if (!find_thread(p, tid))
		vp_buffer_le32(&p->threads, tid);
}

void vp_process_remove_thread(struct vp_process *p, uint32_t tid)
{
	uint8_t *place = find_thread(p, tid);
	if (!place)
		return;
	p->threads.len -= sizeof(tid);
	memmove(place, p->threads.data + p->threads.len, sizeof(tid));
}

uint32_t vp_process_other_thread(const struct vp_process *p, uint32_t tid)
{
	for (size_t at = 0; at < p->threads.len; at += sizeof(tid))
		if (vp_load32(p->threads.data + at) != tid)
			return vp_load32(p->threads.data + at);
	return 0;
}

void vp_process_clear(struct vp_process *p)
{
	for (size_t i = 0; i < vp_process_map_count(p); i++)
		release_map(vp_process_map_at(p, i));
	vp_file_unref(p->jit);
	p->jit = NULL;
	vp_buffer_clear(&p->maps);
	vp_buffer_clear(&p->threads);
}
