#include "host/analysis/exit_table.h"

/* Times are kept to their leading bits, which bounds a row's size and errs by under 2%. */
#define SIGNIFICANT_BITS 7
/* A guest chooses the addresses. Past this many, a row's further causes count as unknown. */
#define MAX_CAUSES 32
/* A guest chooses the names too, and a row takes kilobytes as JSON. The rows of a VM after this
 * many lose their functions, and if twice as many are still left, those after that lose their
 * processes. */
#define NAMED_ROWS 6000

#define RECENT_REASONS 64
#define RECENT_ROWS 32768
#define GOLDEN_RATIO 0x9e3779b97f4a7c15

/* Equal texts are one pointer. `function` and `process` may be NULL. */
struct key {
	const char *reason, *function, *process;
	uint32_t machine_pid;
	bool in_kernel, by_profiler;
};

struct reason {
	const char *name;
	enum vp_reason_kind kind;
};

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
	struct key key;
	enum vp_reason_kind kind;
	uint64_t count, in_gaps, longest;
	struct cost timed; /* the sum of the causes, once the table is finished */
	GArray *buckets;   /* sorted */
	GArray *causes;
};

struct vp_exit_table {
	const struct vp_recorded *recorded;
	const struct vp_gaps *gaps;
	GHashTable *rows;
	/* These save most searches of the table, which miss the CPU's cache when the VMs are many.
	 */
	struct reason recent_reasons[RECENT_REASONS];
	struct vp_exit_tally *recent_rows[RECENT_ROWS];
};

static guint hash_key(const void *pointer)
{
	const struct key *key = pointer;
	uint64_t hash = ((uintptr_t)key->reason + key->machine_pid) * GOLDEN_RATIO;
	hash = (hash ^ (uintptr_t)key->function) * GOLDEN_RATIO;
	return (guint)((hash ^ (uintptr_t)key->process) * GOLDEN_RATIO >> 32);
}

static int compare_keys(const struct key *a, const struct key *b)
{
	int order = vp_compare(a->machine_pid, b->machine_pid);
	order = order ? order : strcmp(a->reason, b->reason);
	order = order ? order : g_strcmp0(a->function, b->function);
	order = order ? order : g_strcmp0(a->process, b->process);
	order = order ? order : a->by_profiler - b->by_profiler;
	return order ? order : a->in_kernel - b->in_kernel;
}

static gboolean same_key(const void *left, const void *right)
{
	const struct key *a = left, *b = right;
	return a->reason == b->reason && a->function == b->function && a->process == b->process &&
	       a->machine_pid == b->machine_pid && a->in_kernel == b->in_kernel &&
	       a->by_profiler == b->by_profiler;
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
	struct vp_exit_table *table = g_new0(struct vp_exit_table, 1);
	table->recorded = recorded;
	table->gaps = gaps;
	table->rows = g_hash_table_new_full(hash_key, same_key, free_row, NULL);
	return table;
}

void vp_exit_table_free(struct vp_exit_table *table)
{
	if (!table)
		return;
	g_hash_table_unref(table->rows);
	g_free(table);
}

static enum vp_reason_kind kind_of(struct vp_exit_table *table, const char *reason)
{
	struct reason *recent =
		&table->recent_reasons[((uintptr_t)reason * GOLDEN_RATIO >> 32) % RECENT_REASONS];
	if (recent->name != reason)
		*recent = (struct reason){ reason, vp_reason_kind_of(reason) };
	return recent->kind;
}

static struct vp_exit_tally *row_of(struct vp_exit_table *table, const struct key *key)
{
	struct vp_exit_tally *row = g_hash_table_lookup(table->rows, key);
	if (!row) {
		row = g_new(struct vp_exit_tally, 1);
		*row = (struct vp_exit_tally){
			.key = *key,
			.kind = kind_of(table, key->reason),
			.buckets = g_array_new(FALSE, FALSE, sizeof(struct bucket)),
			.causes = g_array_new(FALSE, FALSE, sizeof(struct cause_cost)),
		};
		g_hash_table_add(table->rows, row);
	}
	return row;
}

/* This is row_of() for the time before any row is merged away. */
static struct vp_exit_tally *recent_row_of(struct vp_exit_table *table, const struct key *key)
{
	struct vp_exit_tally **recent = &table->recent_rows[hash_key(key) % RECENT_ROWS];
	if (!*recent || !same_key(&(*recent)->key, key))
		*recent = row_of(table, key);
	return *recent;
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
	add_cost(cost_of_cause(row, open->cause), &cost);
	row->longest = MAX(row->longest, ns);
	uint64_t low_bits = ns ? UINT64_MAX >> __builtin_clzll(ns) >> SIGNIFICANT_BITS : 0;
	add_bucket(row, (struct bucket){ ns | low_bits, 1 });
}

/* What an exit was for can show only in what follows it. */
static void move_to_row(struct vp_exit_table *table, struct vp_open_exit *open, const char *reason,
			bool by_profiler)
{
	struct key key = open->row->key;
	key.reason = reason;
	key.by_profiler = by_profiler;
	open->row->count--;
	open->row = row_of(table, &key);
	open->row->count++;
}

