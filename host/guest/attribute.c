#include "host/guest/attribute.h"

#define MAX_CANDIDATES 64

static const struct vp_process idle_process = { .life = { 0, VP_FOREVER } };
static const struct vp_task idle_task = { .life = { 0, VP_FOREVER },
					  .name = "swapper",
					  .process = &idle_process };

struct question {
	const struct vp_boot *boot;
	uint32_t cpu;
	uint64_t address;
	bool in_kernel;
};

const struct vp_task *vp_task_by_tid(const struct vp_boot *boot, uint32_t tid, uint64_t time,
				     struct vp_span *same)
{
	return tid ? vp_tasks_find(boot->tasks, tid, time, same) : &idle_task;
}

/* The answer if the clocks agreed exactly, and the times that have the same. */
static struct vp_attribution answer_at(const struct question *q, uint64_t time,
				       struct vp_span *same)
{
	struct vp_attribution a = { .lasts = VP_ALWAYS };
	*same = VP_ALWAYS;
	a.task = vp_task_by_tid(q->boot, vp_boot_running(q->boot, q->cpu, time, same), time,
				&a.lasts);
	if (!a.task) {
		a.verdict = VP_TASK_NOT_FOLLOWED;
	} else if (!q->in_kernel) {
		a.mapping = vp_process_find(a.task->process, q->address, time);
		vp_span_narrow(&a.lasts, a.mapping.life);
	}
	vp_span_narrow(same, a.lasts);
	return a;
}

static bool same_program(const struct vp_attribution *a, const struct vp_attribution *b)
{
	const struct vp_map *x = a->mapping.map, *y = b->mapping.map;
	if (x && y && (x->file != y->file || x->start - x->offset != y->start - y->offset))
		return false;
	return a->task->process->pid == b->task->process->pid ||
	       (a->task->name && a->task->name == b->task->name);
}

static uint64_t distance(struct vp_span span, uint64_t time)
{
	return vp_span_has(span, time) ? 0
	       : time < span.from      ? span.from - time
				       : time - span.until + 1;
}

/* Everything that ran within the error bound is a candidate, unless it has no code at the address.
 * Candidates that are one program give the nearest of them. */
static struct vp_attribution weigh_candidates(const struct question *q, uint64_t time,
					      uint64_t error)
{
	const struct vp_attribution undecided = { .verdict = VP_TASK_TOO_CLOSE };
	struct vp_attribution nearest = undecided;
	uint64_t at = vp_sub_sat(time, error), least_distance = 0;
	for (unsigned count = 0; at <= vp_add_sat(time, error) && at != VP_FOREVER; count++) {
		struct vp_span same;
		struct vp_attribution candidate = answer_at(q, at, &same);
		at = same.until;
		if (!candidate.task || count == MAX_CANDIDATES)
			return undecided;
		if (!q->in_kernel && !candidate.mapping.map)
			continue;
		if (nearest.task && !same_program(&nearest, &candidate))
			return undecided;
		if (!nearest.task || distance(same, time) < least_distance) {
			nearest = candidate;
			least_distance = distance(same, time);
		}
	}
	/* perf looks the task and its map up at the sample's own time. */
	if (!nearest.task || !vp_span_has(nearest.task->life, time) ||
	    !vp_span_has(nearest.task->process->life, time) ||
	    (nearest.mapping.map && !vp_span_has(nearest.mapping.life, time)))
		return undecided;
	nearest.lasts = (struct vp_span){ 0, 0 };
	return nearest;
}

struct vp_attribution vp_attribute(const struct vp_boot *boot, uint32_t cpu, uint64_t time,
				   uint64_t address, bool in_kernel)
{
	const struct question q = { boot, cpu, address, in_kernel };
	struct vp_span same;
	struct vp_attribution a = answer_at(&q, time, &same);
	if (!a.task)
		return a;
	struct vp_span same_error = VP_ALWAYS;
	uint64_t error = vp_clock_error(boot->clock, time, &same_error);
	return vp_span_has(vp_span_shrunk(same, error), time) ? a
							      : weigh_candidates(&q, time, error);
}
