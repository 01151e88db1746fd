/* Puts the symbols of the host's kernel, and of the host's programs that were hit, into a profile
 * directory, so that it has the same names on any machine. */
#pragma once

#include "host/perfdata/reader.h"
#include "host/profile/output.h"

#define VP_HIT_PAGE_SHIFT 12
#define VP_HIT_PAGES (1U << 25)

/* The part that the hot path inlines. */
struct vp_host_symbols {
	uint64_t *hit_pages; /* a bit for each page of user code, modulo VP_HIT_PAGES */
};

/* `kallsyms` is the file that the user gave, or NULL. The arguments are borrowed. Returns NULL if
 * the output is no directory. The caller owns the result; vp_host_symbols_free() accepts NULL. */
struct vp_host_symbols *vp_host_symbols_new(const struct vp_reader *reader,
					    const struct vp_output *output, const char *kallsyms);
void vp_host_symbols_free(struct vp_host_symbols *h);
/* Takes a kernel record that is no sample. */
void vp_host_symbols_note(struct vp_host_symbols *h, const struct vp_record *record);
/* Saves the symbols, and adds build-ids to the recording's header, which must not be written yet.
 */
int vp_host_symbols_save(struct vp_host_symbols *h, struct vp_error *err);

/* Returns false if the address is the kernel's. */
static inline bool vp_host_symbols_hit(const struct vp_host_symbols *h, uint64_t ip)
{
	uint64_t page = (ip >> VP_HIT_PAGE_SHIFT) % VP_HIT_PAGES;
	if (ip >> 63)
		return false;
	h->hit_pages[page / 64] |= 1ULL << page % 64;
	return true;
}

/* Notes the user code in a sample of the host, which has at least evsel->at.end bytes. */
static inline void vp_host_symbols_see(const struct vp_host_symbols *h,
				       const struct vp_evsel *evsel, const struct vp_record *sample)
{
	if (evsel->at.ip)
		vp_host_symbols_hit(h, vp_load64(sample->data + evsel->at.ip));
	struct vp_sample_parts parts = { .chain = evsel->at.end };
	if (!(evsel->attr.sample_type & PERF_SAMPLE_CALLCHAIN) ||
	    (evsel->attr.sample_type & PERF_SAMPLE_READ &&
	     !vp_sample_split(evsel, sample, &parts)) ||
	    parts.chain + 8 > sample->size)
		return;
	const uint8_t *chain = sample->data + parts.chain;
	/* The user's frames come last. A walk that has gone astray can end in any value. */
	for (uint64_t i = MIN(vp_load64(chain), (sample->size - parts.chain) / 8 - 1); i; i--) {
		uint64_t ip = vp_load64(chain + 8 * i);
		if (!vp_host_symbols_hit(h, ip) && ip >= PERF_CONTEXT_MAX)
			break;
	}
}
