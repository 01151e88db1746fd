#include "host/events/prescan.h"

#include "common/sideband.h"
#include "host/perfdata/kvm_trace.h"
#include "host/perfdata/provenance.h"

#define MAX_EVIDENCE 16384 /* for each VM and kind */

/* Each kind has its own room, so that a busy program cannot crowd out the kernel's addresses. */
enum evidence_kind {
	EXIT,
	HIGH_SAMPLE,
	LOW_SAMPLE, /* of a program, or of a 32-bit kernel */
	EVIDENCE_KINDS
};

struct scanned_vm {
	GArray *evidence;
	guint counts[EVIDENCE_KINDS];
	GHashTable *tids; /* that have guest samples */
};

struct vp_prescan {
	struct vp_reader *reader;
	struct vp_recording_facts facts;
	GHashTable *vms; /* by pid */
	/* This holds vp_kernel_hints, by the pid that `perf kvm record` gave a guest, or by 0. */
	GHashTable *kernels;
	bool is_complete, has_guests;
	uint64_t first_time; /* of a sample; 0 if unknown */

	/* These belong to the pass that is under way. */
	struct vp_header *header;
	struct vp_kvm_trace *trace;
};

static void free_vm(void *pointer)
{
	struct scanned_vm *vm = pointer;
	g_array_unref(vm->evidence);
	g_hash_table_unref(vm->tids);
	g_free(vm);
}

static struct scanned_vm *vm_of(struct vp_prescan *s, uint32_t pid)
{
	struct scanned_vm *vm = g_hash_table_lookup(s->vms, GUINT_TO_POINTER(pid));
	if (!vm) {
		vm = g_new0(struct scanned_vm, 1);
		vm->evidence = g_array_new(FALSE, FALSE, sizeof(struct vp_evidence));
		vm->tids = g_hash_table_new(NULL, NULL);
		g_hash_table_insert(s->vms, GUINT_TO_POINTER(pid), vm);
	}
	return vm;
}

static void add_evidence(struct scanned_vm *vm, struct vp_evidence evidence,
			 enum evidence_kind kind)
{
	if (vm->counts[kind] >= MAX_EVIDENCE)
		return;
	g_array_append_val(vm->evidence, evidence);
	vm->counts[kind]++;
}

static void note_other(struct vp_prescan *s, const struct vp_record *record)
{
	struct vp_task_event map;
	struct vp_file_identity identity;
	struct vp_kernel_hints hints = { 0 };
	if (record->type == VP_RECORD_TIME_CONV)
		s->facts.conv = vp_time_conv_parse(record);
	if (vp_record_is_guest(record) &&
	    vp_sideband_parse(record->type, record->misc, vp_record_body(record), &map,
			      &identity) &&
	    map.kind == VP_TASK_MAP && vp_kernel_hints_from_mmap(map.name, map.offset, &hints))
		g_hash_table_insert(s->kernels, GUINT_TO_POINTER(map.pid),
				    g_memdup2(&hints, sizeof(hints)));
}

static void note_exit(struct vp_prescan *s, const struct vp_evsel *event,
		      const struct vp_record *sample)
{
	struct vp_cursor raw;
	if (vp_kvm_trace_kind(s->trace, event) != VP_KVM_EXIT ||
	    !vp_sample_raw(event, sample, &raw))
		return;
	struct vp_origin origin = vp_sample_origin(event, sample->data);
	struct vp_evidence evidence = { .time = origin.time };
	const char *reason = vp_kvm_trace_exit(s->trace, raw, &evidence.ip);
	evidence.is_halt = !g_ascii_strcasecmp(reason, "hlt");
	add_evidence(vm_of(s, origin.pid), evidence, EXIT);
}

static int visit(const struct vp_record *record, void *context, struct vp_error *err)
{
	(void)err;
	struct vp_prescan *s = context;
	if (record->type != PERF_RECORD_SAMPLE) {
		note_other(s, record);
		return 0;
	}
	if (!vp_record_is_guest(record) && !s->trace && s->first_time)
		return 0;
	const struct vp_id_owner *owner = vp_header_owner(s->header, record);
	const struct vp_evsel *event = owner->event;
	if (owner->machine_pid || record->size < event->at.end)
		return 0;
	if (!s->first_time)
		s->first_time = vp_sample_origin(event, record->data).time;
	if (s->trace && event->attr.type == PERF_TYPE_TRACEPOINT)
		note_exit(s, event, record);
	if (!vp_record_is_guest(record))
		return 0;
	struct vp_origin origin = vp_sample_origin(event, record->data);
	struct scanned_vm *vm = vm_of(s, origin.pid);
	g_hash_table_add(vm->tids, GUINT_TO_POINTER(origin.tid));
	s->has_guests = true;
	if (!event->at.ip)
		return 0;
	uint64_t ip = vp_load64(record->data + event->at.ip);
	add_evidence(vm, (struct vp_evidence){ .ip = ip, .time = origin.time },
		     ip >> 63 ? HIGH_SAMPLE : LOW_SAMPLE);
	return 0;
}

