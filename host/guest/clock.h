/* Maps one clock to another, from measured pairs. */
#pragma once

#include "host/base/base.h"

struct vp_clock;

struct vp_clock *vp_clock_new(void);
void vp_clock_free(struct vp_clock *clock);
VP_DEFINE_FREEP(vp_clock)
/* A pair that is not later than the last one on both clocks is ignored. */
void vp_clock_add(struct vp_clock *clock, uint64_t from, uint64_t to, uint64_t error);
bool vp_clock_is_empty(const struct vp_clock *clock);
/* Interpolates, so drift is followed. An empty clock maps a time to itself. */
uint64_t vp_clock_map(const struct vp_clock *clock, uint64_t time);
/* The error bound around a mapped time. Narrows `*same` to where that bound holds. */
uint64_t vp_clock_error(const struct vp_clock *clock, uint64_t mapped, struct vp_span *same);
uint64_t vp_clock_median_error(const struct vp_clock *clock);
