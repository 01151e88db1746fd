/* A long profile has millions of different stacks, and far fewer names. So a name is looked up by
 * its text once for each frame, and rows are then found by the addresses of their names. */
#include "host/analysis/comparison.h"

#include "host/analysis/cpu_time.h"
#include "host/analysis/exit_totals.h"
#include "host/analysis/stack_builder.h"
#include "host/base/string_hash.h"

#include <math.h>

#define GOLDEN_RATIO 0x9e3779b97f4a7c15

struct change_row {
	struct vp_change change;
	/* Of the side that is being added, by whether the leaf is in the guest. Whole numbers add
	 * up to the same in any order, so equal profiles show no change from rounding. */
	uint64_t periods[2];
	double size; /* of the change */
};

/* What a frame of one side's tree is in the comparison. Each is NULL until it is needed. */
struct mapped_frame {
	const char *name;
	const struct vp_tree_frame *copy;
};

struct side_pass {
	struct vp_comparison *comparison;
	enum vp_side side;
	const struct vp_times *times;
	GHashTable *vms;	     /* its vp_vm_times, by the comparison's copy of their labels */
	struct mapped_frame *frames; /* by their index */
};

/* What one count of the sampled event adds to a VM's rates. */
struct weight {
	double rate[2];	  /* by whether the leaf is in the guest */
	double host_part; /* of a guest's leaf, from 0 to 1 */
};

static guint hash_row(const void *row)
{
	uint64_t hash = 0;
	for (unsigned level = 0; level < VP_LEVELS; level++)
		hash = (hash + (uintptr_t)((const struct vp_change *)row)->names[level]) *
		       GOLDEN_RATIO;
	return (guint)(hash >> 32);
}

static gboolean same_row(const void *left, const void *right)
{
	const struct vp_change *a = left, *b = right;
	return !memcmp(a->names, b->names, sizeof(a->names));
}

static const char *keep_name(struct vp_comparison *c, const char *name)
{
	char *kept = g_hash_table_lookup(c->names, name);
	if (!kept) {
		kept = g_strdup(name);
		g_hash_table_add(c->names, kept);
	}
	return kept;
}

/* Returns the row of a kept name below `parent`, which is NULL for a VM's row. */
static struct change_row *row_of(struct vp_comparison *c, const struct change_row *parent,
				 const char *name)
{
	struct change_row key = { .change.level = parent ? parent->change.level + 1 : VP_LEVEL_VM };
	if (parent)
		memcpy(key.change.names, parent->change.names, sizeof(key.change.names));
	key.change.names[key.change.level] = name;
	struct change_row *row = g_hash_table_lookup(c->rows, &key);
	if (!row) {
		row = g_memdup2(&key, sizeof(key));
		g_ptr_array_add(c->changes, row);
		g_hash_table_add(c->rows, row);
	}
	return row;
}

static const char *name_of(const struct side_pass *pass, const struct vp_tree_frame *frame)
{
	struct mapped_frame *known = &pass->frames[frame->index];
	if (!known->name)
		known->name = keep_name(pass->comparison, frame->name);
	return known->name;
}

static bool is_in_guest(const struct vp_tree_frame *frame)
{
	return frame->kind == VP_FRAME_GUEST_KERNEL || frame->kind == VP_FRAME_GUEST_USER;
}

static struct weight weight_of(const struct side_pass *pass, const char *label)
{
	const struct vp_accounting *accounting = pass->times->accounting;
	const struct vp_vm_times *times = g_hash_table_lookup(pass->vms, label);
	const struct vp_vm_account *vm = times ? times->vm : NULL;
	struct weight weight = { 0 };
	for (unsigned in_guest = 0; in_guest < 2; in_guest++)
		if (pass->comparison->is_by_time)
			weight.rate[in_guest] = VP_SECOND *
						vp_ns_a_count(accounting, vm, in_guest) /
						(double)pass->times->window_ns;
		else if (accounting->all.period)
			weight.rate[in_guest] = VP_SECOND / (double)accounting->all.period;
	/* A sample that is due while KVM handles an exit can get the address of that exit, so a
	 * part of the guest's samples stands for the host's time. */
	if (vm && vm->hidden_host_ns) {
		double hidden = (double)vm->hidden_host_ns;
		weight.host_part = hidden / (hidden + (double)vm->use[VP_SHARE_GUEST_KERNEL].ns +
					     (double)vm->use[VP_SHARE_GUEST_USER].ns);
	}
	return weight;
}

/* The host's work for a guest counts for the guest's function, and all else for its own leaf.
 * `worked_for` is the frame that takes the samples below a crossing into the host, or NULL. */
