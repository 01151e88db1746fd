/* The rules for disks and networks. Each subject has one second, so amounts are rates too. */
#include "tests/unit/findings/judge.h"

#define MS 1e6
#define MIB 1048576.0
#define SCOPE "/sys/fs/cgroup/machine.slice/web.scope"
#define SET(instance, counter, value) vp_instance_set(instance, VP_COUNTER_##counter, value)
#define SAY(instance, counter, text) vp_instance_set_text(instance, VP_COUNTER_##counter, text)
#define SUBJECT(name, running) VP_AUTO(clear_subject) struct subject name = subject_running(running)

static void expect_bound(const struct subject *s, const char *what)
{
	expect(&s->f, "");
	VP_AUTO(vp_verdict_freep) struct vp_verdict *verdict = vp_judge(&s->f);
	assert_string_equal(verdict->bound_by ? verdict->bound_by : "", what);
}

static struct vp_instance *writing(struct subject *s, const char *name, double requests,
				   double size, double latency)
{
	struct vp_instance *disk = vp_instance_add(s->vm, VP_SCOPE_DISK, name);
	const enum vp_counter zeros[] = { VP_COUNTER_DISK_READS, VP_COUNTER_DISK_READ_BYTES,
					  VP_COUNTER_DISK_READ_NS, VP_COUNTER_DISK_FLUSHES,
					  VP_COUNTER_DISK_FLUSH_NS };
	for (size_t i = 0; i < VP_COUNT(zeros); i++)
		vp_instance_set(disk, zeros[i], 0);
	SET(disk, DISK_WRITES, requests);
	SET(disk, DISK_WRITE_BYTES, requests * size);
	SET(disk, DISK_WRITE_NS, requests * latency);
	SAY(disk, DISK_DEVICES, "sda");
	SAY(s->vm, IO_CGROUP, SCOPE);
	return disk;
}

static struct vp_instance *device(struct subject *s, const char *name, const char *kind,
				  double requests, double size, double latency)
{
	struct vp_instance *added = vp_instance_add(s->host, VP_SCOPE_HOST_DEVICE, name);
	SAY(added, DEVICE_KIND, kind);
	SAY(added, DEVICE_NUMBER, "8:0");
	SET(added, DEVICE_READS, 0);
	SET(added, DEVICE_READ_BYTES, 0);
	SET(added, DEVICE_READ_NS, 0);
	SET(added, DEVICE_WRITES, requests);
	SET(added, DEVICE_WRITE_BYTES, requests * size);
	SET(added, DEVICE_WRITE_NS, requests * latency);
	SET(added, DEVICE_BUSY, MIN(requests * latency, SECOND));
	return added;
}

static void working_any_healthy_disk_flat_out_is_no_finding(void **state)
{
	static const struct {
		const char *kind;
		double requests, size, latency;
	} loads[] = {
		{ "solid-state", 300000, 4096, 0.4 * MS }, { "solid-state", 2000, MIB, 64 * MS },
		{ "solid-state", 200, 4096, 5 * MS },	   { "rotating", 150, 4096, 210 * MS },
		{ "rotating", 60, 4096, 16 * MS },	   { "rotating", 25, 4 * MIB, 640 * MS },
		{ "virtual", 800, 4096, 40 * MS },	   { "virtual", 100, 4096, 10 * MS },
		{ "network", 100, 4096, 10 * MS },
	};
	for (size_t i = 0; i < VP_COUNT(loads); i++) {
		SUBJECT(s, 0.2);
		struct vp_instance *disk =
			writing(&s, "vda", loads[i].requests, loads[i].size, loads[i].latency);
		device(&s, "sda", loads[i].kind, loads[i].requests, loads[i].size,
		       loads[i].latency);
		expect_bound(&s, "its disk vda");
		SET(disk, DISK_MAX_IOPS, 1.05 * loads[i].requests);
		expect_bound(&s, "its disk vda");
	}
}

