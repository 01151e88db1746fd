#include "host/analysis/stack_builder.h"

#include "host/events/cpu_event.h"
#include "host/model/id.h"

#define HOST_MARK "[host] "
#define RECENT_GROUPS 4096

/* The two levels of the tree above a thread's stacks. */
struct groups {
	const struct vp_vm_account *account;	  /* of the VM; NULL for the host's own work */
	const struct vp_tree_frame *vm, *process; /* NULL if the thread is not selected */
};

struct recent_groups {
	uint64_t owner; /* the pid of a guest's VM, or the number of a host's thread; 0 if empty */
	char comm[VP_MAX_COMM + 1];
	struct groups groups;
};

/* Where the samples of one of the recording's events go. */
struct stack_target {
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
	GArray *targets; /* by the index of the evsel */
	struct vp_frame_mapper mapper;
	struct recent_groups recent[2][RECENT_GROUPS]; /* of the host, and of guests */
	const void *frames[VP_MAX_STACK_DEPTH];
};

struct stack {
	struct groups groups;
	const void *const *frames; /* vp_tree_frame, the leaf first */
	size_t depth;
};

static const struct vp_tree_frame *code_frame(struct vp_stack_builder *b, bool in_guest,
					      bool in_kernel, const char *name, const char *file)
{
	enum vp_frame_kind kind =
		in_guest ? (in_kernel ? VP_FRAME_GUEST_KERNEL : VP_FRAME_GUEST_USER)
			 : (in_kernel ? VP_FRAME_HOST_KERNEL : VP_FRAME_HOST_USER);
	return vp_stack_tree_frame(b->tree, kind, name && name[0] ? name : VP_UNKNOWN_FRAME, file);
}

static const void *to_tree_frame(const struct vp_stack_frame *frame, void *builder)
{
	return code_frame(builder, frame->in_guest, frame->in_kernel, frame->name, frame->file);
}

static struct stack_target *target_at(const struct vp_stack_builder *b, unsigned index)
{
	return &g_array_index(b->targets, struct stack_target, index);
}

static unsigned add_event(struct vp_stack_builder *b, const char *name)
{
	const struct stack_target target = { vp_stack_tree_add_event(b->tree, name), NULL };
	g_array_append_val(b->targets, target);
	return b->targets->len - 1;
}

static void add_target(struct vp_stack_builder *b, const struct vp_evsel_label *label)
{
	struct vp_tree_event *all_cores = NULL;
	if (label->first_index < b->targets->len)
		all_cores = target_at(b, label->first_index)->all_cores;
	else if (label->name_on_all_cores)
		all_cores = vp_stack_tree_add_event(b->tree, label->name_on_all_cores);
	struct stack_target *target = target_at(b, add_event(b, label->name));
	target->all_cores = all_cores;
	target->own->counts_time = label->is_clock;
}

struct vp_stack_builder *vp_stack_builder_new(const struct vp_header *header,
					      const struct vp_stack_builder_setup *setup)
{
	struct vp_stack_builder *b = g_new(struct vp_stack_builder, 1);
	*b = (struct vp_stack_builder){
		.accounting = setup->times->accounting,
		.setup = *setup,
		.mapper = { vp_new_id(), to_tree_frame, b },
		.joints = g_hash_table_new_full(NULL, NULL, NULL, g_free),
		.tree = vp_stack_tree_new(),
		.targets = g_array_new(FALSE, FALSE, sizeof(struct stack_target)),
	};
	g_autoptr(GArray) labels = vp_evsel_labels(header);
	for (guint i = 0; i < labels->len; i++)
		add_target(b, &g_array_index(labels, struct vp_evsel_label, i));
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

static struct groups find_groups(struct vp_stack_builder *b, const struct vp_event *sample,
				 const char *comm)
{
	const struct vp_vm_account *vm;
	const char *mark;
	if (sample->in_guest) {
		vm = vp_accounting_machine(b->accounting, sample->vm_pid);
		mark = mark_of_guest(comm);
	} else {
		const struct vp_thread_account *thread =
			vp_thread_accounts_find(&b->accounting->threads, sample->tid, sample->time);
		vm = thread ? thread->vm : NULL;
		mark = vm ? HOST_MARK : "";
	}
	if (!vp_selection_has_pid(b->setup.selection, vm ? vm->pid : 0))
		return (struct groups){ 0 };
	g_autofree char *process = g_strconcat(mark, comm, NULL);
	return (struct groups){ vm, group_frame(b, vm ? vm->label : VP_HOST_LABEL),
				group_frame(b, process) };
}

static struct groups groups_of(struct vp_stack_builder *b, const struct vp_event *sample)
{
	const char *comm = vp_event_comm(sample);
	uint32_t tid = sample->in_guest ? sample->guest_tid : sample->tid;
	/* As in perf, a thread without a name goes by its number, if it has one. */
	char number[VP_MAX_COMM + 1];
	if (!comm && sample->in_guest && (!sample->machine_pid || tid == VP_PID_LIMIT)) {
		comm = VP_UNKNOWN_TASK;
	} else if (!comm) {
		g_snprintf(number, sizeof(number), ":%d", (int)tid);
		comm = number;
	}
	if (!sample->in_guest && !sample->thread)
		return find_groups(b, sample, comm);
	uint64_t owner = 1 + (sample->in_guest ? sample->vm_pid : sample->thread->number);
	struct recent_groups *recent =
		&b->recent[sample->in_guest][(owner + 61ULL * sample->guest_tid) % RECENT_GROUPS];
	if (recent->owner != owner || strcmp(recent->comm, comm) != 0) {
		recent->groups = find_groups(b, sample, comm);
		bool fits =
			g_strlcpy(recent->comm, comm, sizeof(recent->comm)) < sizeof(recent->comm);
		recent->owner = fits ? owner : 0;
	}
	return recent->groups;
}

static const struct joint *joint_of(struct vp_stack_builder *b, const struct vp_event *sample,
				    const struct groups *groups)
{
	uint64_t since;
	const struct vp_site *site =
		b->setup.sites && !sample->in_guest && groups->account
			? vp_sites_at(b->setup.sites, sample->tid, sample->time, &since)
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
		exit ? code_frame(b, true, site->in_kernel, site->function, "") : NULL,
		group_frame(b, exit ? exit : "[host]"),
	};
	g_hash_table_insert(b->joints, (void *)site, joint);
	return joint;
}

