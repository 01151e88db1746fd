#include "host/findings/table.h"

#include "host/analysis/exit_cause.h"
#include "host/report/verdicts.h"
#include "tests/unit/findings/judge.h"

#include <libvirt/libvirt.h>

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

static void a_wait_needs_a_cause_unless_it_is_very_long(void **state)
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
	expect(&f, "clocksource: .*kvm-clock.*");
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
	f.swapped_in_bytes = 64 << 20;
	expect(&f, "memory_faults: .*");
}

/* Its vCPU runs for half of the second, and waits behind the culprit for the other half. */
static struct subject subject_behind(const struct vp_party *culprit)
{
	struct subject s = subject_running(0.5);
	vp_instance_set(s.vm, VP_COUNTER_STEAL, 0.5 * SECOND);
	vp_instance_set(s.vm, VP_COUNTER_ASLEEP, 0);
	s.f.demand = SECOND;
	s.f.behind = s.f.behind_culprit = culprit ? 0.5 * SECOND : 0;
	s.f.wait_cause = VP_WAIT_NEIGHBOUR;
	s.f.culprit = culprit;
	return s;
}

static void a_quota_is_lifted_through_whoever_has_set_it(void **state)
{
	static const char *const examples[][2] = {
		{ "/sys/fs/cgroup/a.scope/libvirt/vcpu0",
		  "virsh -c qemu:///system schedinfo web --live --set vcpu_quota=-1" },
		{ "/sys/fs/cgroup/a.scope/libvirt", "virsh .* global_quota=-1" },
		{ "/sys/fs/cgroup/qemu\\x2d1.scope",
		  "systemctl set-property --runtime 'qemu\\\\x2d1.scope' CPUQuota=" },
		{ "/sys/fs/cgroup/my vms", "echo max > '/sys/fs/cgroup/my vms/cpu.max'" },
		{ "/sys/fs/cgroup/cpu/vms", "echo -1 > /sys/fs/cgroup/cpu/vms/cpu.cfs_quota_us" },
	};
	VP_AUTO(clear_subject) struct subject s = subject_behind(NULL);
	s.f.quota = 0.5 * SECOND;
	s.f.quota_is_counted = true;
	expect(&s.f, "throttling: [^$]*");
	vp_instance_set(s.vm, VP_COUNTER_QUOTA, 25e6);
	vp_instance_set(s.vm, VP_COUNTER_QUOTA_PERIOD, 50e6);
	for (size_t i = 0; i < VP_COUNT(examples); i++) {
		vp_instance_set_text(s.vm, VP_COUNTER_QUOTA_CGROUP, examples[i][0]);
		g_autofree char *pattern = g_strconcat(
			"throttling: .* may use 50% of one CPU.* \\$ ", examples[i][1], NULL);
		expect(&s.f, pattern);
	}
}

static void vcpus_move_only_to_idle_cpus_that_they_may_use(void **state)
{
	VP_AUTO(clear_subject) struct subject s = subject_behind(&db);
	add_idle_cpu(&s, "0");
	add_idle_cpu(&s, "4");
	vp_instance_set_text(s.vm, VP_COUNTER_CPUSET, "0-3,10-11");
	expect(&s.f, "neighbour: [^$]*");
	add_idle_cpu(&s, "10");
	add_idle_cpu(&s, "3");
	vp_instance_set_text(s.vm, VP_COUNTER_DOMAIN, "it's $(x)");
	expect(&s.f, "neighbour: .* \\$ \\Qvirsh -c qemu:///system vcpupin 'it'\\''s $(x)' 0 3 "
		     "--live\\E");
	vp_instance_set(s.vm, VP_COUNTER_VCPUS, 8);
	expect(&s.f,
	       "neighbour: .* \\Q$ for n in $(seq 0 7); do virsh\\E .* \\$n 3,10 --live; done");
	vp_instance_set(s.vm, VP_COUNTER_CPU_SHARES, 2);
	expect(&s.f, "neighbour: .*cpu_shares of only 2; .* --live --set cpu_shares=100");
}

