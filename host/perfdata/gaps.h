/* The times for which a recording lacks records, because one of perf's rings was full.
 *
 * The kernel writes a LOST record into a ring just before the first record that fits again. So a
 * gap runs from the record before it in that ring to the LOST record. A thread can move to any CPU,
 * so a gap in any ring makes a duration that spans it unreliable. */
#pragma once

#include "host/perfdata/header.h"

struct vp_gaps;

/* Returns an empty set of gaps, which the caller frees. */
struct vp_gaps *vp_gaps_new(void);
/* Returns a copy of the gaps, to be asked and not to be fed. The caller frees it. */
struct vp_gaps *vp_gaps_copy(const struct vp_gaps *gaps);
/* Frees the set. It accepts NULL. */
void vp_gaps_free(struct vp_gaps *gaps);
VP_DEFINE_FREEP(vp_gaps)
/* Takes a kernel record of `event`, in the order of the file. It needs every LOST and LOST_SAMPLES
 * record. Leaving out others only makes the gaps start earlier. */
void vp_gaps_see(struct vp_gaps *gaps, const struct vp_evsel *event,
		 const struct vp_record *record);
/* Forgets the gaps that had ended before that time. */
void vp_gaps_prune(struct vp_gaps *gaps, uint64_t before);
/* Returns whether records may be missing between the two times. */
bool vp_gaps_between(const struct vp_gaps *gaps, uint64_t from, uint64_t until);
/* Returns how many records were lost. */
uint64_t vp_gaps_lost(const struct vp_gaps *gaps);
