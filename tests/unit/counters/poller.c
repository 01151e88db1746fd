/* The poller on this process, and single readers on made-up files. */
#include "host/counters/poller.h"

#include "host/base/files.h"
#include "host/counters/cgroup.h"
#include "host/counters/reader.h"
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <libxml/parser.h>
#include <linux/kvm.h>
#include <sys/ioctl.h>

#define PID 7
#define UNKNOWN UINT64_MAX

/* One reader on the VM 7 of a made-up host, whose vCPU is the thread 8. */
struct bench {
	char *root, *proc;
	struct vp_polled_vm vm;
	struct vp_poll poll;
	void *state;
	uint64_t time;
};

static struct bench bench_for(const struct vp_counter_reader *reader)
{
	struct bench b = { .root = g_dir_make_tmp(NULL, NULL) };
	b.proc = g_strdup_printf("%s/proc/%u", b.root, PID);
	GArray *tids = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	g_array_append_vals(tids, &(uint32_t){ 8 }, 1);
	b.vm = (struct vp_polled_vm){
		.pid = PID, .name = "web", .proc = b.proc, .vcpu_tids = tids
	};
	b.poll = (struct vp_poll){ .reader = reader, .root = b.root };
	return b;
}

static void clear_bench(struct bench *b)
{
	if (b->state)
		b->poll.reader->free_vm_state(b->state);
	if (b->poll.state)
		b->poll.reader->free_state(b->poll.state);
	vp_reading_free(b->poll.reading);
	g_array_unref((GArray *)b->vm.vcpu_tids);
	xmlFreeDoc(b->vm.xml);
	virTypedParamsFree(b->vm.stats.items, b->vm.stats.count);
	vp_remove_tree(b->root);
	g_free(b->root);
	g_free(b->proc);
}

