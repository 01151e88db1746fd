#include "host/analysis/vm_times.h"

#include "host/analysis/exit_table.h"
#include "host/analysis/guest_context.h"
#include "host/perfdata/rounds.h"
#include "host/profile/counters.h"
#include "host/profile/output.h"

/* A vCPU while the profile is read. */
struct vcpu {
	struct vp_vcpu_times *times;
	struct vp_vm_times *vm;
	struct vp_open_exit exit;
	bool is_polling;    /* it has halted, and has not left its CPU since */
	bool has_sample;    /* in this round */
	GHashTable *behind; /* a tid to a uint64_t of ns */
};

struct pass {
	struct vp_times *times;
	const struct vp_selection *selection;
	struct vp_reader *reader;
	struct vp_rounds rounds;
	struct vp_host_events *events;
	struct vp_vcpu_states *states;
	GPtrArray *vcpus;
	struct vp_exit_table *exits;
	struct vp_guest_context *context; /* may be NULL */
};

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
	json_object_put(times->exits);
	vp_accounting_free(times->accounting);
	g_free(times);
}

static void free_vcpu(void *vcpu)
{
	g_hash_table_unref(((struct vcpu *)vcpu)->behind);
	g_free(vcpu);
}

static void clear_pass(struct pass *pass)
{
	vp_exit_table_free(pass->exits);
	vp_guest_context_free(pass->context);
	vp_vcpu_states_free(pass->states);
	vp_host_events_free(pass->events);
	g_ptr_array_unref(pass->vcpus);
	vp_reader_free(pass->reader);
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

static struct vp_span slice_of(const struct vp_times *times, unsigned index)
{
	uint64_t from = vp_add_sat(times->extent.from, slice_width(times) * index);
	return (struct vp_span){ MIN(from, times->extent.until),
				 MIN(vp_add_sat(from, slice_width(times)), times->extent.until) };
}

/* Takes over `key` if the table does not have it. */
static uint64_t *sum_in(GHashTable *sums, void *key)
{
	uint64_t *sum = g_hash_table_lookup(sums, key);
	if (!sum) {
		sum = g_new0(uint64_t, 1);
		g_hash_table_insert(sums, key, sum);
	}
	return sum;
}

static void on_interval(const struct vp_interval *interval, void *context)
{
	const struct pass *pass = context;
	const struct vp_times *times = pass->times;
	struct vcpu *vcpu = interval->vcpu;
	vp_open_exit_add(&vcpu->exit, interval);
	struct vp_span span = interval->span;
	vp_span_narrow(&span, times->extent);
	uint64_t ns = vp_selection_overlap(pass->selection, span);
	vcpu->is_polling &= interval->state == VP_VCPU_HOST;
	if (!ns)
		return;
	vcpu->times->ns[interval->state] += ns;
	vcpu->vm->halt_polling_ns.value += vcpu->is_polling ? ns : 0;
	if (interval->state == VP_VCPU_WAITING)
		*sum_in(vcpu->behind, GUINT_TO_POINTER(interval->behind)) += ns;
	for (unsigned i = vp_times_slice_at(times, span.from);
	     i <= vp_times_slice_at(times, span.until); i++) {
		struct vp_span part = slice_of(times, i);
		vp_span_narrow(&part, span);
		vcpu->times->slices[i][interval->state] +=
			vp_selection_overlap(pass->selection, part);
	}
}

static void count_exit(struct pass *pass, struct vcpu *vcpu, const struct vp_host_event *exit)
{
	uint64_t since;
	const struct vp_site *site =
		pass->context ? vp_guest_context_at(pass->context, exit->tid, exit->time, &since)
			      : NULL;
	const struct vp_exit_key key = { .vm = vcpu->vm->vm->name,
					 .machine_pid = vcpu->vm->vm->pid,
					 .reason = exit->reason,
					 .function = site ? site->function : NULL,
					 .process = site ? site->process : NULL,
					 .in_kernel = exit->ip >> 63,
					 .by_profiler = exit->by_profiler };
	vp_exit_table_feed(pass->exits, &vcpu->exit, exit,
			   vp_selection_has_time(pass->selection, exit->time) ? &key : NULL);
	vcpu->is_polling = vp_reason_is_halt(exit->reason);
}

static void on_event(const struct vp_host_event *event, void *context)
{
	struct pass *pass = context;
	vp_vcpu_states_feed(pass->states, event);
	struct vcpu *vcpu = event->kind == VP_EVENT_TRACEPOINT
				    ? vp_vcpu_states_find(pass->states, event->tid)
				    : NULL;
	if (vcpu && event->tracepoint == VP_KVM_EXIT)
		count_exit(pass, vcpu, event);
	else if (vcpu)
		vp_exit_table_feed(pass->exits, &vcpu->exit, event, NULL);
}

/* One sample in a round is enough to show that a vCPU runs. */
static void note_sample(struct pass *pass, const struct vp_id_owner *owner,
			const struct vp_record *sample)
{
	struct vp_origin origin = vp_record_origin(owner->event, sample);
	uint32_t tid = owner->machine_pid ? owner->tid : origin.tid;
	struct vcpu *vcpu = vp_vcpu_states_find(pass->states, tid);
	if (!vcpu || vcpu->has_sample)
		return;
	vcpu->has_sample = true;
	vp_host_events_add(pass->events,
			   &(struct vp_host_event){ .time = origin.time,
						    .kind = VP_EVENT_SAMPLE,
						    .tid = tid,
						    .in_guest = vp_record_is_guest(sample) });
}

static int visit(const struct vp_record *record, void *context, struct vp_error *err)
{
	struct pass *pass = context;
	if (record->type == VP_RECORD_FINISHED_ROUND) {
		vp_rounds_finish(&pass->rounds);
		vp_host_events_deliver(pass->events, pass->rounds.delivered);
		VP_EACH(struct vcpu, vcpu, pass->vcpus)
			vcpu->has_sample = false;
	}
	if (record->type >= VP_RECORD_FIRST_OF_TOOL)
		return 0;
	const struct vp_id_owner *owner = vp_header_owner(vp_reader_header(pass->reader), record);
	bool is_sample = record->type == PERF_RECORD_SAMPLE;
	/* What the injector added for a guest was in none of the host's rings. */
	if (owner->machine_pid && (!is_sample || !g_strcmp0(owner->event->name, VP_STACKS_EVENT)))
		return 0;
	vp_rounds_see(&pass->rounds, vp_record_origin(owner->event, record).time);
	if (is_sample && vp_event_samples_cpu(owner->event))
		note_sample(pass, owner, record);
	else if (!vp_host_events_take(pass->events, owner, record))
		return vp_reader_damaged(pass->reader, record, err);
	return 0;
}

static void follow_vcpus(struct pass *pass)
{
	VP_EACH(struct vp_vm_times, vm, pass->times->vms)
		VP_EACH(struct vp_vcpu_times, times, vm->vcpus) {
			struct vcpu *vcpu = g_new(struct vcpu, 1);
			*vcpu = (struct vcpu){ .times = times,
					       .vm = vm,
					       .behind = g_hash_table_new_full(NULL, NULL, NULL,
									       g_free) };
			g_ptr_array_add(pass->vcpus, vcpu);
			vp_vcpu_states_add(pass->states, times->thread->tid, vcpu);
		}
}

static void name_culprits(const struct pass *pass, const struct vcpu *vcpu)
{
	GHashTableIter each;
	g_hash_table_iter_init(&each, vcpu->behind);
	for (void *tid, *ns; g_hash_table_iter_next(&each, &tid, &ns);) {
		g_autofree char *owner =
			vp_accounting_owner(pass->times->accounting, GPOINTER_TO_UINT(tid));
		bool is_new = !g_hash_table_contains(vcpu->vm->behind, owner);
		*sum_in(vcpu->vm->behind, is_new ? g_steal_pointer(&owner) : owner) +=
			*(uint64_t *)ns;
	}
}

static void keep_results(struct pass *pass)
{
	const struct vp_recorded *recorded = vp_host_events_recorded(pass->events);
	if (recorded->has_exit_events)
		pass->times->exits = vp_exit_table_json(pass->exits);
	if (!recorded->switches)
		return;
	VP_EACH(struct vp_vm_times, vm, pass->times->vms) {
		vm->source = recorded->wakeups && recorded->all_cpus ? VP_TIMES_TRACE
								     : VP_TIMES_SWITCHES;
		vm->has_guest_time = vm->halt_polling_ns.is_known = recorded->exits;
		vm->behind = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	}
	VP_EACH(const struct vcpu, vcpu, pass->vcpus)
		name_culprits(pass, vcpu);
}

/* Whose thread is whose is known only at the end of the accounting, so this is a second pass. */
static int read_trace(struct vp_times *times, const struct vp_selection *selection,
		      const struct vp_reader *first, struct vp_error *err)
{
	const struct vp_reader_info *input = vp_reader_info(first);
	if (!input->rereadable || !times->accounting->has_trace)
		return 0;
	VP_AUTO(clear_pass)
	struct pass pass = { .times = times,
			     .selection = selection,
			     .vcpus = g_ptr_array_new_with_free_func(free_vcpu) };
	VP_TRY(vp_reader_reopen(first, &pass.reader, err));
	pass.events = vp_host_events_new(vp_reader_header(pass.reader), on_event, &pass);
	const struct vp_recorded *recorded = vp_host_events_recorded(pass.events);
	pass.states = vp_vcpu_states_new(recorded, times->accounting->gaps, on_interval, &pass);
	pass.exits = vp_exit_table_new(recorded, times->accounting->gaps);
	if (recorded->has_exit_events && input->directory) {
		int r = vp_guest_context_load(input->directory, &pass.context, err);
		VP_TRY(r == -ENOENT ? 0 : r);
	}
	follow_vcpus(&pass);
	VP_TRY(vp_reader_each(pass.reader, visit, &pass, err));
	vp_host_events_deliver(pass.events, VP_FOREVER);
	vp_vcpu_states_flush(pass.states, times->extent.until);
	keep_results(&pass);
	return 0;
}

/* What reads the counters of one VM. */
struct counting {
	const struct vp_counters *counters;
	const struct vp_selection *selection;
	uint32_t pid;
};

static struct vp_figure growth(const struct counting *c, uint32_t tid, const char *name,
			       struct vp_span span)
{
	const GArray *spans = c->selection->spans;
	struct vp_figure figure = { 0 };
	for (guint i = 0; i < (spans ? spans->len : 1); i++) {
		struct vp_span part = spans ? g_array_index(spans, struct vp_span, i) : span;
		vp_span_narrow(&part, span);
		figure.is_known =
			vp_counters_add_growth(c->counters, c->pid, tid, name, part, &figure.value);
	}
	return figure;
}

/* The scheduler adds a wait to its counter when the wait ends, so a span can seem too full. */
static void count_states(const struct counting *c, uint32_t tid, struct vp_span span,
			 uint64_t ns[VP_VCPU_STATES])
{
	uint64_t whole = vp_selection_overlap(c->selection, span);
	struct vp_figure run = growth(c, tid, VP_COUNTER_RUN, span);
	memset(ns, 0, VP_VCPU_STATES * sizeof(*ns));
	ns[VP_VCPU_HOST] = MIN(run.value, whole);
	ns[VP_VCPU_WAITING] =
		MIN(growth(c, tid, VP_COUNTER_WAIT, span).value, whole - ns[VP_VCPU_HOST]);
	ns[run.is_known ? VP_VCPU_ASLEEP : VP_VCPU_UNKNOWN] =
		whole - ns[VP_VCPU_HOST] - ns[VP_VCPU_WAITING];
}

static struct vp_figure sum_of(struct vp_figure a, struct vp_figure b)
{
	return (struct vp_figure){ a.is_known && b.is_known, vp_add_sat(a.value, b.value) };
}

static void add_counters(const struct vp_times *times, struct vp_vm_times *vm,
			 const struct counting *c)
{
	struct vp_span all = times->extent;
	struct vp_figure polling = sum_of(growth(c, 0, VP_COUNTER_POLL_SUCCESS, all),
					  growth(c, 0, VP_COUNTER_POLL_FAIL, all));
	vm->halt_polling_ns = polling.is_known ? polling : vm->halt_polling_ns;
	vm->throttled_ns = growth(c, 0, VP_COUNTER_THROTTLED, all);
	vm->exits = growth(c, 0, VP_COUNTER_EXITS, all);
	vm->device_exits = sum_of(growth(c, 0, VP_COUNTER_IO_EXITS, all),
				  growth(c, 0, VP_COUNTER_MMIO_EXITS, all));
	vm->major_faults = growth(c, 0, VP_COUNTER_MAJOR_FAULTS, all);
	vm->swapped_in_bytes = growth(c, 0, VP_COUNTER_SWAPPED_IN, all);

	bool has_schedstat = false;
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus)
		has_schedstat |= growth(c, vcpu->thread->tid, VP_COUNTER_RUN, all).is_known;
	if (!has_schedstat || vm->source == VP_TIMES_TRACE)
		return;
	vm->source = VP_TIMES_COUNTERS;
	vm->has_guest_time = false;
	VP_EACH(struct vp_vcpu_times, vcpu, vm->vcpus) {
		count_states(c, vcpu->thread->tid, all, vcpu->ns);
		for (unsigned i = 0; i < VP_SLICES; i++)
			count_states(c, vcpu->thread->tid, slice_of(times, i), vcpu->slices[i]);
	}
}

