#include "guest-agent/trace/tracer.h"

#include "guest-agent/files/proc_maps.h"
#include "guest-agent/trace/ring.h"
#include "tests/unit/guest-agent/fixture.h"

static unsigned events_with_maps;
static bool asked_for_build_ids;

/* Stands in for the real one. The ring stays closed, and so is empty. */
int vp_perf_ring_open(struct vp_perf_ring *ring, struct perf_event_attr *attr, int cpu, size_t size)
{
	events_with_maps += attr->mmap2;
	asked_for_build_ids |= attr->build_id;
	return 0;
}

/* Stands in for the real one: this process has maps without end, and the others have none. */
bool vp_proc_maps_each(uint32_t tid, vp_map_visitor *visit, void *context)
{
	for (size_t line = 0; tid == (uint32_t)getpid(); line++) {
		struct vp_task_event map = {
			.kind = VP_TASK_MAP, .start = 4096, .len = 4096, .name = "[first]"
		};
		if (line == VP_PROC_MAPS_MAX_LINES ||
		    !visit(&map, &(struct vp_file_identity){ .is_code = !line }, context))
			return false;
	}
	return true;
}

static struct vp_tracer *tracer_of(struct fixture *f)
{
	static struct vp_agent_cost cost;
	struct vp_tracer *t = NULL;
	assert_int_equal(vp_tracer_new(&(struct vp_tracer_options){ .port = &f->port,
								    .files = f->files,
								    .cost = &cost },
				       &t),
			 0);
	return t;
}

/* On many kernels the flag stays set in the records of the guest's own perf sessions. */
static void no_event_asks_for_build_ids(void **state)
{
	vp_tracer_free(tracer_of(*state));
	assert_true(events_with_maps);
	assert_false(asked_for_build_ids);
}

static void ignore(void *context, uint64_t done)
{
}

static void a_list_of_maps_that_is_cut_is_used_and_said(void **state)
{
	struct fixture *f = *state;
	struct vp_tracer *t = tracer_of(f);
	assert_true(vp_tracer_scan(t, ignore, NULL));
	assert_int_equal(notices(f, "more maps than the agent lists"), 1);
	assert_string_equal(vp_files_get(f->files, 1)->path, "[first]");
	vp_tracer_free(t);
}

RUN_TESTS(cmocka_unit_test_setup_teardown(no_event_asks_for_build_ids, set_up, tear_down),
	  cmocka_unit_test_setup_teardown(a_list_of_maps_that_is_cut_is_used_and_said, set_up,
					  tear_down))
