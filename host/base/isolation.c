#include "host/base/isolation.h"

#include "host/base/files.h"

#define CPUS "devices/system/cpu/"
#define MAX_CPUS 8192			  /* the kernel's largest NR_CPUS */
#define USUAL_CPU_HZ UINT64_C(3000000000) /* for a host without cpufreq */

/* Marks the CPUs that a file lists, and returns whether it lists any. It may be absent or empty,
 * and nohz_full reads "(null)" unless the kernel was booted with that option. */
static bool mark_listed(const char *sys, const char *file, bool *cpus)
{
	g_autofree char *text = vp_read_text(sys, file);
	bool has_any = false;
	for (char *at = text; at && g_ascii_isdigit(*at); at += *at == ',') {
		guint64 first = g_ascii_strtoull(at, &at, 10);
		guint64 last = *at == '-' ? g_ascii_strtoull(at + 1, &at, 10) : first;
		for (guint64 cpu = first; cpu <= last && cpu < MAX_CPUS; cpu++)
			has_any = cpus[cpu] = true;
	}
	return has_any;
}

/* Returns NULL if no CPU is marked. */
static char *list_marked(const bool *cpus)
{
	GString *list = g_string_new(NULL);
	for (unsigned cpu = 0; cpu < MAX_CPUS; cpu++) {
		bool is_first = !cpu || !cpus[cpu - 1];
		bool is_last = cpu + 1 == MAX_CPUS || !cpus[cpu + 1];
		if (cpus[cpu] && is_first)
			g_string_append_printf(list, "%s%u", list->len ? "," : "", cpu);
		else if (cpus[cpu] && is_last)
			g_string_append_printf(list, "-%u", cpu);
	}
	return g_string_free(list, !list->len);
}

static uint64_t read_cpu_hz(const char *sys)
{
	g_autofree char *text = vp_read_text(sys, CPUS "cpu0/cpufreq/cpuinfo_max_freq");
	uint64_t khz = text ? g_ascii_strtoull(text, NULL, 10) : 0;
	return khz ? khz * 1000 : USUAL_CPU_HZ;
}

struct vp_isolation vp_isolation_read(const char *sys)
{
	bool isolated[MAX_CPUS] = { 0 }, housekeeping[MAX_CPUS] = { 0 };
	struct vp_isolation isolation = {
		.is_tickless = mark_listed(sys, CPUS "nohz_full", isolated),
		.cpu_hz = read_cpu_hz(sys),
	};
	/* The first is from the boot option isolcpus, and the second from cpuset partitions. */
	mark_listed(sys, CPUS "isolated", isolated);
	mark_listed(sys, "fs/cgroup/cpuset.cpus.isolated", isolated);
	mark_listed(sys, CPUS "online", housekeeping);
	for (unsigned cpu = 0; cpu < MAX_CPUS; cpu++) {
		isolated[cpu] &= housekeeping[cpu];
		housekeeping[cpu] &= !isolated[cpu];
	}
	g_autofree char *spared = list_marked(isolated);
	g_autofree char *others = list_marked(housekeeping);
	if (spared && others) {
		isolation.isolated = g_steal_pointer(&spared);
		isolation.housekeeping = g_steal_pointer(&others);
	}
	return isolation;
}

void vp_isolation_clear(struct vp_isolation *isolation)
{
	g_free(isolation->isolated);
	g_free(isolation->housekeeping);
}
