/* Takes a guest sample through the resolver and the emitter, and counts it. */
#pragma once

#include "host/inject/emitter.h"
#include "host/inject/feed.h"
#include "host/inject/host_symbols.h"
#include "host/inject/rewrite.h"
#include "host/inject/threads.h"

/* What it takes to give a sample to its guest. All of it is borrowed. */
struct vp_sample_context {
	struct vp_threads *threads;
	struct vp_emitter *emitter;
	struct vp_feed *feed;	      /* NULL unless the model is still being fed */
	struct vp_host_symbols *host; /* NULL unless the output has a place for them */
	bool notes_host_samples;      /* vcpus.c wants those outside a thread's `context_times` */
};

/* Finds what ran on a vCPU thread. With a feed, it first waits for the watermark and the symbols.
 */
int vp_resolve_sample(const struct vp_sample_context *context, const struct vp_vcpu_thread *thread,
		      uint64_t time, uint64_t ip, struct vp_location *out, struct vp_error *err);
/* Decides a guest sample's machine and thread, and tells perf what it needs to name it. */
int vp_attribute_sample(const struct vp_sample_context *context, struct vp_evsel *event,
			const struct vp_record *sample, struct vp_attribution *out,
			struct vp_error *err);

/* The fast path, which nearly all of a recording takes. It moves `batch` past the samples at its
 * front that stay as they are, or that repeat earlier ones and are patched where they lie. It notes
 * their times in `*rounds` and `*earliest`. */
void vp_pass_samples(const struct vp_sample_context *context, struct vp_header *h,
		     struct vp_cursor *batch, struct vp_rounds *rounds, uint64_t *earliest);
