/* The readers of memory, set-up, topology, interrupts and split locks, on made-up files. */
#include "host/base/files.h"
#include "host/counters/reader.h"
#include "host/vm/cpu_model.h"
#include "tests/unit/unit.h"

#include <linux/kvm.h>

#define MIB (1 << 20)
#define VM VP_OF_VM(getpid())
#define VCPU VP_OF_TID(getpid(), 101)

static struct {
	char *root, *proc, *cgroup;
	struct vp_poll poll;
	struct vp_polled_vm vm;
	void *vm_state;
} host;

static int make_host(void **state)
{
	memset(&host, 0, sizeof(host));
	host.root = g_dir_make_tmp(NULL, NULL);
	host.proc = g_build_filename(host.root, "proc/9", NULL);
	host.cgroup = g_build_filename(host.root, "cg/machine.slice/web.scope", NULL);
	GArray *tids = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	host.vm = (struct vp_polled_vm){ .pid = (uint32_t)getpid(),
					 .proc = host.proc,
					 .cgroup = host.cgroup,
					 .vcpu_tids =
						 g_array_append_vals(tids, &(uint32_t){ 101 }, 1) };
	return 0;
}

static int remove_host(void **state)
{
	if (host.poll.state)
		host.poll.reader->free_state(host.poll.state);
	if (host.vm_state)
		host.poll.reader->free_vm_state(host.vm_state);
	vp_reading_free(host.poll.reading);
	vp_remove_tree(host.root);
	g_array_unref((GArray *)host.vm.vcpu_tids);
	g_free(host.cgroup);
	g_free(host.proc);
	g_free(host.root);
	return 0;
}

static void put(const char *name, const char *text)
{
	g_autofree char *path = g_build_filename(host.root, name, NULL);
	struct vp_error err;
	assert_int_equal(vp_save_file(path, text, strlen(text), &err), 0);
}

/* Each run is a second after the one before. */
static void run(const struct vp_counter_reader *reader)
{
	uint64_t time = VP_SECOND + (host.poll.reading ? host.poll.reading->time : 0);
	vp_reading_free(host.poll.reading);
	host.poll = (struct vp_poll){ .reader = reader,
				      .reading = vp_reading_new(reader->pace, time),
				      .root = host.root,
				      .state = host.poll.state };
	if (reader->begin)
		reader->begin(&host.poll);
	if (reader->read_vm)
		reader->read_vm(&host.poll, &host.vm, &host.vm_state);
}

static const struct vp_counter_value *got(struct vp_owner owner, enum vp_counter counter)
{
	const GArray *values = host.poll.reading->values;
	for (guint i = 0; i < values->len; i++)
		if (vp_counter_value_equal(&g_array_index(values, struct vp_counter_value, i),
					   &(struct vp_counter_value){ owner, counter, 0, NULL }))
			return &g_array_index(values, struct vp_counter_value, i);
	return NULL;
}

static void hidden_features_follow_the_model_and_its_options(void **state)
{
	static const char *const rows[][2] = {
		{ NULL, "sse4_2 aes avx avx2" },
		{ "host,migratable=on", "" },
		{ "host,aes=off", "aes" },
		{ "host,-avx,avx=on", "avx avx2" },
		{ "qemu64,+aes,enforce,+sse4.2", "avx avx2" },
		{ "SandyBridge-IBRS", "avx2" },
		{ "GraniteRapids", "" },
		{ "", "" },
	};
	for (size_t i = 0; i < VP_COUNT(rows); i++) {
		g_autofree char *hidden = vp_cpu_model_hides(rows[i][0], "fpu sse4_2 aes avx avx2");
		assert_string_equal(hidden, rows[i][1]);
	}
}

