#include "host/inject/machines.h"

#include "host/guest/budget.h"

static guint hash_told_map(const void *pointer)
{
	const struct vp_told_map *m = pointer;
	return (guint)((((uintptr_t)m->process + m->start + m->from) * 0x9e3779b97f4a7c15) >> 32);
}

static gboolean same_told_map(const void *left, const void *right)
{
	const struct vp_told_map *a = left, *b = right;
	return a->process == b->process && a->map == b->map && a->start == b->start &&
	       a->end == b->end && a->from == b->from;
}

static void free_machine(void *pointer)
{
	struct vp_machine *machine = pointer;
	g_hash_table_unref(machine->told);
	g_hash_table_unref(machine->told_maps);
	g_hash_table_unref(machine->told_symbols);
	g_hash_table_unref(machine->dso_names);
	g_hash_table_unref(machine->dso_ids);
	g_hash_table_unref(machine->known_symbols);
	g_free(machine->recent_tasks);
	g_free(machine);
}

static void free_vm(void *pointer)
{
	struct vp_vm_state *vm = pointer;
	g_ptr_array_unref(vm->machines);
	g_ptr_array_unref(vm->vcpus);
	g_hash_table_unref(vm->foreign_boots);
	g_free(vm);
}

void vp_machines_start(struct vp_injector *inj)
{
	inj->vms = g_ptr_array_new_with_free_func(free_vm);
	inj->vcpus = g_hash_table_new(g_int64_hash, g_int64_equal);
}

void vp_machines_clear(struct vp_injector *inj)
{
	g_ptr_array_unref(inj->vms);
	g_hash_table_unref(inj->vcpus);
}

void vp_vm_reject_boot(struct vp_vm_state *vm, struct vp_boot *boot)
{
	g_hash_table_add(vm->foreign_boots, boot);
	vp_guest_set_problem(
		&vm->guest->problem,
		"its kernel symbols are from another boot or another VM: samples "
		"lie outside that kernel. Take them while the guest is up in the recorded boot");
	VP_EACH(struct vp_vcpu, vcpu, vm->vcpus)
		vcpu->same_machine = vcpu->stint.span = (struct vp_span){ 0, 0 };
}

static int refuse_unassigned_file(struct vp_injector *inj, uint32_t new_pid, struct vp_error *err)
{
	const char *file = vp_copied_unassigned(inj->options->copied);
	if (!file)
		return 0;
	VP_TRY(vp_survey_complete(&inj->survey, inj->reader, err));
	g_autoptr(GArray) pids = vp_survey_vms(&inj->survey);
	if (pids->len <= 1 && !inj->vms->len)
		return 0;
	if (pids->len <= 1) {
		g_array_set_size(pids, 0);
		g_array_append_val(pids, ((struct vp_vm_state *)inj->vms->pdata[0])->guest->pid);
		g_array_append_val(pids, new_pid);
	}
	g_autoptr(GString) list = g_string_new(NULL);
	for (guint i = 0; i < pids->len; i++)
		g_string_append_printf(list, "%s%u", i ? ", " : "",
				       g_array_index(pids, uint32_t, i));
	return vp_error_set(
		err, EINVAL,
		"%s has several VMs, and %s is from one. Say which, as in %s,%u. Their pids: %s",
		vp_reader_info(inj->reader)->name, file, file, g_array_index(pids, uint32_t, 0),
		list->str);
}

static int vm_of(struct vp_injector *inj, uint32_t pid, struct vp_vm_state **out,
		 struct vp_error *err)
{
	VP_EACH(struct vp_vm_state, known, inj->vms) {
		if (known->guest->pid == pid) {
			*out = known;
			return 0;
		}
	}
	struct vp_guest *guest = vp_guests_find(inj->guests, pid);
	if (!guest)
		guest = vp_guests_add(inj->guests, pid, NULL);
	if (!guest->boots->len && inj->options->copied) {
		VP_TRY(refuse_unassigned_file(inj, pid, err));
		const struct vp_recording_facts facts = vp_survey_facts(&inj->survey, pid);
		VP_TRY(vp_copied_load(inj->options->copied, &facts, inj->guests, guest, err));
	}
	struct vp_vm_state *vm = g_new(struct vp_vm_state, 1);
	*vm = (struct vp_vm_state){ guest, vp_tally_add(inj->tally, guest),
				    g_ptr_array_new_with_free_func(free_machine),
				    g_ptr_array_new_with_free_func(g_free),
				    g_hash_table_new(NULL, NULL) };
	g_ptr_array_add(inj->vms, vm);
	VP_EACH(struct vp_boot, boot, guest->boots)
		if (vp_survey_contradicts(&inj->survey, pid, boot))
			vp_vm_reject_boot(vm, boot);
	*out = vm;
	return 0;
}

