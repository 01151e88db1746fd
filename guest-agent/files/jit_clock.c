#include "guest-agent/files/jit_clock.h"

#include "common/io.h"

#define ATTEMPTS 3
#define FARTHEST 0x1p61 /* ns, so that no sum overflows */

static uint64_t read_counter(void)
{
	uint64_t value = 0;
#if defined(__x86_64__) || defined(__i386__)
	value = __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
	__asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(value));
#endif
	return value;
}

struct vp_clock_reading vp_clock_reading_now(void)
{
	struct vp_clock_reading best = { 0 };
	for (uint64_t attempt = 0, narrowest = UINT64_MAX; attempt < ATTEMPTS; attempt++) {
		uint64_t before = vp_now(), monotonic = vp_clock_ns(CLOCK_MONOTONIC);
		uint64_t counter = read_counter(), took = vp_now() - before;
		if (took < narrowest) {
			narrowest = took;
			best = (struct vp_clock_reading){ before + took / 2, monotonic, counter };
		}
	}
	return best;
}

void vp_jit_clock_add(struct vp_jit_clock *clock, struct vp_clock_reading reading)
{
	/* The counter can start anew after a suspend. */
	if (clock->count && reading.counter < clock->readings[clock->count - 1].counter)
		clock->count = 0;
	if (clock->count == VP_JIT_CLOCK_READINGS) {
		clock->count /= 2;
		for (size_t i = 0; i < clock->count; i++)
			clock->readings[i] = clock->readings[2 * i];
	}
	clock->readings[clock->count++] = reading;
}

static uint64_t stamp_of(const struct vp_clock_reading *reading, bool is_counter)
{
	return is_counter ? reading->counter : reading->monotonic;
}

int64_t vp_jit_clock_convert(const struct vp_jit_clock *clock, uint64_t timestamp, bool is_counter)
{
	if (!clock->count)
		return INT64_MAX;
	/* Outside the readings, the first and the last give the best rate. */
	const struct vp_clock_reading *low = clock->readings, *high = low + clock->count - 1;
	while (high - low > 1 && stamp_of(low, is_counter) <= timestamp &&
	       timestamp <= stamp_of(high, is_counter)) {
		const struct vp_clock_reading *middle = low + (high - low) / 2;
		*(stamp_of(middle, is_counter) <= timestamp ? &low : &high) = middle;
	}
	uint64_t from = stamp_of(low, is_counter), span = stamp_of(high, is_counter) - from;
	if (!span)
		return INT64_MAX;
	double since =
		(timestamp >= from ? (double)(timestamp - from) : -(double)(from - timestamp)) *
		(double)(high->raw - low->raw) / (double)span;
	since += since < 0 ? -0.5 : 0.5;
	return since > -FARTHEST && since < FARTHEST ? (int64_t)low->raw + (int64_t)since
						     : INT64_MAX;
}
