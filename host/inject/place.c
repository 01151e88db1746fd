#include "host/inject/place.h"

#include "host/inject/ids.h"
#include "host/inject/kernel_names.h"
#include "host/inject/task_names.h"

/* A guest that runs guests of its own has a stray one now and then. */
#define CONTRADICTIONS_TO_REJECT 16

int vp_occasion_prepare(struct vp_occasion *o, struct vp_event *event, const struct vp_vcpu *vcpu,
			struct vp_error *err)
{
	o->event = event;
	VP_TRY(vp_ids_get(o->inj, event, o->machine, vcpu, &o->origin.id, err));
	if (o->machine->introduced || !o->machine->boot)
		return 0;
	o->machine->introduced = true;
	return vp_kernel_introduce(o, err);
}

static void enter_machine(struct vp_injector *inj, struct vp_vcpu *vcpu, struct vp_boot *boot,
			  struct vp_span same)
{
	vcpu->machine = vp_vm_machine(inj, vcpu->vm, boot);
	vcpu->same_machine = same;
	vp_recall_forget(vcpu);
}

static void choose_machine(struct vp_injector *inj, struct vp_vcpu *vcpu, uint64_t time)
{
	struct vp_span same = VP_ALWAYS;
	struct vp_boot *boot = vp_vm_boot_at(vcpu->vm, time, &same);
	enter_machine(inj, vcpu, boot, same);
}

static enum vp_outcome outcome_without_boot(const struct vp_vm_state *vm, bool in_kernel)
{
	if (vm->guest->boots->len > g_hash_table_size(vm->foreign_boots))
		return VP_UNNAMED_NO_BOOT;
	return in_kernel ? VP_UNNAMED_NO_KERNEL : VP_UNNAMED_NO_TASKS;
}

/* `perf diff` ignores the ids, and finds a record's machine by its pid. */
static void speak_for(struct vp_occasion *o, const struct vp_recent_task *task)
{
	o->origin.pid = task->pid;
	o->origin.tid = task->tid;
}

static int find_task(struct vp_occasion *o, const struct vp_vcpu *vcpu, uint64_t address,
		     bool in_kernel, struct vp_recent_task *found, struct vp_error *err)
{
	const struct vp_boot *boot = o->machine->boot;
	struct vp_attribution a = vp_vcpu_attribute(vcpu, boot, o->origin.time, address, in_kernel);
	*found = (struct vp_recent_task){ .runner = vcpu->stint.runner,
					  .lasts = a.lasts,
					  .end = UINT64_MAX };
	if (!a.task) {
		bool followed = boot && boot->cpus->len;
		/* The VMM's pid could be that of a guest process, too. */
		found->pid = followed ? VP_PID_LIMIT : o->origin.pid;
		found->tid = followed ? VP_PID_LIMIT : o->origin.tid;
		found->outcome = !boot ? outcome_without_boot(vcpu->vm, false)
				 : !followed || vcpu->number_is_guess ? VP_UNNAMED_NO_TASKS
				 : a.verdict == VP_TASK_TOO_CLOSE     ? VP_UNNAMED_TOO_CLOSE
								      : VP_UNNAMED_NOT_FOLLOWED;
		speak_for(o, found);
		vp_stand_in_announce(o, found->pid, found->tid);
		return 0;
	}
	found->pid = a.task->process->pid;
	found->tid = a.task->tid;
	speak_for(o, found);
	vp_task_announce(o, a.task);
	if (in_kernel)
		return 0;
	found->start = a.mapping.start;
	found->end = a.mapping.end;
	found->outcome = a.mapping.map ? VP_UNNAMED_NO_SYMBOLS : VP_UNNAMED_NO_MAP;
	if (!a.mapping.map)
		return 0;
	found->to_offset = a.mapping.map->offset - a.mapping.map->start;
	return vp_mapping_announce(o, a.task->process, &a.mapping, &found->symbols, err);
}

