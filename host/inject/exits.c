#include "host/inject/exits.h"

#include "host/base/demangle.h"
#include "host/perfdata/gaps.h"
#include "host/perfdata/kvm_trace.h"
#include "host/profile/exit_table.h"

#define MAX_WAITING (1U << 19)

/* A vCPU moves between CPUs, so its exits and entries have to be put in order. */
struct crossing {
	uint64_t time, ip;
	struct vp_vcpu_thread *thread;
	const char *reason; /* NULL for an entry */
	bool by_profiler;
};

struct last_exit {
	uint64_t time;
	struct vp_exit_row *row; /* NULL while the vCPU is in the guest */
};

struct vp_exits {
	const struct vp_reader *reader;
	const struct vp_sample_context *samples;
	struct vp_kvm_trace *trace;
	struct vp_gaps *gaps;
	GArray *waiting;
	GHashTable *last_exits; /* by thread */
	struct vp_exit_table *table;
	/* The table outlasts the model's names, so it gets copies, and demangled ones of symbols.
	 */
	GStringChunk *names;
	GHashTable *demangled;

	int status; /* of the exits that are being counted */
	struct vp_error *err;
};

struct vp_exits *vp_exits_new(const struct vp_reader *reader,
			      const struct vp_sample_context *samples)
{
	const struct vp_header *h = vp_reader_header(reader);
	struct vp_kvm_trace *trace = vp_kvm_trace_new(h);
	if (!trace)
		return NULL;
	VP_EACH(const struct vp_event, event, h->events)
		if (vp_kvm_trace_kind(trace, event) == VP_KVM_EXIT &&
		    (event->attr.freq || event->attr.sample_period > 1))
			vp_warn("-F or -c made perf record only some of the exits, so their counts "
				"and times are off. "
				"Give the rate to the CPU's event alone, as in -e "
				"cycles/freq=499/HG");
	struct vp_exits *exits = g_new(struct vp_exits, 1);
	*exits = (struct vp_exits){
		.reader = reader,
		.samples = samples,
		.trace = trace,
		.gaps = vp_gaps_new(),
		.waiting = g_array_new(FALSE, FALSE, sizeof(struct crossing)),
		.last_exits = g_hash_table_new_full(NULL, NULL, NULL, g_free),
		.table = vp_exit_table_new(),
		.names = g_string_chunk_new(4096),
		.demangled = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
	};
	return exits;
}

void vp_exits_free(struct vp_exits *exits)
{
	if (!exits)
		return;
	vp_kvm_trace_free(exits->trace);
	vp_gaps_free(exits->gaps);
	g_array_unref(exits->waiting);
	g_hash_table_unref(exits->last_exits);
	vp_exit_table_free(exits->table);
	g_string_chunk_free(exits->names);
	g_hash_table_unref(exits->demangled);
	g_free(exits);
}

static const char *function_of(struct vp_exits *exits, const struct vp_location *l)
{
	if (!l->function || l->in_kernel)
		return l->function ? g_string_chunk_insert_const(exits->names, l->function) : NULL;
	char *name = g_hash_table_lookup(exits->demangled, l->function);
	if (!name) {
		name = vp_demangle(l->function);
		g_hash_table_insert(exits->demangled, g_strdup(l->function), name);
	}
	return name;
}

static int count_exit(struct vp_exits *exits, const struct crossing *exit, struct last_exit *last)
{
	struct vp_location l;
	VP_TRY(vp_resolve_sample(exits->samples, exit->thread, exit->time, exit->ip, &l,
				 exits->err));
	const struct vp_guest_info *guest = vp_guest_info(exit->thread->guest);
	const struct vp_exit_key key = {
		.vm = guest->name,
		.machine_pid = guest->pid,
		.reason = exit->reason,
		.function = function_of(exits, &l),
		.process = l.task && l.task->name[0]
				   ? g_string_chunk_insert_const(exits->names, l.task->name)
				   : NULL,
		.in_kernel = l.in_kernel,
		.by_profiler = exit->by_profiler,
	};
	*last = (struct last_exit){ exit->time, vp_exit_table_count(exits->table, &key) };
	return 0;
}

static void cross(const void *item, void *context)
{
	struct vp_exits *exits = context;
	const struct crossing *crossing = item;
	struct last_exit *last = g_hash_table_lookup(exits->last_exits, crossing->thread);
	if (!last) {
		last = g_new0(struct last_exit, 1);
		g_hash_table_insert(exits->last_exits, crossing->thread, last);
	}
	if (crossing->reason) {
		exits->status = exits->status ? exits->status : count_exit(exits, crossing, last);
		return;
	}
	if (last->row && vp_gaps_between(exits->gaps, last->time, crossing->time))
		vp_exit_row_add_gap(last->row);
	else if (last->row)
		vp_exit_row_add_time(last->row, vp_sub_sat(crossing->time, last->time));
	last->row = NULL;
}

int vp_exits_settle(struct vp_exits *exits, uint64_t time, struct vp_error *err)
{
	exits->err = err;
	vp_rounds_deliver(exits->waiting, time, cross, exits);
	return exits->status;
}

int vp_exits_note(struct vp_exits *exits, const struct vp_event *event,
		  const struct vp_record *record, struct vp_error *err)
{
	vp_gaps_see(exits->gaps, event, record);
	enum vp_kvm_event kind = vp_kvm_trace_kind(exits->trace, event);
	if (record->type != PERF_RECORD_SAMPLE || kind == VP_KVM_OTHER)
		return 0;
	struct vp_cursor raw;
	if (!vp_sample_raw(event, record, &raw))
		return vp_reader_damaged(exits->reader, record, err);
	struct vp_origin origin = vp_sample_origin(event, record->data);
	struct crossing crossing = { .time = origin.time };
	VP_TRY(vp_threads_get(exits->samples->threads, origin.pid, origin.tid, &crossing.thread,
			      err));
	if (kind == VP_KVM_EXIT) {
		crossing.reason = vp_kvm_trace_exit(exits->trace, raw, &crossing.ip);
		crossing.by_profiler = vp_kvm_trace_is_profiler_exit(exits->trace, raw);
	}
	g_array_append_val(exits->waiting, crossing);
	return exits->waiting->len >= MAX_WAITING ? vp_exits_settle(exits, VP_FOREVER, err) : 0;
}

int vp_exits_save(struct vp_exits *exits, const char *directory, struct vp_error *err)
{
	vp_exit_table_set_lost(exits->table, vp_gaps_lost(exits->gaps));
	return vp_exit_table_save(exits->table, directory, err);
}
