#include "host/analysis/exit_table.h"

#include "host/base/string_hash.h"

/* Times are kept to their leading bits, which bounds a row's size and errs by under 2%. */
#define SIGNIFICANT_BITS 7
/* A guest chooses the addresses. Past this many, a row's further causes count as unknown. */
#define MAX_CAUSES 32
/* A guest chooses the names too, and a row takes kilobytes as JSON. The rows of a VM after this
 * many lose their functions, and if twice as many are still left, those after that lose their
 * processes. */
#define NAMED_ROWS 6000

struct bucket {
	uint64_t up_to, count;
};

/* Of exits whose entry has been recorded. */
struct cost {
	uint64_t count, to_vmm, total, ns[VP_VCPU_STATES];
};

struct cause_cost {
	struct vp_exit_cause cause;
	struct cost cost;
};

struct vp_exit_tally {
	struct vp_exit_key key;
	bool is_halt;
	uint64_t count, in_gaps, longest;
	struct cost timed;
	GArray *buckets; /* sorted */
	GArray *causes;
};

struct vp_exit_table {
	const struct vp_recorded *recorded;
	const struct vp_gaps *gaps;
	GHashTable *rows;
};

static guint hash_key(const void *pointer)
{
	const struct vp_exit_key *key = pointer;
	return key->machine_pid +
	       31 * ((guint)strlen(key->reason) +
		     31 * (vp_string_hash(key->function ? key->function : "") +
			   31 * vp_string_hash(key->process ? key->process : "")));
}

static int compare_keys(const struct vp_exit_key *a, const struct vp_exit_key *b)
{
	int order = vp_compare(a->machine_pid, b->machine_pid);
	order = order ? order : strcmp(a->reason, b->reason);
	order = order ? order : g_strcmp0(a->function, b->function);
	order = order ? order : g_strcmp0(a->process, b->process);
	order = order ? order : a->by_profiler - b->by_profiler;
	return order ? order : a->in_kernel - b->in_kernel;
}

static gboolean same_key(const void *a, const void *b)
{
	return !compare_keys(a, b);
}

static void free_row(void *pointer)
{
	struct vp_exit_tally *row = pointer;
	g_array_unref(row->buckets);
	g_array_unref(row->causes);
	g_free(row);
}

struct vp_exit_table *vp_exit_table_new(const struct vp_recorded *recorded,
					const struct vp_gaps *gaps)
{
	const struct vp_exit_table table = {
		recorded, gaps, g_hash_table_new_full(hash_key, same_key, free_row, NULL)
	};
	return g_memdup2(&table, sizeof(table));
}

void vp_exit_table_free(struct vp_exit_table *table)
{
	if (!table)
		return;
	g_hash_table_unref(table->rows);
	g_free(table);
}

static struct vp_exit_tally *row_of(struct vp_exit_table *table, const struct vp_exit_key *key)
{
	struct vp_exit_tally *row = g_hash_table_lookup(table->rows, key);
	if (!row) {
		row = g_new(struct vp_exit_tally, 1);
		*row = (struct vp_exit_tally){
			.key = *key,
			.is_halt = vp_reason_is_halt(key->reason),
			.buckets = g_array_new(FALSE, FALSE, sizeof(struct bucket)),
			.causes = g_array_new(FALSE, FALSE, sizeof(struct cause_cost)),
		};
		g_hash_table_add(table->rows, row);
	}
	return row;
}

static struct cost *cost_of_cause(struct vp_exit_tally *row, struct vp_exit_cause cause)
{
	for (guint i = 0; i < row->causes->len; i++) {
		struct cause_cost *known = &g_array_index(row->causes, struct cause_cost, i);
		if (known->cause.kind == cause.kind && known->cause.number == cause.number &&
		    known->cause.is_write == cause.is_write)
			return &known->cost;
	}
	if (row->causes->len >= MAX_CAUSES && cause.kind != VP_CAUSE_NONE)
		return cost_of_cause(row, (struct vp_exit_cause){ 0 });
	g_array_append_vals(row->causes, &(struct cause_cost){ .cause = cause }, 1);
	return &g_array_index(row->causes, struct cause_cost, row->causes->len - 1).cost;
}

static void add_cost(struct cost *to, const struct cost *cost)
{
	to->count += cost->count;
	to->to_vmm += cost->to_vmm;
	to->total = vp_add_sat(to->total, cost->total);
	for (unsigned state = 0; state < VP_VCPU_STATES; state++)
		to->ns[state] = vp_add_sat(to->ns[state], cost->ns[state]);
}

