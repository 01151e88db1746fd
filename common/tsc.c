#include "common/tsc.h"

#include "common/io.h"

#ifdef __x86_64__

#include <cpuid.h>

#define ATTEMPTS 4 /* so that an interrupt does not widen the bound */
#define TOPOLOGY_LEAF 0xb

bool vp_tsc_pair_read(struct vp_tsc_pair *out)
{
	*out = (struct vp_tsc_pair){ .error = UINT64_MAX };
	for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
		uint64_t before = vp_now();
		__builtin_ia32_lfence();
		uint64_t ticks = __builtin_ia32_rdtsc();
		__builtin_ia32_lfence();
		uint64_t half = (vp_now() - before + 1) / 2;
		if (half < out->error)
			*out = (struct vp_tsc_pair){ before + half, ticks, half };
	}
	return true;
}

uint32_t vp_apic_id(void)
{
	unsigned a, b, c, d;
	if (__get_cpuid_count(TOPOLOGY_LEAF, 0, &a, &b, &c, &d) && b)
		return d;
	/* Leaf 1 has only eight bits of the APIC id. */
	__cpuid(1, a, b, c, d);
	return b >> 24;
}

#else

bool vp_tsc_pair_read(struct vp_tsc_pair *out)
{
	(void)out;
	return false;
}

uint32_t vp_apic_id(void)
{
	return UINT32_MAX;
}

#endif
