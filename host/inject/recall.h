/* Answers for a guest sample from what was worked out for earlier ones, as nearly all can be. */
#pragma once

#include "host/inject/machines.h"

struct vp_placement {
	uint64_t id;
	uint32_t pid, tid;
	bool in_kernel;
};

/* For a vCPU that has just entered a machine. */
void vp_recall_forget(struct vp_vcpu *vcpu);
/* Finds who runs on the vCPU. False if that is unsure, or if its machine may be another by then. */
bool vp_recall_find_stint(struct vp_vcpu *vcpu, uint64_t time);

/* The place for the answer about the running thread; NULL if it is unsure which that is. */
static inline struct vp_recent_task *vp_recall_slot(struct vp_vcpu *vcpu, uint64_t time,
						    bool in_kernel)
{
	return vp_span_has(vcpu->stint.span, time) || vp_recall_find_stint(vcpu, time)
		       ? &vcpu->stint.tasks[in_kernel]
		       : NULL;
}

static inline bool vp_recall_holds(const struct vp_vcpu *vcpu, const struct vp_recent_task *task,
				   uint64_t time)
{
	const struct vp_stint *stint = &vcpu->stint;
	return task->runner == stint->runner &&
	       vp_span_has(vp_span_shrunk(task->lasts, stint->error), time);
}

/* Counts the sample if it returns true. */
static inline __attribute__((always_inline)) bool vp_recall(struct vp_vcpu *vcpu,
							    const struct vp_event *event,
							    uint64_t time, uint64_t address,
							    struct vp_placement *placement)
{
	bool in_kernel = address >> 63;
	const struct vp_recent_id *id = &vcpu->ids[event->index % VP_RECENT_IDS];
	const struct vp_recent_task *task =
		id->event == event ? vp_recall_slot(vcpu, time, in_kernel) : NULL;
	if (!task || !vp_recall_holds(vcpu, task, time))
		return false;
	/* By index, since a branch on kernel or user is often mispredicted. */
	const struct vp_known_code *const likeliest[] = { &task->code, &vcpu->core };
	const struct vp_known_code *code = likeliest[in_kernel];
	if (!vp_known_code_has(code, address, time)) {
		code = &vcpu->other_region;
		if (!in_kernel || !vp_known_code_has(code, address, time))
			return false;
	}
	++*code->samples;
	vcpu->vm->tally->kernel_without_task += in_kernel & (task->pid == VP_PID_LIMIT);
	*placement = (struct vp_placement){ id->id, task->pid, task->tid, in_kernel };
	return true;
}