static void move_to_guest(uint64_t ns[VP_VCPU_STATES], double part)
{
	ns[VP_VCPU_GUEST] = MIN((uint64_t)(part * (double)ns[VP_VCPU_HOST]), ns[VP_VCPU_HOST]);
	ns[VP_VCPU_HOST] -= ns[VP_VCPU_GUEST];
}

/* Without exits, the samples tell how the time on a CPU divides. */
static void split_by_samples(struct vp_vm_times *vm)
{
	const struct vp_use *use = vm->vm->use;
	double in_guests =
		(double)use[VP_SHARE_GUEST_KERNEL].period + (double)use[VP_SHARE_GUEST_USER].period;
	double attributed = 0;
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus)
		attributed += (double)vcpu->thread->in_guest.period;
	VP_EACH(struct vp_vcpu_times, vcpu, vm->vcpus) {
		/* The samples of a later boot do not say whose thread they were taken on. */
		bool by_thread = attributed >= in_guests;
		double guest = by_thread ? (double)vcpu->thread->in_guest.period : in_guests;
		double host = (double)(by_thread ? vcpu->thread->use : use[VP_SHARE_VCPU]).period;
		double part = guest > 0 ? guest / (guest + host) : 0;
		move_to_guest(vcpu->ns, part);
		for (unsigned i = 0; i < VP_SLICES; i++)
			move_to_guest(vcpu->slices[i], part);
	}
	vm->has_guest_time = true;
}

