#include "host/analysis/accounting.h"

#include "host/analysis/parties.h"
#include "host/events/cpu_event.h"
#include "host/events/names.h"

#include <stdlib.h>

struct vp_accountant {
	struct vp_accounting *accounting; /* NULL once it is finished */
	struct vp_event_stream *stream;
	const struct vp_selection *selection;
	GArray *roles; /* by evsel */
	bool is_arm64, is_live;
	struct vp_span interval;
	struct vp_span samples, switches; /* from the first time to the last, which is included */
};

static void free_vm(void *pointer)
{
	struct vp_vm_account *vm = pointer;
	g_free(vm->name);
	g_free(vm->label);
	g_clear_pointer(&vm->idle_code, g_array_unref);
	g_ptr_array_unref(vm->vcpus);
	g_ptr_array_unref(vm->others);
	g_free(vm);
}

void vp_accounting_free(struct vp_accounting *accounting)
{
	if (!accounting)
		return;
	g_ptr_array_unref(accounting->vms);
	g_hash_table_unref(accounting->by_pid);
	vp_vm_names_free(accounting->names);
	vp_thread_accounts_clear(&accounting->threads);
	g_ptr_array_unref(accounting->parties);
	g_hash_table_unref(accounting->sampled_cpus);
	vp_gaps_free(accounting->gaps);
	g_free((char *)accounting->recorded.filter);
	g_free(accounting->event);
	g_free(accounting);
}

struct vp_thread_account *vp_accounting_thread(const struct vp_accounting *accounting, uint32_t tid)
{
	return vp_thread_accounts_find(&accounting->threads, tid, VP_FOREVER);
}

struct vp_vm_account *vp_accounting_machine(const struct vp_accounting *accounting,
					    uint32_t machine_pid)
{
	/* Each further machine of a VM adds VP_PID_LIMIT to its pid. */
	return g_hash_table_lookup(accounting->by_pid,
				   GUINT_TO_POINTER(machine_pid % VP_PID_LIMIT));
}

static struct vp_vm_account *vm_of(struct vp_accounting *accounting, uint32_t pid)
{
	struct vp_vm_account *vm = vp_accounting_machine(accounting, pid);
	if (vm)
		return vm;
	vm = g_new0(struct vp_vm_account, 1);
	vm->pid = pid % VP_PID_LIMIT;
	vm->vcpus = g_ptr_array_new();
	vm->others = g_ptr_array_new();
	g_ptr_array_add(accounting->vms, vm);
	g_hash_table_insert(accounting->by_pid, GUINT_TO_POINTER(vm->pid), vm);
	return vm;
}

/* Returns the thread's account, or NULL if it is none of the host's threads. */
static struct vp_thread_account *note_vcpu(struct vp_accounting *accounting,
					   const struct vp_thread *thread,
					   enum vp_vcpu_evidence evidence)
{
	if (!thread || !thread->tid || thread->tid >= VP_PID_LIMIT)
		return NULL;
	struct vp_thread_account *account = vp_thread_accounts_get(&accounting->threads, thread);
	account->evidence = MAX(account->evidence, evidence);
	return account;
}

static void add_listed_vm(struct vp_accountant *a, const struct vp_vm_entry *entry)
{
	if (vp_accounting_machine(a->accounting, entry->pid))
		return;
	struct vp_vm_account *vm = vm_of(a->accounting, entry->pid);
	vm->idle_code = entry->idle_code ? g_array_ref(entry->idle_code) : NULL;
	vm->knows_idle = vm->idle_code;
	for (guint i = 0; i < entry->vcpu_tids->len; i++) {
		uint32_t tid = g_array_index(entry->vcpu_tids, uint32_t, i);
		if (tid && tid < VP_PID_LIMIT)
			note_vcpu(a->accounting,
				  vp_thread_table_get(vp_event_stream_threads(a->stream), vm->pid,
						      tid, a->interval.until),
				  VP_VCPU_LISTED);
	}
}

