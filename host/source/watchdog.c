#include "host/source/watchdog.h"

#include "host/vm/process.h"

#define BUSY_SHARE 4 /* a guest is busy if it wants a quarter of a CPU */

struct vp_watchdog {
	const struct vp_vm *vm;
	uint64_t timeout;
	const atomic_bool *background_end, *unwanted;
	_Atomic uint64_t used_at;

	const char *phase, *unit;
	uint64_t done, total;
	uint64_t began, extension, fed_at, silence;

	uint64_t demand, demand_at, busy_until;
};

struct vp_watchdog *vp_watchdog_new(const struct vp_vm *vm, uint64_t timeout)
{
	struct vp_watchdog *w = g_new0(struct vp_watchdog, 1);
	w->vm = vm;
	w->timeout = timeout;
	w->used_at = vp_now();
	return w;
}

void vp_watchdog_free(struct vp_watchdog *w)
{
	g_free(w);
}

uint64_t vp_watchdog_timeout(const struct vp_watchdog *w)
{
	return w->timeout;
}

static void show(struct vp_watchdog *w)
{
	w->used_at = vp_now();
	if (!w->background_end && w->phase)
		vp_progress(w->vm->name, w->phase, w->done, w->total, w->unit);
}

void vp_watchdog_begin(struct vp_watchdog *w, const char *phase, double timeouts)
{
	w->phase = phase;
	w->silence = (uint64_t)(timeouts * (double)w->timeout);
	w->began = w->fed_at = vp_now();
	w->extension = 0;
	vp_watchdog_count(w, 0, 0, NULL);
}

void vp_watchdog_rest(struct vp_watchdog *w)
{
	if (!w->background_end && w->phase)
		vp_progress_done(w->vm->name);
	w->phase = NULL;
}

void vp_watchdog_feed(struct vp_watchdog *w)
{
	w->fed_at = vp_now();
}

void vp_watchdog_count(struct vp_watchdog *w, uint64_t done, uint64_t total, const char *unit)
{
	w->done = done;
	w->total = total;
	w->unit = unit;
	show(w);
}

void vp_watchdog_extend(struct vp_watchdog *w, uint64_t ns)
{
	w->extension = ns;
}

/* A guest that is paused, halted or merely without an agent wants no CPU. */
static bool is_busy(struct vp_watchdog *w, uint64_t now)
{
	if (now - w->demand_at >= w->silence / 4) {
		uint64_t demand = vp_process_demand(w->vm->pid, w->vm->vcpu_tids);
		if (w->demand_at &&
		    vp_sub_sat(demand, w->demand) > (now - w->demand_at) / BUSY_SHARE)
			w->busy_until = now + w->timeout;
		w->demand = demand;
		w->demand_at = now;
	}
	return now < w->busy_until;
}

static bool is_ended(const struct vp_watchdog *w)
{
	if (w->unwanted && *w->unwanted)
		return true;
	return w->background_end ? *w->background_end : vp_interrupted();
}

static int timed_out(const struct vp_watchdog *w, struct vp_failure *failure)
{
	return vp_fail(failure, VP_RETRY, "timed out while %s (--timeout allows more)", w->phase);
}

int vp_watchdog_check_silence(struct vp_watchdog *w, struct vp_failure *failure)
{
	show(w);
	uint64_t now = vp_now();
	uint64_t allowed =
		is_busy(w, now) && !is_ended(w) ? VP_BUSY_FACTOR * w->silence : w->silence;
	return now - w->fed_at > allowed ? timed_out(w, failure) : 0;
}

int vp_watchdog_check(struct vp_watchdog *w, struct vp_failure *failure)
{
	if (is_ended(w))
		return vp_fail(failure, VP_DROP, "interrupted while %s", w->phase);
	if (vp_now() - w->began > VP_TIMEOUTS_FOR_A_PHASE * w->timeout + w->extension)
		return timed_out(w, failure);
	return vp_watchdog_check_silence(w, failure);
}

void vp_watchdog_set_background(struct vp_watchdog *w, const atomic_bool *end)
{
	vp_watchdog_rest(w);
	w->background_end = end;
}

void vp_watchdog_give_up_at(struct vp_watchdog *w, const atomic_bool *unwanted)
{
	w->unwanted = unwanted;
}

uint64_t vp_watchdog_used_at(const struct vp_watchdog *w)
{
	return w->used_at;
}
