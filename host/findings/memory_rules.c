/* The rules on a VM's RAM: faults by their cause, page sizes, the host's swap and the balloon. */
#include "host/analysis/exit_cause.h"
#include "host/base/words.h"
#include "host/findings/code_match.h"
#include "host/findings/table.h"

#define PAGE_BYTES 4096
#define MIB (1 << 20)
#define THP "/sys/kernel/mm/transparent_hugepage/"
#define MAJOR_FAULTS_A_SECOND 50
#define SWAPPED_IN_A_SECOND (256 << 10)
/* Fewer faults than this cannot take a tenth of a CPU, unless each is for a huge page. */
#define FAULTS_A_SECOND 500
/* A fault costs at least this many ordinary exits. */
#define EXITS_A_FAULT 2
/* These serve where nothing measures a fault. The second is a read from a fast SSD. */
#define NS_A_FAULT 5000
#define NS_A_MAJOR_FAULT 200000
/* A cgroup reclaims once it has this part of its limit. */
#define AT_THE_LIMIT 0.9
/* A nested walk to a 4 KiB page has up to five more reads than one to a huge page, mostly from the
 * cache. */
#define NS_A_TLB_MISS 20

/* arm64's KVM counts no faults, and only root sees the count on x86. The kernel then charges those
 * that make a page resident to the VMM. */
static double faults_of(const struct vp_figures *f)
{
	const struct vp_exit_figures *traced = vp_traced_exits(f, VP_CATEGORY_RAM);
	double counted = fmax(vp_instance_value(f->vm, VP_COUNTER_FAULTS),
			      vp_instance_value(f->vm, VP_COUNTER_WRITE_FAULTS));
	return traced		 ? traced->count
	       : !isnan(counted) ? counted
				 : fmax(vp_instance_value(f->vm, VP_COUNTER_MINOR_FAULTS), 0);
}

/* Returns how much each fault has added to the VMM's resident memory, or NAN. */
static double bytes_a_fault(const struct vp_figures *f)
{
	return f->became_resident_bytes / faults_of(f);
}

/* Without a trace, the faults get their part of all the time that the host took. */
static double time_of_faults(const struct vp_figures *f)
{
	const struct vp_exit_figures *traced = vp_traced_exits(f, VP_CATEGORY_RAM);
	double weight = EXITS_A_FAULT * faults_of(f), others = MAX(f->exits - faults_of(f), 0);
	if (traced)
		return traced->lost;
	if (vp_each_second(f, faults_of(f)) < FAULTS_A_SECOND)
		return 0;
	return f->exits > 0 ? f->on_host * weight / (weight + others)
			    : MIN(f->on_host, faults_of(f) * NS_A_FAULT);
}

static double time_of_tlb_misses(const struct vp_figures *f)
{
	return MIN(fmax(vp_instance_value(f->vm, VP_COUNTER_TLB_MISSES), 0) * NS_A_TLB_MISS,
		   f->running);
}

/* Returns the part of the mapped RAM that is on 4 KiB pages, or NAN. */
static double small_part(const struct vp_instance *vm)
{
	double small = vp_instance_last(vm, VP_COUNTER_PAGES_4K);
	return small / (small + vp_instance_last(vm, VP_COUNTER_PAGES_2M) +
			vp_instance_last(vm, VP_COUNTER_PAGES_1G));
}

static bool swaps_in(const struct vp_figures *f)
{
	return vp_each_second(f, f->major_faults) >= MAJOR_FAULTS_A_SECOND ||
	       vp_each_second(f, f->swapped_in_bytes) >= SWAPPED_IN_A_SECOND;
}

static struct vp_vm_finding *found_faults(const struct vp_figures *f, struct vp_judging *j,
					  double lost)
{
	return vp_found(j, lost,
			"spends about %.0f%% of its running time in %.0f page faults a second",
			vp_percent_of(lost, f->running), vp_each_second(f, faults_of(f)));
}