static void a_qemu_without_kvm_descriptors_emulates(void **state)
{
	put("proc/cpuinfo", "processor\t: 0\nflags\t\t: fpu aes\n");
	put("proc/9/task/101/status", "Name:\tCPU 0\nCpus_allowed_list:\t2-3\n");
	host.vm.command_line = (char *[]){ "/usr/bin/qemu-system-x86_64", "-cpu",
					   "kvm64,kvmclock=off,hv_time", NULL };
	run(&vp_setup_reader);
	assert_string_equal(got(VM, VP_COUNTER_EMULATES)->text, "x86_64");
	assert_string_equal(got(VM, VP_COUNTER_CPU_HIDES)->text, "aes");
	assert_string_equal(got(VM, VP_COUNTER_CLOCKS)->text, "hv-time");
	assert_string_equal(got(VCPU, VP_COUNTER_VCPU_CPUS)->text, "2-3");
	assert_int_equal(got(VP_OF_HOST, VP_COUNTER_HOST_HAS_KVM)->number, 0);
	host.vm.kvm_directory = host.root;
	run(&vp_setup_reader);
	assert_string_equal(got(VM, VP_COUNTER_EMULATES)->text, "");
}

static void nodes_count_only_in_a_cgroup_of_its_own(void **state)
{
	put("sys/kernel/mm/transparent_hugepage/enabled", "always madvise [never]\n");
	put("cg/machine.slice/memory.high", "5000\n");
	put("cg/machine.slice/memory.current", "4990\n");
	put("cg/machine.slice/web.scope/memory.current", "400\n");
	put("proc/9/task/101/sched", "prio  :  120\ntotal_numa_faults    :    77\n");
	put("cg/machine.slice/web.scope/memory.max", "900\n");
	put("cg/machine.slice/web.scope/memory.high", "max\n");
	put("cg/machine.slice/web.scope/memory.numa_stat",
	    "anon N0=1048576 N1=0\nfile N0=7 N1=7\nshmem N0=0 N1=1048576\n");
	put("cg/machine.slice/web.scope/hugetlb.2MB.numa_stat",
	    "total=9 N0=0 N1=9\nhierarchical_total=2097152 N0=0 N1=2097152\n");
	put("proc/9/status", "VmRSS:\t    2048 kB\nHugetlbPages:\t    2048 kB\n");
	run(&vp_memory_reader);
	assert_string_equal(got(VP_OF_HOST, VP_COUNTER_HOST_THP)->text, "never");
	assert_int_equal(got(VM, VP_COUNTER_MEMORY_MAX)->number, 5000);
	assert_int_equal(got(VM, VP_COUNTER_NUMA_FAULTS)->number, 77);
	assert_true(g_str_has_suffix(got(VM, VP_COUNTER_MEMORY_LIMIT_FILE)->text,
				     "/machine.slice/memory.high"));
	assert_int_equal(got(VP_OF_NAME(host.vm.pid, "0"), VP_COUNTER_NODE_BYTES)->number, MIB);
	assert_int_equal(got(VP_OF_NAME(host.vm.pid, "1"), VP_COUNTER_NODE_BYTES)->number, 3 * MIB);
	put("proc/9/status", "VmRSS:\t    100 kB\n");
	run(&vp_memory_reader);
	assert_null(got(VP_OF_NAME(host.vm.pid, "0"), VP_COUNTER_NODE_BYTES));
}

static void a_cpu_has_its_core_and_its_node(void **state)
{
	put("sys/devices/system/node/online", "0-1\n");
	put("sys/devices/system/cpu/cpu13/topology/thread_siblings_list", "5,13\n");
	put("sys/devices/system/cpu/cpu13/node1/cpulist", "");
	put("sys/devices/system/cpu/cpu2/topology/thread_siblings_list", "2\n");
	run(&vp_topology_reader);
	assert_int_equal(got(VP_OF_HOST_CPU(13), VP_COUNTER_CPU_CORE)->number, 5);
	assert_int_equal(got(VP_OF_HOST_CPU(13), VP_COUNTER_CPU_NODE)->number, 1);
	assert_null(got(VP_OF_HOST_CPU(2), VP_COUNTER_CPU_CORE));
}

