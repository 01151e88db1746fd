/* The rules on vCPUs that wait for a CPU. Each needs a vCPU that is held up, and a cause that
 * explains most of that. */
#include "host/findings/table.h"

#define WANTS "%.0f%% of the time that its vCPUs want to run"
#define OVERLOADED "its CPUs have more work than they can do, so move load off them"

/* The largest of several is named only if it explains this many percent of the wait. */
#define WORTH_NAMING 20
#define WAITS "waits for a CPU for " WANTS

/* A wait that no samples explain is still a finding if it is this much of a vCPU's time. A trace
 * shows whom a vCPU waited behind, so what it leaves unexplained is the time to wake a CPU. */
#define BEYOND_DOUBT 0.4

/* Many vCPUs that are each held up a little do not add up to a slow guest. A vCPU that is preempted
 * in its idle loop loses nothing. */
static bool is_held_up(const struct vp_figures *f, double wait)
{
	double lost =
		wait * (f->idle_in_guest > 0 ? f->running / (f->running + f->idle_in_guest) : 1);
	return vp_stands_out(f, lost, f->demand) && vp_stands_out(f, lost * f->worst_part, 0);
}

struct vp_verdict vp_judge_quota(const struct vp_figures *f, const struct vp_finding_rule *rule)
{
	(void)rule;
	if (!is_held_up(f, f->quota))
		return (struct vp_verdict){ 0 };
	return vp_verdict(
		f->quota,
		"%s for " WANTS "%s; raise the quota with 'virsh schedinfo' or in the cpu.max of "
		"its cgroup or of one above it, such as machine.slice",
		f->quota_is_counted ? "is throttled by a CPU quota" : "waits on idle CPUs",
		vp_percent_of(f->quota, f->demand),
		f->quota_is_counted ? "" : ", as it does when a CPU quota throttles it");
}

struct vp_verdict vp_judge_crowding(const struct vp_figures *f, const struct vp_finding_rule *rule)
{
	(void)rule;
	if (f->wait_cause != VP_WAIT_ITSELF || !is_held_up(f, f->behind))
		return (struct vp_verdict){ 0 };
	return vp_verdict(f->behind, WAITS ", mostly behind its own threads%s",
			  vp_percent_of(f->behind, f->demand),
			  f->culprit->kind == VP_PARTY_VCPUS
				  ? ", the other vCPUs; give it more host CPUs with 'virsh "
				    "vcpupin', or fewer vCPUs"
				  : " for I/O and emulation; move those to other CPUs with 'virsh "
				    "iothreadpin' and 'virsh emulatorpin'");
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
				       "%u', or lower its priority",
				       party->pid);
	default:
		return g_strdup(party->remedy ? party->remedy
					      : "that is a thread of the host's kernel, and 'perf "
						"report' shows what it works on");
	}
}

struct vp_verdict vp_judge_neighbours(const struct vp_figures *f,
				      const struct vp_finding_rule *rule)
{
	(void)rule;
	double share = vp_percent_of(f->behind, f->demand),
	       its_share = vp_percent_of(f->behind_culprit, f->behind);
	bool is_beyond_doubt =
		!f->has_switches && f->behind * f->worst_part >= BEYOND_DOUBT * f->window;
	if (f->wait_cause == VP_WAIT_ITSELF || !is_held_up(f, f->behind) ||
	    (f->wait_cause == VP_WAIT_UNEXPLAINED && !is_beyond_doubt))
		return (struct vp_verdict){ 0 };
	if (!f->culprit)
		return vp_verdict(f->behind,
				  WAITS "; record the whole host with --exits to see behind whom",
				  share);
	if (f->wait_cause == VP_WAIT_NEIGHBOURS && its_share < WORTH_NAMING)
		return vp_verdict(f->behind, WAITS ", behind many others; " OVERLOADED, share);
	if (f->wait_cause == VP_WAIT_NEIGHBOURS)
		return vp_verdict(f->behind,
				  WAITS ", behind several others, of which the largest is %s with "
					"%.0f%%; " OVERLOADED,
				  share, f->culprit->name, its_share);
	g_autofree char *remedy = remedy_against(f->culprit);
	struct vp_verdict verdict =
		vp_verdict(f->behind, WAITS ", and %s%.0f%% of that is behind %s; %s", share,
			   f->has_switches ? "" : "about ", its_share, f->culprit->name, remedy);
	verdict.neighbour = f->culprit;
	return verdict;
}
