/* Confines a child process that is about to parse untrusted bytes. confine.c explains the stages.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define VP_NOBODY 65534

struct vp_confinement {
	const char *name; /* for ps, with at most 15 characters */
	/* These descriptors stay open. Negative ones are ignored. */
	const int *kept;
	size_t kept_count;
	/* If it is not NULL, this runs while the process still has its privileges. */
	void (*open_inputs)(void *context);
	void *context;
	uint64_t memory;      /* the bytes that it may allocate beyond what it has inherited */
	unsigned cpu_seconds; /* for its whole life, or 0 for no limit */
	bool maps_files;      /* mapped files do not count against `memory` */
	bool reads_files;     /* it may open the files that everybody can read */
};

/* Takes the calling process through all stages, for good. The process must have one thread. Returns
 * false if it is not confined, and then it must parse nothing. */
bool vp_confine(const struct vp_confinement *how);
/* Closes every descriptor but these, which is the first stage alone. */
void vp_close_all_but(const int *kept, size_t count);
