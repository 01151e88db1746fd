#include "host/cli/depth_options.h"

#define STACK_HZ 199 /* out of step with timers; each one costs the guest an exit */

int vp_depth_check(const struct vp_depth *depth, struct vp_error *err)
{
	if (depth->kernel_only && (depth->guest_stacks || depth->whole_files))
		return vp_usage_error(err, "--kernel-only leaves out the processes that "
					   "--guest-stacks and --fetch-binaries need");
	return 0;
}

struct vp_collect_options vp_depth_options(const struct vp_depth *depth,
					   const struct vp_reach *reach)
{
	struct vp_collect_options options = vp_reach_options(reach);
	options.follow = true;
	options.kernel_only = depth->kernel_only;
	options.whole_files = depth->whole_files;
	options.stack_hz = depth->guest_stacks ? STACK_HZ : 0;
	return options;
}
