#include "host/analysis/comparison.h"

#include "host/analysis/cpu_time.h"
#include "host/analysis/exit_totals.h"
#include "host/analysis/stack_builder.h"

#include <math.h>

struct pass {
	struct vp_comparison *comparison;
	GTree *rows;
	enum vp_side side;
	const struct vp_times *times;
	const struct vp_vm_account *vm; /* of the stacks at hand; NULL for the host */
	struct vp_tree_event *copy;
	GPtrArray *copies; /* of the nodes on the way to the present one, by depth */
};

static void free_change(void *pointer)
{
	struct vp_change *change = pointer;
	for (unsigned level = 0; level < VP_LEVELS; level++)
		g_free(change->names[level]);
	g_free(change);
}

static int by_names(const void *left, const void *right)
{
	const struct vp_change *a = left, *b = right;
	int order = 0;
	for (unsigned level = 0; !order && level < VP_LEVELS; level++)
		order = g_strcmp0(a->names[level], b->names[level]);
	return order;
}

/* Adds to the rows of the first `levels` names, from the level `first` on. */
static void add(const struct pass *pass, const char *const names[VP_LEVELS], enum vp_level first,
		unsigned levels, enum vp_measure measure, double rate)
{
	struct vp_change key = { 0 };
	for (unsigned level = 0; level < levels; level++) {
		key.level = level;
		key.names[level] = (char *)(names[level] ? names[level] : VP_UNKNOWN_FRAME);
		if (level < first)
			continue;
		struct vp_change *row = g_tree_lookup(pass->rows, &key);
		if (!row) {
			row = g_memdup2(&key, sizeof(key));
			for (unsigned i = 0; i <= level; i++)
				row->names[i] = g_strdup(key.names[i]);
			g_ptr_array_add(pass->comparison->changes, row);
			g_tree_insert(pass->rows, row, row);
		}
		row->rates[pass->side][measure] += rate;
	}
}

static bool is_in_guest(const struct vp_tree_node *node)
{
	return node->frame->kind == VP_FRAME_GUEST_KERNEL ||
	       node->frame->kind == VP_FRAME_GUEST_USER;
}

/* Returns what a node's own samples add to the rate. */
static double rate_of(const struct pass *pass, const struct vp_tree_node *node)
{
	const struct vp_accounting *accounting = pass->times->accounting;
	double periods = (double)node->own_period * VP_SECOND;
	if (!pass->comparison->is_by_time)
		return accounting->all.period ? periods / (double)accounting->all.period : 0;
	return periods * vp_ns_a_count(accounting, pass->vm, is_in_guest(node)) /
	       (double)pass->times->window_ns;
}

static const struct vp_vm_account *vm_labelled(const struct vp_accounting *accounting,
					       const char *label)
{
	VP_EACH(const struct vp_vm_account, vm, accounting->vms)
		if (!strcmp(vm->label, label))
			return vm;
	return NULL;
}

/* The host's work for a guest counts for the guest's function, and all else for its own leaf. */
static void add_stack(const struct pass *pass, const struct vp_tree_node *leaf, unsigned depth)
{
	const char *names[VP_LEVELS] = { [VP_LEVEL_FUNCTION] = leaf->frame->name };
	for (const struct vp_tree_node *node = leaf; depth; node = node->parent, depth--)
		if (depth <= VP_TREE_GROUP_LEVELS)
			names[depth - 1] = node->frame->name;
		else if (node->frame->kind == VP_FRAME_GROUP)
			names[VP_LEVEL_FUNCTION] = is_in_guest(node->parent)
							   ? node->parent->frame->name
							   : node->frame->name;
	if (!g_strcmp0(names[VP_LEVEL_VM], VP_HOST_LABEL) && names[VP_LEVEL_PROCESS] &&
	    g_str_has_prefix(names[VP_LEVEL_PROCESS], "swapper"))
		return;
	add(pass, names, VP_LEVEL_VM, VP_LEVELS,
	    is_in_guest(leaf) ? VP_MEASURE_GUEST : VP_MEASURE_HOST, rate_of(pass, leaf));
}

static void visit(const struct vp_tree_node *node, unsigned depth, void *context)
{
	struct pass *pass = context;
	if (depth == 1)
		pass->vm = vm_labelled(pass->times->accounting, node->frame->name);
	struct vp_stack_tree *tree = pass->comparison->tree;
	g_ptr_array_set_size(pass->copies, (int)depth);
	struct vp_tree_node *copy = vp_stack_tree_child(
		tree, pass->copies->pdata[depth - 1],
		vp_stack_tree_frame(tree, node->frame->kind, node->frame->name, ""));
	g_ptr_array_add(pass->copies, copy);
	if (!node->own_samples)
		return;
	copy->own_samples += node->own_samples;
	copy->own_period += (uint64_t)MIN(rate_of(pass, node) + 0.5, 0x1p52);
	add_stack(pass, node, depth);
}

