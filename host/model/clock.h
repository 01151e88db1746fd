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
/* Returns true if the first clock has gone back by over `margin` while the second has gone on. */
bool vp_clock_has_gone_back(const struct vp_clock *clock, uint64_t from, uint64_t to,
			    uint64_t margin);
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

/* The mapping from one pair up to the next, for a caller that maps many times in a row. */
struct vp_clock_line {
	struct vp_span times;	 /* for which it holds */
	uint64_t to;		 /* where the first of them goes */
	uint64_t rate, fraction; /* the latter in 2^-64 */
};

/* Returns the line that holds for a time. */
struct vp_clock_line vp_clock_line_at(const struct vp_clock *clock, uint64_t time);

/* Maps one of a line's times. */
static inline uint64_t vp_clock_line_map(const struct vp_clock_line *line, uint64_t time)
{
	uint64_t passed = time - line->times.from;
	uint64_t part = (uint64_t)(__extension__(unsigned __int128) passed * line->fraction >> 64);
	return vp_add_sat(line->to, passed * line->rate + part);
}