void vp_exit_table_open(struct vp_exit_table *table, struct vp_open_exit *open,
			const struct vp_event *exit, const struct vp_site *site)
{
	enum vp_reason_kind kind = kind_of(table, exit->exit.reason);
	/* On AMD, older kernels emulate a write to the ICR or the TSC deadline before they trace
	 * its exit. */
	bool has_cause =
		open->is_in_guest && open->cause.kind == VP_CAUSE_MSR && kind == VP_REASON_SVM_MSR;
	*open = (struct vp_open_exit){
		.since = exit->time,
		.cause = has_cause ? open->cause
				   : vp_cause_of_exit(kind, exit->exit.qualification,
						      table->recorded),
		.is_polling = kind == VP_REASON_HALT,
	};
	if (!site)
		return;
	open->row = recent_row_of(table, &(struct key){ exit->exit.reason, site->function,
							site->process, exit->vm_pid,
							site->in_kernel, exit->exit.by_profiler });
	open->row->count++;
	/* The entry needs these, and other CPUs' events come before it. */
	__builtin_prefetch(open->row->causes);
	__builtin_prefetch(open->row->buckets);
}

static void on_entry(const struct vp_exit_table *table, struct vp_open_exit *open, uint64_t time)
{
	if (open->row && vp_gaps_between(table->gaps, open->since, time))
		open->row->in_gaps++;
	/* A thread that has left the recorded CPUs may have made other exits since. */
	else if (open->row && !(table->recorded->some_cpus && open->ns[VP_VCPU_UNKNOWN]))
		add_time(open, vp_sub_sat(time, open->since));
	*open = (struct vp_open_exit){ .is_in_guest = true };
}

static void on_cause(struct vp_exit_table *table, struct vp_open_exit *open,
		     const struct vp_event *event)
{
	static const char wfe[] = VP_WFE;
	open->to_vmm |= event->cause.tracepoint == VP_KVM_USERSPACE_EXIT;
	vp_cause_refine(&open->cause, event);
	if (event->cause.tracepoint != VP_KVM_WFX || !event->cause.fields.number)
		return;
	open->is_polling = false;
	if (open->row)
		move_to_row(table, open, wfe, false);
}

void vp_exit_table_feed(struct vp_exit_table *table, struct vp_open_exit *open,
			const struct vp_event *event)
{
	if (event->kind == VP_EVENT_ENTRY)
		on_entry(table, open, event->time);
	else if (event->kind == VP_EVENT_CAUSE)
		on_cause(table, open, event);
	else if (event->follows_own_exit && open->row && open->row->kind == VP_REASON_INTERRUPT)
		move_to_row(table, open, open->row->key.reason, true);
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
	int order = (a->kind == VP_REASON_HALT) - (b->kind == VP_REASON_HALT);
	return order ? order : by_cost(a, b);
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
	if (g_hash_table_size(table->rows) <= kept)
		return;
	g_autoptr(GList) sorted = g_list_sort(g_hash_table_get_keys(table->rows), by_cost);
	g_autoptr(GHashTable) rows_of_vm = g_hash_table_new(NULL, NULL);
	for (const GList *link = sorted; link; link = link->next) {
		const struct vp_exit_tally *row = link->data;
		void *vm = GUINT_TO_POINTER(row->key.machine_pid);
		guint before = GPOINTER_TO_UINT(g_hash_table_lookup(rows_of_vm, vm));
		g_hash_table_insert(rows_of_vm, vm, GUINT_TO_POINTER(before + 1));
		if (before < kept)
			continue;
		struct key key = row->key;
		key.function = NULL;
		key.process = keeps_process ? key.process : NULL;
		if (same_key(&key, &row->key))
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
	const struct key *key = &tally->key;
	const struct cost *timed = &tally->timed;
	struct vp_exit_row *row = vp_exits_add(
		exits, &(struct vp_exit_row){ .machine_pid = key->machine_pid,
					      .reason = key->reason,
					      .function = key->function,
					      .process = key->process,
					      .is_halt = tally->kind == VP_REASON_HALT,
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
							 vp_cause_category(tally->kind, c->cause),
							 cost_of(&c->cost) };
		g_array_append_val(row->causes, cause);
	}
}

static void add_up_causes(void *key, void *value, void *unused)
{
	(void)key, (void)unused;
	struct vp_exit_tally *row = value;
	for (guint i = 0; i < row->causes->len; i++)
		add_cost(&row->timed, &g_array_index(row->causes, struct cause_cost, i).cost);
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
	g_hash_table_foreach(table->rows, add_up_causes, NULL);
	merge_cheap_rows(table, NAMED_ROWS, true);
	merge_cheap_rows(table, 2 * NAMED_ROWS, false);
	g_autoptr(GList) sorted = g_list_sort(g_hash_table_get_keys(table->rows), with_halts_last);
	for (const GList *link = sorted; link; link = link->next)
		if (((const struct vp_exit_tally *)link->data)->count)
			put_row(exits, link->data);
	return exits;
}
