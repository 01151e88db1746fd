#include "host/analysis/accounting.h"

#include "common/sideband.h"
#include "host/analysis/guest_idle.h"
#include "host/analysis/parties.h"
#include "host/perfdata/evsel_names.h"
#include "host/perfdata/kvm_trace.h"
#include "host/profile/output.h"
#include "host/profile/vms.h"

#include <stdlib.h>

struct pass {
	struct vp_accounting *accounting;
	struct vp_reader *reader;
	struct vp_header *header;
	const struct vp_selection *selection;
	struct vp_kvm_trace *trace; /* may be NULL */
	const struct vp_evsel *counted, *host_half;
	GHashTable *counted_events; /* those, and their like on other kinds of core */
	bool is_arm64;
	GHashTable *counts; /* the last value that was read, by id */
	GHashTable *agents; /* guest threads, by machine and tid */
	struct vp_span samples, switches;
	const struct vp_evsel *stacks;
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
	vp_host_threads_clear(&accounting->threads);
	g_ptr_array_unref(accounting->parties);
	g_hash_table_unref(accounting->sampled_cpus);
	vp_gaps_free(accounting->gaps);
	g_free(accounting->event);
	g_free(accounting);
}

struct vp_thread_account *vp_accounting_thread(const struct vp_accounting *accounting, uint32_t tid)
{
	return vp_host_threads_find(&accounting->threads, tid, VP_FOREVER);
}

struct vp_vm_account *vp_accounting_machine(const struct vp_accounting *accounting,
					    uint32_t machine_pid)
{
	return g_hash_table_lookup(accounting->by_pid,
				   GUINT_TO_POINTER(vp_vmm_pid_of(machine_pid)));
}

static struct vp_vm_account *vm_of(struct vp_accounting *accounting, uint32_t machine_pid)
{
	struct vp_vm_account *vm = vp_accounting_machine(accounting, machine_pid);
	if (vm)
		return vm;
	vm = g_new0(struct vp_vm_account, 1);
	vm->pid = vp_vmm_pid_of(machine_pid);
	vm->vcpus = g_ptr_array_new();
	vm->others = g_ptr_array_new();
	g_ptr_array_add(accounting->vms, vm);
	g_hash_table_insert(accounting->by_pid, GUINT_TO_POINTER(vm->pid), vm);
	return vm;
}

/* Returns the thread, or NULL if the tid is none of the host's. */
static struct vp_thread_account *note_vcpu(struct vp_accounting *accounting, uint32_t pid,
					   uint32_t tid, uint64_t time,
					   enum vp_vcpu_evidence evidence)
{
	vm_of(accounting, pid);
	if (!tid || tid >= VP_MACHINE_PID_STEP)
		return NULL;
	struct vp_thread_account *thread =
		vp_host_threads_get(&accounting->threads, vp_vmm_pid_of(pid), tid, time);
	thread->evidence = MAX(thread->evidence, evidence);
	return thread;
}

static bool find_own_count(const struct pass *pass, const struct vp_evsel *event,
			   const struct vp_record *sample, uint64_t *id, uint64_t *value)
{
	for (uint64_t i = 0; vp_sample_count_at(event, sample, i, id, value); i++) {
		const struct vp_id_owner *owner = g_hash_table_lookup(pass->header->owners, id);
		if (owner && owner->event == event)
			return true;
	}
	return false;
}

/* With :S a sample holds the counter's value, and perf takes its growth for the period. */
static uint64_t period_of(struct pass *pass, const struct vp_evsel *event,
			  const struct vp_record *sample)
{
	uint64_t id, value;
	if (!find_own_count(pass, event, sample, &id, &value))
		return event->at.period ? vp_load64(sample->data + event->at.period)
					: event->attr.sample_period;
	uint64_t *before = g_hash_table_lookup(pass->counts, &id);
	if (!before) {
		before = g_new0(uint64_t, 1);
		g_hash_table_insert(pass->counts, g_memdup2(&id, sizeof(id)), before);
	}
	uint64_t growth = vp_sub_sat(value, *before);
	*before = MAX(*before, value);
	return growth;
}

/* Only a clock's samples tell time. For a counter the kernel aims at so many samples in each second
 * of wall time, and shortens the period while the CPU idles. */
