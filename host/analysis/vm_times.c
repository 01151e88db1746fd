#include "host/analysis/vm_times.h"

#include "host/analysis/counted_times.h"
#include "host/analysis/traced_times.h"
#include "host/profile/output.h"
#include "host/profile/tables.h"

/* A VM that ran for this many periods and has no sample was not being sampled. */
#define PERIODS_WITHOUT_SAMPLE 20

static void free_vm(void *pointer)
{
	struct vp_vm_times *vm = pointer;
	g_ptr_array_unref(vm->vcpus);
	g_clear_pointer(&vm->behind, g_hash_table_unref);
	g_free(vm);
}

void vp_times_free(struct vp_times *times)
{
	if (!times)
		return;
	g_ptr_array_unref(times->vms);
	vp_times_free(times->incident);
	g_free(times->rule);
	json_object_put(times->exits);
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

static void move_to_guest(uint64_t ns[VP_VCPU_STATES], double part)
{
	ns[VP_VCPU_GUEST] = MIN((uint64_t)(part * (double)ns[VP_VCPU_HOST]), ns[VP_VCPU_HOST]);
	ns[VP_VCPU_HOST] -= ns[VP_VCPU_GUEST];
}

/* Without exits, the samples tell how the time on a CPU divides. */
static void split_by_samples(const struct vp_times *times, struct vp_vm_times *vm)
{
	const struct vp_use *use = vm->vm->use;
	double in_guests =
		(double)use[VP_SHARE_GUEST_KERNEL].period + (double)use[VP_SHARE_GUEST_USER].period;
	double attributed = 0;
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus)
		attributed += (double)vcpu->thread->in_guest.period;
	VP_EACH(struct vp_vcpu_times, vcpu, vm->vcpus) {
		/* The samples of a later boot may not say whose thread they were taken on, and a
		 * quiet vCPU may have none. */
		bool by_thread = attributed >= in_guests &&
				 (vcpu->thread->in_guest.samples || vcpu->thread->use.samples);
		double guest = by_thread ? (double)vcpu->thread->in_guest.period : in_guests;
		double host = (double)(by_thread ? vcpu->thread->use : use[VP_SHARE_VCPU]).period;
		double part = guest > 0 ? guest / (guest + host) : 0;
		move_to_guest(vcpu->ns, part);
		for (unsigned i = 0; i < times->slice_count; i++)
			move_to_guest(vcpu->slices[i], part);
	}
	vm->has_guest_time = true;
}

/* Counters also cover a VM that perf's -p or -C has left out. */
static bool was_sampled(const struct vp_accounting *accounting, const struct vp_vm_times *vm)
{
	const struct vp_use *use = vm->vm->use, all = accounting->all;
	if (!accounting->sees_guests || !accounting->sees_host || !accounting->sees_both_modes)
		return false;
	uint64_t ran = 0;
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus)
		ran = vp_add_sat(ran, vcpu->ns[VP_VCPU_HOST]);
	return use[VP_SHARE_GUEST_KERNEL].samples || use[VP_SHARE_GUEST_USER].samples ||
	       use[VP_SHARE_VCPU].samples ||
	       (all.samples && ran / PERIODS_WITHOUT_SAMPLE <= all.ns / all.samples);
}

/* Records were lost then, or the thread had not started or had ended. */
static void leave_rest_unknown(uint64_t ns[VP_VCPU_STATES], uint64_t whole)
{
	for (unsigned state = 0; state < VP_VCPU_UNKNOWN; state++)
		whole = vp_sub_sat(whole, ns[state]);
	ns[VP_VCPU_UNKNOWN] = whole;
}

static void add_up(const struct vp_times *times, struct vp_vm_times *vm)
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
	if (vm->source != VP_TIMES_UNKNOWN && !vm->has_guest_time &&
	    was_sampled(times->accounting, vm))
		split_by_samples(times, vm);
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus)
		for (unsigned state = 0; vm->source != VP_TIMES_UNKNOWN && state < VP_VCPU_STATES;
		     state++)
			vm->ns[state] = vp_add_sat(vm->ns[state], vcpu->ns[state]);
	/* A cgroup's figure also covers the VMM's other threads, and any other VM under its quota.
	 */
	if (vm->source != VP_TIMES_UNKNOWN)
		vm->throttled_ns.value = MIN(vm->throttled_ns.value, vm->ns[VP_VCPU_WAITING]);
	if (vm->exits.is_known || !times->exits)
		return;
	vm->exits.is_known = true;
	for (size_t i = 0; i < vp_json_length(times->exits); i++) {
		json_object *row = json_object_array_get_idx(times->exits, i);
		if (vp_json_number(row, "machine_pid") == vm->vm->pid)
			vm->exits.value += vp_json_number(row, "count");
	}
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
				    .vcpus = g_ptr_array_new_with_free_func(g_free) };
	g_ptr_array_add(times->vms, vm);
	GHashTableIter each;
	g_hash_table_iter_init(&each, times->accounting->threads);
	for (const struct vp_thread_account *thread;
	     g_hash_table_iter_next(&each, NULL, (void **)&thread);) {
		if (thread->vm != account || !thread->is_vcpu)
			continue;
		struct vp_vcpu_times *vcpu =
			g_malloc0(sizeof(*vcpu) + times->slice_count * sizeof(vcpu->slices[0]));
		vcpu->thread = thread;
		g_ptr_array_add(vm->vcpus, vcpu);
	}
	g_ptr_array_sort(vm->vcpus, by_tid);
}

