/* The rules on memory, on placement and on a VM's set-up. */
#include "host/analysis/hot_code.h"
#include "host/doctor/checks.h"
#include "tests/unit/findings/judge.h"

#define MIB (1 << 20)
#define SUBJECT(part) VP_AUTO(clear_subject) struct subject s = subject_running(part)

#define ONLY(code) (&(GPtrArray){ (void *[]){ &(code) }, 1 })

/* The host takes that part of the second for so many exits. */
static void set_exits(struct subject *s, double exits, double on_host)
{
	s->f.exits = exits;
	s->f.on_host = on_host * SECOND;
}

static void set_faults(struct subject *s, double faults)
{
	set_exits(s, faults + 2000, 0.5);
	vp_instance_set(s->vm, VP_COUNTER_FAULTS, faults);
	s->f.became_resident_bytes = 0;
}

static void faults_are_named_by_their_cause(void **state)
{
	SUBJECT(1);
	set_faults(&s, 20000);
	expect(&s.f, "memory_faults: web spends about 48% .* 20000 page faults a second.*");
	vp_instance_set(s.host, VP_COUNTER_KSM_RUNS, 1);
	vp_instance_set(s.vm, VP_COUNTER_TLB_FLUSHES, 9000);
	expect(&s.f,
	       "numa: .*KSM keeps unmapping .* 9000 flushes.* \\$ echo 0 > /sys/kernel/mm/ksm/run");
	vp_instance_set(s.host, VP_COUNTER_NUMA_HINT_FAULTS, 19000);
	expect(&s.f, "numa: .*NUMA balancing .* \\$ sysctl kernel.numa_balancing=0");
	vp_instance_set(s.vm, VP_COUNTER_NUMA_FAULTS, 0);
	vp_instance_set(s.vm, VP_COUNTER_KSM_MERGED, 0);
	expect(&s.f, "memory_faults: .*stays resident.*");
	s.f.became_resident_bytes = 20000.0 * 2 * MIB;
	expect(&s.f, "exits: .*");
	s.f.became_resident_bytes = 20000 * 4096;
	vp_instance_set_text(s.host, VP_COUNTER_HOST_THP, "never");
	expect(&s.f, "small_pages: .*for the first time.* \\$ echo madvise > .*/enabled");
	vp_instance_set_text(s.vm, VP_COUNTER_JOB, "migration");
	expect(&s.f, "dirty_logging: .*a live migration .* \\$ virsh .* domjobabort web");
	s.f.major_faults = 20000;
	vp_instance_set_text(s.vm, VP_COUNTER_MEMORY_LIMIT_FILE, "");
	vp_instance_set_text(s.vm, VP_COUNTER_JOB, "");
	expect(&s.f, "memory_faults: .*the host is short of memory.*");
}

static void a_job_or_small_pages_that_cost_nothing_are_no_finding(void **state)
{
	SUBJECT(1);
	set_exits(&s, 3000, 0.2);
	vp_instance_set(s.vm, VP_COUNTER_FAULTS, 100);
	vp_instance_set_text(s.vm, VP_COUNTER_JOB, "migration");
	vp_instance_set(s.vm, VP_COUNTER_PAGES_4K, 4096.0 * MIB);
	vp_instance_set(s.vm, VP_COUNTER_PAGES_2M, 0);
	vp_instance_set(s.vm, VP_COUNTER_PAGES_1G, 0);
	vp_instance_set(s.vm, VP_COUNTER_TLB_MISSES, 1e5);
	expect(&s.f, "");
	vp_instance_set(s.vm, VP_COUNTER_MIGRATION_THROTTLE, 40);
	expect(&s.f, "dirty_logging: .*stops its vCPUs for 40% .*");
	vp_instance_set_text(s.vm, VP_COUNTER_JOB, "");
	vp_instance_set(s.vm, VP_COUNTER_TLB_MISSES, 2e7);
	vp_instance_set(s.vm, VP_COUNTER_RESIDENT, 4100.0 * MIB);
	vp_instance_set(s.vm, VP_COUNTER_SHARED_BYTES, 4096.0 * MIB);
	vp_instance_set_text(s.host, VP_COUNTER_HOST_SHMEM_THP, "never");
	expect(&s.f,
	       "small_pages: .* 40% .* 20 million TLB misses.* \\$ echo advise > .*/shmem_enabled");
}