static uint32_t position_in(const GArray *tids, uint32_t tid)
{
	for (guint i = 0; i < tids->len; i++)
		if (g_array_index(tids, uint32_t, i) == tid)
			return i;
	return VP_NO_NUMBER;
}

static uint32_t followed_cpus(const struct vp_guest *guest)
{
	uint32_t count = 0;
	VP_EACH(const struct vp_boot, boot, guest->boots)
		count = MAX(count, boot->cpus->len);
	return count;
}

static bool number_is_taken(const struct vp_vm_state *vm, uint32_t number)
{
	VP_EACH(const struct vp_vcpu, vcpu, vm->vcpus)
		if (vcpu->number == number)
			return true;
	return false;
}

/* A VMM starts its vCPU threads in order, so with all of them in view their rank is their number.
 */
static int number_by_rank(struct vp_injector *inj, struct vp_vcpu *vcpu, struct vp_error *err)
{
	struct vp_guest *guest = vcpu->vm->guest;
	uint32_t cpus = followed_cpus(guest);
	if (cpus > 1)
		VP_TRY(vp_survey_complete(&inj->survey, inj->reader, err));
	g_autoptr(GArray) tids = vp_survey_vcpus(&inj->survey, guest->pid);
	vcpu->number = cpus == 1 ? 0 : position_in(tids, vcpu->tid);
	vcpu->number_is_guess = cpus != 1 && (tids->len != cpus || vcpu->number == VP_NO_NUMBER);
	if (vcpu->number_is_guess &&
	    (vcpu->number == VP_NO_NUMBER || number_is_taken(vcpu->vm, vcpu->number)))
		for (vcpu->number = 0;
		     vcpu->number < VP_MAX_CPUS && number_is_taken(vcpu->vm, vcpu->number);)
			vcpu->number++;
	if (vcpu->number_is_guess && cpus > 1)
		vp_guest_set_problem(&guest->task_problem,
				     "it is unknown which thread is which vCPU, so its processes "
				     "stay unnamed; start QEMU with -name NAME,debug-threads=on");
	return 0;
}

static struct vp_vcpu *add_vcpu(struct vp_injector *inj, struct vp_vm_state *vm, uint32_t tid,
				uint32_t number)
{
	struct vp_vcpu *vcpu = g_new(struct vp_vcpu, 1);
	*vcpu = (struct vp_vcpu){
		.key = (uint64_t)vm->guest->pid << 32 | tid, .tid = tid, .number = number, .vm = vm
	};
	g_ptr_array_add(vm->vcpus, vcpu);
	g_hash_table_add(inj->vcpus, vcpu);
	return vcpu;
}

int vp_vcpu_of(struct vp_injector *inj, uint32_t pid, uint32_t tid, struct vp_vcpu **out,
	       struct vp_error *err)
{
	uint64_t key = (uint64_t)pid << 32 | tid;
	struct vp_vcpu *vcpu = vp_recent_vcpu(inj, pid, tid);
	vcpu = vcpu ? vcpu : g_hash_table_lookup(inj->vcpus, &key);
	if (!vcpu) {
		struct vp_vm_state *vm = NULL;
		VP_TRY(vm_of(inj, pid, &vm, err));
		struct vp_vcpu found = { .tid = tid,
					 .vm = vm,
					 .number = position_in(vm->guest->vcpu_tids, tid) };
		if (found.number == VP_NO_NUMBER)
			found.number = vp_survey_vcpu_number(&inj->survey, tid);
		if (found.number == VP_NO_NUMBER)
			VP_TRY(number_by_rank(inj, &found, err));
		vcpu = add_vcpu(inj, vm, tid, found.number);
		vcpu->number_is_guess = found.number_is_guess;
	}
	*out = inj->recent_vcpus[tid % VP_VCPU_CACHE_SIZE] = vcpu;
	return 0;
}