static void add_bucket(struct vp_exit_tally *row, struct bucket bucket)
{
	size_t place =
		vp_upper_bound(row->buckets->data, row->buckets->len, sizeof(bucket), bucket.up_to);
	if (place && g_array_index(row->buckets, struct bucket, place - 1).up_to == bucket.up_to)
		g_array_index(row->buckets, struct bucket, place - 1).count += bucket.count;
	else
		g_array_insert_val(row->buckets, (guint)place, bucket);
}

static void add_time(const struct vp_open_exit *open, uint64_t ns)
{
	struct vp_exit_tally *row = open->row;
	struct cost cost = { .count = 1, .to_vmm = open->to_vmm, .total = ns };
	memcpy(cost.ns, open->ns, sizeof(cost.ns));
	add_cost(&row->timed, &cost);
	add_cost(cost_of_cause(row, open->cause), &cost);
	row->longest = MAX(row->longest, ns);
	uint64_t low_bits = ns ? UINT64_MAX >> __builtin_clzll(ns) >> SIGNIFICANT_BITS : 0;
	add_bucket(row, (struct bucket){ ns | low_bits, 1 });
}

/* On AMD, older kernels emulate a write to the ICR or the TSC deadline before they trace its exit.
 */
static struct vp_exit_cause first_cause(const struct vp_exit_table *table,
					const struct vp_open_exit *open,
					const struct vp_host_event *exit)
{
	if (open->is_in_guest && open->cause.kind == VP_CAUSE_MSR && !strcmp(exit->reason, "msr"))
		return open->cause;
	return vp_cause_of_exit(exit, table->recorded);
}

/* What an exit was for can show only in what follows it. */
static void move_to_row(struct vp_exit_table *table, struct vp_open_exit *open, const char *reason,
			bool by_profiler)
{
	struct vp_exit_key key = open->row->key;
	key.reason = reason;
	key.by_profiler = by_profiler;
	open->row->count--;
	open->row = row_of(table, &key);
	open->row->count++;
}

void vp_exit_table_feed(struct vp_exit_table *table, struct vp_open_exit *open,
			const struct vp_host_event *event, const struct vp_exit_key *key)
{
	if (event->tracepoint == VP_KVM_EXIT) {
		*open = (struct vp_open_exit){ .row = key ? row_of(table, key) : NULL,
					       .since = event->time,
					       .cause = first_cause(table, open, event) };
		if (open->row)
			open->row->count++;
	} else if (event->tracepoint == VP_KVM_ENTRY) {
		if (open->row && vp_gaps_between(table->gaps, open->since, event->time))
			open->row->in_gaps++;
		/* A thread that has left the recorded CPUs may have made other exits since. */
		else if (open->row && !(table->recorded->some_cpus && open->ns[VP_VCPU_UNKNOWN]))
			add_time(open, vp_sub_sat(event->time, open->since));
		*open = (struct vp_open_exit){ .is_in_guest = true };
	} else if (event->tracepoint == VP_KVM_SAMPLE) {
		if (open->row && vp_reason_is_interrupt(open->row->key.reason))
			move_to_row(table, open, open->row->key.reason, true);
	} else if (event->tracepoint == VP_KVM_WFX) {
		if (open->row && event->fields.number)
			move_to_row(table, open, VP_REASON_WFE, false);
	} else {
		open->to_vmm |= event->tracepoint == VP_KVM_USERSPACE_EXIT;
		vp_cause_refine(&open->cause, event);
	}
}

void vp_open_exit_add(struct vp_open_exit *open, const struct vp_interval *interval)
{
	open->ns[interval->state] +=
		vp_sub_sat(interval->span.until, MAX(interval->span.from, open->since));
}

static uint64_t percentile_99(const struct vp_exit_tally *row)
{
	uint64_t seen = 0;
	for (guint i = 0; i < row->buckets->len; i++) {
		const struct bucket *bucket = &g_array_index(row->buckets, struct bucket, i);
		seen += bucket->count;
		if (seen * 100 >= row->timed.count * 99)
			return MIN(bucket->up_to, row->longest);
	}
	return 0;
}

/* Without switch records all of an exit's time counts as the host's, so this ranks by that. */
static int compare_costs(const struct cost *a, const struct cost *b)
{
	int order = vp_compare(b->ns[VP_VCPU_HOST], a->ns[VP_VCPU_HOST]);
	return order ? order : vp_compare(b->total, a->total);
}

static int by_cost(const void *left, const void *right)
{
	const struct vp_exit_tally *a = left, *b = right;
	int order = compare_costs(&a->timed, &b->timed);
	order = order ? order : vp_compare(b->count, a->count);
	return order ? order : compare_keys(&a->key, &b->key);
}

