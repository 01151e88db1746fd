#include "host/analysis/stack_builder.h"

#include "host/base/demangle.h"
#include "host/perfdata/evsel_names.h"

#define HOST_MARK "[host] "

/* Where the samples of one of the recording's events go. */
struct target {
	struct vp_tree_event *own;
	struct vp_tree_event *all_cores; /* NULL unless the CPU is hybrid */
};

/* The frames that stand for a site, between the VM and the host's own frames. */
struct joint {
	const struct vp_tree_frame *process;
	const struct vp_tree_frame *function; /* NULL without an exit */
	const struct vp_tree_frame *crossing;
};

struct vp_stack_builder {
	const struct vp_accounting *accounting;
	struct vp_stack_builder_setup setup;
	GHashTable *joints; /* of each site that has been met */
	struct vp_stack_tree *tree;
	GArray *targets;
};

static struct target *target_at(const struct vp_stack_builder *b, unsigned index)
{
	return &g_array_index(b->targets, struct target, index);
}

unsigned vp_stack_builder_add_event(struct vp_stack_builder *b, const char *name)
{
	const struct target target = { vp_stack_tree_add_event(b->tree, name), NULL };
	g_array_append_val(b->targets, target);
	return b->targets->len - 1;
}

static void add_target(struct vp_stack_builder *b, const struct vp_header *header,
		       const struct vp_evsel *event)
{
	g_autofree char *name = vp_evsel_name(event);
	const struct vp_evsel *first = vp_evsel_on_first_core(header, event);
	struct vp_tree_event *all_cores = NULL;
	if (first != event) {
		all_cores = target_at(b, first->index)->all_cores;
	} else if (vp_evsel_is_hybrid(header, event)) {
		g_autofree char *merged = vp_evsel_name_without_core(name);
		all_cores = vp_stack_tree_add_event(b->tree, merged);
	}
	unsigned index = vp_stack_builder_add_event(b, name);
	target_at(b, index)->all_cores = all_cores;
	target_at(b, index)->own->counts_time = vp_evsel_is_clock(event);
}

struct vp_stack_builder *vp_stack_builder_new(const struct vp_header *header,
					      const struct vp_stack_builder_setup *setup)
{
	struct vp_stack_builder *b = g_new(struct vp_stack_builder, 1);
	*b = (struct vp_stack_builder){
		.accounting = setup->times->accounting,
		.setup = *setup,
		.joints = g_hash_table_new_full(NULL, NULL, NULL, g_free),
		.tree = vp_stack_tree_new(),
		.targets = g_array_new(FALSE, FALSE, sizeof(struct target)),
	};
	VP_EACH(const struct vp_evsel, event, header->events)
		add_target(b, header, event);
	return b;
}

void vp_stack_builder_free(struct vp_stack_builder *b)
{
	if (!b)
		return;
	vp_stack_tree_free(b->tree);
	g_hash_table_unref(b->joints);
	g_array_unref(b->targets);
	g_free(b);
}

static const struct vp_tree_frame *group_frame(struct vp_stack_builder *b, const char *name)
{
	return vp_stack_tree_frame(b->tree, VP_FRAME_GROUP, name[0] ? name : VP_UNKNOWN_FRAME, "");
}

/* A guest chooses its own names, and must not pass for the host. */
static const char *mark_of_guest(const char *comm)
{
	return g_str_has_prefix(comm, HOST_MARK) ? "[guest] " : "";
}

bool vp_stack_builder_groups_at(struct vp_stack_builder *b, uint32_t machine_pid, uint32_t tid,
				uint64_t time, const char *comm, struct vp_stack_groups *out)
{
	const struct vp_thread_account *thread =
		vp_host_threads_find(&b->accounting->threads, tid, time);
	const struct vp_vm_account *vm = thread ? thread->vm : NULL;
	const char *mark = vm ? HOST_MARK : "";
	if (machine_pid) {
		vm = vp_accounting_machine(b->accounting, machine_pid);
		mark = mark_of_guest(comm);
	}
	const char *label = vm ? vm->label : VP_HOST_LABEL;
	if (!vp_selection_has_pid(b->setup.selection, vm ? vm->pid : 0) ||
	    (b->setup.guests_only && !machine_pid))
		return false;
	g_autofree char *process = g_strconcat(mark, comm, NULL);
	*out = (struct vp_stack_groups){ vm, group_frame(b, label), group_frame(b, process) };
	return true;
}

bool vp_stack_builder_groups(struct vp_stack_builder *b, uint32_t machine_pid, uint32_t tid,
			     const char *comm, struct vp_stack_groups *out)
{
	return vp_stack_builder_groups_at(b, machine_pid, tid, VP_FOREVER, comm, out);
}