static void remedy_swapping(const struct vp_figures *f, struct vp_vm_finding *finding)
{
	const char *file = vp_setting(f->vm, VP_COUNTER_MEMORY_LIMIT_FILE);
	double limit = vp_instance_last(f->vm, VP_COUNTER_MEMORY_MAX);
	if (!vp_instance_text(f->vm, VP_COUNTER_MEMORY_LIMIT_FILE)) {
		vp_say(&finding->advice,
		       "give the host or the VM's cgroup more memory, or lock the VM's");
		return;
	}
	if (!(vp_instance_peak(f->vm, VP_COUNTER_MEMORY_USED) >= AT_THE_LIMIT * limit)) {
		vp_say(&finding->cause, "the host is short of memory");
		vp_say(&finding->advice, "free some, or move a VM to another host");
		return;
	}
	vp_say(&finding->cause, "%s limits it to %s", file, vp_amount(VP_AS_BYTES, limit).text);
	vp_say(&finding->advice, "raise that limit");
	if (!g_str_has_suffix(file, "/libvirt/memory.max") ||
	    !vp_remedy_virsh(finding, f->vm, "memtune", "--hard-limit -1 --live"))
		vp_remedy(finding, "echo max > %s", vp_shell_word(finding, file));
}

/* KVM reads a page in a worker thread while the guest runs something else or halts, so the cgroup's
 * pressure tells the loss better than the vCPUs' own time. */
void vp_judge_swapping(const struct vp_figures *f, struct vp_judging *j)
{
	double stalled = vp_instance_value(f->vm, VP_COUNTER_MEMORY_PRESSURE);
	if (isnan(stalled))
		stalled = MAX(f->major_faults, f->swapped_in_bytes / PAGE_BYTES) * NS_A_MAJOR_FAULT;
	if (!swaps_in(f) ||
	    !(vp_stands_out(f, stalled, 0) || vp_stands_out(f, time_of_faults(f), f->running)))
		return;
	remedy_swapping(f,
			vp_found(j, MAX(MIN(stalled, f->window), f->on_host),
				 "faults on memory that the host has reclaimed: %.0f major faults "
				 "and %.1f MiB from swap a second",
				 vp_each_second(f, f->major_faults),
				 vp_each_second(f, f->swapped_in_bytes) / MIB));
}

void vp_judge_dirty_logging(const struct vp_figures *f, struct vp_judging *j)
{
	const char *job = vp_setting(f->vm, VP_COUNTER_JOB);
	bool has_job = vp_words_match("migration* snapshot dump save", job);
	double throttle = fmax(vp_instance_value(f->vm, VP_COUNTER_MIGRATION_THROTTLE), 0) / 100,
	       stopped = MIN(f->running * throttle / MAX(1 - throttle, 0.01),
			     f->window * vp_instance_value(f->vm, VP_COUNTER_VCPUS)),
	       lost = time_of_faults(f) + time_of_tlb_misses(f) + stopped;
	if (!(has_job || f->migrates) || !vp_stands_out(f, lost, f->running + stopped))
		return;
	struct vp_vm_finding *finding = vp_found(
		j, lost,
		"loses about %.0f%% of its time while its writes are logged, with %.0f page "
		"faults a second",
		vp_percent_of(lost, f->running + stopped), vp_each_second(f, faults_of(f)));
	if (throttle > 0)
		vp_say(&finding->cause,
		       "a migration stops its vCPUs for %.0f%% of the time in order to converge",
		       100 * throttle);
	else
		vp_say(&finding->cause, "a live %s copies its RAM", has_job ? job : "migration");
	vp_say(&finding->advice, "let that finish, give it more bandwidth, or end it%s",
	       has_job ? "" : " where it was started");
	if (has_job)
		vp_remedy_virsh(finding, f->vm, "domjobabort", "%s", "");
}

static void remedy_small_pages(const struct vp_figures *f, struct vp_vm_finding *finding,
			       bool is_fresh)
{
	bool is_shared = vp_instance_last(f->vm, VP_COUNTER_SHARED_BYTES) >
			 vp_instance_last(f->vm, VP_COUNTER_RESIDENT) / 2;
	const char *mode = vp_setting(f->host,
				      is_shared ? VP_COUNTER_HOST_SHMEM_THP : VP_COUNTER_HOST_THP),
		   *what = is_fresh ? "it touches that RAM for the first time"
				    : "its RAM is on small pages";
	if (!vp_words_have("never deny", mode)) {
		vp_say(&finding->cause, "%s, and the host has no huge pages for it", what);
		vp_say(&finding->advice,
		       "have the host compact its memory, or back the VM with reserved huge pages");
		vp_remedy(finding, "echo 1 > /proc/sys/vm/compact_memory");
		return;
	}
	vp_say(&finding->cause, "%s, and the host's transparent huge pages are off%s", what,
	       is_shared ? " for shared memory" : "");
	vp_say(&finding->advice, "turn them on, or back the VM with reserved huge pages");
	vp_remedy(finding, is_shared ? "echo advise > " THP "shmem_enabled"
				     : "echo madvise > " THP "enabled");
}

