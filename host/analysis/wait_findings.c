/* The findings on vCPUs that wait for a CPU. Each needs a vCPU that is held up, and a cause that
 * explains most of that. */
#include "host/analysis/culprits.h"
#include "host/analysis/subject.h"

#define WAITS "waits for a CPU for %.0f%% of the time that its vCPUs want to run"

/* A wait that no samples explain is still a finding if it is this much of a vCPU's time. A trace
 * shows whom a vCPU waited behind, so what it leaves unexplained is the time to wake a CPU. */
#define BEYOND_DOUBT 0.4

static double longest_part(const struct vp_vm_times *vm, double lost_ns)
{
	double longest = 0;
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus)
		longest = MAX(longest, (double)vcpu->ns[VP_VCPU_WAITING]);
	return lost_ns * longest / (double)vm->ns[VP_VCPU_WAITING];
}

/* Many vCPUs that are each held up a little do not add up to a slow guest. A vCPU that is preempted
 * in its idle loop loses nothing. */
static bool is_held_up(const struct vp_subject *s, uint64_t lost_ns)
{
	const struct vp_vm_times *vm = s->vm;
	double idle = (double)vm->idle_in_guest_ns.value;
	double lost = (double)lost_ns * (idle > 0 ? s->running / (s->running + idle) : 1);
	return lost_ns && vp_stands_out(s, lost, s->demand) &&
	       vp_stands_out(s, longest_part(vm, lost), 0);
}

static void check_quota(const struct vp_subject *s)
{
	static const char remedy[] =
		"raise the quota with 'virsh schedinfo' or in its cgroup's cpu.max";
	double lost = (double)s->vm->quota_ns;
	if (!is_held_up(s, s->vm->quota_ns))
		return;
	if (s->vm->throttled_ns.is_known)
		vp_subject_add(s, "throttling", lost,
			       "is throttled by a CPU quota for %.0f%% of the time that its vCPUs "
			       "want to run; %s",
			       vp_percent_of(lost, s->demand), remedy);
	else
		vp_subject_add(s, "throttling", lost,
			       "waits on idle CPUs for %.0f%% of the time that its vCPUs want to "
			       "run, as it does when a CPU quota throttles it; %s",
			       vp_percent_of(lost, s->demand), remedy);
}

/* The caller frees the result. */
static char *remedy_against(const struct vp_party *party)
{
	switch (party->kind) {
	case VP_PARTY_VCPUS:
		return g_strdup("pin the two VMs to different CPUs with 'virsh vcpupin', or move "
				"one to another host");
	case VP_PARTY_VMM:
		return g_strdup("move that VM's I/O and emulator threads to other CPUs with 'virsh "
				"iothreadpin' and 'virsh emulatorpin'");
	case VP_PARTY_PROGRAM:
		return g_strdup_printf("move that program to other CPUs with 'taskset -acp CPUS "
				       "%u', or lower the CPUWeight of its unit",
				       party->pid);
	default:
		return g_strdup(party->remedy ? party->remedy
					      : "that is a thread of the host's kernel, and 'perf "
						"report' shows what it works on");
	}
}

static void add_neighbour(const struct vp_subject *s, struct vp_blame blame)
{
	const struct vp_party *party = blame.most->party;
	double lost = (double)blame.lost_ns,
	       share = vp_percent_of((double)blame.most->own_ns, lost);
	g_autofree char *remedy = remedy_against(party);
	if (blame.cause == VP_WAIT_NEIGHBOURS)
		vp_subject_add(s, "neighbour", lost,
			       WAITS
			       ", behind several others, of which the largest is %s with %.0f%%; "
			       "its CPUs have more work than they can do, so move load off them",
			       vp_percent_of(lost, s->demand), party->name, share);
	else
		vp_subject_add(s, "neighbour", lost,
			       WAITS ", and %s%.0f%% of that is behind %s; %s",
			       vp_percent_of(lost, s->demand), s->vm->behind ? "" : "about ", share,
			       party->name, remedy)
			->neighbour = party;
}

static void check_others(const struct vp_subject *s)
{
	const struct vp_blame blame = vp_blame_others(s->vm);
	double lost = (double)blame.lost_ns, share = vp_percent_of(lost, s->demand);
	if (!is_held_up(s, blame.lost_ns))
		return;
	if (blame.cause == VP_WAIT_ITSELF && blame.most->party->kind == VP_PARTY_VCPUS)
		vp_subject_add(s, "crowded", lost,
			       WAITS ", mostly behind its own threads, the other vCPUs; give it "
				     "more host CPUs with 'virsh vcpupin', or fewer vCPUs",
			       share);
	else if (blame.cause == VP_WAIT_ITSELF)
		vp_subject_add(s, "crowded", lost,
			       WAITS
			       ", mostly behind its own threads for I/O and emulation; move those "
			       "to other CPUs with 'virsh iothreadpin' and 'virsh emulatorpin'",
			       share);
	else if (blame.cause == VP_WAIT_UNSEEN ||
		 (blame.cause == VP_WAIT_UNEXPLAINED && !s->vm->behind &&
		  longest_part(s->vm, lost) >= BEYOND_DOUBT * s->window))
		vp_subject_add(s, "neighbour", lost,
			       WAITS "; record the whole host with --exits to see behind whom",
			       share);
	else if (blame.most)
		add_neighbour(s, blame);
}

void vp_examine_waits(const struct vp_subject *s)
{
	check_quota(s);
	check_others(s);
}