struct vp_accountant *vp_accountant_new(struct vp_event_stream *stream,
					const struct vp_selection *selection, const GPtrArray *vms,
					struct vp_span interval)
{
	struct vp_accounting *accounting = g_new(struct vp_accounting, 1);
	*accounting = (struct vp_accounting){
		.vms = g_ptr_array_new_with_free_func(free_vm),
		.by_pid = g_hash_table_new(NULL, NULL),
		.names = vp_vm_names_new(),
		.parties = g_ptr_array_new_with_free_func(vp_party_free),
		.sampled_cpus = g_hash_table_new(NULL, NULL),
	};
	vp_thread_accounts_init(&accounting->threads);
	struct vp_accountant *a = g_new(struct vp_accountant, 1);
	*a = (struct vp_accountant){ .accounting = accounting,
				     .stream = stream,
				     .selection = selection,
				     .roles = vp_evsel_roles(stream),
				     .is_arm64 = vp_event_stream_recorded(stream)->is_arm64,
				     .is_live = interval.until,
				     .interval = interval,
				     .samples.from = VP_FOREVER,
				     .switches.from = VP_FOREVER };
	vp_vm_names_add_table(accounting->names, vms);
	VP_EACH(const struct vp_vm_entry, entry, vms)
		add_listed_vm(a, entry);
	return a;
}

void vp_accountant_free(struct vp_accountant *a)
{
	if (!a)
		return;
	vp_accounting_free(a->accounting);
	g_array_unref(a->roles);
	g_free(a);
}

static void add_use(struct vp_use *to, struct vp_use use)
{
	to->samples += use.samples;
	to->ns = vp_add_sat(to->ns, use.ns);
	to->period = vp_add_sat(to->period, use.period);
}

static void widen(struct vp_span *span, uint64_t time)
{
	if (time && time != VP_FOREVER)
		*span = (struct vp_span){ MIN(span->from, time), MAX(span->until, time) };
}

static void count_agent(const struct vp_accountant *a, struct vp_vm_account *vm,
			const struct vp_event *sample, struct vp_use use)
{
	struct vp_location location = { 0 };
	if (a->is_live)
		vp_event_locate(sample, &location);
	if (location.is_early)
		vm->unreported_period = vp_add_sat(vm->unreported_period, use.period);
	else if ((a->is_live || sample->machine_pid) &&
		 !g_strcmp0(vp_event_comm(sample), VP_AGENT_COMM))
		add_use(&vm->agent, use);
}

static void count_in_guest(const struct vp_accountant *a, struct vp_vm_account *vm,
			   struct vp_thread_account *vcpu, const struct vp_event *sample,
			   struct vp_use use)
{
	add_use(&vm->use[sample->in_kernel ? VP_SHARE_GUEST_KERNEL : VP_SHARE_GUEST_USER], use);
	count_agent(a, vm, sample, use);
	if (!vcpu)
		return;
	add_use(&vcpu->in_guest, use);
	enum vp_idling how = sample->in_kernel
				     ? vp_idling_at(vm->idle_code, sample->ip, sample->time)
				     : VP_NOT_IDLE;
	vcpu->halted_period += how == VP_IDLE_HALTS ? use.period : 0;
	vcpu->polling_period += how == VP_IDLE_POLLS ? use.period : 0;
}

/* `vm` is NULL for a sample of the host. `thread` may be NULL for one of a guest. This and its
 * callers return as vp_accountant_feed() does. */
static bool count(const struct vp_accountant *a, struct vp_vm_account *vm,
		  struct vp_thread_account *thread, const struct vp_event *sample, unsigned role)
{
	const struct vp_use use = { 1, sample->ns, sample->period };
	add_use(&a->accounting->all, use);
	if (thread && role & VP_EVSEL_HAS_CPU)
		vp_cpu_uses_add(&thread->cpus, sample->cpu, use.period);
	/* arm64 gives the guest's address for all that happens inside KVM_RUN, also to a counter
	 * that only runs in the host. */
	if (vm && !(a->is_arm64 && role & VP_EVSEL_HOST_ONLY)) {
		count_in_guest(a, vm, thread, sample, use);
		return true;
	}
	if (thread)
		add_use(&thread->use, use);
	else if (vm)
		add_use(&vm->use[VP_SHARE_VCPU], use);
	return false;
}

/* Whichever event it is of, a sample with a guest's address shows a vCPU, and most have cost it an
 * exit. */
static bool on_guest_sample(struct vp_accountant *a, const struct vp_event *sample, unsigned role)
{
	struct vp_vm_account *vm = vm_of(a->accounting, sample->vm_pid);
	struct vp_thread_account *vcpu =
		note_vcpu(a->accounting, sample->thread,
			  sample->is_guest_stack ? VP_VCPU_LISTED : VP_VCPU_SEEN_IN_GUEST);
	a->accounting->not_injected += !sample->machine_pid;
	if (!vp_selection_has_time(a->selection, sample->time))
		return false;
	if (sample->is_guest_stack)
		vm->stack_samples++;
	else if (sample->samples_cpu && !(role & VP_EVSEL_HOST_ONLY))
		vm->interrupting_samples++;
	return role & VP_EVSEL_COUNTED && count(a, vm, vcpu, sample, role);
}

