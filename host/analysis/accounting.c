#include "host/analysis/accounting.h"

#include "common/sideband.h"
#include "host/analysis/events.h"
#include "host/base/vcpu_name.h"
#include "host/profile/output.h"
#include "host/profile/tables.h"

#include <stdlib.h>

struct pass {
	struct vp_accounting *accounting;
	struct vp_reader *reader;
	struct vp_header *header;
	const struct vp_event *counted;
	GHashTable *counted_events; /* that one, and its like on other kinds of core */
	GHashTable *counts;	    /* the last value that was read, by id */
};

static void free_vm(void *pointer)
{
	struct vp_vm_account *vm = pointer;
	g_hash_table_unref(vm->waited_for);
	g_free(vm->name);
	g_free(vm->label);
	g_free(vm);
}

void vp_accounting_free(struct vp_accounting *accounting)
{
	if (!accounting)
		return;
	g_ptr_array_unref(accounting->vms);
	g_hash_table_unref(accounting->threads);
	vp_gaps_free(accounting->gaps);
	g_free(accounting->event);
	g_free(accounting);
}

struct vp_thread_account *vp_accounting_thread(const struct vp_accounting *accounting, uint32_t tid)
{
	return g_hash_table_lookup(accounting->threads, GUINT_TO_POINTER(tid));
}

struct vp_vm_account *vp_accounting_machine(const struct vp_accounting *accounting,
					    uint32_t machine_pid)
{
	VP_EACH(struct vp_vm_account, vm, accounting->vms)
		if (vm->pid == vp_vmm_pid_of(machine_pid))
			return vm;
	return NULL;
}

static struct vp_vm_account *vm_of(struct vp_accounting *accounting, uint32_t machine_pid)
{
	struct vp_vm_account *vm = vp_accounting_machine(accounting, machine_pid);
	if (vm)
		return vm;
	vm = g_new0(struct vp_vm_account, 1);
	vm->pid = vp_vmm_pid_of(machine_pid);
	vm->waited_for = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	g_ptr_array_add(accounting->vms, vm);
	return vm;
}

static struct vp_thread_account *thread_of(struct vp_accounting *accounting, uint32_t pid,
					   uint32_t tid)
{
	struct vp_thread_account *thread = vp_accounting_thread(accounting, tid);
	if (!thread) {
		thread = g_new0(struct vp_thread_account, 1);
		g_hash_table_insert(accounting->threads, GUINT_TO_POINTER(tid), thread);
	}
	thread->pid = pid;
	return thread;
}

static void note_vcpu(struct vp_accounting *accounting, uint32_t pid, uint32_t tid)
{
	vm_of(accounting, pid);
	/* A VM's further machines have made-up threads. */
	if (tid && tid < VP_MACHINE_PID_STEP)
		thread_of(accounting, vp_vmm_pid_of(pid), tid)->is_vcpu = true;
}