static int with_halts_last(const void *left, const void *right)
{
	const struct vp_exit_tally *a = left, *b = right;
	return a->is_halt != b->is_halt ? a->is_halt - b->is_halt : by_cost(a, b);
}

static void add_row(struct vp_exit_tally *to, const struct vp_exit_tally *row)
{
	to->count += row->count;
	to->in_gaps += row->in_gaps;
	to->longest = MAX(to->longest, row->longest);
	add_cost(&to->timed, &row->timed);
	for (guint i = 0; i < row->buckets->len; i++)
		add_bucket(to, g_array_index(row->buckets, struct bucket, i));
	for (guint i = 0; i < row->causes->len; i++) {
		const struct cause_cost *c = &g_array_index(row->causes, struct cause_cost, i);
		add_cost(cost_of_cause(to, c->cause), &c->cost);
	}
}

static void merge_cheap_rows(struct vp_exit_table *table, guint kept, bool keeps_process)
{
	g_autoptr(GList) sorted = g_list_sort(g_hash_table_get_keys(table->rows), by_cost);
	g_autoptr(GHashTable) rows_of_vm = g_hash_table_new(NULL, NULL);
	for (const GList *link = sorted; link; link = link->next) {
		const struct vp_exit_tally *row = link->data;
		void *vm = GUINT_TO_POINTER(row->key.machine_pid);
		guint before = GPOINTER_TO_UINT(g_hash_table_lookup(rows_of_vm, vm));
		g_hash_table_insert(rows_of_vm, vm, GUINT_TO_POINTER(before + 1));
		if (before < kept)
			continue;
		struct vp_exit_key key = row->key;
		key.function = NULL;
		key.process = keeps_process ? key.process : NULL;
		if (!compare_keys(&key, &row->key))
			continue;
		add_row(row_of(table, &key), row);
		g_hash_table_remove(table->rows, row);
	}
}

static int by_cost_of_cause(const void *a, const void *b)
{
	return compare_costs(&((const struct cause_cost *)a)->cost,
			     &((const struct cause_cost *)b)->cost);
}

static struct vp_exit_cost cost_of(const struct cost *cost)
{
	return (struct vp_exit_cost){ .count = cost->count,
				      .to_vmm = cost->to_vmm,
				      .time_ns = cost->total,
				      .handling_ns = cost->ns[VP_VCPU_HOST],
				      .waiting_ns = cost->ns[VP_VCPU_WAITING],
				      .asleep_ns = cost->ns[VP_VCPU_ASLEEP] };
}

static void put_row(struct vp_exits *exits, const struct vp_exit_tally *tally)
{
	const struct vp_exit_key *key = &tally->key;
	const struct cost *timed = &tally->timed;
	struct vp_exit_row *row = vp_exits_add(
		exits, &(struct vp_exit_row){ .machine_pid = key->machine_pid,
					      .vm = key->vm,
					      .reason = key->reason,
					      .function = key->function,
					      .process = key->process,
					      .is_halt = tally->is_halt,
					      .in_kernel = key->in_kernel,
					      .by_profiler = key->by_profiler,
					      .count = tally->count,
					      .in_gaps = tally->in_gaps,
					      .timed = cost_of(timed),
					      .mean_ns = timed->total / MAX(timed->count, 1),
					      .p99_ns = percentile_99(tally) });
	g_array_sort(tally->causes, by_cost_of_cause);
	for (guint i = 0; i < tally->causes->len; i++) {
		const struct cause_cost *c = &g_array_index(tally->causes, struct cause_cost, i);
		g_autofree char *text = vp_cause_describe(c->cause);
		const struct vp_exit_cause_row cause = { vp_exits_keep_text(exits, text),
							 vp_cause_category(key->reason, c->cause),
							 cost_of(&c->cost) };
		g_array_append_val(row->causes, cause);
	}
}

struct vp_exits *vp_exit_table_finish(struct vp_exit_table *table)
{
	const struct vp_recorded *recorded = table->recorded;
	struct vp_exits *exits = vp_exits_new();
	exits->lost_records = vp_gaps_lost(table->gaps);
	exits->has_handling = recorded->exits && recorded->switches;
	exits->has_waiting = exits->has_handling && !recorded->some_cpus;
	exits->has_to_vmm = recorded->userspace_exits;
	exits->has_details = true;
	merge_cheap_rows(table, NAMED_ROWS, true);
	merge_cheap_rows(table, 2 * NAMED_ROWS, false);
	g_autoptr(GList) sorted = g_list_sort(g_hash_table_get_keys(table->rows), with_halts_last);
	for (const GList *link = sorted; link; link = link->next)
		if (((const struct vp_exit_tally *)link->data)->count)
			put_row(exits, link->data);
	return exits;
}
