#include "guest-agent/files/process.h"

#include <stdlib.h>

#define SPARE_SLOTS 4

static void release_map(const struct vp_tracee_map *map)
{
	vp_file_unref(map->file);
	vp_file_unref(map->origin);
}

size_t vp_tracee_find_map(const struct vp_tracee *p, uint64_t address)
{
	size_t low = 0, high = vp_tracee_map_count(p);
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (vp_tracee_map_at(p, middle)->end > address)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

static void move_gap(struct vp_tracee *p, size_t index)
{
	size_t width = p->map_slots - p->map_count;
	if (index < p->gap)
		memmove(p->maps + index + width, p->maps + index,
			(p->gap - index) * sizeof(*p->maps));
	else if (index > p->gap)
		memmove(p->maps + p->gap, p->maps + p->gap + width,
			(index - p->gap) * sizeof(*p->maps));
	p->gap = index;
}

static void make_room(struct vp_tracee *p, size_t more)
{
	if (p->map_count + more <= p->map_slots)
		return;
	move_gap(p, p->map_count);
	p->map_slots = p->map_count + p->map_count / 2 + more + SPARE_SLOTS;
	struct vp_tracee_map *maps = vp_alloc(p->map_slots * sizeof(*maps));
	if (p->maps)
		memcpy(maps, p->maps, p->map_count * sizeof(*maps));
	free(p->maps);
	p->maps = maps;
}

void vp_tracee_add_map(struct vp_tracee *p, const struct vp_tracee_map *map)
{
	size_t count = vp_tracee_map_count(p), first = vp_tracee_find_map(p, map->start),
	       after = first;
	while (after < count && vp_tracee_map_at(p, after)->start < map->end)
		after++;
	/* The maps from `first` to `after` are replaced by the new map, and by the parts of them
	 * that stick out at its sides. */
	struct vp_tracee_map pieces[3];
	size_t used = 0;
	if (first < after && vp_tracee_map_at(p, first)->start < map->start) {
		pieces[used] = *vp_tracee_map_at(p, first);
		pieces[used++].end = map->start;
	}
	pieces[used++] = *map;
	if (first < after && vp_tracee_map_at(p, after - 1)->end > map->end) {
		pieces[used] = *vp_tracee_map_at(p, after - 1);
		pieces[used++].start = map->end;
	}
	for (size_t i = 0; i < used; i++) {
		vp_file_ref(pieces[i].file);
		vp_file_ref(pieces[i].origin);
	}
	for (size_t i = first; i < after; i++)
		release_map(vp_tracee_map_at(p, i));
	make_room(p, used);
	move_gap(p, after);
	memcpy(p->maps + first, pieces, used * sizeof(*map));
	p->gap = first + used;
	p->map_count = count - (after - first) + used;
}

static uint8_t *find_thread(const struct vp_tracee *p, uint32_t tid)
{
	for (size_t at = p->threads.len; at; at -= sizeof(tid))
		if (vp_load32(p->threads.data + at - sizeof(tid)) == tid)
			return p->threads.data + at - sizeof(tid);
	return NULL;
}

void vp_tracee_add_thread(struct vp_tracee *p, uint32_t tid)
{
	if (!find_thread(p, tid))
		vp_buffer_le32(&p->threads, tid);
}

void vp_tracee_remove_thread(struct vp_tracee *p, uint32_t tid)
{
	uint8_t *place = find_thread(p, tid);
	if (!place)
		return;
	p->threads.len -= sizeof(tid);
	memmove(place, p->threads.data + p->threads.len, sizeof(tid));
}

uint32_t vp_tracee_other_thread(const struct vp_tracee *p, uint32_t tid)
{
	for (size_t at = 0; at < p->threads.len; at += sizeof(tid))
		if (vp_load32(p->threads.data + at) != tid)
			return vp_load32(p->threads.data + at);
	return 0;
}

void vp_tracee_clear(struct vp_tracee *p)
{
	for (size_t i = 0; i < vp_tracee_map_count(p); i++)
		release_map(vp_tracee_map_at(p, i));
	vp_file_unref(p->jit);
	p->jit = NULL;
	free(p->maps);
	p->maps = NULL;
	p->map_count = p->map_slots = p->gap = p->scanned_maps = 0;
	vp_buffer_clear(&p->threads);
}
