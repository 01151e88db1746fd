#include "host/model/clock.h"

struct pair {
	uint64_t from, to;
};

/* From this mapped time up to the next pair's. */
struct bound {
	uint64_t to, error;
};

struct vp_clock {
	GArray *pairs, *bounds;
};

struct vp_clock *vp_clock_new(void)
{
	struct vp_clock *clock = g_new(struct vp_clock, 1);
	clock->pairs = g_array_new(FALSE, FALSE, sizeof(struct pair));
	clock->bounds = g_array_new(FALSE, FALSE, sizeof(struct bound));
	return clock;
}

void vp_clock_free(struct vp_clock *clock)
{
	if (!clock)
		return;
	g_array_unref(clock->pairs);
	g_array_unref(clock->bounds);
	g_free(clock);
}

void vp_clock_add(struct vp_clock *clock, uint64_t from, uint64_t to, uint64_t error)
{
	if (clock->pairs->len) {
		const struct pair *last =
			&g_array_index(clock->pairs, struct pair, clock->pairs->len - 1);
		if (from <= last->from || to <= last->to)
			return;
		/* If the clocks slipped, as in a pause, that can have happened anywhere between the
		 * pairs. */
		uint64_t a = from - last->from, b = to - last->to;
		struct bound *bound =
			&g_array_index(clock->bounds, struct bound, clock->bounds->len - 1);
		bound->error = vp_add_sat(MAX(bound->error, error), MAX(a, b) - MIN(a, b));
	}
	struct pair pair = { from, to };
	struct bound bound = { to, error };
	g_array_append_val(clock->pairs, pair);
	g_array_append_val(clock->bounds, bound);
}

bool vp_clock_has_gone_back(const struct vp_clock *clock, uint64_t from, uint64_t to,
			    uint64_t margin)
{
	if (!clock->pairs->len)
		return false;
	const struct pair *last = &g_array_index(clock->pairs, struct pair, clock->pairs->len - 1);
	return to > last->to && vp_add_sat(from, margin) < last->from;
}

void vp_clock_prune(struct vp_clock *clock, uint64_t before)
{
	size_t earlier = vp_upper_bound(clock->bounds->data, clock->bounds->len,
					sizeof(struct bound), before);
	if (earlier < 2)
		return;
	g_array_remove_range(clock->pairs, 0, (guint)earlier - 1);
	g_array_remove_range(clock->bounds, 0, (guint)earlier - 1);
}

bool vp_clock_is_empty(const struct vp_clock *clock)
{
	return !clock->pairs->len;
}

struct vp_clock_line vp_clock_line_at(const struct vp_clock *clock, uint64_t time)
{
	if (!clock->pairs->len)
		return (struct vp_clock_line){ VP_ALWAYS, 0, 1, 0 };
	const struct pair *pairs = &g_array_index(clock->pairs, struct pair, 0);
	size_t earlier = vp_upper_bound(pairs, clock->pairs->len, sizeof(*pairs), time);
	if (!earlier) {
		/* A time that would lie before the other clock's start is mapped to that start. */
		uint64_t from = MAX(vp_sub_sat(pairs->from, pairs->to), time);
		return (struct vp_clock_line){ { time, from > time ? time + 1 : pairs->from },
					       pairs->to - (pairs->from - from),
					       1,
					       0 };
	}
	const struct pair *a = &pairs[earlier - 1], *b = a + 1;
	if (earlier == clock->pairs->len)
		return (struct vp_clock_line){ { a->from, VP_FOREVER }, a->to, 1, 0 };
	uint64_t taken = b->from - a->from, given = b->to - a->to;
	/* The fraction is rounded up, so that multiplying by it gives the same as dividing. */
	uint64_t fraction =
		(uint64_t)(((__extension__(unsigned __int128)(given % taken) << 64) + taken - 1) /
			   taken);
	return (struct vp_clock_line){ { a->from, b->from }, a->to, given / taken, fraction };
}

uint64_t vp_clock_map(const struct vp_clock *clock, uint64_t time)
{
	const struct vp_clock_line line = vp_clock_line_at(clock, time);
	return vp_clock_line_map(&line, time);
}

uint64_t vp_clock_error(const struct vp_clock *clock, uint64_t mapped, struct vp_span *same)
{
	if (!clock->bounds->len)
		return 0;
	const struct bound *bounds = &g_array_index(clock->bounds, struct bound, 0);
	size_t earlier = vp_upper_bound(bounds, clock->bounds->len, sizeof(*bounds), mapped);
	vp_span_narrow(same, (struct vp_span){ earlier ? bounds[earlier - 1].to : 0,
					       earlier < clock->bounds->len ? bounds[earlier].to
									    : VP_FOREVER });
	return bounds[earlier ? earlier - 1 : 0].error;
}

static int by_error(const void *a, const void *b)
{
	return vp_compare(((const struct bound *)a)->error, ((const struct bound *)b)->error);
}

uint64_t vp_clock_median_error(const struct vp_clock *clock)
{
	if (!clock->bounds->len)
		return 0;
	g_autoptr(GArray) sorted = g_array_copy(clock->bounds);
	g_array_sort(sorted, by_error);
	return g_array_index(sorted, struct bound, sorted->len / 2).error;
}
