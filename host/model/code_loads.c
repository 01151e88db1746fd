#include "host/model/code_loads.h"

#include "common/jitdump.h"
#include "host/base/string_hash.h"

#define FIRST_PLACE (1ULL << 62)

static guint hash_function(const void *load)
{
	const struct vp_code_load *l = load;
	return vp_string_hash(l->name) + (guint)l->size;
}

static gboolean same_function(const void *left, const void *right)
{
	const struct vp_code_load *a = left, *b = right;
	return a->size == b->size && !strcmp(a->name, b->name);
}

/* A function that has moved keeps its place, and so its one row in a report. In `places`, the start
 * of a load is that place. Returns 0 if the function gets none. */
static uint64_t place_of(const struct vp_code_load *load, GHashTable *places,
			 struct vp_symtab *table, struct vp_segment *segment)
{
	const struct vp_code_load *known = g_hash_table_lookup(places, load);
	if (known)
		return known->start;
	const struct vp_code_load placed = { 0, segment->address + segment->size, load->size,
					     load->name };
	if (!load->name[0] || load->size > UINT32_MAX ||
	    !vp_symtab_add(table, placed.start, placed.size, load->name, strlen(load->name)))
		return 0;
	segment->size += placed.size;
	g_hash_table_add(places, g_memdup2(&placed, sizeof(placed)));
	return placed.start;
}

bool vp_code_loads_decode(struct vp_cursor list, const struct vp_clock *clock, uint64_t since,
			  struct vp_dso *dso, struct vp_symbols *symbols)
{
	struct vp_symtab *table = symbols->table;
	if (table->segment_count == VP_SYMTAB_MAX_SEGMENTS)
		return false;
	struct vp_segment *segment = &table->segments[table->segment_count++];
	*segment = (struct vp_segment){ FIRST_PLACE, FIRST_PLACE, 0 };
	symbols->loads = vp_maps_new(&symbols->maps_held);
	g_autoptr(GHashTable) places =
		g_hash_table_new_full(hash_function, same_function, g_free, NULL);
	struct vp_code_load load;
	uint64_t time = 0;
	for (size_t count = 0; list.left; count++) {
		if (count == VP_MAX_CODE_LOADS || !vp_code_load_decode(&list, &load))
			return false;
		time = MAX(time, vp_clock_map(clock, load.time));
		uint64_t place = place_of(&load, places, table, segment);
		vp_maps_add(symbols->loads,
			    &(struct vp_map){ .from = time,
					      .start = load.start,
					      .end = vp_add_sat(load.start, load.size),
					      .offset = place,
					      .dso = place ? dso : NULL });
		if (time < since)
			vp_maps_prune(symbols->loads, since);
	}
	vp_symtab_finish(table);
	return true;
}

void vp_code_loads_narrow(struct vp_mapping *mapping, uint64_t address, uint64_t time)
{
	struct vp_map *map = &mapping->map;
	if (!mapping->is_mapped || !map->dso || !map->dso->symbols || !map->dso->symbols->loads)
		return;
	const struct vp_mapping load = vp_maps_find(map->dso->symbols->loads, address, time);
	map->start = MAX(map->start, load.map.start);
	map->end = MIN(map->end, load.map.end);
	map->offset = load.is_mapped && load.map.dso
			      ? load.map.offset + (map->start - load.map.start)
			      : map->start;
	map->from = MAX(map->from, load.map.from);
	mapping->until = MIN(mapping->until, load.until);
}
