/* Maps one clock to another, from measured pairs. */
#pragma once

#include "host/base/base.h"

struct vp_clock;

/* The caller owns the result; vp_clock_free() accepts NULL. */
struct vp_clock *vp_clock_new(void);
void vp_clock_free(struct vp_clock *clock);
VP_DEFINE_FREEP(vp_clock)

/* Adds a pair. One that is not later than the last on both clocks is ignored. */
void vp_clock_add(struct vp_clock *clock, uint64_t from, uint64_t to, uint64_t error);
/* Forgets the pairs that no mapped time from `before` on needs. */
void vp_clock_prune(struct vp_clock *clock, uint64_t before);

/* Returns true until the first pair is added. */
bool vp_clock_is_empty(const struct vp_clock *clock);
/* Maps a time by interpolation, so drift is followed. An empty clock maps a time to itself. */
uint64_t vp_clock_map(const struct vp_clock *clock, uint64_t time);
/* Returns the error bound around a mapped time, and narrows `*same` to where that bound holds. */
uint64_t vp_clock_error(const struct vp_clock *clock, uint64_t mapped, struct vp_span *same);
/* Returns the median error bound of the pairs that are held. */
uint64_t vp_clock_median_error(const struct vp_clock *clock);