static void begin_pass(struct vp_prescan *s, const struct vp_reader *reader)
{
	g_hash_table_remove_all(s->vms);
	vp_kvm_trace_free(s->trace);
	s->header = vp_reader_header(reader);
	s->trace = vp_kvm_trace_new(s->header);
}

int vp_prescan_start(struct vp_reader *reader, struct vp_prescan **out, struct vp_error *err)
{
	struct vp_prescan *s = g_new(struct vp_prescan, 1);
	*s = (struct vp_prescan){ .reader = reader,
				  .facts.has_clock = vp_recording_timebase(reader).known,
				  .vms = g_hash_table_new_full(NULL, NULL, NULL, free_vm),
				  .kernels = g_hash_table_new_full(NULL, NULL, NULL, g_free) };
	begin_pass(s, reader);
	int r;
	for (struct vp_cursor batch; (r = vp_reader_peek(reader, &batch, err)) == 0 && batch.left;)
		for (struct vp_record record; vp_batch_next(&batch, &record);)
			visit(&record, s, err);
	if (r < 0)
		vp_prescan_free(s);
	else
		*out = s;
	return r;
}

void vp_prescan_free(struct vp_prescan *s)
{
	if (!s)
		return;
	g_hash_table_unref(s->vms);
	g_hash_table_unref(s->kernels);
	vp_kvm_trace_free(s->trace);
	g_free(s);
}

int vp_prescan_complete(struct vp_prescan *s, struct vp_error *err)
{
	if (s->is_complete || !vp_reader_info(s->reader)->rereadable)
		return 0;
	VP_AUTO(vp_reader_freep) struct vp_reader *again = NULL;
	VP_TRY(vp_reader_reopen(s->reader, &again, err));
	s->is_complete = true;
	begin_pass(s, again);
	return vp_reader_each(again, visit, s, err);
}

bool vp_prescan_has_guests(const struct vp_prescan *s)
{
	return s->has_guests;
}

bool vp_prescan_is_complete(const struct vp_prescan *s)
{
	return s->is_complete;
}

struct vp_recording_facts vp_prescan_facts(const struct vp_prescan *s, uint32_t pid)
{
	struct vp_recording_facts facts = s->facts;
	const struct vp_kernel_hints *hints =
		g_hash_table_lookup(s->kernels, GUINT_TO_POINTER(pid));
	hints = hints ? hints : g_hash_table_lookup(s->kernels, GUINT_TO_POINTER(0));
	if (hints)
		facts.hints = *hints;
	return facts;
}

static int by_number(const void *a, const void *b)
{
	return vp_compare(vp_load32(a), vp_load32(b));
}

GArray *vp_prescan_vms(const struct vp_prescan *s)
{
	GArray *pids = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	GHashTableIter each;
	g_hash_table_iter_init(&each, s->vms);
	for (void *pid, *vm; g_hash_table_iter_next(&each, &pid, &vm);)
		if (g_hash_table_size(((struct scanned_vm *)vm)->tids))
			g_array_append_vals(pids, &(uint32_t){ GPOINTER_TO_UINT(pid) }, 1);
	g_array_sort(pids, by_number);
	return pids;
}

GArray *vp_prescan_vcpus(const struct vp_prescan *s, uint32_t pid)
{
	GArray *tids = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	const struct scanned_vm *vm = g_hash_table_lookup(s->vms, GUINT_TO_POINTER(pid));
	if (!vm)
		return tids;
	GHashTableIter each;
	g_hash_table_iter_init(&each, vm->tids);
	for (void *tid; g_hash_table_iter_next(&each, &tid, NULL);)
		g_array_append_vals(tids, &(uint32_t){ GPOINTER_TO_UINT(tid) }, 1);
	g_array_sort(tids, by_number);
	return tids;
}

uint64_t vp_prescan_first_time(const struct vp_prescan *s)
{
	return s->first_time;
}

size_t vp_prescan_kernel_addresses(const struct vp_prescan *s, uint32_t pid,
				   const struct vp_boot *boot)
{
	const struct scanned_vm *vm = g_hash_table_lookup(s->vms, GUINT_TO_POINTER(pid));
	uint64_t start = vp_kernel_start(vp_boot_kernel(boot));
	size_t count = 0;
	for (guint i = 0; vm && i < vm->evidence->len; i++)
		count += g_array_index(vm->evidence, struct vp_evidence, i).ip >= start;
	return count;
}

enum vp_fit vp_prescan_check(const struct vp_prescan *s, uint32_t pid, const struct vp_boot *boot)
{
	const struct scanned_vm *vm = g_hash_table_lookup(s->vms, GUINT_TO_POINTER(pid));
	if (!vm || !vp_prescan_kernel_addresses(s, pid, boot))
		return VP_FIT_UNPROVEN;
	return vp_boot_check(boot, (void *)vm->evidence->data, vm->evidence->len);
}