const struct vp_tree_frame *vp_stack_builder_frame(struct vp_stack_builder *b, bool in_guest,
						   bool in_kernel, const char *function,
						   const char *file)
{
	const char *slash = file && !function ? strrchr(file, '/') : NULL;
	g_autofree char *by_file = slash ? g_strdup_printf("[%s]", slash + 1) : NULL;
	const char *name = function ? function : by_file ? by_file : file;
	enum vp_frame_kind kind =
		in_guest ? (in_kernel ? VP_FRAME_GUEST_KERNEL : VP_FRAME_GUEST_USER)
			 : (in_kernel ? VP_FRAME_HOST_KERNEL : VP_FRAME_HOST_USER);
	return vp_stack_tree_frame(b->tree, kind, name && name[0] ? name : VP_UNKNOWN_FRAME,
				   file ? file : "");
}

const char *vp_shown_function(const struct vp_location *l, GHashTable *demangled)
{
	if (!l->function || !l->map.dso || l->function[0] != '_' || l->map.dso->kind == VP_FILE_JIT)
		return l->function;
	char *name = g_hash_table_lookup(demangled, l->function);
	if (!name) {
		name = vp_demangle(l->function);
		g_hash_table_insert(demangled, (char *)l->function, name);
	}
	return name;
}

static const struct joint *joint_of(struct vp_stack_builder *b,
				    const struct vp_stack_sample *sample)
{
	uint64_t since;
	const struct vp_site *site =
		b->setup.context && !sample->machine_pid && sample->groups.account
			? vp_sites_at(b->setup.context, sample->host_tid, sample->time, &since)
			: NULL;
	/* A later exit may be among lost records. */
	if (!site || (!site->process && !site->reason) ||
	    (site->reason && vp_gaps_between(b->accounting->gaps, since, sample->time)))
		return NULL;
	struct joint *joint = g_hash_table_lookup(b->joints, site);
	if (joint)
		return joint;
	const char *comm = site->process ? site->process : VP_UNKNOWN_TASK;
	g_autofree char *process = g_strconcat(mark_of_guest(comm), comm, NULL);
	g_autofree char *exit = site->reason ? g_strdup_printf("[exit %s]", site->reason) : NULL;
	joint = g_new(struct joint, 1);
	*joint = (struct joint){
		group_frame(b, process),
		exit ? vp_stack_builder_frame(b, true, site->in_kernel, site->function, NULL)
		     : NULL,
		group_frame(b, exit ? exit : "[host]"),
	};
	g_hash_table_insert(b->joints, (void *)site, joint);
	return joint;
}

/* The way from the VMM into KVM's loop is the same for all work on a vCPU, and only hides it. */
static size_t depth_below_run_loop(const struct vp_stack_sample *sample)
{
	for (size_t i = 0; i < sample->depth; i++) {
		const char *name = sample->frames[i]->name;
		if (sample->frames[i]->kind == VP_FRAME_HOST_KERNEL &&
		    (g_str_has_prefix(name, "vcpu_enter_guest") || !strcmp(name, "vcpu_run") ||
		     !strcmp(name, "kvm_arch_vcpu_ioctl_run")))
			return MAX(i, 1);
	}
	/* Without the host's symbols, the module's outermost frame is the nearest that is known. */
	for (size_t depth = sample->depth; depth; depth--)
		if (!strcmp(sample->frames[depth - 1]->name, "[kvm]"))
			return depth;
	return sample->depth;
}

/* Frames that bear only their file's name tell nothing by coming again. */
static bool repeats_unnamed(const struct vp_tree_node *node, const struct vp_tree_frame *frame)
{
	return node->frame == frame && frame->name[0] == '[';
}

static void add_to(struct vp_stack_builder *b, struct vp_tree_event *event,
		   const struct vp_stack_sample *sample, const struct joint *joint)
{
	struct vp_tree_node *node = vp_stack_tree_child(b->tree, &event->root, sample->groups.vm);
	node = vp_stack_tree_child(b->tree, node, joint ? joint->process : sample->groups.process);
	if (joint && joint->function)
		node = vp_stack_tree_child(b->tree, node, joint->function);
	if (joint)
		node = vp_stack_tree_child(b->tree, node, joint->crossing);
	for (size_t i = joint ? depth_below_run_loop(sample) : sample->depth; i--;)
		if (!joint || !repeats_unnamed(node, sample->frames[i]))
			node = vp_stack_tree_child(b->tree, node, sample->frames[i]);
	vp_stack_tree_count(event, node, sample->period);
	if (b->setup.slices)
		vp_stack_times_add(b->setup.slices, node,
				   vp_times_slice_at(b->setup.times, sample->time), sample->period);
}

void vp_stack_builder_add(struct vp_stack_builder *b, const struct vp_stack_sample *sample)
{
	if (sample->event >= b->targets->len)
		return;
	const struct target *target = target_at(b, sample->event);
	const struct joint *joint = joint_of(b, sample);
	add_to(b, target->own, sample, joint);
	if (target->all_cores)
		add_to(b, target->all_cores, sample, joint);
}

struct vp_stack_tree *vp_stack_builder_finish(struct vp_stack_builder *b)
{
	const struct target *counted = target_at(b, b->accounting->event_index);
	vp_stack_tree_finish(b->tree, counted->all_cores ? counted->all_cores : counted->own);
	return g_steal_pointer(&b->tree);
}