int vp_vcpu_numbered(struct vp_injector *inj, struct vp_guest *guest, uint32_t number,
		     struct vp_vcpu **out, struct vp_error *err)
{
	struct vp_vm_state *vm = NULL;
	VP_TRY(vm_of(inj, guest->pid, &vm, err));
	/* A thread of its own, so that host samples keep their recent answers. */
	*out = add_vcpu(inj, vm, 2 * VP_PID_LIMIT + number, number);
	return 0;
}

bool vp_vcpu_is_followed(const struct vp_vcpu *vcpu, const struct vp_boot *boot)
{
	return boot && boot->cpus->len && !vcpu->number_is_guess;
}

struct vp_attribution vp_vcpu_attribute(const struct vp_vcpu *vcpu, const struct vp_boot *boot,
					uint64_t time, uint64_t address, bool in_kernel)
{
	if (!vp_vcpu_is_followed(vcpu, boot))
		return (struct vp_attribution){ .verdict = VP_TASK_NOT_FOLLOWED,
						.lasts = VP_ALWAYS };
	return vp_attribute(boot, vcpu->number, time, address, in_kernel);
}

struct vp_boot *vp_vm_boot_at(const struct vp_vm_state *vm, uint64_t time, struct vp_span *same)
{
	struct vp_boot *found = NULL;
	unsigned claims = 0;
	VP_EACH(struct vp_boot, boot, vm->guest->boots) {
		if (vp_span_has(boot->life, time)) {
			vp_span_narrow(same, boot->life);
			found = boot;
			claims++;
		} else {
			vp_span_narrow(same,
				       time < boot->life.from
					       ? (struct vp_span){ 0, boot->life.from }
					       : (struct vp_span){ boot->life.until, VP_FOREVER });
		}
	}
	return claims == 1 && !g_hash_table_contains(vm->foreign_boots, found) ? found : NULL;
}

static bool pid_is_taken(const struct vp_injector *inj, const struct vp_vm_state *vm, uint32_t pid)
{
	VP_EACH(const struct vp_machine, machine, vm->machines)
		if (machine->pid == pid)
			return true;
	GHashTableIter each;
	g_hash_table_iter_init(&each, inj->header->owners);
	for (void *owner;
	     inj->header->has_guest_ids && g_hash_table_iter_next(&each, &owner, NULL);)
		if (((struct vp_id_owner *)owner)->machine_pid == pid)
			return true;
	return !pid;
}

struct vp_machine *vp_vm_machine(struct vp_injector *inj, struct vp_vm_state *vm,
				 struct vp_boot *boot)
{
	VP_EACH(struct vp_machine, known, vm->machines)
		if (known->boot == boot)
			return known;
	/* The VMM's pid is kept for a machine with names. The others keep it in their low bits. */
	uint32_t pid = vm->guest->pid % VP_PID_LIMIT;
	if (!boot && vm->guest->boots->len > g_hash_table_size(vm->foreign_boots))
		pid += VP_PID_LIMIT;
	while (pid_is_taken(inj, vm, pid))
		pid += VP_PID_LIMIT;
	struct vp_machine *machine = g_new(struct vp_machine, 1);
	*machine = (struct vp_machine){
		.vm = vm,
		.boot = boot,
		.pid = pid,
		.told = g_hash_table_new(NULL, NULL),
		.told_maps = g_hash_table_new_full(hash_told_map, same_told_map, g_free, NULL),
		.told_symbols = g_hash_table_new_full(NULL, NULL, NULL, g_free),
		.known_symbols = vp_known_symbols_new(),
		.dso_names = g_hash_table_new(NULL, NULL),
		.dso_ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
	};
	g_ptr_array_add(vm->machines, machine);
	return machine;
}
