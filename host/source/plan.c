#include "host/source/plan.h"

#define TAINT                                                                                      \
	" libvirt marks the domain as tainted (custom-ga-command) in its log until the VM stops; " \
	"nothing else lasts."
#define PUSH                                                                                       \
	"push the agent through qemu-ga and start it, load ptp_kvm if need be, and undo all that " \
	"at the end. "                                                                             \
	"If that is blocked, read the kernel's files through qemu-ga."
#define READ "Read the kernel's files through qemu-ga, which changes nothing in the guest."

static struct vp_plan nothing(const char *why)
{
	return (struct vp_plan){ "none", why, "Nothing. Its samples stay unnamed." };
}

struct vp_plan vp_plan_for(const struct vp_vm *vm, bool may_deploy)
{
	const struct vp_domain_facts *facts = &vm->facts;
	if (facts->paused)
		return nothing("paused");
	if (vm->socket && vm->qga_socket && may_deploy)
		return (struct vp_plan){ "agent", "its agent, or else one deployed by qemu-ga",
					 "Ask its agent. If none answers, " PUSH };
	if (vm->socket || (facts->agent == VP_CHANNEL_OPEN && !facts->agent_channel_is_ours))
		return (struct vp_plan){ "agent", "its running agent",
					 "Ask its agent, which loads ptp_kvm if need be and "
					 "unloads it again. Nothing lasts." };
	if (vm->qga_socket)
		return (struct vp_plan){ "qemu-ga", "qemu-ga, for kernel names", READ };
	if (!vm->uuid)
		return nothing("not under libvirt: give --socket or --qga");
	if (facts->qga != VP_CHANNEL_OPEN)
		return nothing(facts->qga == VP_CHANNEL_CLOSED
				       ? "no agent, and qemu-ga is not running"
				       : "no agent and no qemu-ga channel");
	if (!may_deploy || facts->agent == VP_CHANNEL_UNUSABLE)
		return (struct vp_plan){ "qemu-ga", "qemu-ga, for kernel names", READ TAINT };
	return (struct vp_plan){ "deploy", "qemu-ga, which can deploy the agent",
				 facts->agent == VP_CHANNEL_CLOSED
					 ? "On its channel, " PUSH TAINT
					 : "Hot-plug a channel, " PUSH TAINT };
}
