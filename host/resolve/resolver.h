/* Answers the central question: what ran at this address, on this vCPU, at this time?
 *
 * The resolver reads the model and knows nothing of perf.data. The emitter, the exit table, guest
 * stacks, the statistics and the choice of files to fetch all ask it, so they cannot disagree.
 *
 * A lookup (lookup.c) goes from the slowest changing thing to the fastest:
 *
 *   epoch      The guest's boot, its number for the vCPU, and the error bound of its clock. Past
 *              the guest's watermark there is no boot yet.
 *   interval   The thread that the timeline has on that CPU. If that may be running a nested guest,
 *              the lookup ends here.
 *   task       That thread's process and name, and for a user address its map and file.
 *   code       The kernel's region, and the symbol in the region or the file.
 *
 * The host's clock and the guest's agree only within the error bound. So near a switch, an exec or
 * a change of maps, everything within the bound is a candidate. A candidate drops out if it is sure
 * to have no code at the address. The rest must be one program with the same code there, or the
 * sample gets no task. Nothing is ever guessed: the outcome says why a name is missing.
 *
 * Each answer states for which times and addresses it holds. That is all the cache goes by; see
 * resolver.c. */
#pragma once

#include "host/resolve/lookup.h"

struct vp_resolver_options {
	struct vp_symbol_loader loader;
	bool no_cache; /* for tests, which compare the answers */
};

struct vp_resolver;
/* One vCPU's place in the resolver. */
struct vp_vcpu;

/* The model is borrowed, and may change between calls. The caller owns the result;
 * vp_resolver_free() accepts NULL. */
struct vp_resolver *vp_resolver_new(const struct vp_model *model,
				    const struct vp_resolver_options *options);
void vp_resolver_free(struct vp_resolver *r);
VP_DEFINE_FREEP(vp_resolver)

/* Adds the vCPU that has `index` in its VMM, or VP_NO_CPU if that is unknown. The resolver owns it.
 */
struct vp_vcpu *vp_resolver_add_vcpu(struct vp_resolver *r, const struct vp_guest *guest,
				     uint32_t index);
/* Frees the vCPUs of a guest, and all that is cached of it. The guest itself is not read. */
void vp_resolver_forget_guest(struct vp_resolver *r, const struct vp_guest *guest);

/* Finds what ran on a vCPU. */
void vp_resolve(struct vp_vcpu *vcpu, uint64_t time, uint64_t ip, struct vp_location *out);
/* Returns the times for which the task of the vCPU's last answer is sure to stay the same. They are
 * empty if its thread was ambiguous. */
struct vp_span vp_vcpu_same_task(const struct vp_vcpu *vcpu, const struct vp_location *location);
/* Finds the code at an address of a known thread, as for a frame of a stack that the guest sampled.
 */
void vp_resolve_in_thread(const struct vp_resolver *r, const struct vp_guest *guest, uint32_t tid,
			  uint64_t time, uint64_t ip, struct vp_location *out);
/* Does the same for a frame of a profile, which says itself whether it is the kernel's. */
void vp_resolve_frame(const struct vp_resolver *r, const struct vp_guest *guest, uint32_t tid,
		      uint64_t time, uint64_t ip, bool in_kernel, struct vp_location *out);

/* A consumer that works once for each task and function, and then only counts, can skip most of its
 * samples with the two calls below. One consumer of a resolver may use them. */

struct vp_repeat {
	uint64_t boot_id;  /* 0 if there is no boot */
	uint64_t *counter; /* of the outcome, among those that were given with the location */
	uint32_t pid, tid;
	bool has_task, is_followed, in_kernel; /* as in the location */
};

/* Notes that the consumer has handled the task and the function of the vCPU's last answer. With
 * `whole`, that goes for every function of its kernel region. A change of the model forgets it. */
void vp_vcpu_set_handled(struct vp_vcpu *vcpu, uint64_t time, uint64_t ip,
			 const struct vp_location *location, bool whole,
			 uint64_t counters[VP_OUTCOMES]);
/* Returns true, and fills `out`, if it is known at once that a sample's task and function have been
 * handled. */
bool vp_resolve_repeat(struct vp_vcpu *vcpu, uint64_t time, uint64_t ip, struct vp_repeat *out);
