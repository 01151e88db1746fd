/* What became of each guest's samples. */
#pragma once

#include "host/resolve/location.h"

/* The samples in one file, which outlasts the model's knowledge of it. */
struct vp_file_stats {
	char *path;
	struct vp_buildid build_id;
	uint64_t samples[VP_OUTCOMES];
};

/* Why `perf annotate` cannot show a kernel function, although its text was wanted. */
enum vp_text_gap {
	VP_TEXT_GAP_LAYOUT = 1,	   /* the profile is no directory */
	VP_TEXT_GAP_TRANSIENT = 2, /* perf has no file for code that may come and go */
	VP_TEXT_GAP_NOT_SENT = 4,
};

struct vp_guest_stats {
	const struct vp_guest *guest;
	uint64_t kernel[VP_OUTCOMES];
	uint64_t user_elsewhere[VP_OUTCOMES]; /* in none of `files` */
	GHashTable *files;		      /* of vp_file_stats, as a set */

	uint64_t kernel_without_task;
	uint64_t stacks;       /* that the guest sampled itself */
	uint64_t cut_stacks;   /* those of them that end before their outermost frame */
	uint64_t other_events; /* such as tracepoints, that fired with the guest's address */
	unsigned text_gaps;    /* vp_text_gap */
	bool lost_call_chains; /* its samples had the VMM's, which were removed */
	bool boot_is_unproven; /* the samples would fit another boot's symbols as well */
};

struct vp_stats;

/* The caller owns the result; vp_stats_free() accepts NULL. */
struct vp_stats *vp_stats_new(void);
void vp_stats_free(struct vp_stats *stats);
VP_DEFINE_FREEP(vp_stats)

/* Returns a guest's figures, which begin at zero and last as long as `stats`. */
struct vp_guest_stats *vp_stats_of(struct vp_stats *stats, const struct vp_guest *guest);
/* These count and return the guest samples that had a machine already, and stay as they are. */
void vp_stats_add_injected(struct vp_stats *stats);
uint64_t vp_stats_injected(const struct vp_stats *stats);

/* Returns the counters, by outcome, among which a sample at that location is to be counted. */
uint64_t *vp_stats_counters(struct vp_guest_stats *stats, const struct vp_location *location);
/* Returns the number of kernel or user samples that had an outcome. */
uint64_t vp_stats_count(const struct vp_guest_stats *stats, bool in_kernel,
			enum vp_outcome outcome);
/* Returns the number of kernel or user samples, and in `*named` how many of them have a function.
 */
uint64_t vp_stats_total(const struct vp_guest_stats *stats, bool in_kernel, uint64_t *named);
