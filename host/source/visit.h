/* One VM's part in a capture, from reaching it to leaving it. It runs in a thread of its own. */
#pragma once

#include "host/source/contact.h"

#include <stdatomic.h>

/* What the collector asks of all visits, and how far each of them is. */
enum vp_stage {
	VP_STAGE_REACHING,
	VP_STAGE_FOLLOWING,
	VP_STAGE_STOPPED,
	VP_STAGE_DONE
};

struct vp_visit {
	struct vp_contact contact;
	struct vp_allowance allowance;
	const _Atomic enum vp_stage *asked;
	_Atomic enum vp_stage stage;
	GArray *wanted_files; /* uint32_t; read only once VP_STAGE_DONE is asked */
	bool whole_files;
	GThread *thread; /* NULL for a VM that is not asked */
};

void *vp_visit_run(void *visit);
