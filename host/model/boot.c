#include "host/model/boot.h"

#include "host/model/id.h"

/* About what the memory of a task, map, file or region comes to, and what a busy CPU's does. */
#define OBJECT_BYTES 128
#define CPU_BYTES (32U << 10)

struct waiting_event {
	struct vp_task_event event;
	uint64_t arrival; /* keeps events of one time in their order */
	struct vp_dso *dso;
	char name[];
};

struct vp_boot {
	struct vp_boot_info info;
	struct vp_clock *clock;
	struct vp_kernel *kernel;
	struct vp_tasks *tasks;
	struct vp_timeline *timeline;
	struct vp_dsos *dsos;

	GTree *waiting;
	size_t waiting_weight;
	uint64_t arrivals;
	uint64_t applied_up_to;
	uint64_t dropped_until; /* every event that was left out is older than this */
	bool is_full, overflowed;
};

static int by_time(const void *left, const void *right, void *context)
{
	(void)context;
	const struct waiting_event *a = left, *b = right;
	return a->event.time != b->event.time ? vp_compare(a->event.time, b->event.time)
					      : vp_compare(a->arrival, b->arrival);
}

struct vp_boot *vp_boot_new(struct vp_scratch *scratch)
{
	struct vp_boot *boot = g_new(struct vp_boot, 1);
	*boot = (struct vp_boot){
		.info = { .id = vp_new_id(), .life = VP_ALWAYS, .is_timed = true },
		.clock = vp_clock_new(),
		.kernel = vp_kernel_new(),
		.tasks = vp_tasks_new(),
		.timeline = vp_timeline_new(scratch),
		.dsos = vp_dsos_new(),
		.waiting = g_tree_new_full(by_time, NULL, g_free, NULL)
	};
	return boot;
}

void vp_boot_free(struct vp_boot *boot)
{
	g_tree_unref(boot->waiting);
	vp_tasks_free(boot->tasks);
	vp_dsos_free(boot->dsos);
	vp_timeline_free(boot->timeline);
	vp_kernel_free(boot->kernel);
	vp_clock_free(boot->clock);
	g_free(boot->info.boot_id);
	g_free(boot->info.release);
	g_free(boot->info.arch);
	g_free(boot);
}

struct vp_boot_info *vp_boot_info(const struct vp_boot *boot)
{
	return (struct vp_boot_info *)&boot->info;
}

struct vp_clock *vp_boot_clock(const struct vp_boot *boot)
{
	return boot->clock;
}

struct vp_kernel *vp_boot_kernel(const struct vp_boot *boot)
{
	return boot->kernel;
}

struct vp_timeline *vp_boot_timeline(const struct vp_boot *boot)
{
	return boot->timeline;
}

struct vp_dsos *vp_boot_dsos(const struct vp_boot *boot)
{
	return boot->dsos;
}

const struct vp_tasks *vp_boot_tasks(const struct vp_boot *boot)
{
	return boot->tasks;
}

static void apply(struct vp_boot *boot, const struct vp_task_event *event, struct vp_dso *dso)
{
	if (event->kind == VP_TASK_KSYMBOL_ADD)
		vp_kernel_add_generated(boot->kernel, event->name, event->start, event->len,
					event->time);
	else if (event->kind == VP_TASK_KSYMBOL_REMOVE)
		vp_kernel_remove_generated(boot->kernel, event->start, event->time);
	else if (event->kind == VP_TASK_RESET)
		vp_kernel_forget_generated(boot->kernel, event->time);
	vp_tasks_apply(boot->tasks, event, dso);
	boot->applied_up_to = MAX(boot->applied_up_to, event->time);
}

static size_t held(const struct vp_boot *boot)
{
	return vp_tasks_held(boot->tasks) + boot->waiting_weight;
}

/* A long name takes the memory of several objects. */
static size_t weight_of(size_t name_len)
{
	return 1 + name_len / OBJECT_BYTES;
}

static void drop_waiting(struct vp_boot *boot)
{
	g_tree_remove_all(boot->waiting);
	boot->waiting_weight = 0;
}

static gboolean note_dropped(void *waiting, void *value, void *context)
{
	(void)value;
	struct vp_boot *boot = context;
	boot->dropped_until = MAX(boot->dropped_until,
				  vp_add_sat(((struct waiting_event *)waiting)->event.time, 1));
	return FALSE;
}

/* Once events are missing, the known tasks may be wrong, so they all end here. Their history stays.
 */
static void overflow(struct vp_boot *boot)
{
	g_tree_foreach(boot->waiting, note_dropped, boot);
	drop_waiting(boot);
	apply(boot, &(struct vp_task_event){ .kind = VP_TASK_RESET, .time = boot->applied_up_to },
	      NULL);
	boot->is_full = boot->overflowed = true;
}