static int select_from(struct vp_times *times, struct vp_selection *s, struct vp_error *err)
{
	times->extent = times->accounting->window;
	if (s->spans && s->spans->len)
		vp_span_narrow(
			&times->extent,
			(struct vp_span){
				g_array_index(s->spans, struct vp_span, 0).from,
				g_array_index(s->spans, struct vp_span, s->spans->len - 1).until });
	times->extent.until = MAX(times->extent.until, times->extent.from);
	times->window_ns = vp_selection_overlap(s, times->extent);
	if (s->spans && !times->window_ns && !times->accounting->all.samples)
		return vp_error_set(
			err, ENODATA,
			"%s has nothing in that time; its samples run from %.6f to %.6f",
			s->profile, (double)times->accounting->window.from / VP_SECOND,
			(double)times->accounting->window.until / VP_SECOND);
	times->has_host = vp_selection_offer_vm(s, VP_HOST_LABEL, VP_HOST_LABEL, 0);
	VP_EACH(const struct vp_vm_account, vm, times->accounting->vms)
		if (vp_selection_offer_vm(s, vm->label, vm->name, vm->pid))
			add_vm(times, vm);
	return vp_selection_check_vms(s, err);
}

static struct vp_times *new_times(unsigned slice_count)
{
	struct vp_times *times = g_new0(struct vp_times, 1);
	times->vms = g_ptr_array_new_with_free_func(free_vm);
	times->slice_count = slice_count;
	return times;
}

int vp_times_count_samples(struct vp_reader *reader, struct vp_selection *selection,
			   struct vp_times **out, struct vp_error *err)
{
	VP_AUTO(vp_times_freep) struct vp_times *times = new_times(VP_SLICES);
	VP_TRY(vp_accounting_read(reader, selection, NULL, &times->accounting, err));
	VP_TRY(select_from(times, selection, err));
	*out = g_steal_pointer(&times);
	return 0;
}

/* `counters` may be NULL. */
static void finish(struct vp_times *times, const struct vp_counters *counters,
		   const struct vp_selection *selection)
{
	if (counters)
		vp_times_add_counters(times, counters, selection);
	VP_EACH(struct vp_vm_times, vm, times->vms)
		add_up(times, vm);
}

/* Ten bad seconds would not stand out in the minutes that a flight recorder keeps. */
static int add_incident(struct vp_times *times, const struct vp_reader *reader,
			const struct vp_counters *counters, const struct vp_selection *selection,
			struct vp_error *err)
{
	g_autoptr(json_object) rows = NULL;
	int r = vp_table_load(vp_reader_info(reader)->directory, VP_TRIGGER_TABLE, &rows, err);
	if (r < 0 || !vp_json_length(rows))
		return r == -ENOENT ? 0 : r;
	json_object *row = json_object_array_get_idx(rows, 0);
	struct vp_span held = { vp_json_number(row, "from_ns"), vp_json_number(row, "until_ns") };
	vp_span_narrow(&held, times->extent);
	if (held.from >= held.until || !vp_json_text(row, "rule"))
		return 0;
	VP_AUTO(vp_reader_freep) struct vp_reader *again = NULL;
	VP_TRY(vp_reader_reopen(reader, &again, err));
	VP_AUTO(vp_selection_clear) struct vp_selection part = vp_selection_of_span(held);
	part.vms = g_strdupv(selection->vms);
	VP_TRY(vp_times_count_samples(again, &part, &times->incident, err));
	finish(times->incident, counters, &part);
	times->rule = vp_printable(vp_json_text(row, "rule"), 255);
	return 0;
}

int vp_times_add_states(struct vp_times *times, const struct vp_reader *reader,
			const struct vp_selection *selection, struct vp_error *err)
{
	VP_TRY(vp_times_add_trace(times, reader, selection, err));
	const char *directory = vp_reader_info(reader)->directory;
	VP_AUTO(vp_counters_freep) struct vp_counters *counters = NULL;
	int r = directory ? vp_counters_load(directory, &counters, err) : 0;
	if (r < 0 && r != -ENOENT)
		return r;
	finish(times, counters, selection);
	return counters && !selection->spans ? add_incident(times, reader, counters, selection, err)
					     : 0;
}

int vp_times_read(struct vp_selection *selection, struct vp_times **out, struct vp_error *err)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	VP_AUTO(vp_times_freep) struct vp_times *times = NULL;
	VP_TRY(vp_selection_open(selection, &reader, err));
	VP_TRY(vp_times_count_samples(reader, selection, &times, err));
	VP_TRY(vp_times_add_states(times, reader, selection, err));
	*out = g_steal_pointer(&times);
	return 0;
}

int vp_times_of_window(struct vp_reader *reader, json_object *vms,
		       const struct vp_counters *counters, struct vp_span window,
		       struct vp_times **out, struct vp_error *err)
{
	VP_AUTO(vp_selection_clear) struct vp_selection selection = vp_selection_of_span(window);
	VP_AUTO(vp_times_freep) struct vp_times *times = new_times(0);
	VP_TRY(vp_accounting_read(reader, &selection, vms, &times->accounting, err));
	times->accounting->window = window;
	VP_TRY(select_from(times, &selection, err));
	finish(times, counters, &selection);
	*out = g_steal_pointer(&times);
	return 0;
}

const struct vp_vm_times *vp_times_find(const struct vp_times *times, uint32_t pid)
{
	VP_EACH(const struct vp_vm_times, vm, times->vms)
		if (vm->vm->pid == pid)
			return vm;
	return NULL;
}

double vp_vm_times_share(const struct vp_vm_times *vm, enum vp_vcpu_state state)
{
	double known = 0;
	for (unsigned other = 0; other < VP_VCPU_UNKNOWN; other++)
		known += (double)vm->ns[other];
	return known > 0 ? (double)vm->ns[state] / known : 0;
}