static bool find_own_count(const struct pass *pass, const struct vp_event *event,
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
static uint64_t period_of(struct pass *pass, const struct vp_event *event,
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

static uint64_t nanoseconds_of(const struct vp_event *event, const struct vp_record *sample)
{
	if (vp_event_is_clock(event) && event->at.period)
		return vp_load64(sample->data + event->at.period);
	if (event->attr.freq && event->attr.sample_freq)
		return VP_SECOND / event->attr.sample_freq;
	return vp_event_is_clock(event) ? event->attr.sample_period : 0;
}

static void add_use(struct vp_use *to, struct vp_use use)
{
	to->samples += use.samples;
	to->ns = vp_add_sat(to->ns, use.ns);
	to->period = vp_add_sat(to->period, use.period);
}

static void on_sample(struct pass *pass, const struct vp_id_owner *owner,
		      const struct vp_record *sample)
{
	struct vp_accounting *accounting = pass->accounting;
	const struct vp_event *event = owner->event;
	struct vp_origin origin = vp_sample_origin(event, sample->data);
	bool in_guest = vp_record_is_guest(sample),
	     in_kernel = vp_record_cpumode(sample) == PERF_RECORD_MISC_GUEST_KERNEL;
	if (in_guest && !owner->machine_pid) {
		accounting->not_injected++;
		note_vcpu(accounting, origin.pid, origin.tid);
		in_kernel = event->at.ip ? vp_load64(sample->data + event->at.ip) >> 63 : in_kernel;
	}
	if (!g_hash_table_contains(pass->counted_events, event))
		return;
	struct vp_use use = { 1, nanoseconds_of(event, sample), period_of(pass, event, sample) };
	add_use(&accounting->all, use);
	if (in_guest)
		add_use(&vm_of(accounting, owner->machine_pid ? owner->machine_pid : origin.pid)
				 ->use[in_kernel ? VP_SHARE_GUEST_KERNEL : VP_SHARE_GUEST_USER],
			use);
	else
		add_use(&thread_of(accounting, origin.pid, origin.tid)->use, use);
}

static void on_comm(struct vp_accounting *accounting, uint32_t machine_pid,
		    const struct vp_task_event *comm)
{
	uint32_t number;
	if (machine_pid) {
		struct vp_vm_account *vm = vm_of(accounting, machine_pid);
		if (!vm->name && strchr(comm->name, '/'))
			vm->name = vp_printable(comm->name, strcspn(comm->name, "/"));
		return;
	}
	struct vp_thread_account *thread = thread_of(accounting, comm->pid, comm->tid);
	g_strlcpy(thread->name, comm->name, sizeof(thread->name));
	if (vp_vcpu_name_parse(comm->name, &number))
		note_vcpu(accounting, comm->pid, comm->tid);
}

static int visit(const struct vp_record *record, void *context, struct vp_error *err)
{
	struct pass *pass = context;
	if (record->type >= VP_RECORD_FIRST_OF_TOOL)
		return 0;
	const struct vp_id_owner *owner = vp_header_owner(pass->header, record);
	vp_gaps_see(pass->accounting->gaps, owner->event, record);
	struct vp_task_event event;
	struct vp_file_identity identity;
	pass->accounting->has_switches |=
		record->type == PERF_RECORD_SWITCH || record->type == PERF_RECORD_SWITCH_CPU_WIDE;
	if (record->type == PERF_RECORD_SAMPLE) {
		if (record->size < owner->event->at.end)
			return vp_reader_damaged(pass->reader, record, err);
		on_sample(pass, owner, record);
	} else if (record->type == PERF_RECORD_COMM &&
		   vp_sideband_parse(record->type, record->misc, vp_record_body(record), &event,
				     &identity)) {
		on_comm(pass->accounting, owner->machine_pid, &event);
	}
	return 0;
}

static int read_vm_table(struct vp_accounting *accounting, const char *directory,
			 struct vp_error *err)
{
	g_autoptr(json_object) rows = NULL;
	int r = directory ? vp_table_load(directory, VP_VMS_TABLE, &rows, err) : 0;
	for (size_t i = 0; i < vp_json_length(rows); i++) {
		json_object *row = json_object_array_get_idx(rows, i),
			    *tids = vp_json_member(row, "vcpu_tids", json_type_array);
		uint32_t pid = (uint32_t)vp_json_number(row, "pid");
		if (!pid || !vp_json_text(row, "vm") || vp_accounting_machine(accounting, pid))
			continue;
		vm_of(accounting, pid)->name = vp_printable(vp_json_text(row, "vm"), 255);
		for (size_t vcpu = 0; vcpu < vp_json_length(tids); vcpu++)
			note_vcpu(accounting, pid,
				  (uint32_t)json_object_get_uint64(
					  json_object_array_get_idx(tids, vcpu)));
	}
	return r == -ENOENT ? 0 : r;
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
			note_vcpu(accounting, owner->machine_pid, owner->tid);
	g_hash_table_iter_init(&each, accounting->threads);
	for (struct vp_thread_account *thread;
	     g_hash_table_iter_next(&each, NULL, (void **)&thread);) {
		struct vp_vm_account *vhost_of = vm_helped_by(accounting, thread, "vhost-");
		thread->vm = vhost_of ? vhost_of
			     : thread->pid && thread->pid < VP_PID_LIMIT
				     ? vp_accounting_machine(accounting, thread->pid)
				     : NULL;
		thread->vm = thread->vm ? thread->vm : vm_helped_by(accounting, thread, "kvm-pit/");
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

/* A counter's frequency gives the time of all samples together. The kernel reaches it only on
 * average, so each part gets its share of that time by its periods. */
static void share_time_by_period(struct vp_use *part, struct vp_use all)
{
	__extension__ typedef unsigned __int128 wide;
	if (all.period)
		part->ns = (uint64_t)((wide)all.ns * part->period / all.period);
}

static char *label_of(const struct vp_accounting *accounting, const struct vp_vm_account *vm)
{
	bool is_ambiguous = !strcmp(vm->name, VP_HOST_LABEL);
	VP_EACH(const struct vp_vm_account, other, accounting->vms)
		is_ambiguous |= other != vm && !g_strcmp0(other->name, vm->name);
	return is_ambiguous ? g_strdup_printf("%s (pid %u)", vm->name, vm->pid)
			    : g_strdup(vm->name);
}

static void choose_events(struct pass *pass)
{
	VP_EACH(struct vp_event, event, pass->header->events) {
		if (!pass->counted && vp_event_samples_cpu(event) &&
		    g_strcmp0(event->name, VP_STACKS_EVENT) != 0)
			pass->counted = event;
		if (pass->counted && vp_event_on_first_core(pass->header, event) == pass->counted)
			g_hash_table_add(pass->counted_events, event);
	}
}

static int fill(struct vp_accounting *accounting, struct vp_reader *reader, struct vp_error *err)
{
	g_autoptr(GHashTable) counted_events = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) counts =
		g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, g_free);
	struct pass pass = { accounting, reader,	 vp_reader_header(reader),
			     NULL,	 counted_events, counts };
	choose_events(&pass);
	VP_TRY(read_vm_table(accounting, vp_reader_info(reader)->directory, err));
	VP_TRY(vp_reader_each(reader, visit, &pass, err));
	if (pass.counted) {
		const char *name = pass.counted->name ? pass.counted->name : "the first event";
		g_autofree char *merged = vp_event_name_without_core(name);
		accounting->event =
			vp_printable(g_hash_table_size(counted_events) > 1 ? merged : name, 255);
		accounting->event_index = pass.counted->index;
		accounting->has_time = pass.counted->attr.freq || vp_event_is_clock(pass.counted);
	}
	assign_threads(accounting, pass.header);
	VP_EACH(struct vp_vm_account, vm, accounting->vms) {
		vm->name = vm->name ? vm->name : g_strdup_printf("vm-%u", vm->pid);
		for (unsigned share = 0; share < VP_SHARES; share++) {
			if (pass.counted && !vp_event_is_clock(pass.counted))
				share_time_by_period(&vm->use[share], accounting->all);
			add_use(&vm->total, vm->use[share]);
		}
	}
	VP_EACH(struct vp_vm_account, vm, accounting->vms)
		vm->label = label_of(accounting, vm);
	g_ptr_array_sort(accounting->vms, by_use);
	return 0;
}

int vp_accounting_read(struct vp_reader *reader, struct vp_accounting **out, struct vp_error *err)
{
	struct vp_accounting *accounting = g_new0(struct vp_accounting, 1);
	accounting->vms = g_ptr_array_new_with_free_func(free_vm);
	accounting->threads = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	accounting->gaps = vp_gaps_new();
	int r = fill(accounting, reader, err);
	if (r < 0)
		vp_accounting_free(accounting);
	else
		*out = accounting;
	return r;
}
