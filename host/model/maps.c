/* Maps are kept as a log, in the order of their times, on top of a base that a fork or pruning
 * left. The newest map up to a time that covers an address is the answer.
 *
 * So that a search need not read the whole log, it is cut into blocks, and these are flattened into
 * layers: arrays of the pieces that stay uncovered, sorted by address. As in a Fenwick tree, layer
 * n holds the last n & -n blocks up to block n. Any prefix of the log is then part of a block and
 * at most log2(n) layers. Most processes never fill their first block, and have no layers. */
#include "host/model/maps.h"

#define BLOCK 32

struct layer {
	size_t refs, count;
	size_t *held;
	bool is_inheritable; /* it is known to have no private file */
	struct vp_map maps[];
};

struct vp_maps {
	struct layer *base;	 /* may be NULL */
	struct layer *inherited; /* by children, while nothing changes; may be NULL */
	struct vp_map *log;
	struct layer **layers; /* layer n is at n - 1 */
	size_t count;
	size_t *held;
};

static struct layer *new_layer(size_t capacity, size_t *held)
{
	struct layer *layer = g_malloc(sizeof(*layer) + capacity * sizeof(layer->maps[0]));
	*layer = (struct layer){ .refs = 1, .held = held };
	return layer;
}

static void put(struct layer *layer, const struct vp_map *map)
{
	layer->maps[layer->count++] = *map;
	++*layer->held;
}

static struct layer *ref_layer(struct layer *layer)
{
	if (layer)
		layer->refs++;
	return layer;
}

static void unref_layer(struct layer *layer)
{
	if (!layer || --layer->refs)
		return;
	*layer->held -= layer->count;
	g_free(layer);
}

static void cut_front(struct vp_map *map, uint64_t start)
{
	if (start > map->start) {
		map->offset += start - map->start;
		map->start = start;
	}
}

/* Takes over both references. Either may be NULL. */
static struct layer *overlay(struct layer *older, struct layer *newer)
{
	if (!older || !newer)
		return older ? older : newer;
	struct layer *out = new_layer(older->count + 2 * newer->count, older->held);
	const struct vp_map *cover = newer->maps, *last_cover = newer->maps + newer->count;
	uint64_t covered_up_to = 0;
	for (size_t i = 0; i < older->count; i++) {
		struct vp_map rest = older->maps[i];
		for (cut_front(&rest, covered_up_to); rest.start < rest.end;
		     cut_front(&rest, covered_up_to)) {
			if (cover == last_cover || cover->start >= rest.end) {
				put(out, &rest);
				break;
			}
			struct vp_map front = rest;
			front.end = cover->start;
			if (front.start < front.end)
				put(out, &front);
			covered_up_to = cover->end;
			put(out, cover++);
		}
	}
	while (cover < last_cover)
		put(out, cover++);
	unref_layer(older);
	unref_layer(newer);
	out = g_realloc(out, sizeof(*out) + out->count * sizeof(out->maps[0]));
	/* The analyzer knows neither that g_realloc() never fails nor that it keeps the contents.
	 */
	g_assert(out);
	out->refs = 1;
	return out;
}

static struct layer *flatten_log(const struct vp_maps *m, size_t first, size_t count)
{
	if (count > 1)
		return overlay(flatten_log(m, first, count / 2),
			       flatten_log(m, first + count / 2, count - count / 2));
	if (!count)
		return NULL;
	struct layer *layer = new_layer(1, m->held);
	put(layer, &m->log[first]);
	return layer;
}

/* Returns the address space as it was after the first `count` maps of the log. */
static struct layer *flatten(const struct vp_maps *m, size_t count)
{
	struct layer *flat = flatten_log(m, count - count % BLOCK, count % BLOCK);
	for (size_t n = count / BLOCK; n; n &= n - 1)
		flat = overlay(ref_layer(m->layers[n - 1]), flat);
	return overlay(ref_layer(m->base), flat);
}

struct vp_maps *vp_maps_new(size_t *held)
{
	struct vp_maps *m = g_new0(struct vp_maps, 1);
	m->held = held;
	return m;
}

static struct layer *without_private_files(struct layer *layer,
					   bool (*is_private)(const struct vp_map *))
{
	if (!layer || layer->is_inheritable)
		return layer;
	size_t first = 0;
	while (first < layer->count && !is_private(&layer->maps[first]))
		first++;
	layer->is_inheritable = first == layer->count;
	if (layer->is_inheritable)
		return layer;
	struct layer *copy = new_layer(layer->count, layer->held);
	copy->is_inheritable = true;
	for (size_t i = 0; i < layer->count; i++) {
		put(copy, &layer->maps[i]);
		if (is_private(&copy->maps[i]))
			copy->maps[i].dso = NULL;
	}
	unref_layer(layer);
	return copy;
}

struct vp_maps *vp_maps_fork(struct vp_maps *parent, bool (*is_private)(const struct vp_map *))
{
	if (!parent->inherited)
		parent->inherited =
			without_private_files(flatten(parent, parent->count), is_private);
	struct vp_maps *child = vp_maps_new(parent->held);
	child->base = ref_layer(parent->inherited);
	return child;
}

static void clear(struct vp_maps *m)
{
	for (size_t i = 0; i < m->count / BLOCK; i++)
		unref_layer(m->layers[i]);
	unref_layer(m->base);
	unref_layer(m->inherited);
	*m->held -= m->count;
	g_free(m->layers);
	g_free(m->log);
}