static bool on_sample(struct vp_accountant *a, const struct vp_event *sample)
{
	unsigned index = sample->evsel->index;
	unsigned role = index < a->roles->len ? g_array_index(a->roles, guint8, index) : 0;
	widen(&a->samples, sample->time);
	if (sample->kind == VP_EVENT_EXIT)
		note_vcpu(a->accounting, sample->thread, VP_VCPU_SEEN_IN_GUEST);
	if (sample->in_guest)
		return on_guest_sample(a, sample, role);
	if (!(role & VP_EVSEL_COUNTED) || !sample->thread)
		return false;
	struct vp_thread_account *thread =
		vp_thread_accounts_get(&a->accounting->threads, sample->thread);
	thread->has_host_sample = true;
	return vp_selection_has_time(a->selection, sample->time) &&
	       count(a, NULL, thread, sample, role);
}

bool vp_accountant_feed(struct vp_accountant *a, const struct vp_event *event)
{
	if (VP_EVENTS(event->kind) & VP_EVENTS_SAMPLED)
		return on_sample(a, event);
	if (VP_EVENTS(event->kind) & VP_EVENTS_SWITCHES)
		widen(&a->switches, event->time);
	if (event->kind == VP_EVENT_LOST)
		a->accounting->lost_records = vp_add_sat(a->accounting->lost_records, event->lost);
	return false;
}

/* The kernel names its helpers after the thread that set them up. */
static struct vp_vm_account *vm_helped_by(const struct vp_accounting *accounting,
					  const struct vp_thread_account *thread,
					  const char *prefix)
{
	if (!g_str_has_prefix(thread->name, prefix))
		return NULL;
	uint32_t tid = (uint32_t)strtoul(thread->name + strlen(prefix), NULL, 10);
	const struct vp_thread_account *owner = vp_accounting_thread(accounting, tid);
	return vp_accounting_machine(accounting, owner ? owner->pid : tid);
}

static void assign_threads(struct vp_accounting *accounting)
{
	VP_EACH(struct vp_thread_account, thread, accounting->threads.all)
		if (thread->is_vcpu && thread->pid && thread->pid < VP_PID_LIMIT)
			g_ptr_array_add(vm_of(accounting, thread->pid)->vcpus, thread);
	VP_EACH(struct vp_thread_account, thread, accounting->threads.all) {
		struct vp_vm_account *vhost_of = vm_helped_by(accounting, thread, "vhost-");
		thread->is_vhost = vhost_of;
		thread->vm = vhost_of ? vhost_of
			     : thread->pid && thread->pid < VP_PID_LIMIT
				     ? vp_accounting_machine(accounting, thread->pid)
				     : NULL;
		thread->vm = thread->vm ? thread->vm : vm_helped_by(accounting, thread, "kvm-pit/");
		accounting->sees_other_programs |= !thread->vm && thread->use.samples;
		if (thread->vm && !thread->is_vcpu)
			g_ptr_array_add(thread->vm->others, thread);
		if (thread->vm)
			add_use(&thread->vm->use[vhost_of	   ? VP_SHARE_VHOST
						 : thread->is_vcpu ? VP_SHARE_VCPU
								   : VP_SHARE_OTHER],
				thread->use);
	}
}

static int by_use(const void *left, const void *right)
{
	const struct vp_vm_account *a = *(struct vp_vm_account *const *)left,
				   *b = *(struct vp_vm_account *const *)right;
	int order = vp_compare(b->total.period, a->total.period);
	order = order ? order : vp_compare(b->total.samples, a->total.samples);
	return order ? order : vp_compare(a->pid, b->pid);
}

static void name_vms(struct vp_accounting *accounting)
{
	VP_EACH(const struct vp_vm_account, vm, accounting->vms)
		vp_vm_names_add(accounting->names, vm->pid, vm->name);
	vp_vm_names_finish(accounting->names);
	VP_EACH(struct vp_vm_account, vm, accounting->vms) {
		const struct vp_vm_identity *identity =
			vp_vm_names_find(accounting->names, vm->pid);
		g_free(vm->name);
		vm->name = g_strdup(identity->name);
		vm->label = g_strdup(identity->label);
	}
}