static void a_limit_counts_only_if_it_is_reached_and_waited_for(void **state)
{
	SUBJECT(s, 0.1);
	struct vp_instance *disk = writing(&s, "vda", 100, 4096, 40 * MS);
	device(&s, "sda", "solid-state", 100, 4096, 0.1 * MS);
	SET(disk, DISK_MAX_WRITE_IOPS, 100);
	SET(disk, DISK_BURST_WRITE_IOPS, 500);
	SET(disk, DISK_MAX_READ_IOPS, 7);
	SET(disk, DISK_MAX_BYTES, 1e9);
	expect(&s.f, "disk_limit: web waits for vda for 100% .*100 IOPS \\(write_iops_sec\\).* \\$ "
		     "virsh .*"
		     "blkdeviotune web vda --read-iops-sec 7 --write-iops-sec 0 "
		     "--write-iops-sec-max 0 --live");
	SET(disk, DISK_SECONDS_WRITE_IOPS, 60);
	expect(&s.f, ".* --write-iops-sec-max 0 --write-iops-sec-max-length 0 --live");
	writing(&s, "vda", 500, 4096, 40 * MS);
	expect(&s.f, "disk_limit: .*500 IOPS \\(write_iops_sec_max\\).*");
	writing(&s, "vda", 250, 4096, 40 * MS);
	expect(&s.f, "");
	writing(&s, "vda", 100, 4096, 0.2 * MS);
	expect_bound(&s, "");
}

static void spurts_count_unless_the_vmm_explains_the_wait(void **state)
{
	SUBJECT(s, 0.1);
	SET(writing(&s, "vda", 50, 4096, 200 * MS), DISK_MAX_IOPS, 100);
	device(&s, "sda", "solid-state", 50, 4096, 0.1 * MS);
	expect(&s.f, "disk_limit: web waits for vda for 50% .*");
	SET(s.vm, VMM_CPU, 0.6 * SECOND);
	expect(&s.f, "");
}

static void a_group_and_large_requests_use_a_limit_up(void **state)
{
	SUBJECT(s, 0.1);
	struct vp_instance *disks[] = { writing(&s, "vda", 20, 4096, 40 * MS),
					writing(&s, "vdb", 5, 65536, 1 * MS) };
	for (size_t i = 0; i < 2; i++) {
		SET(disks[i], DISK_MAX_IOPS, 100);
		SET(disks[i], DISK_IOPS_SIZE, 4096);
	}
	expect(&s.f, "");
	SAY(disks[0], DISK_GROUP, "gold");
	SAY(disks[1], DISK_GROUP, "gold");
	expect(&s.f, "disk_limit: web waits for vda .*the group gold.*");
}

static void io_max_is_found_by_pressure_while_nothing_completes(void **state)
{
	SUBJECT(s, 0.1);
	writing(&s, "vda", 2, 4096, 1 * MS);
	device(&s, "sda", "solid-state", 20, 50000, 0.1 * MS);
	struct vp_instance *limit = vp_instance_add(s.vm, VP_SCOPE_IO_LIMIT, "sda slice");
	SAY(limit, LIMIT_CGROUP, "/sys/fs/cgroup/machine.slice");
	SAY(limit, LIMIT_DEVICE, "sda");
	SET(limit, LIMIT_MAX_WRITE_BYTES, 1e6);
	SET(limit, LIMIT_WRITE_BYTES, 1e6);
	expect(&s.f, "");
	SET(s.vm, IO_PRESSURE, 0.8 * SECOND);
	expect(&s.f, "disk_limit: web waits for vda for 80% of the time; .* on sda \\(wbps\\).* "
		     "\\$ echo '8:0 wbps=max' >/sys/fs/cgroup/machine.slice/io.max");
	SAY(limit, LIMIT_CGROUP, SCOPE);
	SAY(s.vm, BLKIOTUNE, "/dev/sda");
	expect(&s.f, "disk_limit: .*blkiotune web --device-write-bytes-sec /dev/sda,0 --live");
}

static void the_lowest_slow_layer_is_blamed(void **state)
{
	SUBJECT(s, 0.1);
	SAY(writing(&s, "vda", 300, 4096, 3 * MS), DISK_DEVICES, "dm-0 sda");
	struct vp_instance *mapped = device(&s, "dm-0", "dm", 300, 4096, 3 * MS);
	SAY(mapped, DEVICE_LABEL, "pool");
	SAY(mapped, DEVICE_BELOW, "sda");
	device(&s, "sda", "solid-state", 300, 4096, 3 * MS);
	expect_bound(&s, "its disk vda");
	device(&s, "sda", "solid-state", 300, 4096, 0.1 * MS);
	expect(&s.f,
	       "disk_latency: .*device pool takes .* sda below it only .* \\$ dmsetup table pool");
	device(&s, "dm-0", "dm", 30, 4096, 33 * MS);
	device(&s, "sda", "solid-state", 30, 4096, 33 * MS);
	expect(&s.f, "disk_latency: .*device sda is slow.*");
	s.f.demand = SECOND;
	expect_bound(&s, "");
}

