/* Decides which guest task a vCPU was running, or that it cannot be told. */
#pragma once

#include "host/guest/boot.h"

enum vp_verdict {
	VP_TASK_KNOWN,
	VP_TASK_NOT_FOLLOWED, /* not at that time, or the guest dropped records */
	VP_TASK_TOO_CLOSE,    /* to a switch between programs, for the clock's error bound */
};

struct vp_attribution {
	enum vp_verdict verdict;
	const struct vp_task *task;
	struct vp_mapping mapping; /* of a user address */
	/* Of the task and the mapping, whether or not it runs. Empty if the answer was a close
	 * call. */
	struct vp_span lasts;
};

struct vp_attribution vp_attribute(const struct vp_boot *boot, uint32_t cpu, uint64_t time,
				   uint64_t address, bool in_kernel);
/* For a sample that the guest took itself, and so knows its thread. NULL if unknown. */
const struct vp_task *vp_task_by_tid(const struct vp_boot *boot, uint32_t tid, uint64_t time,
				     struct vp_span *same);