void vp_judge_small_pages(const struct vp_figures *f, struct vp_judging *j)
{
	double faulting = time_of_faults(f), missing = time_of_tlb_misses(f),
	       small = small_part(f->vm);
	bool is_fresh = bytes_a_fault(f) >= PAGE_BYTES / 2.0 && bytes_a_fault(f) < 16 * PAGE_BYTES;
	if (is_fresh && vp_stands_out(f, faulting, f->running))
		remedy_small_pages(f, found_faults(f, j, faulting), true);
	else if (small > 0.5 && vp_stands_out(f, small * missing, f->running))
		remedy_small_pages(f,
				   vp_found(j, small * missing,
					    "spends about %.0f%% of its running time on %.0f "
					    "million TLB misses a "
					    "second, with %.0f%% of its RAM on 4 KiB pages",
					    vp_percent_of(small * missing, f->running),
					    vp_instance_rate(f->vm, VP_COUNTER_TLB_MISSES) / 1e6,
					    100 * small),
				   false);
	else if (small > 0.5 && isnan(vp_instance_value(f->vm, VP_COUNTER_TLB_MISSES)) &&
		 vp_stands_out(f, f->running, 0))
		vp_unexamined(j,
			      "%.0f%% of its RAM is on 4 KiB pages, and only a PMU can tell what "
			      "that costs",
			      100 * small);
}

/* A VM that faults on RAM which stays resident has had it unmapped. */
void vp_judge_unmapping(const struct vp_figures *f, struct vp_judging *j)
{
	double lost = time_of_faults(f);
	/* The host's counters say that each is at work, and the VM's own that it is affected. */
	bool balances =
		     vp_instance_value(f->host, VP_COUNTER_NUMA_HINT_FAULTS) >= faults_of(f) / 4 &&
		     vp_instance_peak(f->vm, VP_COUNTER_NUMA_FAULTS) != 0,
	     merges = vp_instance_last(f->host, VP_COUNTER_KSM_RUNS) == 1 &&
		      vp_instance_peak(f->vm, VP_COUNTER_KSM_MERGED) != 0 &&
		      vp_instance_value(f->vm, VP_COUNTER_TLB_FLUSHES) > 0;
	if (!(balances || merges) || bytes_a_fault(f) >= PAGE_BYTES / 2.0 ||
	    !vp_stands_out(f, lost, f->running))
		return;
	struct vp_vm_finding *finding = found_faults(f, j, lost);
	vp_say(&finding->cause,
	       "%s keeps unmapping its RAM, with %.0f flushes of its TLBs a second",
	       balances ? "NUMA balancing" : "KSM",
	       fmax(vp_instance_rate(f->vm, VP_COUNTER_TLB_FLUSHES), 0));
	vp_say(&finding->advice,
	       balances ? "turn that off, or bind the VM's RAM to a node with <numatune>"
			: "stop KSM, or give the VM <nosharepages/>");
	vp_remedy(finding,
		  balances ? "sysctl kernel.numa_balancing=0" : "echo 0 > /sys/kernel/mm/ksm/run");
}

/* Without the counters of `record`, a trace shows the faults and not their cause. */
void vp_judge_other_faults(const struct vp_figures *f, struct vp_judging *j)
{
	double lost = time_of_faults(f);
	/* A guest that first touches huge pages has no faster way to get them. */
	if (!vp_stands_out(f, lost, f->running) || bytes_a_fault(f) >= PAGE_BYTES / 2.0)
		return;
	struct vp_vm_finding *finding = found_faults(f, j, lost);
	if (isnan(f->became_resident_bytes)) {
		vp_say(&finding->advice, "'virt-perf record' tells whether the host has reclaimed "
					 "that RAM, or only unmapped it");
		return;
	}
	vp_say(&finding->cause, "that RAM stays resident, so the host keeps unmapping it");
	vp_say(&finding->advice, "look for compaction or khugepaged on the host, or back the VM "
				 "with reserved huge pages");
}