static void add_up(const struct vp_times *times, struct vp_vm_times *vm)
{
	if (vm->source != VP_TIMES_UNKNOWN && !vm->has_guest_time &&
	    times->accounting->sees_both_sides)
		split_by_samples(vm);
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus)
		for (unsigned state = 0; state < VP_VCPU_STATES; state++)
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
		struct vp_vcpu_times *vcpu = g_new0(struct vp_vcpu_times, 1);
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

int vp_times_count_samples(struct vp_reader *reader, struct vp_selection *selection,
			   struct vp_times **out, struct vp_error *err)
{
	struct vp_times *times = g_new0(struct vp_times, 1);
	times->vms = g_ptr_array_new_with_free_func(free_vm);
	int r = vp_accounting_read(reader, selection, &times->accounting, err);
	r = r < 0 ? r : select_from(times, selection, err);
	if (r < 0)
		vp_times_free(times);
	else
		*out = times;
	return r;
}

int vp_times_add_states(struct vp_times *times, const struct vp_reader *reader,
			const struct vp_selection *selection, struct vp_error *err)
{
	VP_AUTO(vp_counters_freep) struct vp_counters *counters = NULL;
	VP_TRY(read_trace(times, selection, reader, err));
	const char *directory = vp_reader_info(reader)->directory;
	int r = directory ? vp_counters_load(directory, &counters, err) : 0;
	VP_TRY(r == -ENOENT ? 0 : r);
	VP_EACH(struct vp_vm_times, vm, times->vms) {
		add_counters(times, vm, &(struct counting){ counters, selection, vm->vm->pid });
		add_up(times, vm);
	}
	return 0;
}

int vp_times_read(struct vp_selection *selection, struct vp_times **out, struct vp_error *err)
{
	VP_AUTO(vp_reader_freep) struct vp_reader *reader = NULL;
	struct vp_times *times = NULL;
	VP_TRY(vp_selection_open(selection, &reader, err));
	VP_TRY(vp_times_count_samples(reader, selection, &times, err));
	int r = vp_times_add_states(times, reader, selection, err);
	if (r < 0)
		vp_times_free(times);
	else
		*out = times;
	return r;
}

double vp_vm_times_share(const struct vp_vm_times *vm, enum vp_vcpu_state state)
{
	double known = 0;
	for (unsigned other = 0; other < VP_VCPU_UNKNOWN; other++)
		known += (double)vm->ns[other];
	return known > 0 ? (double)vm->ns[state] / known : 0;
}
