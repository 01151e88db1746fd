#include "host/report/overview.h"

#include "host/analysis/culprits.h"
#include "host/report/counters.h"

#include <math.h>

/* Below this steal, whoever else was on the same CPUs is no cause of anything. */
#define STEAL_WITH_CAUSE 1.0
#define MIN_NAME_WIDTH 12
#define HOT_SPOTS_LISTED 200

/* Which columns the list of VMs has, and how wide its two columns of names may be. */
struct layout {
	bool is_left_out[VP_COUNTERS];
	unsigned name_width;
};

const char *vp_overview_heading(enum vp_counter counter)
{
	const struct vp_counter_row *row = &vp_counter_rows[counter];
	return !counter ? "VM" : row->top_heading ? row->top_heading : row->name;
}

static int in_order(const void *left, const void *right, void *context)
{
	const struct vp_order *by = context;
	const struct vp_vm_times *a = *(struct vp_vm_times *const *)left,
				 *b = *(struct vp_vm_times *const *)right;
	int order = 0;
	if (by->counter) {
		/* What is unknown comes after zero. */
		double x = fmax(vp_instance_shown(a->counters, by->counter), -1);
		double y = fmax(vp_instance_shown(b->counters, by->counter), -1);
		order = (x < y) - (x > y);
	}
	order = order ? order : strcmp(a->vm->label, b->vm->label);
	return by->is_reversed ? -order : order;
}

GPtrArray *vp_overview_rows(const struct vp_times *times, struct vp_order order, const char *filter)
{
	GPtrArray *rows = g_ptr_array_new();
	VP_EACH(struct vp_vm_times, vm, times->vms)
		if (strcasestr(vm->vm->label, filter))
			g_ptr_array_add(rows, vm);
	g_ptr_array_sort_with_data(rows, in_order, &order);
	return rows;
}

/* Long names mostly differ at their ends. */
static void add_name(struct vp_table *table, const char *name, unsigned width)
{
	long excess = g_utf8_strlen(name, -1) - (long)width;
	vp_table_add(table, "%s%s", excess > 0 ? "~" : "",
		     excess > 0 ? g_utf8_offset_to_pointer(name, excess + 1) : name);
}

static void add_cause(struct vp_table *table, const struct vp_vm_times *vm, unsigned width)
{
	static const char *const causes[] = {
		[VP_WAIT_UNEXPLAINED] = "-",	   [VP_WAIT_UNSEEN] = "-",
		[VP_WAIT_PROFILER] = "(profiler)", [VP_WAIT_QUOTA] = "(quota)",
		[VP_WAIT_ITSELF] = "(itself)",	   [VP_WAIT_NEIGHBOURS] = "(several)"
	};
	const struct vp_blame blame =
		vp_instance_shown(vm->counters, VP_COUNTER_STEAL_SHARE) >= STEAL_WITH_CAUSE
			? vp_blame(vm)
			: (struct vp_blame){ 0 };
	if (blame.cause == VP_WAIT_NEIGHBOUR)
		add_name(table, blame.most->party->name, width);
	else
		vp_table_add(table, "%s", causes[blame.cause]);
}

static void format_list(const struct vp_watch *watch, const GPtrArray *rows,
			const struct layout *layout, GString *out)
{
	static const char *const names[] = { [VP_NAMES_NOT_ASKED] = "-",
					     [VP_NAMES_COMING] = "coming",
					     [VP_NAMES_NONE] = "none",
					     [VP_NAMES_KERNEL] = "kernel",
					     [VP_NAMES_ALL] = "all" };
	g_autoptr(GString) headings = g_string_new("VM");
	VP_EACH_COUNTER(counter)
	if (!layout->is_left_out[counter])
		g_string_append_printf(headings, "\t>%s%s", vp_overview_heading(counter),
				       counter == VP_COUNTER_STEAL_SHARE ? "\tBEHIND" : "");
	VP_AUTO(vp_table_freep)
	struct vp_table *table = vp_table_new(g_string_append(headings, "\tNAMES")->str);
	VP_EACH(const struct vp_vm_times, vm, rows) {
		add_name(table, vm->vm->label, layout->name_width);
		VP_EACH_COUNTER(counter)
		{
			if (!layout->is_left_out[counter])
				vp_counters_add_cell(table, vm->counters, counter);
			if (counter == VP_COUNTER_STEAL_SHARE)
				add_cause(table, vm, layout->name_width);
		}
		vp_table_add(table, "%s", names[vp_watch_names(watch, vm->vm->pid)]);
	}
	vp_table_format(table, out);
}