static void stalls_are_found_although_the_counters_stand_still(void **state)
{
	SUBJECT(s, 0);
	struct vp_instance *disk = writing(&s, "vda", 0, 0, 0);
	struct vp_instance *sda = device(&s, "sda", "dm", 0, 0, 0);
	expect_bound(&s, "");
	SET(sda, DEVICE_IN_FLIGHT, 3);
	expect(&s.f, "disk_latency: .*sda completes none of its requests.*");
	SAY(sda, DEVICE_LABEL, "pool");
	SET(sda, DEVICE_SUSPENDED, 1);
	expect(&s.f, "disk_latency: .* \\$ dmsetup resume pool");
	/* On a filesystem, those requests may be anybody's. */
	SAY(disk, DISK_FILESYSTEM, "xfs");
	SAY(disk, DISK_MOUNT, "/my images");
	expect(&s.f, "");
	SET(disk, DISK_STUCK, SECOND);
	SAY(disk, DISK_STUCK_IN, "percpu_rwsem_wait");
	expect(&s.f, "disk_latency: .* \\$ fsfreeze --unfreeze '/my images'");
}

static void a_limit_on_one_disk_does_not_explain_another(void **state)
{
	SUBJECT(s, 0.1);
	SET(writing(&s, "vda", 100, 4096, 40 * MS), DISK_MAX_IOPS, 100);
	device(&s, "sda", "solid-state", 100, 4096, 0.1 * MS);
	struct vp_instance *frozen = writing(&s, "vdb", 0, 0, 0);
	SET(frozen, DISK_STUCK, SECOND);
	SAY(frozen, DISK_STUCK_IN, "percpu_rwsem_wait");
	expect(&s.f, "(?=(.*\n)?disk_limit: .*vda)(?=(.*\n)?disk_latency: .*vdb).*\n.*");
}

static void network_storage_is_judged_by_the_vmm_alone(void **state)
{
	SUBJECT(s, 0.1);
	SAY(writing(&s, "vda", 2000, 4096, 8 * MS), DISK_REMOTE, "rbd");
	expect_bound(&s, "its disk vda");
	VP_AUTO(vp_verdict_freep) struct vp_verdict *verdict = vp_judge(&s.f);
	bool is_noted = false;
	VP_EACH(const struct vp_unexamined, part, verdict->unexamined)
		is_noted |=
			!strcmp(part->why, "vda lies on rbd storage, whose own times are unknown");
	assert_true(is_noted);
	writing(&s, "vda", 20, 4096, 200 * MS);
	expect(&s.f, "disk_latency: .*its rbd storage serves only 20.*");
}

static void a_neighbour_is_blamed_and_a_journal_is_not(void **state)
{
	SUBJECT(s, 0.1);
	writing(&s, "vda", 100, 4096, 9 * MS);
	device(&s, "sda", "solid-state", 600, MIB, 60 * MS);
	struct vp_instance *user = vp_instance_add(s.host, VP_SCOPE_DEVICE_USER, "sda user");
	SAY(user, USER_DEVICE, "sda");
	SAY(user, USER_CGROUP, "/sys/fs/cgroup");
	SET(user, USER_REQUESTS, 500);
	SET(user, USER_BYTES, 600e6);
	expect_bound(&s, "its disk vda");
	SAY(user, USER_CGROUP, "/sys/fs/cgroup/system.slice");
	SAY(user, USER_PROGRAM, "tar");
	SAY(user, USER_UNIT, "backup.service");
	SET(user, USER_PID, 7);
	expect(&s.f, "disk_latency: .*tar \\(pid 7 in backup.service\\) keeps .* \\$ systemctl "
		     "set-property "
		     "--runtime backup.service IOReadBandwidthMax=/dev/sda\\\\ 60000000 .*");
	SAY(user, USER_UNIT, "ceph-osd@3.service");
	expect(&s.f, "disk_latency: .*so move one of the two to another device");
	SAY(user, USER_UNIT, "machine-db.scope");
	SAY(user, USER_VM, "db");
	SAY(vp_rollup_get(s.f.rollup, 7), DOMAIN, "db");
	SAY(vp_rollup_get(s.f.rollup, 7), URI, "qemu:///system");
	expect(&s.f, "disk_latency: .*the VM db keeps .*blkiotune db --device-read-bytes-sec .*");
	/* Equals that both work flat out do not blame each other. */
	writing(&s, "vda", 500, MIB, 60 * MS);
	expect_bound(&s, "its disk vda");
}

