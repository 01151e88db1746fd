/* An address space over time: what was mapped at any address, at any moment. */
#pragma once

#include "host/base/base.h"

/* A map lasts until another covers it. The kernel does not report unmapping. */
struct vp_map {
	uint64_t from; /* the time at which it was made */
	uint64_t start, end, offset;
	union {
		struct vp_dso *dso;	  /* in a process; NULL for anonymous memory */
		struct vp_region *region; /* in the kernel */
	};
};

/* The answer for one address and time. */
struct vp_mapping {
	bool is_mapped;
	struct vp_map map; /* the uncovered part around the address, or else the gap around it */
	uint64_t until;	   /* it stays whole at least until then */
};

struct vp_maps;
typedef void (*vp_map_visitor)(const struct vp_map *map, void *context);

/* The caller owns the result. `*held` counts the maps that are in memory, for the caller's limit.
 */
struct vp_maps *vp_maps_new(size_t *held);
/* Returns a child's address space, which begins as the parent's is now. Maps that `is_private`
 * picks out become anonymous in it. */
struct vp_maps *vp_maps_fork(struct vp_maps *parent, bool (*is_private)(const struct vp_map *));
void vp_maps_free(struct vp_maps *m);

/* Adds a map. Times must not decrease. */
void vp_maps_add(struct vp_maps *m, const struct vp_map *map);
/* Forgets what was covered before that time, once that is worth the work. */
void vp_maps_prune(struct vp_maps *m, uint64_t before);
/* If pruning has left more than `max` maps, keeps the oldest of them, which are the libraries, and
 * the newest. The addresses of the others become unmapped. */
void vp_maps_thin_out(struct vp_maps *m, size_t max);

/* Returns the vp_map pieces that nothing has covered, by address. The caller frees the array. */
GArray *vp_maps_present(const struct vp_maps *m);
/* Returns true if nothing was ever mapped. */
bool vp_maps_is_empty(const struct vp_maps *m);
/* Looks an address up, in logarithmic time. */
struct vp_mapping vp_maps_find(const struct vp_maps *m, uint64_t address, uint64_t time);
/* Visits every map that is held, covered or not. What siblings have inherited is visited once for
 * all of them: `seen` is a set of pointers, which a pass over several address spaces starts empty.
 */
void vp_maps_each(const struct vp_maps *m, GHashTable *seen, vp_map_visitor visit, void *context);
