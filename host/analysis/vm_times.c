#include "host/analysis/vm_times.h"

#include "host/analysis/counted_times.h"
#include "host/analysis/cpu_time.h"
#include "host/analysis/culprits.h"
#include "host/analysis/guest_time.h"
#include "host/counters/rollup.h"

/* A guest's own sample takes one exit to set its timer, and one when that fires. */
#define EXITS_A_STACK 2

static void free_vcpu(void *pointer)
{
	struct vp_vcpu_times *vcpu = pointer;
	g_clear_pointer(&vcpu->waits_by_cpu, g_array_unref);
	g_free(vcpu);
}

static void free_vm(void *pointer)
{
	struct vp_vm_times *vm = pointer;
	g_ptr_array_unref(vm->vcpus);
	g_clear_pointer(&vm->behind, g_hash_table_unref);
	g_clear_pointer(&vm->hot_code, g_ptr_array_unref);
	g_array_unref(vm->culprits);
	g_free(vm);
}

void vp_times_free(struct vp_times *times)
{
	if (!times)
		return;
	g_hash_table_unref(times->by_pid);
	g_ptr_array_unref(times->vms);
	vp_times_free(times->incident);
	g_free(times->rule);
	vp_exits_free(times->exits);
	g_array_unref(times->spans);
	vp_rollup_free(times->rollup);
	vp_counters_free(times->counters);
	vp_accounting_free(times->accounting);
	g_free(times);
}

static uint64_t slice_width(const struct vp_times *times)
{
	return (times->extent.until - times->extent.from) / VP_SLICES + 1;
}

unsigned vp_times_slice_at(const struct vp_times *times, uint64_t time)
{
	return (unsigned)MIN(vp_sub_sat(time, times->extent.from) / slice_width(times),
			     VP_SLICES - 1);
}

struct vp_span vp_times_slice(const struct vp_times *times, unsigned index)
{
	uint64_t from = vp_add_sat(times->extent.from, slice_width(times) * index);
	return (struct vp_span){ MIN(from, times->extent.until),
				 MIN(vp_add_sat(from, slice_width(times)), times->extent.until) };
}

/* Records were lost then, or the thread had not started or had ended. */
static void leave_rest_unknown(uint64_t ns[VP_VCPU_STATES], uint64_t whole)
{
	for (unsigned state = 0; state < VP_VCPU_UNKNOWN; state++)
		whole = vp_sub_sat(whole, ns[state]);
	ns[VP_VCPU_UNKNOWN] = whole;
}

static void add_up(struct vp_times *times, struct vp_vm_times *vm)
{
	VP_EACH(struct vp_vcpu_times, vcpu, vm->vcpus) {
		leave_rest_unknown(vcpu->ns, times->window_ns);
		for (unsigned i = 0; i < times->slice_count; i++) {
			struct vp_span slice = vp_times_slice(times, i);
			leave_rest_unknown(vcpu->slices[i], slice.until - slice.from);
		}
	}
	if (!vm->halt_polling_ns.is_known)
		vm->halt_polling_ns.value = 0;
	if (vm->source != VP_TIMES_UNKNOWN)
		vp_guest_time_divide(times, vm);
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus)
		for (unsigned state = 0; vm->source != VP_TIMES_UNKNOWN && state < VP_VCPU_STATES;
		     state++)
			vm->ns[state] = vp_add_sat(vm->ns[state], vcpu->ns[state]);
	/* A cgroup's figure also covers the VMM's other threads, and any other VM under its quota.
	 */
	if (vm->source != VP_TIMES_UNKNOWN)
		vm->throttled_ns.value = MIN(vm->throttled_ns.value, vm->ns[VP_VCPU_WAITING]);
}

/* Each sample of a guest takes it out to the host. A trace shows which exits those are. */
static void take_off_profiler_exits(const struct vp_times *times, struct vp_vm_times *vm)
{
	double by_samples = (double)vm->vm->interrupting_samples,
	       ran = (double)vm->ns[VP_VCPU_GUEST] + (double)vm->ns[VP_VCPU_HOST];
	if (times->accounting->hides_host_in_guest && vm->has_guest_time && ran > 0)
		by_samples *= (double)vm->ns[VP_VCPU_GUEST] / ran;
	/* A timer that is due while another exit is handled causes none of its own. */
	if (times->accounting->counts_time && vm->irq_exits.is_known)
		by_samples = MIN(by_samples, (double)vm->irq_exits.value);
	uint64_t caused = EXITS_A_STACK * vm->vm->stack_samples +
			  (vm->is_traced ? vm->profiler_exits : (uint64_t)by_samples);
	vm->profiler_exits = MIN(caused, vm->exits.value);
	vm->exits.value -= vm->profiler_exits;
}

static void take_off_profiler_time(struct vp_vm_times *vm)
{
	memcpy(vm->own_ns, vm->ns, sizeof(vm->own_ns));
	for (unsigned state = 0; state < VP_VCPU_ASLEEP; state++) {
		uint64_t taken =
			state == VP_VCPU_WAITING
				? vm->profiler_wait_ns
				: (uint64_t)(vm->vm->profiler_part * (double)vm->ns[state]);
		taken = MIN(taken, vm->ns[state]);
		vm->own_ns[state] -= taken;
		vm->own_ns[VP_VCPU_ASLEEP] += taken;
	}
}

