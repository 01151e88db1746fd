#include "host/findings/table.h"

#include "host/analysis/exit_cause.h"
#include "tests/unit/findings/judge.h"

static const struct vp_party db = { .kind = VP_PARTY_VCPUS, .name = "db" };

static struct vp_figures busy_for_a_second(void)
{
	return (struct vp_figures){ .window = SECOND,
				    .running = SECOND,
				    .demand = SECOND,
				    .worst_part = 1,
				    .became_resident_bytes = NAN };
}

static struct vp_figures waiting(double running, double wait, enum vp_wait_cause cause)
{
	struct vp_figures f = busy_for_a_second();
	f.running = running * SECOND;
	f.behind = f.behind_culprit = wait * SECOND;
	f.demand = f.running + f.behind;
	f.wait_cause = cause;
	f.culprit = cause >= VP_WAIT_ITSELF ? &db : NULL;
	return f;
}

static void a_wait_needs_a_vcpu_that_is_held_up(void **state)
{
	struct vp_figures f = waiting(0.5, 0.5, VP_WAIT_NEIGHBOUR);
	expect(&f, "neighbour: .* 50% of the time .* behind db; .*vcpupin.*");
	f.worst_part = 1.0 / 16;
	expect(&f, "");
	f = waiting(0.05, 0.07, VP_WAIT_NEIGHBOUR);
	expect(&f, "");
	f = waiting(0.01, 0.5, VP_WAIT_NEIGHBOUR);
	f.idle_in_guest = 0.49 * SECOND;
	expect(&f, "");
}

static void a_wait_needs_a_cause_unless_it_is_beyond_doubt(void **state)
{
	struct vp_figures f = waiting(0.5, 0.3, VP_WAIT_UNEXPLAINED);
	expect(&f, "");
	f = waiting(0.5, 0.5, VP_WAIT_UNEXPLAINED);
	expect(&f, "neighbour: .*to see behind whom");
	f = waiting(0.5, 0.3, VP_WAIT_ITSELF);
	expect(&f, "crowded: .*");
}

static void the_interrupts_of_a_storm_are_its_symptom(void **state)
{
	struct vp_figures f = busy_for_a_second();
	f.is_traced = true;
	f.traced[0] = (struct vp_exit_figures){ .category = VP_CATEGORY_INTERRUPT,
						.count = 9000,
						.asked = 9000,
						.lost = 0.2 * SECOND };
	expect(&f, "interrupts: .*");
	f.traced[1] = f.traced[0];
	f.traced[1].category = VP_CATEGORY_IPI;
	expect(&f, "ipi_storm: .*");
}

static void exits_that_stand_out_only_together_give_one_finding(void **state)
{
	struct vp_figures f = busy_for_a_second();
	const char *const categories[] = { VP_CATEGORY_TIMER, VP_CATEGORY_DEVICE, NULL };
	f.is_traced = true;
	for (size_t i = 0; i < VP_COUNT(categories); i++) {
		expect(&f, "");
		f.traced[i] = (struct vp_exit_figures){ .category = categories[i],
							.count = 3000,
							.asked = 3000,
							.lost = 0.06 * SECOND };
	}
	expect(&f, "exits: web spends 18% .* 9000 exits .*");
}

static void a_clocksource_is_advised_only_where_the_kernel_reads_the_timer(void **state)
{
	struct vp_figures f = busy_for_a_second();
	f.is_traced = true;
	f.traced[0] = (struct vp_exit_figures){ .category = VP_CATEGORY_DEVICE,
						.count = 900,
						.lost = 0.3 * SECOND,
						.cause = "read port 0x608 (ACPI timer)",
						.function = "acpi_pm_read" };
	expect(&f, "emulated_device: .*kvm-clock.*");
	f.traced[0].function = "read_port";
	expect(&f, "emulated_device: .*; a program uses that device directly.*");
}

static void the_agents_timer_makes_no_storm(void **state)
{
	struct vp_figures f = busy_for_a_second();
	f.is_traced = true;
	f.traced[0] = (struct vp_exit_figures){
		.category = VP_CATEGORY_TIMER, .count = 2000, .asked = 2000, .lost = 0.2 * SECOND
	};
	expect(&f, "timer_storm: .*");
	f.agent_timers = 999;
	expect(&f, "");
}

static void counted_exits_are_judged_without_those_of_halts(void **state)
{
	struct vp_figures f = busy_for_a_second();
	f.exits = 9000;
	f.on_host = 0.3 * SECOND;
	expect(&f, "exits: .*");
	f.halt_exits = 2000;
	expect(&f, "");
	f.device_exits = 5000;
	expect(&f, "emulated_device: .*");
	f.swapped_in_bytes = 1 << 20;
	expect(&f, "memory_faults: .*");
}

RUN_TESTS(cmocka_unit_test(a_wait_needs_a_vcpu_that_is_held_up),
	  cmocka_unit_test(a_wait_needs_a_cause_unless_it_is_beyond_doubt),
	  cmocka_unit_test(the_interrupts_of_a_storm_are_its_symptom),
	  cmocka_unit_test(exits_that_stand_out_only_together_give_one_finding),
	  cmocka_unit_test(a_clocksource_is_advised_only_where_the_kernel_reads_the_timer),
	  cmocka_unit_test(the_agents_timer_makes_no_storm),
	  cmocka_unit_test(counted_exits_are_judged_without_those_of_halts))
