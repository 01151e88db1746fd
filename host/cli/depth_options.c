#include "host/cli/depth_options.h"

#include "host/cli/amounts.h"

#define STACK_HZ 199 /* out of step with timers; each one costs the guest an exit */
#define MAX_STACK_HZ 10000

int vp_depth_check(struct vp_depth *depth, struct vp_error *err)
{
	g_autofree char *rate = g_steal_pointer(&depth->stack_rate);
	unsigned hz = depth->guest_stacks ? STACK_HZ : 0;
	VP_TRY(vp_parse_frequency("--stack-rate", rate, MAX_STACK_HZ, &hz, err));
	depth->stack_hz = hz;
	if (depth->kernel_only && hz)
		return vp_usage_error(err, "--kernel-only leaves out the processes that "
					   "--guest-stacks needs");
	return 0;
}

struct vp_collect_options vp_depth_options(const struct vp_depth *depth,
					   const struct vp_guest_options *guests)
{
	struct vp_collect_options options = vp_guest_options_collect(guests);
	options.follow = true;
	options.kernel_only = depth->kernel_only;
	options.whole_files = depth->whole_files;
	options.stack_hz = depth->stack_hz;
	return options;
}