static void a_job_counts_if_it_moves_as_much_as_the_guest(void **state)
{
	SUBJECT(s, 0.1);
	struct vp_instance *disk = writing(&s, "vda", 200, 4096, 5 * MS);
	device(&s, "sda", "solid-state", 400, 4096, 4 * MS);
	SAY(disk, DISK_JOB, "active-commit");
	SET(s.vm, VMM_IO_BYTES, 3 * MIB);
	expect_bound(&s, "its disk vda");
	SET(s.vm, VMM_IO_BYTES, 401 * MIB);
	expect(&s.f, "disk_job: .*a block commit of vda .*blockjob web vda --bandwidth 20");
	SAY(disk, DISK_JOB_READY, "yes");
	expect(&s.f, "disk_job: .*blockjob web vda --abort");
	SAY(disk, DISK_JOB, "backup");
	expect(&s.f, "disk_job: .*domjobabort web ?");
	writing(&s, "vda", 2, 4096, 5 * MS);
	expect_bound(&s, "");
}

static struct vp_instance *talking(struct subject *s, double received, double sent, double size)
{
	struct vp_instance *interface = vp_instance_add(s->vm, VP_SCOPE_INTERFACE, "vnet0");
	SET(interface, NET_RX_PACKETS, received);
	SET(interface, NET_TX_PACKETS, sent);
	SET(interface, NET_RX_BYTES, received * size);
	SET(interface, NET_TX_BYTES, sent * size);
	SET(interface, NET_QUEUES, 1);
	SET(interface, NET_QUEUE_LENGTH, 1000);
	SAY(interface, NET_BACKEND, "vhost");
	SAY(interface, NET_MODEL, "virtio");
	SAY(interface, NET_MAC, "52:54:00:00:00:01");
	SAY(interface, NET_RX_QDISC, "vnet0 root");
	SAY(interface, NET_TX_QDISC, "vnet0 ingress");
	return interface;
}

static void a_policer_counts_by_its_drops(void **state)
{
	SUBJECT(s, 0.1);
	struct vp_instance *interface = talking(&s, 100, 248, 1000);
	SAY(interface, NET_TX_LIMITER, "police");
	SET(interface, NET_TX_LIMIT, 128000);
	expect(&s.f, "");
	SET(interface, NET_TX_QDISC_DROPS, 124);
	expect(&s.f,
	       "network_limit: web loses 50% of the packets that it sends on vnet0; tc's police .*"
	       "\\$ tc qdisc del dev vnet0 ingress");
	SAY(interface, NET_TX_QDISC, "vnet0 filters");
	expect(&s.f, "network_limit: .*tc -s filter show dev vnet0.*");
	SAY(interface, NET_TX_TUNED, "128");
	expect(&s.f,
	       "network_limit: .*libvirt's outbound .*domiftune web vnet0 --outbound 0 --live");
}

static void a_shaper_or_a_delay_counts_only_for_a_guest_that_talks(void **state)
{
	SUBJECT(s, 0.1);
	struct vp_instance *interface = talking(&s, 20, 20, 1000);
	SAY(interface, NET_RX_LIMITER, "tbf");
	SET(interface, NET_RX_LIMIT, 20000);
	SET(interface, NET_RX_QUEUED, 1);
	SET(s.vm, NET_NAMESPACE, 100);
	expect(&s.f, "network_limit: .*held back .*\\$ nsenter --net --target 100 tc qdisc del dev "
		     "vnet0 root");
	SAY(interface, NET_RX_LIMITER, "netem");
	SET(interface, NET_RX_LIMIT, NAN);
	SET(interface, NET_RX_DELAY, 40 * MS);
	expect(&s.f, "network_limit: .*for 80% of the time; tc's netem on vnet0 root adds 40.*");
	talking(&s, 20, 0, 100);
	SET(interface, NET_RX_QDISC_DROPS, 10);
	expect(&s.f, "");
}