/* vp_recall() tells kernel from user by the top bit, and does not ask the watch. */
static bool may_be_recalled(const struct vp_occasion *o)
{
	const struct vp_boot *boot = o->machine->boot;
	return !o->inj->options->watch && !(boot && vp_kernel_is_32_bit(boot->kernel));
}

static uint64_t *counter(const struct vp_occasion *o, bool in_kernel, enum vp_outcome outcome)
{
	return &o->machine->vm->tally->samples[in_kernel][outcome];
}

static enum vp_outcome name_user_address(const struct vp_occasion *o, struct vp_recent_task *task,
					 uint64_t address)
{
	if (!task->symbols) {
		task->code = vp_known_range(task->start, task->end, VP_ALWAYS,
					    counter(o, false, task->outcome));
		return task->outcome;
	}
	uint64_t offset = address + task->to_offset;
	const struct vp_segment *segment = vp_symtab_segment_of(task->symbols, offset);
	uint64_t into = segment ? offset - segment->offset : 0;
	const struct vp_symbol *symbol =
		segment ? vp_symtab_find(task->symbols, segment->address + into) : NULL;
	if (!symbol)
		return VP_UNNAMED_NO_FUNCTION;
	task->code = vp_known_range(MAX(task->start, vp_sub_sat(address, into)),
				    MIN(task->end, vp_add_sat(address, segment->size - into)),
				    VP_ALWAYS, counter(o, false, VP_NAMED));
	vp_known_code_narrow(&task->code, o->machine->known_symbols, task->symbols, symbol, address,
			     segment->address + into - address);
	return VP_NAMED;
}

static int name_in_region(const struct vp_occasion *o, struct vp_vcpu *vcpu,
			  const struct vp_region *region, uint64_t address,
			  enum vp_outcome *outcome, struct vp_error *err)
{
	bool settled = false;
	VP_TRY(vp_kernel_announce(o, region, address, &settled, err));
	/* A region's symbols leave no gaps. */
	*outcome = vp_symtab_count(region->symbols) ? VP_NAMED : VP_UNNAMED_NO_KERNEL;
	const struct vp_symbol *symbol = settled ? NULL : vp_symtab_find(region->symbols, address);
	bool is_core = region->kind == VP_REGION_CORE;
	if (settled || symbol) {
		struct vp_known_code *code = is_core ? &vcpu->core : &vcpu->other_region;
		*code = vp_known_range(region->start, region->end, region->life,
				       counter(o, true, *outcome));
		if (symbol)
			vp_known_code_narrow(code, o->machine->known_symbols, region->symbols,
					     symbol, address, 0);
	}
	vcpu->contradictions = is_core ? 0 : vcpu->contradictions;
	return 0;
}

static int name_kernel_address(const struct vp_occasion *o, struct vp_vcpu *vcpu, uint64_t address,
			       enum vp_outcome *outcome, struct vp_error *err)
{
	struct vp_boot *boot = o->machine->boot;
	if (!boot || (!boot->kernel->core && !boot->kernel->regions->len)) {
		*outcome = boot ? VP_UNNAMED_NO_KERNEL : outcome_without_boot(vcpu->vm, true);
		vcpu->core = vp_known_range(0, UINT64_MAX, VP_ALWAYS, counter(o, true, *outcome));
		return 0;
	}
	const struct vp_region *region = vp_kernel_find(boot->kernel, address, o->origin.time);
	if (region)
		return name_in_region(o, vcpu, region, address, outcome, err);
	*outcome = boot->kernel->core ? VP_UNNAMED_NO_REGION : VP_UNNAMED_NO_KERNEL;
	if (vp_span_has(boot->watched, o->origin.time) ||
	    !vp_kernel_contradicts(boot->kernel, address))
		return 0;
	/* So that the next sample in the core comes here, and ends the row. */
	vcpu->core.size = 0;
	if (++vcpu->contradictions >= CONTRADICTIONS_TO_REJECT)
		vp_vm_reject_boot(vcpu->vm, boot);
	return 0;
}

