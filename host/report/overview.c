#include "host/report/overview.h"

#include "host/analysis/culprits.h"

#include <math.h>

/* Below this steal, whoever else was on the same CPUs is no cause of anything. */
#define STEAL_WITH_CAUSE 1.0
#define HOT_SPOTS_LISTED 200

struct sorting {
	const struct vp_times *times;
	struct vp_order order;
};

const char *vp_overview_heading(enum vp_gauge gauge)
{
	static const char *const headings[VP_GAUGES + 1] = { "CPU",	  "GUEST",   "HOST",
							     "STEAL",	  "ASLEEP",  "POLLING",
							     "THROTTLED", "EXITS/S", "VM" };
	return headings[gauge];
}

static int in_order(const void *left, const void *right, void *context)
{
	const struct sorting *s = context;
	const struct vp_vm_times *a = *(struct vp_vm_times *const *)left,
				 *b = *(struct vp_vm_times *const *)right;
	int order = 0;
	if (s->order.gauge != VP_GAUGES) {
		/* What is unknown comes after zero. */
		double x = fmax(vp_gauge_read(s->order.gauge, s->times, a), -1);
		double y = fmax(vp_gauge_read(s->order.gauge, s->times, b), -1);
		order = (x < y) - (x > y);
	}
	order = order ? order : strcmp(a->vm->label, b->vm->label);
	return s->order.is_reversed ? -order : order;
}

GPtrArray *vp_overview_rows(const struct vp_times *times, struct vp_order order, const char *filter)
{
	GPtrArray *rows = g_ptr_array_new();
	VP_EACH(struct vp_vm_times, vm, times->vms)
		if (strcasestr(vm->vm->label, filter))
			g_ptr_array_add(rows, vm);
	g_ptr_array_sort_with_data(rows, in_order, &(struct sorting){ times, order });
	return rows;
}

/* Long names mostly differ at their ends. */
static void add_name(struct vp_table *table, const char *name, unsigned width)
{
	long excess = g_utf8_strlen(name, -1) - (long)width;
	vp_table_add(table, "%s%s", excess > 0 ? "~" : "",
		     excess > 0 ? g_utf8_offset_to_pointer(name, excess + 1) : name);
}

static void add_cause(struct vp_table *table, const struct vp_times *times,
		      const struct vp_vm_times *vm, unsigned width)
{
	static const char *const causes[] = {
		[VP_WAIT_UNEXPLAINED] = "-",	   [VP_WAIT_UNSEEN] = "-",
		[VP_WAIT_PROFILER] = "(profiler)", [VP_WAIT_QUOTA] = "(quota)",
		[VP_WAIT_ITSELF] = "(itself)",	   [VP_WAIT_NEIGHBOURS] = "(several)"
	};
	const struct vp_blame blame = vp_gauge_read(VP_GAUGE_STEAL, times, vm) >= STEAL_WITH_CAUSE
					      ? vp_blame(vm)
					      : (struct vp_blame){ 0 };
	if (blame.cause == VP_WAIT_NEIGHBOUR)
		add_name(table, blame.most->party->name, width);
	else
		vp_table_add(table, "%s", causes[blame.cause]);
}

void vp_overview_format(const struct vp_watch *watch, const struct vp_times *times,
			const GPtrArray *rows, unsigned name_width, GString *out)
{
	static const char *const names[] = { [VP_NAMES_NOT_ASKED] = "-",
					     [VP_NAMES_COMING] = "coming",
					     [VP_NAMES_NONE] = "none",
					     [VP_NAMES_KERNEL] = "kernel",
					     [VP_NAMES_ALL] = "all" };
	VP_AUTO(vp_table_freep)
	struct vp_table *table = vp_table_new(
		"VM\t>CPU\t>GUEST\t>HOST\t>STEAL\tBEHIND\t>POLLING\t>THROTTLED\t>EXITS/S\tNAMES");
	VP_EACH(const struct vp_vm_times, vm, rows) {
		add_name(table, vm->vm->label, name_width);
		for (enum vp_gauge gauge = 0; gauge < VP_GAUGES; gauge++) {
			if (gauge == VP_GAUGE_ASLEEP)
				add_cause(table, times, vm, name_width);
			else
				vp_table_add_gauge(table, gauge, vp_gauge_read(gauge, times, vm));
		}
		vp_table_add(table, "%s", names[vp_watch_names(watch, vm->vm->pid)]);
	}
	vp_table_format(table, out);
}

void vp_overview_format_vcpus(const struct vp_watch *watch, const struct vp_vm_times *vm,
			      GString *out)
{
	const struct vp_member *member = vp_fleet_find(vp_watch_fleet(watch), vm->vm->pid);
	VP_AUTO(vp_table_freep)
	struct vp_table *table = vp_table_new(">VCPU\t>TID\t>GUEST\t>HOST\t>STEAL\t>ASLEEP");
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus) {
		uint32_t tid = vcpu->thread->tid;
		uint32_t index = member ? vp_vcpu_index_in(member->vm->vcpu_tids, tid) : VP_NO_CPU;
		if (index == VP_NO_CPU)
			vp_table_add(table, "-");
		else
			vp_table_add(table, "%u", index);
		vp_table_add(table, "%u", tid);
		for (enum vp_vcpu_state state = 0; state < VP_VCPU_UNKNOWN; state++)
			vp_table_add_gauge(table, VP_GAUGE_GUEST,
					   vp_gauge_of_vcpu(state, vm, vcpu));
	}
	vp_table_format(table, out);
}

void vp_overview_format_hot(const struct vp_stack_tree *tree, const struct vp_vm_times *vm,
			    enum vp_hot_list list, GString *out)
{
	static const char *const headings[VP_HOT_LISTS] = { "PROCESS", "IN THE GUEST",
							    "ON THE HOST" };
	/* As in perf report. */
	static const char *const marks[] = { [VP_FRAME_GROUP] = "",
					     [VP_FRAME_HOST_KERNEL] = "[k] ",
					     [VP_FRAME_HOST_USER] = "[.] ",
					     [VP_FRAME_GUEST_KERNEL] = "[g] ",
					     [VP_FRAME_GUEST_USER] = "[u] " };
	g_string_append_printf(out, " SHARE  %s\n", headings[list]);
	g_autoptr(GArray) spots = tree && tree->events->len ? vp_hot_spots(tree->events->pdata[0],
									   vm->vm->label, list)
							    : NULL;
	for (guint i = 0; spots && i < MIN(spots->len, HOT_SPOTS_LISTED); i++) {
		const struct vp_hot_spot *spot = &g_array_index(spots, struct vp_hot_spot, i);
		g_autofree char *name = vp_printable(spot->frame->name, 255);
		g_string_append_printf(out, "%5.1f%%  %s%s\n", 100 * spot->share,
				       marks[spot->frame->kind], name);
	}
}