/* What the host does for a vCPU is taken to be for the agent as often as the guest's work is. */
static void add_agent_part(struct vp_vm_account *vm)
{
	double in_guest = (double)vm->use[VP_SHARE_GUEST_KERNEL].period +
			  (double)vm->use[VP_SHARE_GUEST_USER].period;
	if (in_guest > 0)
		vm->profiler_part +=
			(1 - vm->profiler_part) * MIN((double)vm->agent.period / in_guest, 1);
}

static int by_tid(const void *a, const void *b)
{
	return vp_compare((*(struct vp_vcpu_times *const *)a)->thread->tid,
			  (*(struct vp_vcpu_times *const *)b)->thread->tid);
}

static void add_vm(struct vp_times *times, const struct vp_vm_account *account)
{
	struct vp_vm_times *vm = g_new(struct vp_vm_times, 1);
	*vm = (struct vp_vm_times){ .vm = account,
				    .vcpus = g_ptr_array_new_with_free_func(free_vcpu),
				    .culprits =
					    g_array_new(FALSE, FALSE, sizeof(struct vp_culprit)),
				    .samples_hide_host = times->accounting->hides_host_in_guest };
	g_ptr_array_add(times->vms, vm);
	g_hash_table_insert(times->by_pid, GUINT_TO_POINTER(account->pid), vm);
	VP_EACH(struct vp_thread_account, thread, account->vcpus) {
		struct vp_vcpu_times *vcpu =
			g_malloc0(sizeof(*vcpu) + times->slice_count * sizeof(vcpu->slices[0]));
		vcpu->thread = thread;
		g_ptr_array_add(vm->vcpus, vcpu);
	}
	g_ptr_array_sort(vm->vcpus, by_tid);
}

int vp_times_select(struct vp_times *times, struct vp_selection *s, struct vp_error *err)
{
	times->extent = times->accounting->window;
	if (s->spans && s->spans->len)
		vp_span_narrow(
			&times->extent,
			(struct vp_span){
				g_array_index(s->spans, struct vp_span, 0).from,
				g_array_index(s->spans, struct vp_span, s->spans->len - 1).until });
	times->extent.until = MAX(times->extent.until, times->extent.from);
	for (guint i = 0; i < (s->spans ? s->spans->len : 1); i++) {
		struct vp_span span =
			s->spans ? g_array_index(s->spans, struct vp_span, i) : VP_ALWAYS;
		vp_span_narrow(&span, times->extent);
		if (span.from < span.until)
			g_array_append_val(times->spans, span);
	}
	times->window_ns = vp_selection_overlap(s, times->extent);
	if (s->spans && !times->window_ns && !times->accounting->all.samples)
		return vp_error_set(
			err, ENODATA,
			"%s has nothing in that time; its samples run from %.6f to %.6f",
			s->profile, (double)times->accounting->window.from / VP_SECOND,
			(double)times->accounting->window.until / VP_SECOND);
	VP_TRY(vp_selection_choose_vms(s, times->accounting->names, err));
	times->has_host = vp_selection_has_pid(s, 0);
	VP_EACH(const struct vp_vm_account, vm, times->accounting->vms)
		if (vp_selection_has_pid(s, vm->pid))
			add_vm(times, vm);
	return 0;
}

struct vp_times *vp_times_new(struct vp_accounting *accounting, unsigned slice_count)
{
	struct vp_times *times = g_new0(struct vp_times, 1);
	times->vms = g_ptr_array_new_with_free_func(free_vm);
	times->spans = g_array_new(FALSE, FALSE, sizeof(struct vp_span));
	times->by_pid = g_hash_table_new(NULL, NULL);
	times->accounting = accounting;
	times->slice_count = slice_count;
	return times;
}

void vp_times_finish(struct vp_times *times, struct vp_counters *counters,
		     const struct vp_selection *selection)
{
	struct vp_figure busy_ns = { 0 };
	times->counters = counters ? vp_counters_ref(counters) : NULL;
	if (counters)
		busy_ns = vp_times_add_counters(times, counters, selection);
	vp_cpu_time_calibrate(times->accounting, busy_ns);
	VP_EACH(struct vp_vm_account, vm, times->accounting->vms)
		add_agent_part(vm);
	VP_EACH(struct vp_vm_times, vm, times->vms) {
		add_up(times, vm);
		take_off_profiler_exits(times, vm);
	}
	vp_culprits_find(times);
	VP_EACH(struct vp_vm_times, vm, times->vms)
		take_off_profiler_time(vm);
	vp_times_roll_up(times);
}

struct vp_vm_times *vp_times_find(const struct vp_times *times, uint32_t pid)
{
	return g_hash_table_lookup(times->by_pid, GUINT_TO_POINTER(pid));
}

static bool is_of_some_vm(struct vp_exit_row *row, void *times)
{
	return vp_times_find(times, row->machine_pid);
}

void vp_times_narrow(struct vp_times *times, const struct vp_selection *selection)
{
	for (guint i = times->vms->len; i--;) {
		uint32_t pid = ((struct vp_vm_times *)times->vms->pdata[i])->vm->pid;
		if (vp_selection_has_pid(selection, pid))
			continue;
		g_hash_table_remove(times->by_pid, GUINT_TO_POINTER(pid));
		g_ptr_array_remove_index(times->vms, i);
	}
	if (times->exits)
		vp_exits_retain(times->exits, is_of_some_vm, times);
}

double vp_vm_times_share(const struct vp_vm_times *vm, enum vp_vcpu_state state)
{
	double known = 0;
	for (unsigned other = 0; other < VP_VCPU_UNKNOWN; other++)
		known += (double)vm->ns[other];
	return known > 0 ? (double)vm->ns[state] / known : 0;
}
