/* The progress of an injection, for code that does not call vp_progress() itself. */
#pragma once

#include "host/base/base.h"

struct vp_progress {
	bool shown;
};

static inline struct vp_progress vp_progress_start(void)
{
	return (struct vp_progress){ false };
}

static inline void vp_progress_show(struct vp_progress *p, uint64_t bytes, uint64_t total)
{
	p->shown = true;
	if (total)
		vp_progress(NULL, "reading the recording", bytes, total, VP_UNIT_BYTES);
}

static inline void vp_progress_end(struct vp_progress *p)
{
	if (p->shown)
		vp_progress_done(NULL);
}
