#include "host/base/progress.h"

#include <stdio.h>

struct vp_progress vp_progress_start(void)
{
	bool seen = isatty(STDERR_FILENO) && vp_verbosity() > VP_QUIET;
	return (struct vp_progress){ .next_update = seen ? vp_now() + 500 * VP_MS : VP_FOREVER };
}

void vp_progress_show(struct vp_progress *p, uint64_t bytes, uint64_t total)
{
	if (p->next_update == VP_FOREVER || vp_now() < p->next_update)
		return;
	p->next_update = vp_now() + 200 * VP_MS;
	p->shown = true;
	fprintf(stderr, "\rvirt-perf: %" PRIu64 " MB", bytes / 1000000);
	if (total)
		fprintf(stderr, ", %.0f%%", MIN(100.0, 100.0 * (double)bytes / (double)total));
}

void vp_progress_end(struct vp_progress *p)
{
	if (p->shown)
		fprintf(stderr, "\r%40s\r", "");
}
