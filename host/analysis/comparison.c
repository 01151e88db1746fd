#include "host/analysis/comparison.h"

#include "host/analysis/cpu_time.h"
#include "host/analysis/exit_totals.h"
#include "host/analysis/stack_builder.h"
#include "host/base/string_hash.h"

#include <math.h>

struct pass {
	struct vp_comparison *comparison;
	GTree *rows;
	enum vp_side side;
	const struct vp_times *times;
	GHashTable *vms;		/* its vp_vm_times, by label */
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

/* Returns the part of a sample's time that was the host's. A sample that is due while KVM handles
 * an exit can get the address of that exit. */
static double host_part_of(const struct pass *pass, const struct vp_tree_node *leaf)
{
	const struct vp_vm_account *vm = pass->vm;
	if (!is_in_guest(leaf))
		return 1;
	if (!vm || !vm->hidden_host_ns)
		return 0;
	double hidden = (double)vm->hidden_host_ns;
	return hidden / (hidden + (double)vm->use[VP_SHARE_GUEST_KERNEL].ns +
			 (double)vm->use[VP_SHARE_GUEST_USER].ns);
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
	double rate = rate_of(pass, leaf), on_host = host_part_of(pass, leaf);
	if (on_host < 1)
		add(pass, names, VP_LEVEL_VM, VP_LEVELS, VP_MEASURE_GUEST, rate * (1 - on_host));
	if (on_host > 0)
		add(pass, names, VP_LEVEL_VM, VP_LEVELS, VP_MEASURE_HOST, rate * on_host);
}

static void visit(const struct vp_tree_node *node, unsigned depth, void *context)
{
	struct pass *pass = context;
	if (depth == 1) {
		const struct vp_vm_times *vm = g_hash_table_lookup(pass->vms, node->frame->name);
		pass->vm = vm ? vm->vm : NULL;
	}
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
	pass->copy = vp_stack_tree_add_event(c->tree, pass->side == VP_BEFORE ? "before" : "after");
	g_autoptr(GPtrArray) copies = pass->copies = g_ptr_array_new();
	g_ptr_array_add(copies, &pass->copy->root);
	vp_stack_tree_walk(side->stacks, visit, pass);
}

/* A VM's own figures are whole. Those of its parts are what their exits add up to. */
static void add_waiting_and_exits(const struct pass *pass, const struct vp_times *times)
{
	double per_second = (double)VP_SECOND / (double)times->window_ns;
	VP_EACH(const struct vp_vm_times, vm, times->vms) {
		const char *const names[VP_LEVELS] = { vm->vm->label };
		add(pass, names, VP_LEVEL_VM, 1, VP_MEASURE_WAITING,
		    (double)vm->ns[VP_VCPU_WAITING] * per_second);
		add(pass, names, VP_LEVEL_VM, 1, VP_MEASURE_EXITS,
		    (double)vm->exits.value * per_second);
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
		}
	}
}

/* `exits` is NULL unless they have rows of this VM. */
static void find_known_of_vm(const struct vp_vm_times *vm, const struct vp_exits *exits,
			     enum vp_level level, bool is_known[VP_MEASURES])
{
	if (level == VP_LEVEL_VM) {
		is_known[VP_MEASURE_WAITING] = vp_has_states(vm);
		is_known[VP_MEASURE_EXITS] = vm->exits.is_known;
	} else {
		is_known[VP_MEASURE_WAITING] =
			exits ? exits->has_waiting : vm->is_traced && vm->behind;
		is_known[VP_MEASURE_EXITS] = exits || vm->is_traced;
	}
}

/* A profile can tell more of one VM than of another. One that it lacks did not run, so that has
 * zeros for all that is known of any. */
static void find_known(const struct pass *pass)
{
	const struct vp_accounting *accounting = pass->times->accounting;
	g_autoptr(GHashTable) exits = vp_exits_pids(pass->times->exits);
	bool of_any[VP_LEVELS][VP_MEASURES] = { 0 };
	g_autoptr(GPtrArray) lacking = g_ptr_array_new();
	VP_EACH(struct vp_change, change, pass->comparison->changes) {
		const char *label = change->names[VP_LEVEL_VM];
		const struct vp_vm_times *vm = g_hash_table_lookup(pass->vms, label);
		bool *is_known = change->is_known[pass->side];
		bool is_seen = !vm || vm->vm->total.samples || !vm->vm->ran_unsampled;
		is_known[VP_MEASURE_GUEST] = is_seen && accounting->sees_guests;
		/* Of two halves, these stacks are the guests'. */
		is_known[VP_MEASURE_HOST] = is_seen && accounting->sees_host &&
					    !accounting->has_halves &&
					    !(vm && vm->samples_hide_host);
		if (!pass->comparison->is_by_time || !strcmp(label, VP_HOST_LABEL))
			continue;
		if (vm)
			find_known_of_vm(vm,
					 g_hash_table_contains(exits, GUINT_TO_POINTER(vm->vm->pid))
						 ? pass->times->exits
						 : NULL,
					 change->level, is_known);
		else
			g_ptr_array_add(lacking, change);
		for (unsigned measure = VP_MEASURE_WAITING; measure < VP_MEASURES; measure++)
			of_any[change->level][measure] |= is_known[measure];
	}
	VP_EACH(struct vp_change, change, lacking)
		for (unsigned measure = VP_MEASURE_WAITING; measure < VP_MEASURES; measure++)
			change->is_known[pass->side][measure] = of_any[change->level][measure];
}

bool vp_change_has(const struct vp_change *change, enum vp_measure measure)
{
	return change->is_known[VP_BEFORE][measure] && change->is_known[VP_AFTER][measure];
}

static double growth_of(const struct vp_change *change, enum vp_measure measure)
{
	return change->rates[VP_AFTER][measure] - change->rates[VP_BEFORE][measure];
}

/* Time that has only moved from the guest to the host, or to waiting, is a change too. */
static double size_of(const struct vp_change *change)
{
	double size = 0;
	for (unsigned measure = 0; measure < VP_MEASURE_EXITS; measure++)
		if (vp_change_has(change, measure))
			size += fabs(growth_of(change, measure));
	return size;
}

static int by_size(const void *left, const void *right)
{
	const struct vp_change *a = *(struct vp_change *const *)left,
			       *b = *(struct vp_change *const *)right;
	double larger = size_of(b) - size_of(a);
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
	struct pass passes[VP_SIDES];
	for (unsigned side = 0; side < VP_SIDES; side++) {
		struct pass *pass = &passes[side];
		*pass = (struct pass){ .comparison = c,
				       .rows = rows,
				       .side = side,
				       .times = sides[side].times,
				       .vms = g_hash_table_new(vp_string_hash, g_str_equal) };
		VP_EACH(struct vp_vm_times, vm, pass->times->vms)
			g_hash_table_insert(pass->vms, vm->vm->label, vm);
		add_stacks(pass, &sides[side]);
		if (c->is_by_time)
			add_waiting_and_exits(pass, pass->times);
	}
	for (unsigned side = 0; side < VP_SIDES; side++) {
		find_known(&passes[side]);
		g_hash_table_unref(passes[side].vms);
	}
	g_ptr_array_sort(c->changes, by_size);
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