static void put(const struct bench *b, const char *name, const char *text)
{
	g_autofree char *path = g_build_filename(b->root, name, NULL),
			*folder = g_path_get_dirname(path);
	assert_int_equal(g_mkdir_with_parents(folder, 0700), 0);
	assert_true(g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
}

/* The other fields are 0. */
static void put_stat(const struct bench *b, const char *directory, unsigned field, unsigned value)
{
	g_autoptr(GString) stat = g_string_new("1 (a) b) R");
	for (unsigned i = 4; i <= 52; i++)
		g_string_append_printf(stat, " %u", i == field ? value : 0);
	g_autofree char *name = g_build_filename(directory, "stat", NULL);
	put(b, name, stat->str);
}

/* Runs the reader one second after its last run. */
static const struct vp_reading *run(struct bench *b)
{
	const struct vp_counter_reader *reader = b->poll.reader;
	vp_reading_free(b->poll.reading);
	b->poll.reading = vp_reading_new(reader->pace, b->time += VP_SECOND);
	if (reader->begin)
		reader->begin(&b->poll);
	reader->read_vm(&b->poll, &b->vm, &b->state);
	if (reader->end)
		reader->end(&b->poll);
	return b->poll.reading;
}

static struct vp_counter_value find(const struct vp_reading *reading, struct vp_owner owner,
				    enum vp_counter counter)
{
	const struct vp_counter_value none = { owner, counter, UNKNOWN, "(unknown)" };
	for (guint i = 0; i < reading->values->len; i++)
		if (vp_counter_value_equal(
			    &g_array_index(reading->values, struct vp_counter_value, i), &none))
			return g_array_index(reading->values, struct vp_counter_value, i);
	return none;
}

static void interrupt_time_counts_only_where_the_kernel_takes_it_from_threads(void **state)
{
	VP_AUTO(clear_bench) struct bench b = bench_for(&vp_process_reader);
	put(&b, "proc/stat",
	    "cpu  9 9 9 100 20 7 5 3 0 0\ncpu0 1 1 1 1 1 2 1 1 0 0\ncpu12 1 1 1 1 1 5 4 1 0 "
	    "0\nintr 7\n");
	const struct vp_reading *r = run(&b);
	assert_int_equal(find(r, VP_OF_HOST, VP_COUNTER_HOST_CPUS).number, 2);
	assert_int_equal(find(r, VP_OF_HOST, VP_COUNTER_HOST_IDLE).number, 1230 * VP_MS);
	assert_int_equal(find(r, VP_OF_HOST_CPU(12), VP_COUNTER_HOST_IRQ).number, 90 * VP_MS);
	put(&b, "proc/stat", "cpu  9 9 9 100 20 0 5 3 0 0\ncpu0 1 1 1 1 1 0 5 1 0 0\nintr 7\n");
	assert_int_equal(find(run(&b), VP_OF_HOST_CPU(0), VP_COUNTER_HOST_IRQ).number, UNKNOWN);
}

static void what_a_balloon_takes_out_of_swap_is_not_swapped_in(void **state)
{
	VP_AUTO(clear_bench) struct bench b = bench_for(&vp_process_reader);
	assert_int_equal(find(run(&b), VP_OF_VM(PID), VP_COUNTER_SWAPPED_IN).number, UNKNOWN);
	static const struct {
		const char *status;
		uint64_t swapped_in_kib;
	} steps[] = { { "VmRSS:\t100 kB\nVmSwap:\t900 kB\n", 0 },
		      { "VmRSS:\t100 kB\nVmSwap:\t600 kB\n", 0 },
		      { "VmRSS:\t700 kB\nVmSwap:\t100 kB\n", 500 },
		      { "VmRSS:\t900 kB\nVmSwap:\t100 kB\n", 500 } };
	for (size_t i = 0; i < VP_COUNT(steps); i++) {
		put(&b, "proc/7/status", steps[i].status);
		assert_int_equal(find(run(&b), VP_OF_VM(PID), VP_COUNTER_SWAPPED_IN).number,
				 steps[i].swapped_in_kib << 10);
	}
}

static void the_quota_that_throttles_is_named(void **state)
{
	VP_AUTO(clear_bench) struct bench b = bench_for(&vp_process_reader);
	put(&b, "proc/7/task/8/cgroup", "0::/slice/vm\n");
	put(&b, "sys/fs/cgroup/slice/vm/cpu.max", "90000 100000\n");
	put(&b, "sys/fs/cgroup/slice/vm/cpu.stat", "throttled_usec 500\n");
	put(&b, "sys/fs/cgroup/slice/cpu.max", "20000 50000\n");
	put(&b, "sys/fs/cgroup/slice/cpu.stat", "throttled_usec 1\n");
	run(&b);
	put(&b, "sys/fs/cgroup/slice/cpu.stat", "throttled_usec 40\n");
	const struct vp_reading *r = run(&b);
	assert_string_equal(find(r, VP_OF_VM(PID), VP_COUNTER_QUOTA_CGROUP).text,
			    "/sys/fs/cgroup/slice");
	assert_int_equal(find(r, VP_OF_VM(PID), VP_COUNTER_QUOTA).number, 20 * VP_MS);
	assert_int_equal(find(r, VP_OF_VM(PID), VP_COUNTER_QUOTA_PERIOD).number, 50 * VP_MS);
	assert_int_equal(find(r, VP_OF_VM(PID), VP_COUNTER_THROTTLED).number, 540000);
}

static void io_threads_are_found_inside_and_outside_the_vmm(void **state)
{
	VP_AUTO(clear_bench) struct bench b = bench_for(&vp_threads_reader);
	static const char *const threads[][2] = { { "7/task/7", "qemu" },
						  { "7/task/9", "IO iothread1" },
						  { "7/task/10", "IO mon_iothread" },
						  { "7/task/11", "vhost-7" },
						  { "20", "vhost-7" },
						  { "21", "vhost-7" },
						  { "22", "vhost-77" },
						  { "7/task/12", "IO iothread-vir" },
						  { "7/task/13", "IO iothread-vir" } };
	for (size_t i = 0; i < VP_COUNT(threads); i++) {
		g_autofree char *comm = g_strdup_printf("proc/%s/comm", threads[i][0]),
				*schedstat = g_strdup_printf("proc/%s/schedstat", threads[i][0]);
		put(&b, comm, threads[i][1]);
		put(&b, schedstat, "300 40 5\n");
	}
	put(&b, "sys/module/vhost/refcnt", "1");
	put(&b, "proc/7/task/9/status", "Name:\tx\nCpus_allowed_list:\t2-3\nMems_allowed:\t1\n");
	/* Any program can take the name of a kernel's thread, as 21 has. */
	put_stat(&b, "proc/20", 9, 0x200000);
	put_stat(&b, "proc/22", 9, 0x200000);
	put(&b, "proc/7/task/9/cgroup", "0::/vm/iothread1\n");
	put(&b, "sys/fs/cgroup/vm/iothread1/cpu.max", "2000 100000\n");
	put(&b, "sys/fs/cgroup/vm/iothread1/cpu.stat", "throttled_usec 5\n");
	const struct vp_reading *r = run(&b);
	g_autoptr(GString) found = g_string_new(NULL);
	for (guint i = 0; i < r->values->len; i++) {
		const struct vp_counter_value *v =
			&g_array_index(r->values, struct vp_counter_value, i);
		if (v->counter == VP_COUNTER_THREAD_ROLE)
			g_string_append_c(found, v->text[0]);
	}
	assert_int_equal(found->len, 6);
	assert_int_equal(find(r, VP_OF_NAME(PID, "main"), VP_COUNTER_THREAD_RUN).number, 300);
	assert_int_equal(find(r, VP_OF_NAME(PID, "vhost:11"), VP_COUNTER_THREAD_WAIT).number, 40);
	assert_int_equal(find(r, VP_OF_NAME(PID, "vhost:20"), VP_COUNTER_THREAD_TID).number, 20);
	assert_string_equal(find(r, VP_OF_NAME(PID, "iothread1"), VP_COUNTER_THREAD_CPUS).text,
			    "2-3");
	assert_string_equal(
		find(r, VP_OF_NAME(PID, "iothread1"), VP_COUNTER_THREAD_QUOTA_CGROUP).text,
		"/sys/fs/cgroup/vm/iothread1");
	assert_int_equal(find(r, VP_OF_NAME(PID, "iothread1"), VP_COUNTER_THREAD_THROTTLED).number,
			 5000);
	assert_int_equal(find(r, VP_OF_NAME(PID, "main"), VP_COUNTER_THREAD_THROTTLED).number,
			 UNKNOWN);
}

static void the_hosts_programs_are_read_only_while_vcpus_wait(void **state)
{
	VP_AUTO(clear_bench) struct bench b = bench_for(&vp_competitors_reader);
	put(&b, "proc/7/task/8/schedstat", "1 0 1\n");
	put(&b, "proc/30/cgroup", "0::/system.slice/backup.service/worker\n");
	put_stat(&b, "proc/30", 14, 0);
	put_stat(&b, "proc/30/task/30", 41, 1);
	put_stat(&b, "proc/31", 14, 0);
	run(&b);
	assert_string_equal(find(run(&b), VP_OF_TID(0, 30), VP_COUNTER_PROCESS_UNIT).text,
			    "(unknown)");
	put(&b, "proc/7/task/8/schedstat", "1 500000000 1\n");
	run(&b);
	put(&b, "proc/7/task/8/schedstat", "1 1000000000 1\n");
	put_stat(&b, "proc/30", 14, 50);
	const struct vp_reading *r = run(&b);
	assert_string_equal(find(r, VP_OF_TID(0, 30), VP_COUNTER_PROCESS_UNIT).text,
			    "backup.service");
	assert_string_equal(find(r, VP_OF_TID(0, 30), VP_COUNTER_PROCESS_POLICY).text,
			    "SCHED_FIFO");
	assert_string_equal(find(r, VP_OF_TID(0, 31), VP_COUNTER_PROCESS_UNIT).text, "(unknown)");
}

static void a_row_finds_its_field_in_the_whole_vms_cgroup(void **state)
{
	VP_AUTO(clear_bench) struct bench b = bench_for(&vp_file_reader);
	put(&b, "proc/7/cgroup", "0::/machine.slice/web.scope/libvirt/emulator\n");
	put(&b, "sys/fs/cgroup/machine.slice/web.scope/cpu.pressure",
	    "full avg10=0.00 total=9\nsome avg10=1.50 total=12\n");
	g_autofree char *cgroup = vp_cgroup_of_vm(b.root, PID);
	b.vm.cgroup = cgroup;
	assert_int_equal(find(run(&b), VP_OF_VM(PID), VP_COUNTER_CPU_PRESSURE).number, 12000);
	uint64_t number;
	assert_false(vp_text_number("pgfault_x 3\n\nsome\nfull total=1\n", "pgfault", &number));
	assert_false(vp_text_number("some avg=1\nfull total=1\n", "some total", &number));
	assert_false(vp_text_number("max\n", NULL, &number));
}

static void a_row_finds_its_typed_parameter_under_the_devices_name(void **state)
{
	VP_AUTO(clear_bench) struct bench b = bench_for(&vp_libvirt_reader);
	struct vp_parameters *p = &b.vm.stats;
	int room = 0;
	virInitialize();
	virTypedParamsAddString(&p->items, &p->count, &room, "block.1.name", "vda");
	virTypedParamsAddULLong(&p->items, &p->count, &room, "block.1.rd.reqs", 5);
	virTypedParamsAddLLong(&p->items, &p->count, &room, "block.1.wr.reqs", -1);
	virTypedParamsAddULLong(&p->items, &p->count, &room, "block.10.fl.reqs", 6);
	const struct vp_reading *r = run(&b);
	assert_int_equal(find(r, VP_OF_NAME(PID, "vda"), VP_COUNTER_DISK_READS).number, 5);
	assert_int_equal(find(r, VP_OF_NAME(PID, "vda"), VP_COUNTER_DISK_WRITES).number, UNKNOWN);
	assert_int_equal(find(r, VP_OF_NAME(PID, "vda"), VP_COUNTER_DISK_FLUSHES).number, UNKNOWN);
	static const char xml[] = "<domain><uuid>0a-1b</uuid></domain>";
	b.vm.xml = xmlReadMemory(xml, sizeof(xml) - 1, NULL, NULL, 0);
	b.vm.domain = "7a";
	assert_string_equal(find(run(&b), VP_OF_VM(PID), VP_COUNTER_DOMAIN).text, "7a");
	b.vm.domain = "7";
	assert_string_equal(find(run(&b), VP_OF_VM(PID), VP_COUNTER_DOMAIN).text, "0a-1b");
	b.vm.no_libvirt = "it is away";
	assert_string_equal(find(run(&b), VP_OF_NAME(PID, "disk/libvirt"), VP_COUNTER_UNREAD).text,
			    "it is away");
}

static void set_xml(struct bench *b, const char *xml)
{
	xmlFreeDoc(b->vm.xml);
	b->vm.xml = xmlReadMemory(xml, (int)strlen(xml), NULL, NULL, 0);
	b->vm.xml_generation++;
}

static void settings_follow_the_xml(void **state)
{
	VP_AUTO(clear_bench) struct bench b = bench_for(&vp_xml_reader);
	set_xml(&b, "<domain><devices><memballoon><stats period='2'/></memballoon>"
		    "<disk><source file='a'/>"
		    "<driver cache='none'/><target dev='vda'/></disk></devices></domain>");
	run(&b);
	const struct vp_reading *r = run(&b);
	assert_int_equal(find(r, VP_OF_VM(PID), VP_COUNTER_BALLOON_PERIOD).number, 2 * VP_SECOND);
	assert_int_equal(find(r, VP_OF_VM(PID), VP_COUNTER_CPU_SHARES).number, UNKNOWN);
	assert_string_equal(find(r, VP_OF_NAME(PID, "vda"), VP_COUNTER_DISK_CACHE).text, "none");
	assert_string_equal(find(r, VP_OF_NAME(PID, "vda"), VP_COUNTER_DISK_IO_MODE).text, "");
	set_xml(&b, "<domain><devices><memballoon><stats period='-1'/></memballoon>"
		    "</devices></domain>");
	assert_int_equal(find(run(&b), VP_OF_VM(PID), VP_COUNTER_BALLOON_PERIOD).number, UNKNOWN);
}

static void kvms_counters_come_from_debugfs_or_the_reason_is_kept(void **state)
{
	VP_AUTO(clear_bench) struct bench b = bench_for(&vp_kvm_reader);
	put(&b, "proc/7/fd/0", "");
	const struct vp_reading *r = run(&b);
	assert_int_equal(find(r, VP_OF_VM(PID), VP_COUNTER_EXITS).number, UNKNOWN);
	assert_non_null(strstr(find(r, VP_OF_NAME(PID, "cpu/kvm"), VP_COUNTER_UNREAD).text,
			       "no statistics descriptors"));
	put(&b, "exits", "77\n");
	b.vm.kvm_directory = b.root;
	r = run(&b);
	assert_int_equal(find(r, VP_OF_VM(PID), VP_COUNTER_EXITS).number, 77);
	assert_int_equal(find(r, VP_OF_VM(PID), VP_COUNTER_HALT_EXITS).number, UNKNOWN);
}

/* This process plays the VMM of a real VM. */
static void without_debugfs_they_come_from_the_vmms_descriptors(void **state)
{
	VP_AUTO(vp_closep) int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
	VP_AUTO(vp_closep) int vm = kvm < 0 ? -1 : ioctl(kvm, KVM_CREATE_VM, 0);
	VP_AUTO(vp_closep) int vcpu = vm < 0 ? -1 : ioctl(vm, KVM_CREATE_VCPU, 0);
	int stats = vcpu < 0 ? -1 : ioctl(vcpu, KVM_GET_STATS_FD, 0);
	if (stats < 0)
		skip();
	VP_AUTO(clear_bench) struct bench b = bench_for(&vp_kvm_reader);
	b.vm.pid = (uint32_t)getpid();
	b.vm.proc = "/proc/self";
	assert_int_equal(find(run(&b), VP_OF_VM(b.vm.pid), VP_COUNTER_POLL_FAIL).number, 0);
#ifdef __x86_64__
	/* A CPU starts in the last page below 4 GiB, which is full of HLT here. */
	static _Alignas(4096) uint8_t rom[4096];
	const struct kvm_userspace_memory_region region = {
		.guest_phys_addr = (UINT64_C(1) << 32) - sizeof(rom),
		.memory_size = sizeof(rom),
		.userspace_addr = (uintptr_t)memset(rom, 0xf4, sizeof(rom)),
	};
	assert_int_equal(ioctl(vm, KVM_SET_USER_MEMORY_REGION, &region), 0);
	assert_int_equal(ioctl(vcpu, KVM_RUN, 0), 0);
	assert_int_equal(find(run(&b), VP_OF_VM(b.vm.pid), VP_COUNTER_HALT_EXITS).number, 1);
#endif
	/* Another file takes the descriptor's number. */
	assert_int_equal(dup2(kvm, stats), stats);
	assert_int_equal(find(run(&b), VP_OF_VM(b.vm.pid), VP_COUNTER_POLL_FAIL).number, UNKNOWN);
	close(stats);
}

/* Polls this process, whose thread plays the vCPU. Returns the steady reading. */
static struct vp_reading *poll_self(void)
{
	uint32_t pid = (uint32_t)getpid();
	struct vp_vm *vm = vp_vm_new("self", pid, VP_VM_BYSTANDER);
	g_array_append_val(vm->vcpu_tids, pid);
	VP_AUTO(vp_poller_freep) struct vp_poller *poller = vp_poller_new();
	vp_poller_add(poller, vm);
	vp_vm_free(vm);
	/* The scheduler adds to its counter when the thread leaves the CPU. */
	g_usleep(1);
	VP_AUTO(vp_reading_freep) struct vp_reading *fast = vp_poller_poll(poller, true);
	assert_in_range(find(fast, VP_OF_TID(pid, pid), VP_COUNTER_RUN).number, 1, UNKNOWN - 1);
	assert_true(vp_poller_due(poller) >= fast->time + 50 * VP_MS);
	vp_poller_remove(poller, pid);
	assert_false(vp_poller_has_vms(poller));
	assert_true(vp_poller_is_pending(poller));
	struct vp_reading *steady;
	while (!(steady = vp_poller_take(poller)))
		vp_poller_finish(poller);
	assert_int_equal(steady->pace, VP_PACE_STEADY);
	vp_poller_finish(poller);
	return steady;
}

static void a_poll_says_why_libvirt_gave_nothing(void **state)
{
	const struct vp_owner disks = VP_OF_NAME((uint32_t)getpid(), "disk/libvirt");
	VP_AUTO(vp_reading_freep) struct vp_reading *unmanaged = poll_self();
	assert_string_equal(find(unmanaged, disks, VP_COUNTER_UNREAD).text,
			    "libvirt does not manage it");
}

RUN_TESTS(cmocka_unit_test(interrupt_time_counts_only_where_the_kernel_takes_it_from_threads),
	  cmocka_unit_test(what_a_balloon_takes_out_of_swap_is_not_swapped_in),
	  cmocka_unit_test(the_quota_that_throttles_is_named),
	  cmocka_unit_test(io_threads_are_found_inside_and_outside_the_vmm),
	  cmocka_unit_test(the_hosts_programs_are_read_only_while_vcpus_wait),
	  cmocka_unit_test(a_row_finds_its_field_in_the_whole_vms_cgroup),
	  cmocka_unit_test(a_row_finds_its_typed_parameter_under_the_devices_name),
	  cmocka_unit_test(settings_follow_the_xml),
	  cmocka_unit_test(kvms_counters_come_from_debugfs_or_the_reason_is_kept),
	  cmocka_unit_test(without_debugfs_they_come_from_the_vmms_descriptors),
	  cmocka_unit_test(a_poll_says_why_libvirt_gave_nothing))