static void swapping_is_a_finding_only_if_it_stalls_the_vm(void **state)
{
	SUBJECT(0.5);
	s.f.swapped_in_bytes = MIB;
	expect(&s.f, "");
	vp_instance_set(s.vm, VP_COUNTER_MEMORY_PRESSURE, 0.01 * SECOND);
	expect(&s.f, "");
	vp_instance_set(s.vm, VP_COUNTER_MEMORY_PRESSURE, 0.4 * SECOND);
	vp_instance_set(s.vm, VP_COUNTER_MEMORY_USED, 500 * MIB);
	vp_instance_set(s.vm, VP_COUNTER_MEMORY_MAX, 512 * MIB);
	vp_instance_set_text(s.vm, VP_COUNTER_MEMORY_LIMIT_FILE, "/c/web.scope/libvirt/memory.max");
	expect(&s.f, "memory_faults: .* limits it to 512.* \\$ virsh .* memtune web --hard-limit "
		     "-1 --live");
	vp_instance_set_text(s.vm, VP_COUNTER_MEMORY_LIMIT_FILE, "/c/a b.slice/memory.high");
	expect(&s.f, "memory_faults: .* \\$ echo max > '/c/a b.slice/memory.high'");
	vp_instance_set(s.vm, VP_COUNTER_MEMORY_USED, 200 * MIB);
	expect(&s.f, "memory_faults: .*the host is short of memory[^$]*");
}

static void a_balloon_is_a_finding_only_if_the_guest_is_short_of_memory(void **state)
{
	SUBJECT(1);
	struct vp_hot_code code = { .function = "shrink_folio_list",
				    .in_kernel = true,
				    .share = 0.4 };
	s.f.hot_code = ONLY(code);
	vp_instance_set(s.vm, VP_COUNTER_BALLOON_MAXIMUM, 1024 * MIB);
	vp_instance_set(s.vm, VP_COUNTER_BALLOON_CURRENT, 256 * MIB);
	expect(&s.f, "");
	vp_instance_set(s.vm, VP_COUNTER_BALLOON_MAJOR_FAULTS, 300);
	expect(&s.f, "balloon: .* 300 major faults.* \\$ virsh .* setmem web 1048576KiB --live");
	vp_instance_set(s.vm, VP_COUNTER_BALLOON_MAJOR_FAULTS, 0);
	code.function = "swapgs_restore_regs_and_return_to_usermode";
	vp_instance_set(vp_instance_add(s.vm, VP_SCOPE_DISK, "vda"), VP_COUNTER_DISK_NS,
			0.2 * SECOND);
	expect(&s.f, "");
	code.function = "do_swap_page";
	expect(&s.f, "balloon: .* 40% of its time on reclaim and swap, as in do_swap_page.*");
	vp_instance_set(s.vm, VP_COUNTER_BALLOON_CURRENT, 1024 * MIB);
	expect(&s.f, "");
}

/* Returns the host CPU on which the vCPU 0, whose tid is 101, runs for all of its time. */
static struct vp_instance *run_on(struct subject *s, const char *cpu)
{
	struct vp_instance *vcpu = vp_instance_add(s->vm, VP_SCOPE_VCPU, "101"),
			   *its = vp_instance_add(s->host, VP_SCOPE_HOST_CPU, cpu);
	vp_instance_set(vcpu, VP_COUNTER_RUN, s->f.running);
	vp_instance_set(vcpu, VP_COUNTER_CPU, g_ascii_strtod(cpu, NULL));
	vp_instance_set(vcpu, VP_COUNTER_VCPU_INDEX, 0);
	vp_instance_set_text(vcpu, VP_COUNTER_VCPU_CPUS, cpu);
	vp_instance_set(its, VP_COUNTER_CPU_IDLE, SECOND - s->f.running);
	return its;
}

