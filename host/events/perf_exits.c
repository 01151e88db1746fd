#include "host/events/perf_exits.h"

#include "host/base/files.h"
#include "host/base/perf_tool.h"
#include "host/base/tid_filter.h"
#include "host/vm/process.h"
#include "host/vm/vm.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define INITIAL_PID_NAMESPACE 0xeffffffcU /* the kernel's PROC_PID_INIT_INO */

#define PERFS_RING (UINT64_C(512) << 10)
/* An exit takes about 300 bytes, so this holds a quarter of a second of 200,000 exits a second. */
#define STORM_RING (UINT64_C(16) << 20)
/* The reports sort two rounds of all rings in memory. */
#define MAX_RINGS (UINT64_C(512) << 20)
#define SHARE_OF_AVAILABLE_MEMORY 16

/* Tracepoints know threads by their tids in the initial namespace. */
static bool sees_the_kernels_tids(void)
{
	struct stat namespace;
	return stat("/proc/self/ns/pid", &namespace) < 0 ||
	       namespace.st_ino == INITIAL_PID_NAMESPACE;
}

static void add_threads(GArray *tids, uint32_t pid)
{
	g_autoptr(GArray) threads = vp_process_threads(pid);
	g_array_append_vals(tids, threads->data, threads->len);
}

char *vp_exits_filter(const GPtrArray *vms)
{
	g_autoptr(GArray) wanted = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	g_autoptr(GArray) unwanted = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	VP_EACH(const struct vp_vm, vm, vms) {
		/* A chosen VM whose process is unknown may be any of the others. */
		if (vm->role == VP_VM_CHOSEN && !vm->pid_is_local && !vm->refusal)
			return NULL;
		if (!vm->pid_is_local)
			continue;
		if (vm->role == VP_VM_CHOSEN)
			add_threads(wanted, vm->pid);
		else if (vm->vcpu_tids->len)
			g_array_append_vals(unwanted, vm->vcpu_tids->data, vm->vcpu_tids->len);
		else
			add_threads(unwanted, vm->pid);
	}
	if (!wanted->len || !sees_the_kernels_tids())
		return NULL;
	return vp_tid_filter_new(wanted, unwanted, (uint32_t)getpid());
}

static void add_tracepoint(const char *system, const char *name, const char *filter,
			   GPtrArray *argv)
{
	g_ptr_array_add(argv, g_strdup("-e"));
	g_ptr_array_add(argv, g_strdup_printf("%s:%s/call-graph=no/", system, name));
	if (!filter)
		return;
	g_ptr_array_add(argv, g_strdup("--filter"));
	g_ptr_array_add(argv, g_strdup(filter));
}

void vp_exits_add_events(const char *filter, GPtrArray *argv)
{
	add_tracepoint("kvm", "kvm_exit", filter, argv);
	add_tracepoint("kvm", "kvm_entry", filter, argv);
	/* Switches and wake-ups stay whole, since any thread can keep a vCPU waiting. */
	g_ptr_array_add(argv, g_strdup("--switch-events"));
	if (vp_has_tracepoint("sched", "sched_wakeup"))
		add_tracepoint("sched", "sched_wakeup", NULL, argv);
	/* These differ between architectures and kernels. Each only adds detail. */
	static const char *const details[] = { "kvm_userspace_exit", "kvm_mmio",
					       "kvm_fast_mmio",	     "kvm_msr",
					       "kvm_hypercall",	     "kvm_sys_access",
					       "kvm_wfx_arm64" };
	for (size_t i = 0; i < VP_COUNT(details); i++)
		if (vp_has_tracepoint("kvm", details[i]))
			add_tracepoint("kvm", details[i], filter, argv);
}

static uint64_t available_memory(void)
{
	static const char label[] = "MemAvailable:";
	g_autofree char *text = vp_read_text("/proc", "meminfo");
	const char *line = text ? strstr(text, label) : NULL;
	return line ? g_ascii_strtoull(line + strlen(label), NULL, 10) << 10 : 0;
}

/* Each user also has the allowance perf_event_mlock_kb, but one other perf uses all of that. */
static uint64_t lockable_memory(void)
{
	struct rlimit limit = { 0 };
	if (!geteuid() && prctl(PR_CAPBSET_READ, CAP_IPC_LOCK) == 1)
		return UINT64_MAX;
	getrlimit(RLIMIT_MEMLOCK, &limit);
	return limit.rlim_cur;
}

uint64_t vp_ring_budget(void)
{
	uint64_t spare = available_memory() / SHARE_OF_AVAILABLE_MEMORY;
	uint64_t lockable = lockable_memory();
	return MIN(spare, lockable);
}

uint64_t vp_ring_size(uint64_t budget, unsigned rings)
{
	/* A ring is a power of two, and has one more page in front. */
	uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
	for (uint64_t size = STORM_RING; size > PERFS_RING; size /= 2)
		if (size * rings <= MAX_RINGS && (size + page) * rings <= budget)
			return size;
	return 0;
}
