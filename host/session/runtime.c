#include "host/session/runtime.h"

struct vp_runtime_scan {
	const struct vp_guest *guest;
	uint64_t boot_id;
	uint64_t done_up_to;
};

struct process_run {
	struct vp_fetcher *fetcher;
	const struct vp_guest *guest;
	const struct vp_maps *maps;
	uint64_t ns, last_time;
};

struct vp_runtime_scan *vp_runtime_scan_new(const struct vp_guest *guest)
{
	struct vp_runtime_scan *scan = g_new0(struct vp_runtime_scan, 1);
	scan->guest = guest;
	return scan;
}

void vp_runtime_scan_free(struct vp_runtime_scan *scan)
{
	g_free(scan);
}

static void add_up(const struct vp_boot *boot, uint32_t cpu, struct vp_span times, GHashTable *runs)
{
	VP_AUTO(vp_timeline_cursor_clear) struct vp_timeline_cursor cursor = { 0 };
	while (times.from < times.until) {
		struct vp_span same = times;
		uint32_t tid = vp_timeline_running(vp_boot_timeline(boot), cpu, times.from, &cursor,
						   &same);
		const struct vp_task *task =
			vp_tasks_find(vp_boot_tasks(boot), tid, times.from, &same);
		if (task && task->process->maps) {
			struct process_run *run = g_hash_table_lookup(runs, task->process);
			if (!run) {
				run = g_new0(struct process_run, 1);
				run->maps = task->process->maps;
				g_hash_table_insert(runs, task->process, run);
			}
			run->ns += same.until - times.from;
			run->last_time = MAX(run->last_time, same.until - 1);
		}
		times.from = same.until;
	}
}

static void want_file(const struct vp_map *map, void *context)
{
	const struct process_run *run = context;
	if (map->dso)
		vp_fetcher_want(run->fetcher, run->guest, map->dso, run->last_time, run->ns / 1000);
}

static int longest_first(const void *a, const void *b)
{
	return vp_compare(((const struct process_run *)b)->ns, ((const struct process_run *)a)->ns);
}

void vp_runtime_scan_on(struct vp_runtime_scan *scan, struct vp_fetcher *fetcher)
{
	const struct vp_boot *boot = vp_guest_last_boot(scan->guest);
	if (!boot)
		return;
	const struct vp_boot_info *info = vp_boot_info(boot);
	/* Until the agent has started, its timeline is not yet there. */
	struct vp_span times = { info->id == scan->boot_id ? scan->done_up_to : 0,
				 MIN(info->watched.until,
				     vp_guest_info(scan->guest)->known.until) };
	if (times.from >= times.until)
		return;
	scan->boot_id = info->id;
	scan->done_up_to = times.until;

	g_autoptr(GHashTable) runs = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	for (uint32_t cpu = 0; cpu < vp_timeline_cpus(vp_boot_timeline(boot)); cpu++)
		add_up(boot, cpu, times, runs);
	/* What siblings share is wanted once, so the one that ran longest goes first. */
	g_autoptr(GList) sorted = g_list_sort(g_hash_table_get_values(runs), longest_first);
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	for (const GList *link = sorted; link; link = link->next) {
		struct process_run *run = link->data;
		run->fetcher = fetcher;
		run->guest = scan->guest;
		vp_maps_each(run->maps, seen, want_file, run);
	}
}
