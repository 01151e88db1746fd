/* Gives each guest sample its machine and thread, has the emitter write what perf needs to name it,
 * and counts it. samples.c describes the fast path. */
#pragma once

#include "host/inject/emitter.h"
#include "host/inject/host_symbols.h"
#include "host/inject/inject.h"
#include "host/inject/rewrite.h"

struct vp_samples;

/* The arguments are borrowed, and `host` may be NULL. The caller owns the result; vp_samples_free()
 * accepts NULL. */
struct vp_samples *vp_samples_new(const struct vp_injection *injection, struct vp_emitter *emitter,
				  const struct vp_host_symbols *host);
void vp_samples_free(struct vp_samples *s);

/* Decides the machine and thread of a guest's sample that has no machine yet, and writes what perf
 * needs to name it. The sample must have at least the fixed fields of its evsel. */
int vp_samples_attribute(struct vp_samples *s, const struct vp_evsel *evsel,
			 const struct vp_record *sample, struct vp_attribution *out,
			 struct vp_error *err);
/* Takes any other sample with those fields, and hands it to the stream if a consumer needs it. */
int vp_samples_note(struct vp_samples *s, const struct vp_evsel *evsel,
		    const struct vp_record *sample, struct vp_error *err);
/* Moves `batch` past the samples at its front that stay as they are, or that repeat earlier ones
 * and can be patched where they lie. */
void vp_samples_pass(struct vp_samples *s, struct vp_cursor *batch);
/* Returns the earliest time of a sample so far, or VP_FOREVER. */
uint64_t vp_samples_earliest(const struct vp_samples *s);