static void ram_on_another_node_is_found_and_spread_ram_is_not(void **state)
{
	SUBJECT(1);
	struct vp_instance *near = vp_instance_add(s.vm, VP_SCOPE_NODE, "1");
	vp_instance_set(run_on(&s, "4"), VP_COUNTER_CPU_NODE, 1);
	vp_instance_set(vp_instance_add(s.vm, VP_SCOPE_NODE, "0"), VP_COUNTER_NODE_BYTES,
			900 * MIB);
	vp_instance_set(near, VP_COUNTER_NODE_BYTES, 900 * MIB);
	expect(&s.f, "");
	vp_instance_set(near, VP_COUNTER_NODE_BYTES, 100 * MIB);
	expect(&s.f, "numa: .* run on NUMA node 1, and 90% of its RAM lies on node 0.* \\$ "
		     "migratepages 100 0 1");
}

static void a_shared_core_is_found_only_while_another_idles(void **state)
{
	SUBJECT(1);
	static const char *const cpus[] = { "2", "6", "3", "7" };
	struct vp_instance *cpu[4];
	for (int i = 0; i < 4; i++) {
		cpu[i] = vp_instance_add(s.host, VP_SCOPE_HOST_CPU, cpus[i]);
		vp_instance_set(cpu[i], VP_COUNTER_CPU_CORE, i < 2 ? 2 : 3);
		vp_instance_set(cpu[i], VP_COUNTER_CPU_IDLE, i == 2 ? SECOND : 0);
	}
	run_on(&s, "2");
	expect(&s.f, "");
	add_idle_cpu(&s, "7");
	expect(&s.f, "smt: web shares a core for 100% .* \\$ virsh .* vcpupin web 0 3 --live");
	add_idle_cpu(&s, "6");
	expect(&s.f, "");
}

static void the_interrupts_of_others_are_found_and_its_own_are_not(void **state)
{
	SUBJECT(1);
	set_exits(&s, 3000, 0.4);
	add_idle_cpu(&s, "5");
	vp_instance_set(run_on(&s, "2"), VP_COUNTER_CPU_INTERRUPTS, 0.35 * SECOND);
	vp_instance_set(s.host, VP_COUNTER_HOST_PACKETS, 200000);
	expect(&s.f, "interrupts: web loses about 35% .* CPU 2 spends 35% .* \\$ virsh .* vcpupin "
		     "web 0 5 --live");
	struct vp_instance *nic = vp_instance_add(s.vm, VP_SCOPE_INTERFACE, "vnet0");
	vp_instance_set(nic, VP_COUNTER_NET_PACKETS, 100000);
	expect(&s.f, "");
	vp_instance_set(nic, VP_COUNTER_NET_PACKETS, 0);
	vp_instance_set(s.host, VP_COUNTER_HOST_PACKETS, 20);
	expect(&s.f, "");
	struct vp_instance *line = vp_instance_add(s.host, VP_SCOPE_HOST_IRQ, "61");
	vp_instance_set(line, VP_COUNTER_IRQ_COUNT, 2500);
	vp_instance_set(line, VP_COUNTER_IRQ_CPU, 2);
	vp_instance_set_text(line, VP_COUNTER_IRQ_NAME, "nvme0q3");
	expect(&s.f,
	       "interrupts: .* interrupt 61 \\(nvme0q3\\) comes 2500 times a second on CPU 2.*");
}

static void nesting_is_found_above_and_beneath_the_host(void **state)
{
	SUBJECT(1);
	set_exits(&s, 3000, 0.4);
	vp_instance_set_text(s.host, VP_COUNTER_HOST_HYPERVISOR, "TCGTCGTCGTCG");
	expect(&s.f, "");
	vp_instance_set_text(s.host, VP_COUNTER_HOST_HYPERVISOR, "Microsoft Hv");
	expect(&s.f, "nested: .* exits that take 133.* a guest of Microsoft Hv.*");
	vp_instance_set(s.vm, VP_COUNTER_NESTED_RUNS, 900);
	expect(&s.f, "nested: .* enters them 900 times a second.*");
	s.f.on_host = 0;
	vp_instance_set(run_on(&s, "1"), VP_COUNTER_CPU_STEAL, 0.3 * SECOND);
	expect(&s.f, "nested: web loses 30% of its running time beneath the host.*");
}

