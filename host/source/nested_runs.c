#include "host/source/nested_runs.h"

#include "host/vm/kvm.h"

/* A guest decides how often it sends a heartbeat, so the reads in debugfs need a limit of their
 * own. */
#define SHORTEST_INTERVAL VP_MS

/* Both are sums over the VM's vCPUs. */
struct counters {
	uint64_t nested_run; /* entries into a nested guest, each counted at the first exit from it
			      */
	uint64_t guest_mode; /* vCPUs that are in one now */
};

/* Two intervals meet at `time`. Each takes the counters from beyond its own end, and `nested_run`
 * from farther out, so that no run can fall between the reads. */
struct nested_reading {
	struct counters before;
	uint64_t time;
	struct counters after;
};

struct vp_nested_runs_reader {
	char *directory;
	struct vp_capture *capture;
	uint32_t vm;
	struct nested_reading last;
};

static bool take_reading(const char *directory, struct nested_reading *out)
{
	*out = (struct nested_reading){ 0 };
	bool is_read = vp_kvm_counter(directory, "nested_run", &out->before.nested_run);
	vp_kvm_counter(directory, "guest_mode", &out->before.guest_mode);
	out->time = vp_now();
	vp_kvm_counter(directory, "guest_mode", &out->after.guest_mode);
	return is_read && vp_kvm_counter(directory, "nested_run", &out->after.nested_run);
}

static bool shows_any_run(const struct counters *counters)
{
	return counters->nested_run || counters->guest_mode;
}

static void store_reading(void *pointer)
{
	struct vp_nested_runs_reader *r = pointer;
	if (vp_now() - r->last.time < SHORTEST_INTERVAL)
		return;
	struct nested_reading now;
	const struct counters *start = &r->last.before;
	bool has_run;
	if (take_reading(r->directory, &now)) {
		has_run = start->guest_mode || now.after.guest_mode ||
			  now.after.nested_run != start->nested_run;
	} else {
		/* The counters go with the VM, and the watermark must still move. */
		now = (struct nested_reading){ *start, now.time, r->last.after };
		has_run = shows_any_run(&now.after);
	}
	const struct vp_nested_runs runs = { { r->last.time, now.time },
					     has_run,
					     shows_any_run(&now.after) };
	vp_capture_put_nested_runs(r->capture, r->vm, &runs);
	r->last = now;
}

struct vp_nested_runs_reader *vp_nested_runs_start(const char *kvm_directory,
						   struct vp_capture *capture, uint32_t vm)
{
	struct nested_reading first;
	if (!take_reading(kvm_directory, &first))
		return NULL;
	struct vp_nested_runs_reader *r = g_new(struct vp_nested_runs_reader, 1);
	*r = (struct vp_nested_runs_reader){ g_strdup(kvm_directory), capture, vm, first };
	/* A snapshot may have no heartbeat, and still has to record whether a nested guest has ever
	 * run. */
	vp_capture_put_nested_runs(
		capture, vm,
		&(struct vp_nested_runs){ .times = { first.time, first.time },
					  .has_ever_run = shows_any_run(&first.after) });
	vp_capture_before_heartbeats(capture, vm, store_reading, r);
	return r;
}

void vp_nested_runs_stop(struct vp_nested_runs_reader *r)
{
	if (!r)
		return;
	vp_capture_before_heartbeats(r->capture, r->vm, NULL, NULL);
	g_free(r->directory);
	g_free(r);
}