/* Whether perf would give the address a name that is not its own. VP_NAMED if not, else why. */
static enum vp_outcome reason_to_hide(const struct vp_injector *inj, const struct vp_boot *boot,
				      uint64_t address, uint64_t time)
{
	if (inj->output->layout == VP_LAYOUT_DIRECTORY &&
	    vp_in_core_overhang(boot->kernel, address))
		return VP_UNNAMED_NO_REGION;
	if (!inj->options->watch || vp_boot_trusts(boot, address, time))
		return VP_NAMED;
	return time < boot->trusted_until ? VP_UNNAMED_NO_REGION : VP_UNNAMED_NO_BOOT;
}

static int find_id(struct vp_occasion *o, struct vp_event *event, struct vp_vcpu *vcpu,
		   struct vp_error *err)
{
	struct vp_recent_id *recent = &vcpu->ids[event->index % VP_RECENT_IDS];
	if (recent->event != event) {
		VP_TRY(vp_occasion_prepare(o, event, vcpu, err));
		*recent = (struct vp_recent_id){ event, o->origin.id };
	}
	o->origin.id = recent->id;
	return 0;
}

static int work_out(struct vp_occasion *o, struct vp_event *event, struct vp_vcpu *vcpu,
		    uint64_t address, struct vp_placement *placement, struct vp_error *err)
{
	uint64_t time = o->origin.time;
	bool in_kernel = placement->in_kernel;
	const struct vp_boot *boot = vcpu->machine->boot;
	enum vp_outcome outcome =
		boot && in_kernel ? reason_to_hide(o->inj, boot, address, time) : VP_NAMED;
	bool is_hidden = outcome != VP_NAMED;
	if (is_hidden)
		enter_machine(o->inj, vcpu, NULL, (struct vp_span){ 0, 0 });
	o->machine = vcpu->machine;
	VP_TRY(find_id(o, event, vcpu, err));

	struct vp_recent_task for_this_sample, *task = vp_recall_slot(vcpu, time, in_kernel);
	if (!task || !vp_recall_holds(vcpu, task, time) || address < task->start ||
	    address >= task->end) {
		task = task ? task : &for_this_sample;
		VP_TRY(find_task(o, vcpu, address, in_kernel, task, err));
	}
	speak_for(o, task);

	if (!in_kernel)
		outcome = name_user_address(o, task, address);
	else if (!is_hidden)
		VP_TRY(name_kernel_address(o, vcpu, address, &outcome, err));
	if (!may_be_recalled(o))
		task->code.size = vcpu->core.size = vcpu->other_region.size = 0;
	++*counter(o, in_kernel, outcome);
	vcpu->vm->tally->kernel_without_task += in_kernel && task->pid == VP_PID_LIMIT;
	*placement = (struct vp_placement){ o->origin.id, task->pid, task->tid, in_kernel };
	return 0;
}

int vp_place_sample(struct vp_injector *inj, struct vp_event *event, const struct vp_record *sample,
		    struct vp_placement *placement, struct vp_error *err)
{
	struct vp_occasion o = { .inj = inj,
				 .event = event,
				 .origin = vp_sample_origin(event, sample->data) };
	uint64_t address = event->at.ip ? vp_load64(sample->data + event->at.ip) : 0;
	struct vp_vcpu *vcpu = vp_recent_vcpu(inj, o.origin.pid, o.origin.tid);
	if (vcpu && event->at.ip && vp_recall(vcpu, event, o.origin.time, address, placement))
		return 0;
	VP_TRY(vp_vcpu_of(inj, o.origin.pid, o.origin.tid, &vcpu, err));
	if (!vp_span_has(vcpu->same_machine, o.origin.time))
		choose_machine(inj, vcpu, o.origin.time);
	/* Some hosts record the mode of an earlier moment, so the address decides. */
	const struct vp_boot *boot = vcpu->machine->boot;
	placement->in_kernel = event->at.ip
				       ? vp_is_kernel_address(boot ? boot->kernel : NULL, address)
				       : vp_record_cpumode(sample) == PERF_RECORD_MISC_GUEST_KERNEL;
	return work_out(&o, event, vcpu, address, placement, err);
}
