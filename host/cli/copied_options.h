/* perf's own options for guests that have no agent. */
#pragma once

#include "host/import/copied.h"

struct vp_copied_options {
	char *mount;
	char **kallsyms, **modules, **vmlinux, **data;
};

void vp_copied_options_clear(struct vp_copied_options *options);
int vp_copied_options_parse(const struct vp_copied_options *options, struct vp_copied *copied,
			    struct vp_error *err);