static void add_periods(const struct side_pass *pass, struct change_row *vm,
			struct change_row *process, const struct vp_tree_node *node,
			const struct vp_tree_frame *worked_for)
{
	if (node->own_samples) {
		const char *function = name_of(pass, worked_for ? worked_for : node->frame);
		struct change_row *const rows[] = { vm, process,
						    row_of(pass->comparison, process, function) };
		for (unsigned level = 0; level < VP_LEVELS; level++) {
			uint64_t *sum = &rows[level]->periods[is_in_guest(node->frame)];
			*sum = vp_add_sat(*sum, node->own_period);
		}
	}
	for (const struct vp_tree_node *child = node->first_child; child;
	     child = child->next_sibling) {
		const struct vp_tree_frame *owner = worked_for;
		if (!owner && child->frame->kind == VP_FRAME_GROUP)
			owner = is_in_guest(node->frame) ? node->frame : child->frame;
		add_periods(pass, vm, process, child, owner);
	}
}

static void add_vm_stacks(const struct side_pass *pass, const struct vp_tree_node *vm)
{
	bool is_host = !strcmp(vm->frame->name, VP_HOST_LABEL);
	for (const struct vp_tree_node *process = vm->first_child; process;
	     process = process->next_sibling) {
		if (is_host && g_str_has_prefix(process->frame->name, "swapper"))
			continue;
		struct change_row *row = row_of(pass->comparison, NULL, name_of(pass, vm->frame));
		add_periods(pass, row, row_of(pass->comparison, row, name_of(pass, process->frame)),
			    process, NULL);
	}
}

static void turn_periods_into_rates(const struct side_pass *pass)
{
	const char *label = NULL;
	struct weight weight = { 0 };
	VP_EACH(struct change_row, row, pass->comparison->changes) {
		if (row->change.names[VP_LEVEL_VM] != label) {
			label = row->change.names[VP_LEVEL_VM];
			weight = weight_of(pass, label);
		}
		double host = (double)row->periods[false] * weight.rate[false];
		double guest = (double)row->periods[true] * weight.rate[true];
		row->change.rates[pass->side][VP_MEASURE_GUEST] = guest * (1 - weight.host_part);
		row->change.rates[pass->side][VP_MEASURE_HOST] = host + guest * weight.host_part;
		memset(row->periods, 0, sizeof(row->periods));
	}
}

static void copy_stacks(const struct side_pass *pass, const struct weight *weight,
			const struct vp_tree_node *node, struct vp_tree_node *parent)
{
	struct vp_stack_tree *tree = pass->comparison->tree;
	struct mapped_frame *frame = &pass->frames[node->frame->index];
	if (!frame->copy)
		frame->copy = vp_stack_tree_frame(tree, node->frame->kind, node->frame->name, "");
	struct vp_tree_node *copy = vp_stack_tree_child(tree, parent, frame->copy);
	double rate = (double)node->own_period * weight->rate[is_in_guest(node->frame)];
	copy->own_samples += node->own_samples;
	copy->own_period += (uint64_t)MIN(rate + 0.5, 0x1p52);
	for (const struct vp_tree_node *child = node->first_child; child;
	     child = child->next_sibling)
		copy_stacks(pass, weight, child, copy);
}

static void add_rates(const struct side_pass *pass, struct change_row *row, uint64_t waiting_ns,
		      uint64_t exits)
{
	double per_second = (double)VP_SECOND / (double)pass->times->window_ns;
	row->change.rates[pass->side][VP_MEASURE_WAITING] += (double)waiting_ns * per_second;
	row->change.rates[pass->side][VP_MEASURE_EXITS] += (double)exits * per_second;
}

/* A VM's own figures are whole. Those of its parts are what their exits add up to. */
static void add_waiting_and_exits(const struct side_pass *pass)
{
	struct vp_comparison *c = pass->comparison;
	const struct vp_times *times = pass->times;
	VP_EACH(const struct vp_vm_times, vm, times->vms)
		add_rates(pass, row_of(c, NULL, keep_name(c, vm->vm->label)),
			  vm->ns[VP_VCPU_WAITING], vm->exits.value);
	for (int halts = 0; halts <= 1; halts++) {
		g_autoptr(GPtrArray) totals = vp_exit_totals(
			times->exits, VP_BY_REASON | VP_BY_PROCESS | VP_BY_FUNCTION, halts);
		VP_EACH(const struct vp_exit_total, total, totals) {
			if (total->by_profiler)
				continue;
			const char *const names[VP_LEVELS] = {
				vp_accounting_machine(times->accounting, total->machine_pid)->label,
				total->process ? total->process : VP_UNKNOWN_TASK,
				total->function ? total->function : VP_UNKNOWN_FRAME
			};
			struct change_row *row = row_of(c, NULL, keep_name(c, names[VP_LEVEL_VM]));
			for (unsigned level = VP_LEVEL_PROCESS; level < VP_LEVELS; level++) {
				row = row_of(c, row, keep_name(c, names[level]));
				add_rates(pass, row, total->waiting_ns, total->count);
			}
		}
	}
}

static void clear_pass(struct side_pass *pass)
{
	g_hash_table_unref(pass->vms);
}

