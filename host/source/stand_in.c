#include "host/source/stand_in.h"

#include "host/source/memory_source.h"

struct vp_stand_in {
	void *state;
	struct vp_watchdog *watchdog, *workers_watchdog;
	GThread *thread;
	atomic_bool must_end;
};

/* A failure lasts, so whoever takes the state over meets it again. */
static void *follow(void *pointer)
{
	struct vp_stand_in *s = pointer;
	struct vp_failure failure;
	while (!s->must_end && vp_memory_source.poll(s->state, &failure) == 0)
		continue;
	return NULL;
}

struct vp_stand_in *vp_stand_in_start(struct vp_source_context *context)
{
	void *state = NULL;
	struct vp_failure failure;
	if (vp_source_probe(&vp_memory_source, context).availability != VP_AVAILABLE)
		return NULL;
	context->why_no_better = "no agent has answered yet";
	int r = vp_memory_source.open(context, &state, &failure);
	context->why_no_better = NULL;
	if (r < 0)
		return NULL;
	if (vp_memory_source.snapshot(state, &failure) < 0) {
		vp_memory_source.close(state);
		return NULL;
	}
	context->was_reached = true;
	struct vp_stand_in *s = g_new0(struct vp_stand_in, 1);
	s->state = state;
	s->workers_watchdog = context->watchdog;
	s->watchdog = vp_watchdog_new(context->vm, context->options.timeout);
	vp_watchdog_set_background(s->watchdog, &s->must_end);
	vp_memory_source_set_watchdog(state, s->watchdog);
	s->thread = g_thread_new("stand-in", follow, s);
	return s;
}

void *vp_stand_in_end(struct vp_stand_in *s)
{
	s->must_end = true;
	g_thread_join(s->thread);
	void *state = s->state;
	vp_memory_source_set_watchdog(state, s->workers_watchdog);
	vp_watchdog_free(s->watchdog);
	g_free(s);
	return state;
}
