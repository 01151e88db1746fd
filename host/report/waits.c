#include "host/report/waits.h"

#include "host/perfdata/rounds.h"

#define UNKNOWN_TID UINT32_MAX
#define MAX_QUEUED (1U << 20)

struct context_switch {
	uint64_t time;
	uint32_t cpu, tid, next_tid;
	uint16_t misc;
};

/* A preempted vCPU stays on its CPU's run queue, so whoever runs there keeps it waiting. */
struct waiter {
	uint32_t tid, cpu, behind;
	uint64_t since;
	struct vp_vm_account *vm;
};

struct pass {
	struct vp_accounting *accounting;
	struct vp_header *header;
	struct vp_rounds rounds;
	GArray *queue, *waiters;
};

/* Charges the time since the last switch to whoever ran. Returns false instead if records are
 * missing there, since the vCPU may then have run. */
static bool charge(const struct pass *pass, struct waiter *waiter, uint64_t time)
{
	if (vp_gaps_between(pass->accounting->gaps, waiter->since, time))
		return false;
	const struct vp_thread_account *culprit =
		vp_accounting_thread(pass->accounting, waiter->behind);
	g_autofree char *comm = vp_printable(!waiter->behind		   ? "idle"
					     : culprit && culprit->name[0] ? culprit->name
									   : "unknown",
					     15);
	g_autofree char *name = culprit && culprit->vm ? g_strdup(culprit->vm->label)
						       : g_strconcat(VP_HOST_LABEL "/", comm, NULL);
	uint64_t *ns = g_hash_table_lookup(waiter->vm->waited_for, name);
	if (!ns) {
		ns = g_new0(uint64_t, 1);
		g_hash_table_insert(waiter->vm->waited_for, g_steal_pointer(&name), ns);
	}
	*ns += vp_sub_sat(time, waiter->since);
	waiter->vm->waited_ns += vp_sub_sat(time, waiter->since);
	waiter->since = time;
	return true;
}

static void on_switch(const void *item, void *context)
{
	struct pass *pass = context;
	const struct context_switch *s = item;
	bool out = s->misc & PERF_RECORD_MISC_SWITCH_OUT;
	for (guint i = pass->waiters->len; i--;) {
		struct waiter *waiter = &g_array_index(pass->waiters, struct waiter, i);
		if (waiter->tid == s->tid || (out && waiter->tid == s->next_tid)) {
			/* If it is seen leaving, the record of its return was lost. */
			if (!out || waiter->tid != s->tid)
				charge(pass, waiter, s->time);
			g_array_remove_index_fast(pass->waiters, i);
		} else if (out && waiter->cpu == s->cpu && s->next_tid != UNKNOWN_TID) {
			if (charge(pass, waiter, s->time))
				waiter->behind = s->next_tid;
			else
				g_array_remove_index_fast(pass->waiters, i);
		}
	}
	const struct vp_thread_account *thread = vp_accounting_thread(pass->accounting, s->tid);
	if (out && s->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT && thread && thread->is_vcpu &&
	    thread->vm) {
		struct waiter waiter = { s->tid, s->cpu, s->next_tid, s->time, thread->vm };
		g_array_append_val(pass->waiters, waiter);
	}
}

static int visit(const struct vp_record *record, void *context, struct vp_error *err)
{
	(void)err;
	struct pass *pass = context;
	if (record->type == VP_RECORD_FINISHED_ROUND || pass->queue->len >= MAX_QUEUED) {
		vp_rounds_finish(&pass->rounds);
		vp_rounds_deliver(pass->queue, pass->rounds.delivered, on_switch, pass);
	}
	if (record->type != PERF_RECORD_SWITCH && record->type != PERF_RECORD_SWITCH_CPU_WIDE)
		return 0;
	struct vp_origin origin =
		vp_trailer_origin(vp_header_owner(pass->header, record)->event, record);
	struct vp_cursor body = vp_record_body(record);
	vp_cursor_le32(&body);
	struct context_switch s = { origin.time, origin.cpu, origin.tid,
				    record->type == PERF_RECORD_SWITCH ? UNKNOWN_TID
								       : vp_cursor_le32(&body),
				    record->misc };
	vp_rounds_see(&pass->rounds, origin.time);
	g_array_append_val(pass->queue, s);
	return 0;
}

int vp_waits_add(const struct vp_reader *reader, struct vp_accounting *accounting,
		 struct vp_error *err)
{
	accounting->has_switches &= vp_reader_info(reader)->rereadable;
	if (!accounting->has_switches)
		return 0;
	VP_AUTO(vp_reader_freep) struct vp_reader *again = NULL;
	VP_TRY(vp_reader_reopen(reader, &again, err));
	g_autoptr(GArray) queue = g_array_new(FALSE, FALSE, sizeof(struct context_switch));
	g_autoptr(GArray) waiters = g_array_new(FALSE, FALSE, sizeof(struct waiter));
	struct pass pass = { .accounting = accounting,
			     .header = vp_reader_header(again),
			     .queue = queue,
			     .waiters = waiters };
	VP_TRY(vp_reader_each(again, visit, &pass, err));
	vp_rounds_deliver(queue, VP_FOREVER, on_switch, &pass);
	for (guint i = 0; i < waiters->len; i++)
		charge(&pass, &g_array_index(waiters, struct waiter, i), pass.rounds.newest);
	return 0;
}