static void emulation_is_found_once_the_vm_works(void **state)
{
	SUBJECT(0.02);
	vp_instance_set_text(s.vm, VP_COUNTER_EMULATES, "x86_64");
	vp_instance_set_text(s.host, VP_COUNTER_HOST_ARCH, "x86_64");
	expect(&s.f, "");
	s.f.running = s.f.demand = SECOND;
	expect(&s.f, "no_kvm: .*type='qemu'.* \\$ virt-xml .* web --edit --xml ./@type=kvm");
	vp_instance_set(s.host, VP_COUNTER_HOST_HAS_KVM, 0);
	expect(&s.f, "no_kvm: .*the host has no KVM.* \\$ modprobe .*");
	vp_instance_set_text(s.vm, VP_COUNTER_EMULATES, "aarch64");
	expect(&s.f, "no_kvm: .*an aarch64 machine on an x86_64 host[^$]*");
}

static void a_cpu_model_is_found_where_its_generic_code_is_hot(void **state)
{
	SUBJECT(1);
	struct vp_hot_code code = { .function = "fun_1a2b0",
				    .file = "/usr/lib/libcrypto.so.3",
				    .share = 0.8 };
	s.f.hot_code = ONLY(code);
	vp_instance_set_text(s.vm, VP_COUNTER_CPU_MODEL, "qemu64");
	vp_instance_set_text(s.vm, VP_COUNTER_CPU_HIDES, "avx2");
	expect(&s.f, "");
	vp_instance_set_text(s.vm, VP_COUNTER_CPU_HIDES, "aes avx2");
	expect(&s.f, "cpu_model: .* 80% .* as in libcrypto.so.3; .*qemu64 hides the host's aes "
		     "avx2.* \\$ virt-xml .*host-passthrough");
	code.function = "BN_mod_exp_mont";
	expect(&s.f, "");
}

static void a_storm_of_device_exits_is_named_by_the_last_exit(void **state)
{
	SUBJECT(1);
	set_exits(&s, 60000, 0.6);
	s.f.device_exits = 58000;
	vp_instance_set(s.vm, VP_COUNTER_IO_EXITS, 58000);
	run_on(&s, "1");
	struct vp_instance *vcpu = vp_instance_add(s.vm, VP_SCOPE_VCPU, "101");
	vp_instance_set(vcpu, VP_COUNTER_LAST_PORT, 0x608);
	vp_instance_set(s.vm, VP_COUNTER_HOST_RELOADS, 100);
	expect(&s.f, "emulated_device: .* for an emulated device;.*");
	vp_instance_set(s.vm, VP_COUNTER_HOST_RELOADS, 58100);
	expect(&s.f,
	       "clocksource: .* reading the ACPI timer, 58000 times .* \\$ echo kvm-clock > .*");
	vp_instance_set_text(s.vm, VP_COUNTER_CPU_MODEL, "host");
	expect(&s.f, "clocksource: .* \\$ virt-xml .* --clock kvmclock_present=yes");
	vp_instance_set_text(s.vm, VP_COUNTER_WINDOWS, "http://microsoft.com/win/10");
	expect(&s.f, "clocksource: .* \\$ virt-xml .* --clock hypervclock_present=yes");
	vp_instance_set(vcpu, VP_COUNTER_LAST_PORT, 0x3f8);
	expect(&s.f, "emulated_device: .* port 0x3f8 \\(serial port\\).*virtio console");
}

static void split_locks_are_bounded_by_the_sleep_that_no_halt_explains(void **state)
{
	SUBJECT(0.1);
	vp_instance_set(s.vm, VP_COUNTER_SPLIT_LOCKED, 1);
	vp_instance_set(s.vm, VP_COUNTER_HALT_WAIT, 0.89 * SECOND);
	expect(&s.f, "");
	vp_instance_set(s.vm, VP_COUNTER_HALT_WAIT, 0);
	expect(&s.f, "split_locks: web is put to sleep for about 90% .* \\$ sysctl "
		     "kernel.split_lock_mitigate=0");
}