static struct side_pass begin_pass(struct vp_comparison *c, enum vp_side side)
{
	struct side_pass pass = { c, side, c->times[side], g_hash_table_new(NULL, NULL), NULL };
	VP_EACH(struct vp_vm_times, vm, pass.times->vms)
		g_hash_table_insert(pass.vms, (char *)keep_name(c, vm->vm->label), vm);
	return pass;
}

void vp_comparison_add(struct vp_comparison *c, enum vp_side side, const struct vp_stack_tree *tree,
		       const struct vp_tree_event *stacks)
{
	VP_AUTO(clear_pass) struct side_pass pass = begin_pass(c, side);
	pass.frames = g_new0(struct mapped_frame, tree->frames->len);
	for (const struct vp_tree_node *vm = stacks->root.first_child; vm; vm = vm->next_sibling) {
		add_vm_stacks(&pass, vm);
		if (!c->tree)
			continue;
		struct vp_tree_event *event = c->tree->events->pdata[side];
		const struct weight weight = weight_of(&pass, name_of(&pass, vm->frame));
		copy_stacks(&pass, &weight, vm, &event->root);
	}
	g_clear_pointer(&pass.frames, g_free);
	turn_periods_into_rates(&pass);
	if (c->is_by_time)
		add_waiting_and_exits(&pass);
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

/* A profile can have more figures of one VM than of another. A VM that it lacks did not run, so
 * that VM has zeros for each figure that any other has. */
static void find_known(const struct side_pass *pass)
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
		/* Where guests and host are sampled by separate events, these are the guests'
		 * stacks. */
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

/* Time that has only moved from the guest to the host, or to waiting, is a change too. */
static double size_of(const struct vp_change *change)
{
	double size = 0;
	for (unsigned measure = 0; measure < VP_MEASURE_EXITS; measure++)
		if (vp_change_has(change, measure))
			size += fabs(change->rates[VP_AFTER][measure] -
				     change->rates[VP_BEFORE][measure]);
	return size;
}

static int by_size(const void *left, const void *right)
{
	const struct change_row *a = *(struct change_row *const *)left,
				*b = *(struct change_row *const *)right;
	int order = vp_compare(a->change.level, b->change.level);
	order = order ? order : (b->size > a->size) - (b->size < a->size);
	for (unsigned level = 0; !order && level <= a->change.level; level++)
		if (a->change.names[level] != b->change.names[level])
			order = strcmp(a->change.names[level], b->change.names[level]);
	return order;
}

/* A VM that was restarted has several processes under one label. Its busiest one counts. */
static void compare_counters(struct vp_comparison *c)
{
	g_autoptr(GHashTable) before = g_hash_table_new(vp_string_hash, g_str_equal);
	VP_EACH(const struct vp_vm_times, vm, c->times[VP_BEFORE]->vms)
		if (!g_hash_table_contains(before, vm->vm->label))
			g_hash_table_insert(before, vm->vm->label, vm->counters);
	VP_EACH(const struct vp_vm_times, vm, c->times[VP_AFTER]->vms) {
		const struct vp_instance *earlier = g_hash_table_lookup(before, vm->vm->label);
		if (earlier && !g_hash_table_contains(c->counters, vm->vm->label))
			g_hash_table_insert(c->counters, g_strdup(vm->vm->label),
					    vp_counter_changes(earlier, vm->counters));
	}
}

void vp_comparison_finish(struct vp_comparison *c)
{
	compare_counters(c);
	for (unsigned side = 0; side < VP_SIDES; side++) {
		VP_AUTO(clear_pass) struct side_pass pass = begin_pass(c, side);
		find_known(&pass);
	}
	VP_EACH(struct change_row, row, c->changes)
		row->size = size_of(&row->change);
	g_ptr_array_sort(c->changes, by_size);
}

struct vp_comparison *vp_comparison_new(const struct vp_times *before, const struct vp_times *after,
					bool with_tree)
{
	struct vp_comparison *c = g_new(struct vp_comparison, 1);
	*c = (struct vp_comparison){
		.changes = g_ptr_array_new_with_free_func(g_free),
		.counters = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free,
						  (GDestroyNotify)g_array_unref),
		.is_by_time = true,
		.tree = with_tree ? vp_stack_tree_new() : NULL,
		.times = { before, after },
		.names = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL),
		.rows = g_hash_table_new(hash_row, same_row),
	};
	for (unsigned side = 0; side < VP_SIDES; side++) {
		c->window_ns[side] = c->times[side]->window_ns;
		c->is_by_time &= c->window_ns[side] && c->times[side]->accounting->has_time;
		if (with_tree)
			vp_stack_tree_add_event(c->tree, side == VP_BEFORE ? "before" : "after");
	}
	return c;
}

void vp_comparison_free(struct vp_comparison *c)
{
	if (!c)
		return;
	g_hash_table_unref(c->counters);
	g_hash_table_unref(c->rows);
	g_ptr_array_unref(c->changes);
	g_hash_table_unref(c->names);
	vp_stack_tree_free(c->tree);
	g_free(c);
}
