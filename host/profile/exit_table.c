#include "host/profile/exit_table.h"

#include "host/profile/output.h"
#include "host/profile/tables.h"

/* Times are kept to their leading bits, which bounds a row's size and errs by under 2%. */
#define SIGNIFICANT_BITS 7

struct bucket {
	uint64_t up_to, count;
};

struct vp_exit_row {
	struct vp_exit_key key;
	uint64_t count, timed, in_gaps, total, longest;
	GArray *buckets; /* sorted */
};

struct vp_exit_table {
	GHashTable *rows;
	uint64_t lost_records;
};

static guint hash_key(const void *pointer)
{
	const struct vp_exit_key *key = pointer;
	return key->machine_pid + 31 * (g_str_hash(key->reason) +
					31 * (g_str_hash(key->function ? key->function : "") +
					      31 * g_str_hash(key->process ? key->process : "")));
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

static void free_row(void *row)
{
	g_array_unref(((struct vp_exit_row *)row)->buckets);
	g_free(row);
}

struct vp_exit_table *vp_exit_table_new(void)
{
	struct vp_exit_table *table = g_new0(struct vp_exit_table, 1);
	table->rows = g_hash_table_new_full(hash_key, same_key, free_row, NULL);
	return table;
}

void vp_exit_table_free(struct vp_exit_table *table)
{
	g_hash_table_unref(table->rows);
	g_free(table);
}

struct vp_exit_row *vp_exit_table_count(struct vp_exit_table *table, const struct vp_exit_key *key)
{
	struct vp_exit_row *row = g_hash_table_lookup(table->rows, key);
	if (!row) {
		row = g_new(struct vp_exit_row, 1);
		*row = (struct vp_exit_row){
			.key = *key, .buckets = g_array_new(FALSE, FALSE, sizeof(struct bucket))
		};
		g_hash_table_add(table->rows, row);
	}
	row->count++;
	return row;
}

void vp_exit_row_add_time(struct vp_exit_row *row, uint64_t ns)
{
	row->timed++;
	row->total = vp_add_sat(row->total, ns);
	row->longest = MAX(row->longest, ns);
	struct bucket bucket = {
		ns | (ns ? UINT64_MAX >> __builtin_clzll(ns) >> SIGNIFICANT_BITS : 0), 1
	};
	size_t place =
		vp_upper_bound(row->buckets->data, row->buckets->len, sizeof(bucket), bucket.up_to);
	if (place && g_array_index(row->buckets, struct bucket, place - 1).up_to == bucket.up_to)
		g_array_index(row->buckets, struct bucket, place - 1).count++;
	else
		g_array_insert_val(row->buckets, (guint)place, bucket);
}

void vp_exit_row_add_gap(struct vp_exit_row *row)
{
	row->in_gaps++;
}

void vp_exit_table_set_lost(struct vp_exit_table *table, uint64_t records)
{
	table->lost_records = records;
}

static uint64_t percentile_99(const struct vp_exit_row *row)
{
	uint64_t seen = 0;
	for (guint i = 0; i < row->buckets->len; i++) {
		const struct bucket *bucket = &g_array_index(row->buckets, struct bucket, i);
		seen += bucket->count;
		if (seen * 100 >= row->timed * 99)
			return MIN(bucket->up_to, row->longest);
	}
	return 0;
}

/* After these the guest has nothing to do, so the time is idleness and no cost. */
static bool is_halt(const char *reason)
{
	static const char *const halts[] = { "hlt", "idle-halt", "mwait", "mwait_instruction",
					     "wfx" };
	for (size_t i = 0; i < VP_COUNT(halts); i++)
		if (!g_ascii_strcasecmp(reason, halts[i]))
			return true;
	return false;
}

static int by_cost(const void *left, const void *right)
{
	const struct vp_exit_row *a = left, *b = right;
	int order = is_halt(a->key.reason) - is_halt(b->key.reason);
	order = order ? order : vp_compare(b->total, a->total);
	order = order ? order : vp_compare(b->count, a->count);
	return order ? order : compare_keys(&a->key, &b->key);
}

static json_object *to_json(const struct vp_exit_row *row, uint64_t lost_records)
{
	json_object *json = json_object_new_object();
	vp_json_set_text(json, "vm", row->key.vm);
	vp_json_set_number(json, "machine_pid", row->key.machine_pid);
	vp_json_set_text(json, "reason", row->key.reason);
	vp_json_set_flag(json, "halt", is_halt(row->key.reason));
	vp_json_set_text(json, "function", row->key.function);
	vp_json_set_text(json, "mode", row->key.in_kernel ? "kernel" : "user");
	vp_json_set_text(json, "process", row->key.process);
	vp_json_set_number(json, "count", row->count);
	vp_json_set_number(json, "timed", row->timed);
	vp_json_set_number(json, "time_ns", row->total);
	vp_json_set_number(json, "mean_ns", row->timed ? row->total / row->timed : 0);
	vp_json_set_number(json, "p99_ns", percentile_99(row));
	vp_json_set_flag(json, "profiler", row->key.by_profiler);
	vp_json_set_number(json, "in_gaps", row->in_gaps);
	vp_json_set_number(json, "lost_records", lost_records);
	return json;
}

int vp_exit_table_save(const struct vp_exit_table *table, const char *directory,
		       struct vp_error *err)
{
	g_autoptr(GList) sorted = g_list_sort(g_hash_table_get_keys(table->rows), by_cost);
	json_object *rows = json_object_new_array();
	for (const GList *row = sorted; row; row = row->next)
		json_object_array_add(rows, to_json(row->data, table->lost_records));
	return vp_table_save(directory, VP_EXITS_TABLE, rows, err);
}