static void spinning_is_found_only_where_a_vcpu_is_preempted(void **state)
{
	SUBJECT(1);
	struct vp_hot_code code = { .function = "__pv_queued_spin_lock_slowpath",
				    .in_kernel = true,
				    .share = 0.7 };
	s.f.hot_code = ONLY(code);
	vp_instance_set(s.vm, VP_COUNTER_VCPUS, 2);
	expect(&s.f, "");
	s.f.behind = SECOND;
	s.f.demand = 2 * SECOND;
	s.f.wait_cause = VP_WAIT_ITSELF;
	s.f.culprit = &(struct vp_party){ .kind = VP_PARTY_VCPUS };
	expect(&s.f,
	       "spinning: web spins for 70% .*__pv_queued_spin_lock_slowpath.*\\ncrowded: .*");
	code.share = 0.1;
	expect(&s.f, "crowded: .*");
}

static void doctor_lists_suspect_settings_and_no_others(void **state)
{
	SUBJECT(0);
	struct vp_instance *disk = vp_instance_add(s.vm, VP_SCOPE_DISK, "vda"),
			   *nic = vp_instance_add(s.vm, VP_SCOPE_INTERFACE, "vnet0");
	vp_instance_set_text(s.vm, VP_COUNTER_CPU_HIDES, "avx512f");
	vp_instance_set_text(s.vm, VP_COUNTER_CLOCKS, "kvmclock");
	vp_instance_set_text(disk, VP_COUNTER_DISK_BUS, "virtio");
	vp_instance_set_text(nic, VP_COUNTER_NET_MODEL, "virtio");
	vp_instance_set(nic, VP_COUNTER_NET_QUEUES, 1);
	run_on(&s, "1");
	g_autoptr(GPtrArray) results = vp_results_new();
	vp_check_settings_of(s.f.rollup, JUDGED_PID, "web", results);
	assert_int_equal(results->len, 0);

	vp_instance_set_text(vp_instance_add(s.vm, VP_SCOPE_VCPU, "102"), VP_COUNTER_VCPU_CPUS,
			     "1");
	vp_instance_set_text(s.vm, VP_COUNTER_TOPOLOGY, "2");
	vp_instance_set(disk, VP_COUNTER_DISK_MAX_WRITE_IOPS, 50);
	vp_instance_set_text(nic, VP_COUNTER_NET_MODEL, "e1000");
	vp_check_settings_of(s.f.rollup, JUDGED_PID, "a b", results);
	assert_int_equal(results->len, 3);
	const struct vp_result *limit = results->pdata[1];
	assert_string_equal(limit->detail, "vda: disk_write_iops_limit is 50: libvirt limits it");
	assert_string_equal(limit->remedy, "virsh blkdeviotune 'a b' 'vda'    # shows its limits");
}

RUN_TESTS(cmocka_unit_test(faults_are_named_by_their_cause),
	  cmocka_unit_test(a_job_or_small_pages_that_cost_nothing_are_no_finding),
	  cmocka_unit_test(swapping_is_a_finding_only_if_it_stalls_the_vm),
	  cmocka_unit_test(a_balloon_is_a_finding_only_if_the_guest_is_short_of_memory),
	  cmocka_unit_test(ram_on_another_node_is_found_and_spread_ram_is_not),
	  cmocka_unit_test(a_shared_core_is_found_only_while_another_idles),
	  cmocka_unit_test(the_interrupts_of_others_are_found_and_its_own_are_not),
	  cmocka_unit_test(nesting_is_found_above_and_beneath_the_host),
	  cmocka_unit_test(emulation_is_found_once_the_vm_works),
	  cmocka_unit_test(a_cpu_model_is_found_where_its_generic_code_is_hot),
	  cmocka_unit_test(a_storm_of_device_exits_is_named_by_the_last_exit),
	  cmocka_unit_test(split_locks_are_bounded_by_the_sleep_that_no_halt_explains),
	  cmocka_unit_test(spinning_is_found_only_where_a_vcpu_is_preempted),
	  cmocka_unit_test(doctor_lists_suspect_settings_and_no_others))
