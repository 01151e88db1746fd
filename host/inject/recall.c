#include "host/inject/recall.h"

#define RECENT_THREADS 512

void vp_recall_forget(struct vp_vcpu *vcpu)
{
	vcpu->stint = (struct vp_stint){ 0 };
	vcpu->core = vcpu->other_region = (struct vp_known_code){ 0 };
	memset(vcpu->ids, 0, sizeof(vcpu->ids));
	memset(vcpu->own_tasks, 0, sizeof(vcpu->own_tasks));
}

bool vp_recall_find_stint(struct vp_vcpu *vcpu, uint64_t time)
{
	struct vp_stint *stint = &vcpu->stint;
	struct vp_machine *machine = vcpu->machine;
	if (!vp_span_has(vcpu->same_machine, time))
		return false;
	if (!vp_vcpu_is_followed(vcpu, machine->boot)) {
		*stint = (struct vp_stint){ .span = vcpu->same_machine, .tasks = vcpu->own_tasks };
		return true;
	}
	if (!vp_span_has(stint->same_error, time)) {
		stint->same_error = vcpu->same_machine;
		stint->error = vp_clock_error(machine->boot->clock, time, &stint->same_error);
	}
	struct vp_span on_cpu = VP_ALWAYS;
	stint->runner = vp_boot_running(machine->boot, vcpu->number, time, &on_cpu);
	stint->span = vp_span_shrunk(on_cpu, stint->error);
	vp_span_narrow(&stint->span, stint->same_error);
	if (!machine->recent_tasks)
		machine->recent_tasks = g_new0(struct vp_recent_task, 2 * (size_t)RECENT_THREADS);
	stint->tasks = &machine->recent_tasks[2 * (size_t)(stint->runner % RECENT_THREADS)];
	return vp_span_has(stint->span, time);
}