static void describe_event(const struct vp_accountant *a)
{
	struct vp_accounting *accounting = a->accounting;
	const struct vp_cpu_event event = vp_cpu_event_of(a->stream);
	accounting->event = event.name;
	accounting->event_index = event.index;
	accounting->stack_period = event.stack_period;
	accounting->has_halves = event.has_halves;
	accounting->has_time = accounting->counts_time = event.is_clock;
	accounting->counts_cycles = event.counts_cycles;
	accounting->samples_some_cpus = event.samples_some_cpus;
	accounting->sees_host = event.sees_host;
	accounting->sees_kernel = event.sees_kernel;
	accounting->sees_user = event.sees_user;
	accounting->sees_guests = event.sees_guests;
	VP_EACH(const struct vp_vm_account, vm, accounting->vms)
		accounting->sees_guests |= vm->use[VP_SHARE_GUEST_KERNEL].samples ||
					   vm->use[VP_SHARE_GUEST_USER].samples;
	accounting->hides_host_in_guest =
		a->is_arm64 && event.sees_host && !event.has_halves && accounting->sees_guests;
}

static void find_sampled_cpus(struct vp_accounting *accounting)
{
	VP_EACH(const struct vp_thread_account, thread, accounting->threads.all)
		for (guint i = 0; thread->cpus && i < thread->cpus->len; i++)
			g_hash_table_add(
				accounting->sampled_cpus,
				GUINT_TO_POINTER(
					g_array_index(thread->cpus, struct vp_cpu_use, i).cpu));
}

/* perf enables the event that carries the switch records well before the others, so the window
 * opens with the first sample. A quiet host may have few samples, so the last switch can close it,
 * unless tracepoints are needed beside the switches. */
static struct vp_span window_of(const struct vp_accountant *a)
{
	struct vp_span window = a->samples.until ? a->samples : a->switches;
	if (!a->accounting->recorded.has_tracepoints)
		window.until = MAX(window.until, a->switches.until);
	return window.until ? window : (struct vp_span){ 0 };
}

/* A whole recording also has the threads and VMs without events, and knows all its losses. */
static void add_whole_recording(const struct vp_accountant *a)
{
	struct vp_accounting *accounting = a->accounting;
	VP_EACH(const struct vp_thread, thread,
		vp_thread_table_all(vp_event_stream_threads(a->stream)))
		vp_thread_accounts_open(&accounting->threads, thread);
	VP_EACH(const struct vp_recorded_vm, recorded, vp_event_stream_vms(a->stream))
		if (recorded->name) {
			struct vp_vm_account *vm = vm_of(accounting, recorded->pid);
			vm->name = vm->name ? vm->name : g_strdup(recorded->name);
		}
	accounting->gaps = vp_gaps_copy(vp_event_stream_gaps(a->stream));
	accounting->lost_records = vp_gaps_lost(accounting->gaps);
}

/* The agent is taken to have the same part of the samples that the guest has yet to report on. */
static void add_up_vm(struct vp_vm_account *vm)
{
	for (unsigned share = 0; share < VP_SHARES; share++)
		add_use(&vm->total, vm->use[share]);
	double in_guest = (double)vm->use[VP_SHARE_GUEST_KERNEL].period +
			  (double)vm->use[VP_SHARE_GUEST_USER].period,
	       reported = in_guest - (double)vm->unreported_period;
	if (!vm->unreported_period || reported <= 0)
		return;
	vm->agent.period = (uint64_t)MIN((double)vm->agent.period * in_guest / reported, 0x1p63);
	vm->agent.ns = (uint64_t)MIN((double)vm->agent.ns * in_guest / reported, 0x1p63);
}

struct vp_accounting *vp_accountant_finish(struct vp_accountant *a)
{
	struct vp_accounting *accounting = a->accounting;
	accounting->recorded = *vp_event_stream_recorded(a->stream);
	accounting->recorded.filter = g_strdup(accounting->recorded.filter);
	accounting->window = a->is_live ? a->interval : window_of(a);
	if (!a->is_live)
		add_whole_recording(a);
	describe_event(a);
	vp_thread_accounts_close(&accounting->threads, vp_event_stream_threads(a->stream));
	if (accounting->samples_some_cpus)
		find_sampled_cpus(accounting);
	assign_threads(accounting);
	VP_EACH(struct vp_vm_account, vm, accounting->vms) {
		vm->ran_unsampled = accounting->samples_some_cpus;
		add_up_vm(vm);
	}
	name_vms(accounting);
	vp_parties_assign(accounting);
	g_ptr_array_sort(accounting->vms, by_use);
	return g_steal_pointer(&a->accounting);
}