static void a_programs_remedy_goes_by_its_unit_and_its_policy(void **state)
{
	const struct vp_party backup = { .kind = VP_PARTY_PROGRAM,
					 .name = "host/backup",
					 .pid = 900 };
	VP_AUTO(clear_subject) struct subject s = subject_behind(&backup);
	struct vp_instance *process = vp_instance_add(s.host, VP_SCOPE_HOST_PROCESS, "900");
	vp_instance_set_text(process, VP_COUNTER_PROCESS_UNIT, "ceph-osd@1.service");
	expect(&s.f, "neighbour: [^$]*");
	vp_instance_set_text(process, VP_COUNTER_PROCESS_UNIT, "backup.service");
	expect(&s.f, "neighbour: .* pid 900 in backup.service; .* backup.service CPUQuota=10%");
	add_idle_cpu(&s, "2");
	expect(&s.f,
	       "neighbour: .* \\$ systemctl set-property --runtime backup.service AllowedCPUs=2");
	vp_instance_set_text(process, VP_COUNTER_PROCESS_UNIT, "session-3.scope");
	vp_instance_set_text(process, VP_COUNTER_PROCESS_POLICY, "SCHED_FIFO");
	expect(&s.f, "neighbour: .*SCHED_FIFO; .* \\$ chrt .* 0 900 && taskset -acp 2 900");
}

static void add_thread(struct subject *s, const char *name, const char *role, double runs,
		       double waits)
{
	struct vp_instance *thread = vp_instance_add(s->vm, VP_SCOPE_THREAD, name);
	vp_instance_set_text(thread, VP_COUNTER_THREAD_ROLE, role);
	vp_instance_set(thread, VP_COUNTER_THREAD_RUN, runs * SECOND);
	vp_instance_set(thread, VP_COUNTER_THREAD_WAIT, waits * SECOND);
}

static void an_io_thread_counts_only_while_the_guest_waits_for_it(void **state)
{
	VP_AUTO(clear_subject) struct subject busy = subject_running(0.95);
	vp_instance_add(busy.vm, VP_SCOPE_DISK, "vda");
	add_thread(&busy, "main", "main", 0.5, 0.5);
	expect(&busy.f, "");
	VP_AUTO(clear_subject) struct subject s = subject_running(0.1);
	add_thread(&s, "iothread2", "iothread", 0.97, 0.02);
	expect(&s.f, "");
	struct vp_instance *disk = vp_instance_add(s.vm, VP_SCOPE_DISK, "vda");
	vp_instance_set_text(disk, VP_COUNTER_DISK_IOTHREAD, "2");
	vp_instance_set(disk, VP_COUNTER_DISK_REQUESTS, 1);
	add_thread(&s, "iothread2", "iothread", 0.2, 0.7);
	expect(&s.f, "");
	vp_instance_set(disk, VP_COUNTER_DISK_REQUESTS, 50);
	add_thread(&s, "iothread2", "iothread", 0.3, 0.48);
	expect(&s.f, "");
	add_thread(&s, "iothread2", "iothread", 0.2, 0.7);
	add_idle_cpu(&s, "5");
	expect(&s.f, "io_thread: .* for 70%; .* iothreadpin web 2 5 --live");
	struct vp_instance *limited = vp_instance_add(s.vm, VP_SCOPE_THREAD, "iothread2");
	vp_instance_set_text(limited, VP_COUNTER_THREAD_QUOTA_CGROUP, "/c/libvirt/iothread2");
	vp_instance_set(limited, VP_COUNTER_THREAD_THROTTLED, 0.01 * SECOND);
	expect(&s.f, "io_thread: .* iothreadpin web 2 5 --live");
	vp_instance_set(limited, VP_COUNTER_THREAD_THROTTLED, 0.6 * SECOND);
	expect(&s.f, "io_thread: .* /c/libvirt/iothread2 throttles it.* iothread_quota=-1");
	add_thread(&s, "iothread2", "iothread", 0, 0);
	add_thread(&s, "main", "main", 0.95, 0);
	expect(&s.f, "");
	vp_instance_set_text(disk, VP_COUNTER_DISK_IOTHREAD, "");
	expect(&s.f, "io_thread: web waits for QEMU's main loop.*driver.iothread=1");
}

static void a_symptom_is_folded_into_its_cause_and_gives_it_its_rank(void **state)
{
	VP_AUTO(clear_subject) struct subject s = subject_behind(&db);
	s.f.behind = s.f.behind_culprit = 0.2 * SECOND;
	s.f.polling = 0.3 * SECOND;
	vp_instance_set(s.vm, VP_COUNTER_ASLEEP, 0.6 * SECOND);
	expect(&s.f, "halt_polling: .*\nneighbour: .*");
	vp_instance_set(vp_instance_add(s.vm, VP_SCOPE_DISK, "vda"), VP_COUNTER_DISK_REQUESTS, 50);
	add_thread(&s, "main", "main", 0.1, 0.8);
	VP_AUTO(vp_verdict_freep) struct vp_verdict *verdict = vp_judge(&s.f);
	assert_int_equal(verdict->findings->len, 2);
	const struct vp_vm_finding *first = verdict->findings->pdata[0];
	assert_string_equal(first->kind, "neighbour");
	assert_int_equal(first->lost_ns, 600 * VP_MS);
	assert_string_equal(((struct vp_vm_finding *)first->symptoms->pdata[0])->kind, "io_thread");
}