static void drops_at_the_tap_name_its_queue_or_the_guest(void **state)
{
	SUBJECT(s, 0.9);
	struct vp_instance *interface = talking(&s, 90000, 100, 1000);
	SET(interface, NET_RX_DROPS, 20);
	expect(&s.f, "");
	SET(interface, NET_RX_DROPS, 10000);
	expect(&s.f, "network_drops: web loses 10% .*it takes only .*");
	SET(interface, NET_QUEUE_LENGTH, 16);
	expect(&s.f, "network_drops: .*only 16 packets.*\\$ ip link set dev vnet0 txqueuelen 4000");
	talking(&s, 0, 0, 0);
	SET(interface, NET_RX_DROPS, 30);
	expect(&s.f, "");
}

static void thread(struct subject *s, const char *role, double run)
{
	struct vp_instance *added = vp_instance_add(s->vm, VP_SCOPE_THREAD, role);
	SAY(added, THREAD_ROLE, role);
	SET(added, THREAD_RUN, run * SECOND);
	SET(added, THREAD_WAIT, 0);
}

static void a_saturated_thread_is_a_finding_only_if_a_setting_explains_it(void **state)
{
	SUBJECT(s, 0.9);
	SET(s.vm, VCPUS, 4);
	thread(&s, "vhost", 0.98);
	talking(&s, 30000, 20000, 40000);
	expect_bound(&s, "its network on vnet0");
	struct vp_instance *interface = talking(&s, 300000, 200000, 200);
	expect(&s.f, "network_queue: .*one queue for 4 vCPUs.*\\$ virt-xml .*driver.queues=4");
	SET(interface, NET_QUEUES, 4);
	expect_bound(&s, "its network on vnet0");
	thread(&s, "vhost", 0);
	thread(&s, "main", 0.95);
	SAY(interface, NET_BACKEND, "vmm");
	expect(&s.f, "network_queue: .*does not use vhost.*");
	thread(&s, "main", 0.4);
	expect(&s.f, "");
	SAY(interface, NET_MODEL, "e1000");
	expect(&s.f, "network_queue: .*the model e1000.*");
	/* A trickle of packets explains neither that main loop nor the exits for other things. */
	SAY(talking(&s, 60, 60, 200), NET_MODEL, "e1000");
	s.f.on_host = 0.35 * SECOND;
	s.f.exits = 4000;
	s.f.device_exits = 300;
	expect(&s.f, "");
}

static void io_threads_crowd_a_vcpu_only_if_they_could_go_elsewhere(void **state)
{
	SUBJECT(s, 0.55);
	s.f.behind = 0.45 * SECOND;
	s.f.demand = SECOND;
	s.f.wait_cause = VP_WAIT_ITSELF;
	s.f.culprit = &(struct vp_party){ .kind = VP_PARTY_VMM };
	SET(s.vm, VMM_CPU, 0.45 * SECOND);
	expect(&s.f, "crowded: .*");
	talking(&s, 5000, 500, 40000);
	thread(&s, "vhost", 0.2);
	SET(vp_instance_add(s.vm, VP_SCOPE_THREAD, "vhost"), THREAD_WAIT, 0.5 * SECOND);
	expect(&s.f, "");
	add_idle_cpu(&s, "3");
	expect(&s.f, "crowded: .*");
}

RUN_TESTS(cmocka_unit_test(io_threads_crowd_a_vcpu_only_if_they_could_go_elsewhere),
	  cmocka_unit_test(a_limit_on_one_disk_does_not_explain_another),
	  cmocka_unit_test(working_any_healthy_disk_flat_out_is_no_finding),
	  cmocka_unit_test(a_limit_counts_only_if_it_is_reached_and_waited_for),
	  cmocka_unit_test(spurts_count_unless_the_vmm_explains_the_wait),
	  cmocka_unit_test(a_group_and_large_requests_use_a_limit_up),
	  cmocka_unit_test(io_max_is_found_by_pressure_while_nothing_completes),
	  cmocka_unit_test(the_lowest_slow_layer_is_blamed),
	  cmocka_unit_test(stalls_are_found_although_the_counters_stand_still),
	  cmocka_unit_test(network_storage_is_judged_by_the_vmm_alone),
	  cmocka_unit_test(a_neighbour_is_blamed_and_a_journal_is_not),
	  cmocka_unit_test(a_job_counts_if_it_moves_as_much_as_the_guest),
	  cmocka_unit_test(a_policer_counts_by_its_drops),
	  cmocka_unit_test(a_shaper_or_a_delay_counts_only_for_a_guest_that_talks),
	  cmocka_unit_test(drops_at_the_tap_name_its_queue_or_the_guest),
	  cmocka_unit_test(a_saturated_thread_is_a_finding_only_if_a_setting_explains_it))
