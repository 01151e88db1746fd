#include "host/report/census.h"

#include "common/sideband.h"
#include "host/base/vcpu_name.h"
#include "host/profile/output.h"
#include "host/profile/tables.h"

#include <stdlib.h>

struct pass {
	struct vp_census *census;
	struct vp_reader *reader;
	struct vp_header *header;
	const struct vp_event *counted;
};

static void free_vm(void *pointer)
{
	struct vp_census_vm *vm = pointer;
	g_hash_table_unref(vm->waited_for);
	g_free(vm->name);
	g_free(vm);
}

void vp_census_free(struct vp_census *census)
{
	if (!census)
		return;
	g_ptr_array_unref(census->vms);
	g_hash_table_unref(census->threads);
	g_free(census->event);
	g_free(census);
}

struct vp_census_thread *vp_census_thread(const struct vp_census *census, uint32_t tid)
{
	return g_hash_table_lookup(census->threads, GUINT_TO_POINTER(tid));
}

struct vp_census_vm *vp_census_machine(const struct vp_census *census, uint32_t machine_pid)
{
	VP_EACH(struct vp_census_vm, vm, census->vms)
		if (vm->pid == machine_pid % VP_PID_LIMIT)
			return vm;
	return NULL;
}

static struct vp_census_vm *vm_of(struct vp_census *census, uint32_t machine_pid)
{
	struct vp_census_vm *vm = vp_census_machine(census, machine_pid);
	if (vm)
		return vm;
	vm = g_new0(struct vp_census_vm, 1);
	vm->pid = machine_pid % VP_PID_LIMIT;
	vm->waited_for = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
	g_ptr_array_add(census->vms, vm);
	return vm;
}

static struct vp_census_thread *thread_of(struct vp_census *census, uint32_t pid, uint32_t tid)
{
	struct vp_census_thread *thread = vp_census_thread(census, tid);
	if (!thread) {
		thread = g_new0(struct vp_census_thread, 1);
		g_hash_table_insert(census->threads, GUINT_TO_POINTER(tid), thread);
	}
	thread->pid = pid;
	return thread;
}

static void note_vcpu(struct vp_census *census, uint32_t pid, uint32_t tid)
{
	vm_of(census, pid);
	if (tid && tid < VP_PID_LIMIT)
		thread_of(census, pid % VP_PID_LIMIT, tid)->is_vcpu = true;
}

static bool samples_the_cpu(const struct vp_event *event)
{
	return event->attr.type != PERF_TYPE_TRACEPOINT && event->attr.sample_period &&
	       g_strcmp0(event->name, VP_STACKS_EVENT) != 0 &&
	       (event->attr.type != PERF_TYPE_SOFTWARE || vp_event_is_clock(event));
}

/* A hybrid CPU has one event for each kind of core, told apart by the high half of the config. */
static bool is_counted(const struct pass *pass, const struct vp_event *event)
{
	const struct vp_event *counted = pass->counted;
	return event == counted || (counted && event->attr.type == PERF_TYPE_HARDWARE &&
				    counted->attr.type == PERF_TYPE_HARDWARE &&
				    event->attr.config != counted->attr.config &&
				    (uint32_t)event->attr.config == (uint32_t)counted->attr.config);
}

static uint64_t nanoseconds_of(const struct vp_event *event, const struct vp_record *sample)
{
	if (vp_event_is_clock(event) && event->at.period)
		return vp_load64(sample->data + event->at.period);
	if (event->attr.freq)
		return VP_SECOND / event->attr.sample_freq;
	return vp_event_is_clock(event) ? event->attr.sample_period : 0;
}

static void add_use(struct vp_use *to, struct vp_use use)
{
	to->samples += use.samples;
	to->ns += use.ns;
}

static void on_sample(struct pass *pass, const struct vp_id_owner *owner,
		      const struct vp_record *sample)
{
	struct vp_census *census = pass->census;
	const struct vp_event *event = owner->event;
	struct vp_origin origin = vp_sample_origin(event, sample->data);
	bool in_guest = vp_record_is_guest(sample),
	     in_kernel = vp_record_cpumode(sample) == PERF_RECORD_MISC_GUEST_KERNEL;
	if (in_guest && !owner->machine_pid) {
		census->not_injected++;
		note_vcpu(census, origin.pid, origin.tid);
		in_kernel = event->at.ip ? vp_load64(sample->data + event->at.ip) >> 63 : in_kernel;
	}
	if (!is_counted(pass, event))
		return;
	struct vp_use use = { 1, nanoseconds_of(event, sample) };
	add_use(&census->all, use);
	if (in_guest)
		add_use(&vm_of(census, owner->machine_pid ? owner->machine_pid : origin.pid)
				 ->use[in_kernel ? VP_SHARE_GUEST_KERNEL : VP_SHARE_GUEST_USER],
			use);
	else
		add_use(&thread_of(census, origin.pid, origin.tid)->use, use);
}

static void on_comm(struct vp_census *census, uint32_t machine_pid,
		    const struct vp_task_event *comm)
{
	uint32_t number;
	if (machine_pid) {
		struct vp_census_vm *vm = vm_of(census, machine_pid);
		if (!vm->name && strchr(comm->name, '/'))
			vm->name = vp_printable(comm->name, strcspn(comm->name, "/"));
		return;
	}
	struct vp_census_thread *thread = thread_of(census, comm->pid, comm->tid);
	g_strlcpy(thread->name, comm->name, sizeof(thread->name));
	if (vp_vcpu_name_parse(comm->name, &number))
		note_vcpu(census, comm->pid, comm->tid);
}

