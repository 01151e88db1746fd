/* What every part of the host tool uses: GLib, errors, and messages for the user. */
#pragma once

#include "common/buffer.h"
#include "common/cleanup.h"
#include "common/error.h"
#include "common/io.h"
#include "host/base/diagnostic.h"

#include <glib.h>
#include <inttypes.h>

/* Declares `item` and visits each pointer of a GPtrArray. */
#define VP_EACH(type, item, array)                                                  \
	for (type **item##_at = (type **)(array)->pdata, *item = NULL; /* NOLINT */ \
	     item##_at && item##_at < (type **)(array)->pdata + (array)->len &&     \
	     ((item) = *item##_at); /* NOLINT */                                    \
	     item##_at++)

#define VP_FOREVER UINT64_MAX
#define VP_PID_LIMIT (1U << 22) /* no Linux pid reaches it */

/* The times t with from <= t < until. */
struct vp_span {
	uint64_t from, until;
};

#define VP_ALWAYS ((struct vp_span){ 0, VP_FOREVER })

static inline bool vp_span_has(struct vp_span span, uint64_t time)
{
	return time >= span.from && time < span.until;
}

static inline void vp_span_narrow(struct vp_span *span, struct vp_span bound)
{
	span->from = MAX(span->from, bound.from);
	span->until = MIN(span->until, bound.until);
}

/* Returns whether `span` has `time`, and narrows `*same` to the times with the same answer. */
static inline bool vp_span_divide(struct vp_span *same, struct vp_span span, uint64_t time)
{
	vp_span_narrow(same, time < span.from	  ? (struct vp_span){ 0, span.from }
			     : time >= span.until ? (struct vp_span){ span.until, VP_FOREVER }
						  : span);
	return vp_span_has(span, time);
}

static inline uint64_t vp_sub_sat(uint64_t a, uint64_t b)
{
	return a > b ? a - b : 0;
}

static inline uint64_t vp_add_sat(uint64_t a, uint64_t b)
{
	return a + b < a ? UINT64_MAX : a + b;
}

static inline struct vp_span vp_span_shrunk(struct vp_span span, uint64_t margin)
{
	return (struct vp_span){ vp_add_sat(span.from, margin), vp_sub_sat(span.until, margin) };
}

static inline int vp_compare(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

/* Returns how many items of a sorted array have a key of at most `key`. The key is an item's first
 * field. */
static inline size_t vp_upper_bound(const void *items, size_t count, size_t item_size, uint64_t key)
{
	size_t low = 0;
	while (low < count) {
		size_t middle = low + (count - low) / 2;
		if (vp_load64((const uint8_t *)items + middle * item_size) <= key)
			low = middle + 1;
		else
			count = middle;
	}
	return low;
}

/* Returns a printable copy of at most `max_len` bytes of untrusted text, which the caller frees. */
char *vp_printable(const char *text, size_t max_len);

/* After this, SIGINT, SIGTERM and SIGHUP are counted instead of ending the program. A SIGHUP that
 * is ignored stays so. */
void vp_catch_interrupts(void);
/* Returns whether SIGHUP has been among them. */
bool vp_hung_up(void);
/* In a pipeline the first Ctrl-C is meant for `perf record`, whose last records are still to come.
 */
void vp_spare_one_interrupt(void);
/* Returns whether an interrupt has come and has not been forgotten. */
bool vp_interrupted(void);
/* Forgets interrupts, once the work that they were meant to end has ended. */
void vp_forget_interrupts(void);
/* Lets a child go on if a signal has stopped it, and returns whether one had. */
bool vp_resume_child(GPid pid);