static void add_stacks(struct pass *pass, const struct vp_compared *side)
{
	struct vp_comparison *c = pass->comparison;
	const struct vp_accounting *accounting = side->times->accounting;
	pass->copy = vp_stack_tree_add_event(c->tree, pass->side == VP_BEFORE ? "before" : "after");
	g_autoptr(GPtrArray) copies = pass->copies = g_ptr_array_new();
	g_ptr_array_add(copies, &pass->copy->root);
	vp_stack_tree_walk(side->stacks, visit, pass);
	for (unsigned level = 0; level < VP_LEVELS; level++) {
		c->is_known[pass->side][level][VP_MEASURE_GUEST] = accounting->sees_guests;
		/* Of two halves, these stacks are the guests'. */
		c->is_known[pass->side][level][VP_MEASURE_HOST] =
			accounting->sees_host && !accounting->has_halves;
	}
}

/* A VM's own figures are whole. Those of its parts are what their exits add up to. */
static void add_waiting_and_exits(const struct pass *pass, const struct vp_times *times)
{
	bool(*is_known)[VP_MEASURES] = pass->comparison->is_known[pass->side];
	double per_second = (double)VP_SECOND / (double)times->window_ns;
	VP_EACH(const struct vp_vm_times, vm, times->vms) {
		const char *const names[VP_LEVELS] = { vm->vm->label };
		add(pass, names, VP_LEVEL_VM, 1, VP_MEASURE_WAITING,
		    (double)vm->ns[VP_VCPU_WAITING] * per_second);
		add(pass, names, VP_LEVEL_VM, 1, VP_MEASURE_EXITS,
		    (double)vm->exits.value * per_second);
		is_known[VP_LEVEL_VM][VP_MEASURE_WAITING] |= vm->source != VP_TIMES_UNKNOWN;
		is_known[VP_LEVEL_VM][VP_MEASURE_EXITS] |= vm->exits.is_known;
	}
	for (int halts = 0; halts <= 1; halts++) {
		g_autoptr(GPtrArray) totals = vp_exit_totals(
			times->exits, VP_BY_REASON | VP_BY_PROCESS | VP_BY_FUNCTION, halts);
		VP_EACH(const struct vp_exit_total, total, totals) {
			if (total->by_profiler)
				continue;
			const char *const names[VP_LEVELS] = {
				vp_accounting_machine(times->accounting, total->machine_pid)->label,
				total->process ? total->process : VP_UNKNOWN_TASK, total->function
			};
			add(pass, names, VP_LEVEL_PROCESS, VP_LEVELS, VP_MEASURE_WAITING,
			    (double)total->waiting_ns * per_second);
			add(pass, names, VP_LEVEL_PROCESS, VP_LEVELS, VP_MEASURE_EXITS,
			    (double)total->count * per_second);
			for (unsigned level = VP_LEVEL_PROCESS; level < VP_LEVELS; level++) {
				is_known[level][VP_MEASURE_WAITING] = total->has_waiting;
				is_known[level][VP_MEASURE_EXITS] = true;
			}
		}
	}
}

bool vp_comparison_has(const struct vp_comparison *c, enum vp_level level, enum vp_measure measure)
{
	return c->is_known[VP_BEFORE][level][measure] && c->is_known[VP_AFTER][level][measure];
}

static double growth_of(const struct vp_change *change, enum vp_measure measure)
{
	return change->rates[VP_AFTER][measure] - change->rates[VP_BEFORE][measure];
}

/* Time that has only moved from the guest to the host, or to waiting, is a change too. */
static double size_of(const struct vp_comparison *c, const struct vp_change *change)
{
	double size = 0;
	for (unsigned measure = 0; measure < VP_MEASURE_EXITS; measure++)
		if (vp_comparison_has(c, change->level, measure))
			size += fabs(growth_of(change, measure));
	return size;
}

static int by_size(const void *left, const void *right, void *comparison)
{
	const struct vp_change *a = *(struct vp_change *const *)left,
			       *b = *(struct vp_change *const *)right;
	double larger = size_of(comparison, b) - size_of(comparison, a);
	int order = vp_compare(a->level, b->level);
	order = order ? order : (larger > 0) - (larger < 0);
	return order ? order : by_names(a, b);
}

struct vp_comparison *vp_comparison_new(const struct vp_compared sides[VP_SIDES])
{
	struct vp_comparison *c = g_new(struct vp_comparison, 1);
	*c = (struct vp_comparison){ .changes = g_ptr_array_new_with_free_func(free_change),
				     .is_by_time = true,
				     .tree = vp_stack_tree_new() };
	for (unsigned side = 0; side < VP_SIDES; side++) {
		c->window_ns[side] = sides[side].times->window_ns;
		c->is_by_time &= c->window_ns[side] && sides[side].times->accounting->has_time;
	}
	g_autoptr(GTree) rows = g_tree_new(by_names);
	for (unsigned side = 0; side < VP_SIDES; side++) {
		struct pass pass = {
			.comparison = c, .rows = rows, .side = side, .times = sides[side].times
		};
		add_stacks(&pass, &sides[side]);
		if (c->is_by_time)
			add_waiting_and_exits(&pass, sides[side].times);
	}
	g_ptr_array_sort_with_data(c->changes, by_size, c);
	return c;
}

void vp_comparison_free(struct vp_comparison *comparison)
{
	if (!comparison)
		return;
	g_ptr_array_unref(comparison->changes);
	vp_stack_tree_free(comparison->tree);
	g_free(comparison);
}