/* Returns the lines of a VM's verdict but for its findings. The caller frees them. */
static char *verdict_text(const struct vp_figures *f)
{
	struct vp_vm_account account = { .label = "web" };
	const struct vp_vm_times vm = { .vm = &account };
	VP_AUTO(vp_verdict_freep) struct vp_verdict *verdict = vp_judge(f);
	verdict->vm = &vm;
	GString *text = g_string_new(NULL);
	vp_verdict_format_time(verdict, text);
	vp_verdicts_format_unexamined(&(GPtrArray){ (void **)&verdict, 1 }, text);
	return g_string_free(text, FALSE);
}

static void a_verdict_says_what_binds_a_vm_and_what_was_not_examined(void **state)
{
	VP_AUTO(clear_subject) struct subject s = subject_running(0.97);
	vp_instance_set_text(vp_instance_add(s.vm, VP_SCOPE_READER, "disk/x"), VP_COUNTER_UNREAD,
			     "it is away");
	vp_instance_set_text(vp_instance_add(s.host, VP_SCOPE_READER, "cpu/y"), VP_COUNTER_UNREAD,
			     "it is shut");
	g_autofree char *text = verdict_text(&s.f);
	assert_string_equal(
		text,
		"web runs for 97% of its vCPUs' time, waits for a CPU for 0% and sleeps for 3%. "
		"It is bound by its CPUs. No fault found in CPU time.\n"
		"Not examined: parts of CPU time, since it is shut.\n"
		"Not examined: disks, since it is away.\n"
		"Not examined: the network, memory, the set-up and waits inside the guest, since "
		"no such counters were recorded.\n");
	g_autofree char *of_nothing = verdict_text(&(struct vp_figures){ 0 });
	assert_true(g_str_has_prefix(of_nothing,
				     "web has no recorded CPU time.\nNot examined: CPU time, "));
}

static void exits_for_io_make_no_storm(void **state)
{
	VP_AUTO(clear_subject) struct subject s = subject_running(1);
	s.f.exits = 60000;
	s.f.on_host = 0.3 * SECOND;
	expect(&s.f, "exits: .*");
	vp_instance_set(s.vm, VP_COUNTER_DISK_REQUESTS, 15000);
	s.f.halt_exits = 9000;
	expect(&s.f, "");
}

static void polling_at_kvms_default_counts_only_on_a_full_host(void **state)
{
	VP_AUTO(clear_subject) struct subject s = subject_running(0.5);
	s.f.polling = 0.4 * SECOND;
	vp_instance_set(s.host, VP_COUNTER_HOST_IDLE, 3 * SECOND);
	vp_instance_set(s.host, VP_COUNTER_HALT_POLL_LIMIT, 200000);
	expect(&s.f, "");
	vp_instance_set(s.host, VP_COUNTER_HOST_IDLE, 0.1 * SECOND);
	expect(&s.f, "halt_polling: .* \\$ echo 50000 > .*");
	vp_instance_set(s.host, VP_COUNTER_HOST_IDLE, 3 * SECOND);
	vp_instance_set(s.host, VP_COUNTER_HALT_POLL_LIMIT, 5000000);
	expect(&s.f, "halt_polling: .* is 5000000, .* \\$ echo 200000 > .*");
}

static void only_a_wait_behind_interrupt_threads_can_be_their_symptom(void **state)
{
	const struct vp_party softirq = { .kind = VP_PARTY_KERNEL, .name = "host/ksoftirqd" };
	const struct vp_party *const culprits[] = { &db, &softirq };
	for (size_t i = 0; i < VP_COUNT(culprits); i++) {
		VP_AUTO(clear_subject) struct subject s = subject_behind(culprits[i]);
		VP_AUTO(vp_verdict_freep) struct vp_verdict *verdict = vp_judge(&s.f);
		assert_int_equal(((struct vp_vm_finding *)verdict->findings->pdata[0])->follows,
				 i ? AFTER(INTERRUPTS) : 0);
	}
}