void vp_boot_add_event(struct vp_boot *boot, const struct vp_task_event *event, struct vp_dso *dso)
{
	if (!boot->is_full && held(boot) >= VP_MAX_TASK_OBJECTS)
		overflow(boot);
	if (boot->is_full)
		boot->dropped_until = MAX(boot->dropped_until, vp_add_sat(event->time, 1));
	/* Even when there is room again, an event that is older than a dropped one must not be
	 * applied: the dropped one may have undone it. */
	if (boot->is_full || event->time < boot->dropped_until) {
		/* A snapshot may have shown generated code since, whose end would now be missed. */
		if (event->kind == VP_TASK_KSYMBOL_REMOVE)
			vp_kernel_remove_generated(boot->kernel, event->start, event->time);
		return;
	}
	size_t longest = event->kind == VP_TASK_KSYMBOL_ADD ? VP_MAX_KERNEL_NAME : VP_MAX_COMM;
	size_t len = event->name ? strnlen(event->name, longest) : 0;
	boot->waiting_weight += weight_of(len);
	struct waiting_event *waiting = g_malloc0(sizeof(*waiting) + len + 1);
	waiting->event = *event;
	waiting->arrival = boot->arrivals++;
	waiting->dso = dso;
	waiting->event.name = memcpy(waiting->name, len ? event->name : "", len);
	g_tree_insert(boot->waiting, waiting, NULL);
}

void vp_boot_apply_events(struct vp_boot *boot, uint64_t up_to)
{
	for (GTreeNode *node; (node = g_tree_node_first(boot->waiting));) {
		const struct waiting_event *first = g_tree_node_key(node);
		if (first->event.time > up_to)
			break;
		apply(boot, &first->event, first->dso);
		boot->waiting_weight -= weight_of(strlen(first->name));
		g_tree_remove(boot->waiting, first);
		/* One fork can copy many maps. */
		if (held(boot) > VP_MAX_TASK_OBJECTS)
			overflow(boot);
	}
	if (up_to != VP_FOREVER)
		boot->applied_up_to = MAX(boot->applied_up_to, up_to);
}

void vp_boot_stop_following(struct vp_boot *boot, uint64_t time)
{
	vp_boot_apply_events(boot, time);
	drop_waiting(boot);
	vp_tasks_apply(boot->tasks, &(struct vp_task_event){ .kind = VP_TASK_RESET, .time = time },
		       NULL);
	vp_timeline_interrupt(boot->timeline, time);
}

static gboolean keep_dso(void *waiting, void *value, void *context)
{
	(void)value, (void)context;
	vp_dso_keep(((struct waiting_event *)waiting)->dso);
	return FALSE;
}

void vp_boot_prune(struct vp_boot *boot, uint64_t before)
{
	/* Events up to `applied_up_to` are in, and a silent guest may yet send those after it. */
	before = MIN(before, boot->applied_up_to);
	g_autoptr(GHashTable) running = g_hash_table_new(NULL, NULL);
	for (uint32_t cpu = 0; cpu < vp_timeline_cpus(boot->timeline); cpu++) {
		VP_AUTO(vp_timeline_cursor_clear) struct vp_timeline_cursor cursor = { 0 };
		uint32_t tid =
			vp_timeline_running(boot->timeline, cpu, before, &cursor, &VP_ALWAYS);
		g_hash_table_add(running, GUINT_TO_POINTER(tid));
	}
	vp_tasks_prune(boot->tasks, before, running);
	g_tree_foreach(boot->waiting, keep_dso, NULL);
	vp_dsos_prune(boot->dsos, before);
	vp_timeline_prune(boot->timeline, before, (uint64_t)VP_MAX_TIMELINE_MIB << 20);
	vp_kernel_prune(boot->kernel, before);
	vp_clock_prune(boot->clock, before);
	boot->is_full &= held(boot) > VP_MAX_TASK_OBJECTS / 2;
}

uint64_t vp_boot_bytes(const struct vp_boot *boot)
{
	uint64_t bytes = (held(boot) + vp_kernel_region_count(boot->kernel)) * OBJECT_BYTES +
			 (uint64_t)vp_timeline_cpus(boot->timeline) * CPU_BYTES;
	VP_EACH(const struct vp_dso, dso, vp_dsos_list(boot->dsos))
		bytes += OBJECT_BYTES + strlen(dso->path);
	return bytes;
}

bool vp_boot_overflowed(const struct vp_boot *boot)
{
	return boot->overflowed;
}

bool vp_boot_is_proven_at(const struct vp_boot *boot, uint64_t time)
{
	return boot->info.is_timed && vp_span_has(boot->info.watched, time);
}