/* A guest that only streams through its page cache reclaims too, but it neither swaps nor takes
 * pages from its programs. */
static const struct vp_code_patterns thrashing = {
	.kernel = "do_swap_page swap_* __swap_* swapin_* *_swap_cache* *swap_entry* scan_swap_map* "
		  "filemap_fault "
		  "try_to_unmap* folio_referenced* page_referenced* page_vma_mapped_walk "
		  "rmap_walk* lru_gen_look_around",
};
static const struct vp_code_patterns reclaiming = {
	.kernel = "shrink_* *shrink_slab isolate_* evict_folios sort_folio scan_folios "
		  "*remove_mapping "
		  "workingset_* balance_pgdat move_*_to_lru *balloon*",
};

/* Returns the time in which its disks served faults, and not the guest's ordinary requests. */
static double time_of_paging(const struct vp_figures *f, bool has_statistics)
{
	double on_disk = MIN(fmax(vp_instance_value(f->vm, VP_COUNTER_DISK_NS), 0), f->window),
	       by_faults = vp_instance_value(f->vm, VP_COUNTER_BALLOON_MAJOR_FAULTS) /
			   vp_instance_value(f->vm, VP_COUNTER_DISK_READS),
	       by_bytes = 2 * vp_instance_value(f->vm, VP_COUNTER_BALLOON_SWAP_IN) /
			  vp_instance_value(f->vm, VP_COUNTER_DISK_BYTES);
	return has_statistics ? on_disk * fmin(fmax(fmax(by_faults, by_bytes), 0), 1) : on_disk;
}

void vp_judge_balloon(const struct vp_figures *f, struct vp_judging *j)
{
	double left = vp_instance_last(f->vm, VP_COUNTER_BALLOON_CURRENT),
	       whole = vp_instance_last(f->vm, VP_COUNTER_BALLOON_MAXIMUM);
	if (!(left < 0.9 * whole))
		return;
	struct vp_hot_match thrash = vp_hot_match(f, &thrashing),
			    reclaim = vp_hot_match(f, &reclaiming);
	double swapped = vp_instance_rate(f->vm, VP_COUNTER_BALLOON_SWAP_IN),
	       faults = vp_instance_rate(f->vm, VP_COUNTER_BALLOON_MAJOR_FAULTS);
	bool reports = swapped >= SWAPPED_IN_A_SECOND || faults >= MAJOR_FAULTS_A_SECOND / 5.0,
	     has_statistics = vp_instance_last(f->vm, VP_COUNTER_BALLOON_PERIOD) > 0;
	double lost = time_of_paging(f, has_statistics) + thrash.ns + reclaim.ns;
	if (!vp_stands_out(f, lost, f->running))
		return;
	if (!reports && thrash.share < 0.02) {
		if (!has_statistics && !f->hot_code)
			vp_unexamined(j, "its balloon is inflated, and only 'virsh dommemstat "
					 "--period' would "
					 "tell whether the guest is short of memory");
		return;
	}
	struct vp_vm_finding *finding =
		reports ? vp_found(j, lost,
				   "is short of memory: the guest takes %.0f major faults and %.1f "
				   "MiB from its swap a second",
				   fmax(faults, 0), fmax(swapped, 0) / MIB)
			: vp_found(j, lost,
				   "is short of memory: the guest spends %.0f%% of its time on "
				   "reclaim and swap, as in %s",
				   100 * (thrash.share + reclaim.share), thrash.hottest);
	vp_say(&finding->cause, "its balloon leaves it %s of %s", vp_amount(VP_AS_BYTES, left).text,
	       vp_amount(VP_AS_BYTES, whole).text);
	vp_say(&finding->advice, "give that memory back");
	vp_remedy_virsh(finding, f->vm, "setmem", "%.0fKiB --live", whole / 1024);
}