/* The way from the VMM into KVM's loop is the same for all work on a vCPU, and only hides it. */
static size_t depth_below_run_loop(const struct stack *stack)
{
	for (size_t i = 0; i < stack->depth; i++) {
		const struct vp_tree_frame *frame = stack->frames[i];
		const char *name = frame->name;
		if (frame->kind == VP_FRAME_HOST_KERNEL &&
		    (g_str_has_prefix(name, "vcpu_enter_guest") || !strcmp(name, "vcpu_run") ||
		     !strcmp(name, "kvm_arch_vcpu_ioctl_run")))
			return MAX(i, 1);
	}
	/* Without the host's symbols, the module's outermost frame is the nearest that is known. */
	for (size_t depth = stack->depth; depth; depth--)
		if (!strcmp(((const struct vp_tree_frame *)stack->frames[depth - 1])->name,
			    "[kvm]"))
			return depth;
	return stack->depth;
}

/* A frame that has only its file's name adds nothing when it follows itself. */
static bool repeats_unnamed(const struct vp_tree_node *node, const struct vp_tree_frame *frame)
{
	return node->frame == frame && frame->name[0] == '[';
}

static void add_to(struct vp_stack_builder *b, struct vp_tree_event *event,
		   const struct vp_event *sample, const struct stack *stack,
		   const struct joint *joint)
{
	struct vp_tree_node *node = vp_stack_tree_child(b->tree, &event->root, stack->groups.vm);
	node = vp_stack_tree_child(b->tree, node, joint ? joint->process : stack->groups.process);
	if (joint && joint->function)
		node = vp_stack_tree_child(b->tree, node, joint->function);
	if (joint)
		node = vp_stack_tree_child(b->tree, node, joint->crossing);
	for (size_t i = joint ? depth_below_run_loop(stack) : stack->depth; i--;)
		if (!joint || !repeats_unnamed(node, stack->frames[i]))
			node = vp_stack_tree_child(b->tree, node, stack->frames[i]);
	vp_stack_tree_count(event, node, sample->period);
	if (b->setup.slices)
		vp_stack_times_add(b->setup.slices, node,
				   vp_times_slice_at(b->setup.times, sample->time), sample->period);
}

static int take_sample(const struct vp_event *sample, void *builder, struct vp_error *err)
{
	(void)err;
	struct vp_stack_builder *b = builder;
	/* `perf script` can give events that the header lacks, as it does for a processor trace. */
	if (sample->evsel->index == b->targets->len && sample->evsel->name)
		add_event(b, sample->evsel->name);
	/* As in perf, a counter of a group has no sample unless it has grown. */
	if (sample->evsel->index >= b->targets->len ||
	    (!sample->period && sample->evsel->attr.sample_type & PERF_SAMPLE_READ) ||
	    (b->setup.guests_only && !sample->in_guest) ||
	    !vp_selection_has_time(b->setup.selection, sample->time))
		return 0;
	const struct stack_target *target = target_at(b, sample->evsel->index);
	if (b->setup.skips_tracepoints && sample->kind > VP_EVENT_GROUP_MEMBER) {
		target->own->samples++;
		return 0;
	}
	struct stack stack = { .groups = groups_of(b, sample), .frames = b->frames };
	if (!stack.groups.vm)
		return 0;
	stack.depth = vp_event_frames(sample, &b->mapper, b->frames);

	const struct joint *joint = joint_of(b, sample, &stack.groups);
	add_to(b, target->own, sample, &stack, joint);
	if (target->all_cores)
		add_to(b, target->all_cores, sample, &stack, joint);
	return 0;
}

struct vp_event_consumer vp_stack_builder_consumer(struct vp_stack_builder *b)
{
	return (struct vp_event_consumer){ VP_EVENTS_SAMPLED, VP_NEEDS_FRAMES, take_sample, b };
}

struct vp_stack_tree *vp_stack_builder_finish(struct vp_stack_builder *b)
{
	const struct stack_target *counted = target_at(b, b->accounting->event_index);
	vp_stack_tree_finish(b->tree, counted->all_cores ? counted->all_cores : counted->own);
	return g_steal_pointer(&b->tree);
}