void vp_maps_free(struct vp_maps *m)
{
	clear(m);
	g_free(m);
}

/* Arrays double whenever their length reaches a power of two. */
static bool is_full(size_t count)
{
	return !(count & (count - 1));
}

static void add_layer(struct vp_maps *m)
{
	size_t n = m->count / BLOCK;
	struct layer *layer = flatten_log(m, m->count - BLOCK, BLOCK);
	for (size_t older = n - 1; older > (n & (n - 1)); older &= older - 1)
		layer = overlay(ref_layer(m->layers[older - 1]), layer);
	if (is_full(n - 1))
		m->layers = g_renew(struct layer *, m->layers, MAX(2 * (n - 1), 1));
	m->layers[n - 1] = layer;
}

void vp_maps_add(struct vp_maps *m, const struct vp_map *map)
{
	if (map->start >= map->end)
		return;
	if (is_full(m->count))
		m->log = g_renew(struct vp_map, m->log, MAX(2 * m->count, 1));
	m->log[m->count++] = *map;
	++*m->held;
	unref_layer(g_steal_pointer(&m->inherited));
	if (m->count % BLOCK == 0)
		add_layer(m);
}

void vp_maps_prune(struct vp_maps *m, uint64_t before)
{
	size_t old = vp_upper_bound(m->log, m->count, sizeof(*m->log), before);
	if (old < BLOCK || old < m->count - old || (m->base && old < m->base->count / 4))
		return;
	struct vp_maps pruned = { .base = flatten(m, old), .held = m->held };
	for (size_t i = old; i < m->count; i++)
		vp_maps_add(&pruned, &m->log[i]);
	clear(m);
	*m = pruned;
}

static int by_age(const void *a, const void *b)
{
	return vp_compare(((const struct vp_map *)a)->from, ((const struct vp_map *)b)->from);
}

static int by_address(const void *a, const void *b)
{
	return vp_compare(((const struct vp_map *)a)->start, ((const struct vp_map *)b)->start);
}

void vp_maps_thin_out(struct vp_maps *m, size_t max)
{
	if (!m->base || m->base->count <= max)
		return;
	size_t count = m->base->count;
	g_autofree struct vp_map *aged = g_memdup2(m->base->maps, count * sizeof(*aged));
	qsort(aged, count, sizeof(*aged), by_age);
	struct layer *thin = new_layer(max, m->held);
	for (size_t i = 0; i < max; i++)
		put(thin, &aged[i < max / 2 ? i : count - max + i]);
	qsort(thin->maps, max, sizeof(*aged), by_address);
	unref_layer(m->base);
	unref_layer(g_steal_pointer(&m->inherited));
	m->base = thin;
}

GArray *vp_maps_present(const struct vp_maps *m)
{
	GArray *present = g_array_new(FALSE, FALSE, sizeof(struct vp_map));
	struct layer *flat = flatten(m, m->count);
	if (flat)
		g_array_append_vals(present, flat->maps, (guint)flat->count);
	unref_layer(flat);
	return present;
}

bool vp_maps_is_empty(const struct vp_maps *m)
{
	return !m->base && !m->count;
}

/* Tries one map, after all newer ones have failed. Until one fits, `found->map` is the gap that
 * they leave around the address. */
static bool try_map(const struct vp_map *map, uint64_t address, struct vp_mapping *found)
{
	struct vp_map gap = found->map;
	if (map->end <= address) {
		found->map.start = MAX(gap.start, map->end);
	} else if (map->start > address) {
		found->map.end = MIN(gap.end, map->start);
	} else {
		found->is_mapped = true;
		found->map = *map;
		cut_front(&found->map, gap.start);
		found->map.end = MIN(map->end, gap.end);
	}
	return found->is_mapped;
}

static void try_layer(const struct layer *layer, uint64_t address, struct vp_mapping *found)
{
	size_t below = vp_upper_bound(&layer->maps[0].start, layer->count, sizeof(layer->maps[0]),
				      address);
	if ((!below || !try_map(&layer->maps[below - 1], address, found)) && below < layer->count)
		try_map(&layer->maps[below], address, found);
}

struct vp_mapping vp_maps_find(const struct vp_maps *m, uint64_t address, uint64_t time)
{
	struct vp_mapping found = { .map.end = UINT64_MAX };
	size_t count = vp_upper_bound(m->log, m->count, sizeof(*m->log), time);
	for (size_t i = count; i % BLOCK && !found.is_mapped; i--)
		try_map(&m->log[i - 1], address, &found);
	for (size_t n = count / BLOCK; n && !found.is_mapped; n &= n - 1)
		try_layer(m->layers[n - 1], address, &found);
	if (m->base && !found.is_mapped)
		try_layer(m->base, address, &found);

	/* The search ahead stops after one block, which bounds its cost. An end that is too early
	 * only makes the caller ask again. */
	size_t next = count;
	while (next < MIN(m->count, count + BLOCK) &&
	       (m->log[next].end <= found.map.start || m->log[next].start >= found.map.end))
		next++;
	found.until = next < m->count ? m->log[next].from : VP_FOREVER;
	return found;
}

void vp_maps_each(const struct vp_maps *m, GHashTable *seen, vp_map_visitor visit, void *context)
{
	bool has_new_base = m->base && g_hash_table_add(seen, m->base);
	for (size_t i = 0; has_new_base && i < m->base->count; i++)
		visit(&m->base->maps[i], context);
	for (size_t i = 0; i < m->count; i++)
		visit(&m->log[i], context);
}