static uint64_t nanoseconds_of(const struct vp_evsel *event, const struct vp_record *sample)
{
	if (!vp_evsel_is_clock(event))
		return 0;
	if (event->at.period)
		return vp_load64(sample->data + event->at.period);
	return event->attr.freq && event->attr.sample_freq ? VP_SECOND / event->attr.sample_freq
							   : event->attr.sample_period;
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

static void note_cpu(struct vp_thread_account *thread, const struct vp_evsel *event, uint32_t cpu,
		     struct vp_use use)
{
	if (event->at.cpu && use.samples)
		vp_cpu_uses_add(&thread->cpus, cpu, use.period);
}

static void count_in_guest(struct pass *pass, const struct vp_id_owner *owner,
			   const struct vp_record *sample, struct vp_origin origin,
			   struct vp_use use)
{
	const struct vp_evsel *event = owner->event;
	uint32_t pid = owner->machine_pid ? owner->machine_pid : origin.pid;
	struct vp_vm_account *vm = vm_of(pass->accounting, pid);
	struct vp_thread_account *thread =
		note_vcpu(pass->accounting, pid, owner->machine_pid ? owner->tid : origin.tid,
			  origin.time, VP_VCPU_SEEN_IN_GUEST);
	if (thread)
		note_cpu(thread, event, origin.cpu, use);
	/* arm64 gives the guest's address for all that happens inside KVM_RUN, also to a counter
	 * that only runs in the host. */
	if (pass->is_arm64 && vp_evsel_counts_only_host(event)) {
		add_use(thread ? &thread->use : &vm->use[VP_SHARE_VCPU], use);
		return;
	}
	uint64_t ip = event->at.ip ? vp_load64(sample->data + event->at.ip) : 0;
	bool in_kernel = !owner->machine_pid && event->at.ip
				 ? ip >> 63
				 : vp_record_cpumode(sample) == PERF_RECORD_MISC_GUEST_KERNEL;
	add_use(&vm->use[in_kernel ? VP_SHARE_GUEST_KERNEL : VP_SHARE_GUEST_USER], use);
	uint64_t task = (uint64_t)owner->machine_pid << 32 | origin.tid;
	if (g_hash_table_size(pass->agents) && g_hash_table_contains(pass->agents, &task))
		add_use(&vm->agent, use);
	if (!thread)
		return;
	add_use(&thread->in_guest, use);
	vp_thread_add_idle(thread,
			   in_kernel ? vp_idling_at(vm->idle_code, ip, origin.time) : VP_NOT_IDLE,
			   use.period);
}

/* Whichever event it is of, a sample with a guest's address shows a vCPU, and most have cost it an
 * exit. */
static void note_guest_sample(struct pass *pass, const struct vp_id_owner *owner,
			      struct vp_origin origin)
{
	const struct vp_evsel *event = owner->event;
	if (!owner->machine_pid) {
		pass->accounting->not_injected++;
		note_vcpu(pass->accounting, origin.pid, origin.tid, origin.time,
			  VP_VCPU_SEEN_IN_GUEST);
	}
	if (!vp_selection_has_time(pass->selection, origin.time))
		return;
	struct vp_vm_account *vm =
		vm_of(pass->accounting, owner->machine_pid ? owner->machine_pid : origin.pid);
	if (event == pass->stacks)
		vm->stack_samples++;
	else if (vp_evsel_samples_cpu(event) && !vp_evsel_counts_only_host(event))
		vm->interrupting_samples++;
}

static void on_sample(struct pass *pass, const struct vp_id_owner *owner,
		      const struct vp_record *sample)
{
	struct vp_accounting *accounting = pass->accounting;
	const struct vp_evsel *event = owner->event;
	struct vp_origin origin = vp_sample_origin(event, sample->data);
	bool in_guest = vp_record_is_guest(sample);
	if (in_guest)
		note_guest_sample(pass, owner, origin);
	if (pass->trace && !owner->machine_pid &&
	    vp_kvm_trace_kind(pass->trace, event) == VP_KVM_EXIT)
		note_vcpu(accounting, origin.pid, origin.tid, origin.time, VP_VCPU_SEEN_IN_GUEST);
	widen(&pass->samples, origin.time);
	if (!g_hash_table_contains(pass->counted_events, event))
		return;
	struct vp_use use = { 1, nanoseconds_of(event, sample), period_of(pass, event, sample) };
	if (!vp_selection_has_time(pass->selection, origin.time))
		use = (struct vp_use){ 0 };
	add_use(&accounting->all, use);
	if (in_guest) {
		count_in_guest(pass, owner, sample, origin, use);
		return;
	}
	struct vp_thread_account *thread =
		vp_host_threads_get(&accounting->threads, origin.pid, origin.tid, origin.time);
	thread->has_record = true;
	add_use(&thread->use, use);
	note_cpu(thread, event, origin.cpu, use);
}

static void on_guests_comm(struct pass *pass, uint32_t machine_pid,
			   const struct vp_task_event *comm)
{
	struct vp_vm_account *vm = vm_of(pass->accounting, machine_pid);
	if (!vm->name && strchr(comm->name, '/'))
		vm->name = vp_printable(comm->name, strcspn(comm->name, "/"));
	uint64_t task = (uint64_t)machine_pid << 32 | comm->tid;
	if (g_str_has_suffix(comm->name, "/" VP_AGENT_COMM))
		g_hash_table_add(pass->agents, g_memdup2(&task, sizeof(task)));
	else
		g_hash_table_remove(pass->agents, &task);
}

static void on_task_record(struct pass *pass, const struct vp_id_owner *owner,
			   const struct vp_record *record)
{
	struct vp_task_event event;
	struct vp_file_identity identity;
	if (!vp_sideband_parse(record->type, record->misc, vp_record_body(record), &event,
			       &identity))
		return;
	if (!owner->machine_pid)
		vp_host_threads_feed(&pass->accounting->threads, &event,
				     vp_trailer_origin(owner->event, record).time);
	else if (record->type == PERF_RECORD_COMM)
		on_guests_comm(pass, owner->machine_pid, &event);
}

static int visit(const struct vp_record *record, void *context, struct vp_error *err)
{
	struct pass *pass = context;
	if (record->type >= VP_RECORD_FIRST_OF_TOOL)
		return 0;
	const struct vp_id_owner *owner = vp_header_owner(pass->header, record);
	vp_gaps_see(pass->accounting->gaps, owner->event, record);
	if (record->type == PERF_RECORD_SWITCH || record->type == PERF_RECORD_SWITCH_CPU_WIDE)
		widen(&pass->switches, vp_trailer_origin(owner->event, record).time);
	if (record->type == PERF_RECORD_SAMPLE) {
		if (record->size < owner->event->at.end)
			return vp_reader_damaged(pass->reader, record, err);
		on_sample(pass, owner, record);
	} else if (record->type == PERF_RECORD_COMM || record->type == PERF_RECORD_FORK ||
		   record->type == PERF_RECORD_EXIT) {
		on_task_record(pass, owner, record);
	}
	return 0;
}

static int read_vm_table(struct vp_accounting *accounting, const char *directory, json_object *vms,
			 struct vp_error *err)
{
	g_autoptr(GPtrArray) table = vp_vm_table_new();
	VP_TRY(vp_vms_load(directory, table, err));
	for (size_t i = 0; i < vp_json_length(vms); i++) {
		json_object *row = json_object_array_get_idx(vms, i),
			    *tids = vp_json_member(row, "vcpu_tids", json_type_array);
		struct vp_vm_entry *entry =
			vp_vm_table_add(table, (uint32_t)vp_json_number(row, "pid"),
					vp_json_text(row, "vm"), NULL, NULL);
		for (size_t vcpu = 0; vcpu < vp_json_length(tids); vcpu++) {
			uint32_t tid = (uint32_t)json_object_get_uint64(
				json_object_array_get_idx(tids, vcpu));
			g_array_append_val(entry->vcpu_tids, tid);
		}
	}
	vp_vm_names_add_table(accounting->names, table);
	VP_EACH(const struct vp_vm_entry, entry, table) {
		if (vp_accounting_machine(accounting, entry->pid))
			continue;
		struct vp_vm_account *vm = vm_of(accounting, entry->pid);
		vm->name = vp_printable(entry->name, 255);
		vm->idle_code = entry->idle_code ? g_array_ref(entry->idle_code) : NULL;
		vm->knows_idle = vm->idle_code;
		for (guint i = 0; i < entry->vcpu_tids->len; i++)
			note_vcpu(accounting, entry->pid,
				  g_array_index(entry->vcpu_tids, uint32_t, i), 0, VP_VCPU_LISTED);
	}
	return 0;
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

static void assign_threads(struct vp_accounting *accounting, const struct vp_header *header)
{
	GHashTableIter each;
	g_hash_table_iter_init(&each, header->owners);
	for (const struct vp_id_owner *owner; g_hash_table_iter_next(&each, (void **)&owner, NULL);)
		if (owner->machine_pid)
			note_vcpu(accounting, owner->machine_pid, owner->tid, 0, VP_VCPU_LISTED);
	vp_host_threads_find_vcpus(&accounting->threads);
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

/* Such as cycles:G and cycles:H, which together cover what cycles does. */
static bool are_halves(const struct vp_evsel *a, const struct vp_evsel *b)
{
	const struct perf_event_attr *x = &a->attr, *y = &b->attr;
	return x->type == y->type && x->config == y->config &&
	       x->exclude_kernel == y->exclude_kernel && x->exclude_user == y->exclude_user &&
	       ((x->exclude_host && vp_evsel_counts_only_host(b) && !y->exclude_host) ||
		(y->exclude_host && vp_evsel_counts_only_host(a) && !x->exclude_host));
}

static void choose_events(struct pass *pass)
{
	VP_EACH(const struct vp_evsel, event, pass->header->events) {
		if (!g_strcmp0(event->name, VP_STACKS_EVENT))
			pass->stacks = event;
		else if (!pass->counted && vp_evsel_samples_cpu(event))
			pass->counted = event;
		if (pass->counted && !pass->host_half && are_halves(pass->counted, event)) {
			pass->host_half = event->attr.exclude_host ? pass->counted : event;
			pass->counted = event->attr.exclude_host ? event : pass->counted;
		}
	}
	VP_EACH(struct vp_evsel, event, pass->header->events) {
		const struct vp_evsel *first = vp_evsel_on_first_core(pass->header, event);
		if (first == pass->counted || first == pass->host_half)
			g_hash_table_add(pass->counted_events, event);
	}
	pass->accounting->stack_period = pass->stacks ? pass->stacks->attr.sample_period : 0;
}

static char *name_on_all_cores(const struct vp_header *header, const struct vp_evsel *event)
{
	const char *name = event->name ? event->name : "the first event";
	g_autofree char *merged = vp_evsel_name_without_core(name);
	return vp_printable(vp_evsel_is_hybrid(header, event) ? merged : name, 255);
}

/* Only a header that has been read through knows which ids were added for guests. */
static void find_sampled_cpus(const struct pass *pass)
{
	struct vp_accounting *accounting = pass->accounting;
	unsigned opened = 0;
	VP_EACH(const struct vp_evsel, event, pass->header->events)
		if (vp_evsel_on_first_core(pass->header, event) == pass->counted)
			opened += vp_evsel_host_ids(pass->header, event);
	accounting->samples_some_cpus =
		opened && pass->counted->at.cpu && opened < vp_online_cpus(pass->header);
	VP_EACH(const struct vp_thread_account, thread, accounting->threads.all)
		for (guint i = 0;
		     accounting->samples_some_cpus && thread->cpus && i < thread->cpus->len; i++)
			g_hash_table_add(
				accounting->sampled_cpus,
				GUINT_TO_POINTER(
					g_array_index(thread->cpus, struct vp_cpu_use, i).cpu));
}

static void describe_event(const struct pass *pass)
{
	struct vp_accounting *accounting = pass->accounting;
	const struct perf_event_attr *attr = &pass->counted->attr;
	g_autofree char *name = name_on_all_cores(pass->header, pass->counted);
	g_autofree char *half =
		pass->host_half ? name_on_all_cores(pass->header, pass->host_half) : NULL;
	accounting->event = g_strjoin(",", name, half, NULL);
	accounting->event_index = pass->counted->index;
	accounting->has_halves = pass->host_half;
	accounting->has_time = accounting->counts_time = vp_evsel_is_clock(pass->counted);
	accounting->counts_cycles = vp_evsel_counts_cycles(pass->counted);
	accounting->sees_guests = !attr->exclude_guest;
	VP_EACH(const struct vp_vm_account, vm, accounting->vms)
		accounting->sees_guests |= vm->use[VP_SHARE_GUEST_KERNEL].samples ||
					   vm->use[VP_SHARE_GUEST_USER].samples;
	accounting->sees_host = !attr->exclude_host || pass->host_half;
	accounting->hides_host_in_guest =
		pass->is_arm64 && !attr->exclude_host && accounting->sees_guests;
	accounting->sees_kernel = !attr->exclude_kernel;
	accounting->sees_user = !attr->exclude_user;
}

/* perf enables the event that carries the switch records well before the others, so the window
 * opens with the first sample. A quiet host may have few samples, so the last switch can close it,
 * unless tracepoints are needed beside the switches. */
static struct vp_span window_of(const struct pass *pass)
{
	struct vp_span window = pass->samples.until ? pass->samples : pass->switches;
	if (!pass->header->features[VP_FEATURE_TRACING_DATA])
		window.until = MAX(window.until, pass->switches.until);
	return window.until ? window : (struct vp_span){ 0 };
}

static bool is_arm64(const struct vp_header *header)
{
	const struct vp_buffer *arch = header->features[VP_FEATURE_ARCH];
	return arch && arch->len && memmem(arch->data, arch->len, "aarch64", strlen("aarch64"));
}

static int fill(struct vp_accounting *accounting, struct vp_reader *reader,
		const struct vp_selection *selection, json_object *vms, struct vp_error *err)
{
	g_autoptr(GHashTable) counted_events = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) counts =
		g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, g_free);
	g_autoptr(GHashTable) agents =
		g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
	VP_AUTO(vp_kvm_trace_freep)
	struct vp_kvm_trace *trace = vp_kvm_trace_new(vp_reader_header(reader));
	struct pass pass = { .accounting = accounting,
			     .trace = trace,
			     .reader = reader,
			     .header = vp_reader_header(reader),
			     .selection = selection,
			     .counted_events = counted_events,
			     .is_arm64 = is_arm64(vp_reader_header(reader)),
			     .counts = counts,
			     .agents = agents,
			     .samples.from = VP_FOREVER,
			     .switches.from = VP_FOREVER };
	choose_events(&pass);
	VP_TRY(read_vm_table(accounting, vp_reader_info(reader)->directory, vms, err));
	VP_TRY(vp_reader_each(reader, visit, &pass, err));
	if (pass.counted) {
		describe_event(&pass);
		find_sampled_cpus(&pass);
	}
	accounting->window = window_of(&pass);
	accounting->has_trace =
		pass.switches.until || pass.header->features[VP_FEATURE_TRACING_DATA];
	assign_threads(accounting, pass.header);
	VP_EACH(struct vp_vm_account, vm, accounting->vms) {
		vm->ran_unsampled = accounting->samples_some_cpus;
		for (unsigned share = 0; share < VP_SHARES; share++)
			add_use(&vm->total, vm->use[share]);
	}
	name_vms(accounting);
	vp_parties_assign(accounting);
	g_ptr_array_sort(accounting->vms, by_use);
	return 0;
}

int vp_accounting_read(struct vp_reader *reader, const struct vp_selection *selection,
		       json_object *vms, struct vp_accounting **out, struct vp_error *err)
{
	struct vp_accounting *accounting = g_new0(struct vp_accounting, 1);
	accounting->vms = g_ptr_array_new_with_free_func(free_vm);
	accounting->names = vp_vm_names_new();
	vp_host_threads_init(&accounting->threads);
	accounting->parties = g_ptr_array_new_with_free_func(vp_party_free);
	accounting->sampled_cpus = g_hash_table_new(NULL, NULL);
	accounting->by_pid = g_hash_table_new(NULL, NULL);
	accounting->gaps = vp_gaps_new();
	int r = fill(accounting, reader, selection, vms, err);
	if (r < 0)
		vp_accounting_free(accounting);
	else
		*out = accounting;
	return r;
}
