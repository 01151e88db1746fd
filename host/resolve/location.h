/* The answer to the question what ran at an address, on a vCPU, at a time. */
#pragma once

#include "host/model/model.h"

/* Whether the code has a name, and if not, why. */
enum vp_outcome {
	VP_NAMED,
	VP_NAMED_BY_BOUNDS, /* as fun_HEX; the cache relies on this following VP_NAMED */
	/* In a module or BPF program, well before the capture began or well after it ended. */
	VP_NAMED_ASSUMED,
	VP_NAMED_LATE,

	VP_UNNAMED_NO_KERNEL,
	VP_UNNAMED_NO_BOOT,
	VP_UNNAMED_NESTED,
	VP_UNNAMED_NO_REGION,
	VP_UNNAMED_TRAMPOLINE,
	VP_UNNAMED_STALE,
	VP_UNNAMED_REPLACED,
	VP_UNNAMED_NO_TASKS,
	VP_UNNAMED_NO_CPU,
	VP_UNNAMED_NOT_FOLLOWED,
	VP_UNNAMED_AMBIGUOUS,
	VP_UNNAMED_NO_MAP,
	VP_UNNAMED_NO_SYMBOLS,
	VP_UNNAMED_OUTDATED,
	VP_UNNAMED_NO_FUNCTION,
	VP_OUTCOMES,
};

/* Returns whether a location with that outcome has a function. */
static inline bool vp_outcome_is_named(enum vp_outcome outcome)
{
	return outcome < VP_UNNAMED_NO_KERNEL;
}

/* For which other questions a location holds, apart from its symbol. */
struct vp_validity {
	/* The times for which the task holds while its thread runs. They are empty if the thread
	 * was ambiguous. */
	struct vp_span task_times;
	/* Kernel code is the same for every thread, so it has times of its own. */
	struct vp_span code_times;
	uint64_t start, end;
	uint64_t to_symtab; /* added to one of these addresses, gives the symbol table's */
};

/* Each pointer is NULL if that is unknown. They last until the model changes. */
struct vp_location {
	enum vp_outcome outcome;
	bool in_kernel;
	bool is_followed; /* the boot's tasks are followed, so a missing one is a gap */
	bool is_early;	  /* the time is past the watermark, so a later lookup may find more */
	const struct vp_boot *boot;
	const struct vp_task *task;

	const struct vp_region *region; /* of a kernel address */
	bool is_mapped;			/* a user address, in `map` */
	struct vp_map map;
	const struct vp_dso *outdated; /* the JIT's file, which `map` then lacks */

	const struct vp_symtab *symtab;
	const struct vp_symbol *symbol; /* generated kernel code has only a function */
	const char *function;

	struct vp_validity valid;
};

/* Returns the file whose symbols a location has or needs, or NULL. */
static inline const struct vp_dso *vp_location_dso(const struct vp_location *l)
{
	return !l->is_mapped ? NULL : l->outdated ? l->outdated : l->map.dso;
}