static int visit(const struct vp_record *record, void *context, struct vp_error *err)
{
	struct pass *pass = context;
	if (record->type >= VP_RECORD_FIRST_OF_TOOL)
		return 0;
	const struct vp_id_owner *owner = vp_header_owner(pass->header, record);
	struct vp_task_event event;
	struct vp_file_identity identity;
	pass->census->has_switches |=
		record->type == PERF_RECORD_SWITCH || record->type == PERF_RECORD_SWITCH_CPU_WIDE;
	if (record->type == PERF_RECORD_SAMPLE) {
		if (record->size < owner->event->at.end)
			return vp_reader_damaged(pass->reader, record, err);
		on_sample(pass, owner, record);
	} else if (record->type == PERF_RECORD_COMM &&
		   vp_sideband_parse(record->type, record->misc, vp_record_body(record), &event,
				     &identity)) {
		on_comm(pass->census, owner->machine_pid, &event);
	}
	return 0;
}

static int read_vm_table(struct vp_census *census, const char *directory, struct vp_error *err)
{
	g_autoptr(json_object) rows = NULL;
	int r = directory ? vp_table_load(directory, VP_VMS_TABLE, &rows, err) : 0;
	for (size_t i = 0; i < vp_json_length(rows); i++) {
		json_object *row = json_object_array_get_idx(rows, i),
			    *tids = vp_json_member(row, "vcpu_tids", json_type_array);
		uint32_t pid = (uint32_t)vp_json_number(row, "pid");
		if (!pid || !vp_json_text(row, "vm") || vp_census_machine(census, pid))
			continue;
		vm_of(census, pid)->name = vp_printable(vp_json_text(row, "vm"), 255);
		for (size_t vcpu = 0; vcpu < vp_json_length(tids); vcpu++)
			note_vcpu(census, pid,
				  (uint32_t)json_object_get_uint64(
					  json_object_array_get_idx(tids, vcpu)));
	}
	return r == -ENOENT ? 0 : r;
}

/* The kernel names its helpers after the thread that set them up. */
static struct vp_census_vm *vm_helped_by(const struct vp_census *census,
					 const struct vp_census_thread *thread, const char *prefix)
{
	if (!g_str_has_prefix(thread->name, prefix))
		return NULL;
	uint32_t tid = (uint32_t)strtoul(thread->name + strlen(prefix), NULL, 10);
	const struct vp_census_thread *owner = vp_census_thread(census, tid);
	return vp_census_machine(census, owner ? owner->pid : tid);
}

static void assign_threads(struct vp_census *census, const struct vp_header *header)
{
	GHashTableIter each;
	g_hash_table_iter_init(&each, header->owners);
	for (const struct vp_id_owner *owner; g_hash_table_iter_next(&each, (void **)&owner, NULL);)
		if (owner->machine_pid)
			note_vcpu(census, owner->machine_pid, owner->tid);
	g_hash_table_iter_init(&each, census->threads);
	for (struct vp_census_thread *thread;
	     g_hash_table_iter_next(&each, NULL, (void **)&thread);) {
		struct vp_census_vm *vhost_of = vm_helped_by(census, thread, "vhost-");
		thread->vm = vhost_of ? vhost_of
			     : thread->pid && thread->pid < VP_PID_LIMIT
				     ? vp_census_machine(census, thread->pid)
				     : NULL;
		thread->vm = thread->vm ? thread->vm : vm_helped_by(census, thread, "kvm-pit/");
		if (thread->vm)
			add_use(&thread->vm->use[vhost_of	   ? VP_SHARE_VHOST
						 : thread->is_vcpu ? VP_SHARE_VCPU
								   : VP_SHARE_OTHER],
				thread->use);
	}
}

static int by_use(const void *left, const void *right)
{
	const struct vp_census_vm *a = *(struct vp_census_vm *const *)left,
				  *b = *(struct vp_census_vm *const *)right;
	int order = vp_compare(b->total.ns, a->total.ns);
	order = order ? order : vp_compare(b->total.samples, a->total.samples);
	return order ? order : vp_compare(a->pid, b->pid);
}

static int fill(struct vp_census *census, struct vp_reader *reader, struct vp_error *err)
{
	struct pass pass = { census, reader, vp_reader_header(reader), NULL };
	VP_EACH(const struct vp_event, event, pass.header->events)
		if (!pass.counted && samples_the_cpu(event))
			pass.counted = event;
	VP_TRY(read_vm_table(census, vp_reader_info(reader)->directory, err));
	VP_TRY(vp_reader_each(reader, visit, &pass, err));
	if (pass.counted) {
		census->event = vp_printable(
			pass.counted->name ? pass.counted->name : "the first event", 255);
		census->has_time = pass.counted->attr.freq || vp_event_is_clock(pass.counted);
	}
	assign_threads(census, pass.header);
	VP_EACH(struct vp_census_vm, vm, census->vms) {
		vm->name = vm->name ? vm->name : g_strdup_printf("vm-%u", vm->pid);
		for (unsigned share = 0; share < VP_SHARES; share++)
			add_use(&vm->total, vm->use[share]);
	}
	g_ptr_array_sort(census->vms, by_use);
	return 0;
}

int vp_census_take(struct vp_reader *reader, struct vp_census **out, struct vp_error *err)
{
	struct vp_census *census = g_new0(struct vp_census, 1);
	census->vms = g_ptr_array_new_with_free_func(free_vm);
	census->threads = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	int r = fill(census, reader, err);
	if (r < 0)
		vp_census_free(census);
	else
		*out = census;
	return r;
}