static void only_busy_interrupts_are_listed(void **state)
{
	put("proc/irq/2/effective_affinity_list", "3\n");
	put("sys/kernel/irq/2/actions", "eth0-rx\n");
	put("proc/net/softnet_stat", "00000010 00000000\n000000ff 00000001\n");
	put("proc/stat",
	    "cpu  1 1 1 1 1 1 1 1\ncpu3 0 0 0 0 0 2 3 4 0 0\nintr 9 90000 0 7\nctxt 5\n");
	run(&vp_interrupts_reader);
	assert_int_equal(got(VP_OF_HOST_CPU(3), VP_COUNTER_CPU_INTERRUPTS)->number,
			 vp_ns_of_ticks(5));
	assert_int_equal(got(VP_OF_HOST_CPU(3), VP_COUNTER_CPU_STEAL)->number, vp_ns_of_ticks(4));
	assert_int_equal(got(VP_OF_HOST, VP_COUNTER_HOST_PACKETS)->number, 0x10f);
	put("proc/stat", "cpu  1 1 1 1 1 1 1 1\nintr 9 90010 0 5007\n");
	run(&vp_interrupts_reader);
	assert_null(got(VP_OF_NAME(0, "0"), VP_COUNTER_IRQ_COUNT));
	assert_int_equal(got(VP_OF_NAME(0, "2"), VP_COUNTER_IRQ_COUNT)->number, 5007);
	assert_int_equal(got(VP_OF_NAME(0, "2"), VP_COUNTER_IRQ_CPU)->number, 3);
	assert_string_equal(got(VP_OF_NAME(0, "2"), VP_COUNTER_IRQ_NAME)->text, "eth0-rx");
}

static void a_vcpu_is_split_locked_only_in_that_function(void **state)
{
	put("proc/cpuinfo", "flags\t: fpu split_lock_detect\n");
	put("proc/9/task/101/wchan", "msleep_interruptible");
	put("proc/9/task/101/stack",
	    "[<0>] msleep_interruptible+0x2d/0x50\n[<0>] split_lock_warn+0x9e/0xf0\n");
	run(&vp_split_lock_reader);
	assert_int_equal(got(VM, VP_COUNTER_SPLIT_LOCKED)->number, 1);
	put("proc/9/task/101/wchan", "kvm_vcpu_block");
	run(&vp_split_lock_reader);
	assert_int_equal(got(VM, VP_COUNTER_SPLIT_LOCKED)->number, 0);
}

static void the_last_exit_comes_from_the_vmms_mapping(void **state)
{
	static struct kvm_run shared = { .exit_reason = KVM_EXIT_IO, .io.port = 0x608 };
	g_autofree char *maps = g_strdup_printf("1000-2000 r-xp 0 0:1 2 /usr/bin/qemu\n%lx-ffff "
						"rw-s 0 0:10 39 anon_inode:kvm-vcpu:4\n",
						(unsigned long)&shared);
	put("proc/9/maps", maps);
	run(&vp_last_exit_reader);
	assert_int_equal(got(VCPU, VP_COUNTER_LAST_PORT)->number, 0x608);
	shared.exit_reason = KVM_EXIT_MMIO;
	shared.mmio.phys_addr = 0xfed000f0;
	run(&vp_last_exit_reader);
	assert_null(got(VCPU, VP_COUNTER_LAST_PORT));
	assert_int_equal(got(VCPU, VP_COUNTER_LAST_MMIO)->number, 0xfed000f0);
}

RUN_TESTS(cmocka_unit_test(hidden_features_follow_the_model_and_its_options),
	  cmocka_unit_test_setup_teardown(a_qemu_without_kvm_descriptors_emulates, make_host,
					  remove_host),
	  cmocka_unit_test_setup_teardown(nodes_count_only_in_a_cgroup_of_its_own, make_host,
					  remove_host),
	  cmocka_unit_test_setup_teardown(a_cpu_has_its_core_and_its_node, make_host, remove_host),
	  cmocka_unit_test_setup_teardown(only_busy_interrupts_are_listed, make_host, remove_host),
	  cmocka_unit_test_setup_teardown(a_vcpu_is_split_locked_only_in_that_function, make_host,
					  remove_host),
	  cmocka_unit_test_setup_teardown(the_last_exit_comes_from_the_vmms_mapping, make_host,
					  remove_host))
