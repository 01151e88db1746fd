#include "host/resolve/stack_walk.h"

#include "tests/unit/made_up_guest.h"

static int describe(const struct vp_guest_stack *s, void *text, struct vp_error *err)
{
	g_string_append_printf(text, "%u@%" PRIu64 " ", s->stack.cpu, s->stack.time);
	assert_int_equal(s->period, 1000);
	assert_int_equal(s->stack.frames[0], CODE);
	return 0;
}

static void add_stack(const struct made_up *m, uint32_t cpu, uint64_t time)
{
	struct vp_stack stack = { .time = time, .cpu = cpu, .depth = 1, .frames = { CODE } };
	vp_timeline_add_stack(vp_boot_timeline(m->boot), &stack, 1000);
}

static void expect_walk(struct vp_stack_walk *walk, uint64_t until, const char *wanted)
{
	g_autoptr(GString) text = g_string_new(NULL);
	struct vp_error err;
	assert_int_equal(vp_stack_walk_on(walk, until, describe, text, &err), 0);
	assert_string_equal(text->str, wanted);
}

static void each_stack_is_visited_once_and_only_behind_the_watermark(void **state)
{
	AUTO_MADE_UP m = made_up_guest(2, 0);
	vp_boot_info(m.boot)->stack_period = 1000;
	vp_guest_info(m.guest)->known.until = 25;
	struct vp_stack_walk *walk = vp_stack_walk_new(m.model);
	add_stack(&m, 0, 10);
	add_stack(&m, 1, 20);
	add_stack(&m, 0, 30);
	expect_walk(walk, 15, "0@10 ");
	expect_walk(walk, VP_FOREVER, "1@20 ");
	add_stack(&m, 1, 40);
	vp_guest_info(m.guest)->known.until = 50;
	expect_walk(walk, VP_FOREVER, "0@30 1@40 ");
	expect_walk(walk, VP_FOREVER, "");
	vp_stack_walk_free(walk);
}

RUN_TESTS(cmocka_unit_test(each_stack_is_visited_once_and_only_behind_the_watermark))