/* The last column is a little wider than its heading. */
static unsigned width_of(const struct vp_watch *watch, const GPtrArray *rows,
			 const struct layout *layout)
{
	g_autoptr(GString) text = g_string_new(NULL);
	format_list(watch, rows, layout, text);
	return (unsigned)strcspn(text->str, "\n") + 1;
}

static bool is_known_of_any(const GPtrArray *rows, enum vp_counter counter)
{
	VP_EACH(const struct vp_vm_times, vm, rows)
		if (!isnan(vp_instance_shown(vm->counters, counter)))
			return true;
	return false;
}

/* What is unknown of all VMs goes first, and then the columns that are parts of others. */
static void fit(const struct vp_watch *watch, const GPtrArray *rows, enum vp_counter kept,
		unsigned width, struct layout *layout)
{
	static const enum vp_counter lesser[] = { VP_COUNTER_POLLING_SHARE,
						  VP_COUNTER_THROTTLED_SHARE, VP_COUNTER_HOST_SHARE,
						  VP_COUNTER_GUEST_SHARE };
	layout->name_width = MIN_NAME_WIDTH;
	if (width_of(watch, rows, layout) > width)
		VP_EACH_COUNTER(counter)
	layout->is_left_out[counter] |= vp_counter_rows[counter].area != VP_AREA_CPU &&
					counter != kept && !is_known_of_any(rows, counter);
	unsigned taken = width_of(watch, rows, layout);
	for (size_t i = 0; i < VP_COUNT(lesser) && taken > width; i++) {
		layout->is_left_out[lesser[i]] = lesser[i] != kept;
		taken = width_of(watch, rows, layout);
	}
	layout->name_width += (unsigned)vp_sub_sat(width, taken) / 2;
}

void vp_overview_format(const struct vp_watch *watch, const GPtrArray *rows, struct vp_order order,
			unsigned width, GString *out)
{
	struct layout layout = { .name_width = UINT16_MAX };
	VP_EACH_COUNTER(counter)
	layout.is_left_out[counter] =
		!vp_counter_rows[counter].top_heading && counter != order.counter;
	if (width)
		fit(watch, rows, order.counter, width, &layout);
	format_list(watch, rows, &layout, out);
}

static double share_of_vcpu(const struct vp_vm_times *vm, const struct vp_vcpu_times *vcpu,
			    enum vp_vcpu_state state)
{
	double known = 0;
	for (enum vp_vcpu_state other = 0; other < VP_VCPU_UNKNOWN; other++)
		known += (double)vcpu->ns[other];
	return vp_state_is_known(vm, state) && known > 0 ? 100 * (double)vcpu->ns[state] / known
							 : NAN;
}

void vp_overview_format_vcpus(const struct vp_watch *watch, const struct vp_vm_times *vm,
			      GString *out)
{
	const struct vp_vm *found = vp_fleet_vm(vp_watch_fleet(watch), vm->vm->pid);
	VP_AUTO(vp_table_freep)
	struct vp_table *table = vp_table_new(">VCPU\t>TID\t>GUEST\t>HOST\t>STEAL\t>ASLEEP");
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus) {
		uint32_t tid = vcpu->thread->tid;
		uint32_t index = found ? vp_vcpu_index_in(found->vcpu_tids, tid) : VP_NO_CPU;
		if (index == VP_NO_CPU)
			vp_table_add(table, "-");
		else
			vp_table_add(table, "%u", index);
		vp_table_add(table, "%u", tid);
		for (enum vp_vcpu_state state = 0; state < VP_VCPU_UNKNOWN; state++)
			vp_table_add(table, "%s",
				     vp_amount(VP_AS_PERCENT, share_of_vcpu(vm, vcpu, state)).text);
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