static void assert_idle_cpus(const struct subject *s, unsigned least, const char *wanted)
{
	g_autofree char *cpus = vp_idle_cpus(&s->f, least, 8);
	assert_string_equal(cpus ? cpus : "none", wanted);
}

/* Two nodes of two cores with two CPUs each. CPU 5 is busy, and the VM's RAM is on node 1. */
static void idle_cpus_are_near_the_ram_and_nobodys_own(void **state)
{
	VP_AUTO(clear_subject) struct subject s = subject_running(1);
	for (unsigned number = 0; number < 8; number++) {
		struct vp_instance *cpu = vp_instance_add(s.host, VP_SCOPE_HOST_CPU,
							  (char[]){ (char)('0' + number), 0 });
		vp_instance_set(cpu, VP_COUNTER_CPU_IDLE, number == 5 ? 0 : SECOND);
		vp_instance_set(cpu, VP_COUNTER_CPU_CORE, number & ~1U);
		vp_instance_set(cpu, VP_COUNTER_CPU_NODE, number >> 2);
	}
	vp_instance_set(vp_instance_add(s.vm, VP_SCOPE_NODE, "1"), VP_COUNTER_NODE_BYTES, 1e9);
	assert_idle_cpus(&s, 1, "6,7");
	assert_idle_cpus(&s, 4, "6,7,4,1");
	vp_instance_set_text(s.host, VP_COUNTER_ISOLATED_CPUS, "1-3,7");
	vp_instance_set_text(vp_instance_add(vp_rollup_get(s.f.rollup, 200), VP_SCOPE_VCPU, "201"),
			     VP_COUNTER_VCPU_CPUS, "6");
	assert_idle_cpus(&s, 1, "4");
	assert_idle_cpus(&s, 2, "none");
	vp_instance_set(vp_instance_add(s.host, VP_SCOPE_HOST_CPU, "4"), VP_COUNTER_CPU_IDLE,
			SECOND / 2);
	assert_idle_cpus(&s, 1, "none");
	vp_instance_set_text(vp_instance_add(s.vm, VP_SCOPE_VCPU, "101"), VP_COUNTER_VCPU_CPUS,
			     "5");
	assert_idle_cpus(&s, 1, "4");
}

static void a_paused_vm_is_not_called_idle(void **state)
{
	VP_AUTO(clear_subject) struct subject s = subject_running(0);
	vp_instance_set(s.vm, VP_COUNTER_DOMAIN_STATE, VIR_DOMAIN_PAUSED);
	vp_instance_set(s.vm, VP_COUNTER_STATE_REASON, VIR_DOMAIN_PAUSED_IOERROR);
	g_autofree char *text = verdict_text(&s.f);
	assert_true(g_str_has_prefix(text, "web is paused after an I/O error"));
	assert_null(strstr(text, "idle"));
}

RUN_TESTS(cmocka_unit_test(exits_for_io_make_no_storm),
	  cmocka_unit_test(polling_at_kvms_default_counts_only_on_a_full_host),
	  cmocka_unit_test(only_a_wait_behind_interrupt_threads_can_be_their_symptom),
	  cmocka_unit_test(idle_cpus_are_near_the_ram_and_nobodys_own),
	  cmocka_unit_test(a_paused_vm_is_not_called_idle),
	  cmocka_unit_test(a_quota_is_lifted_through_whoever_has_set_it),
	  cmocka_unit_test(vcpus_move_only_to_idle_cpus_that_they_may_use),
	  cmocka_unit_test(a_programs_remedy_goes_by_its_unit_and_its_policy),
	  cmocka_unit_test(an_io_thread_counts_only_while_the_guest_waits_for_it),
	  cmocka_unit_test(a_symptom_is_folded_into_its_cause_and_gives_it_its_rank),
	  cmocka_unit_test(a_verdict_says_what_binds_a_vm_and_what_was_not_examined),
	  cmocka_unit_test(a_wait_needs_a_vcpu_that_is_held_up),
	  cmocka_unit_test(a_wait_needs_a_cause_unless_it_is_very_long),
	  cmocka_unit_test(the_interrupts_of_a_storm_are_its_symptom),
	  cmocka_unit_test(exits_that_stand_out_only_together_give_one_finding),
	  cmocka_unit_test(a_clocksource_is_advised_only_where_the_kernel_reads_the_timer),
	  cmocka_unit_test(the_agents_timer_makes_no_storm),
	  cmocka_unit_test(counted_exits_are_judged_without_those_of_halts))
