#include "host/counters/series.h"

#include "host/profile/output.h"
#include "host/profile/tables.h"

static const struct {
	const char *name;
	bool is_level; /* otherwise it is a sum, of which only the growth is kept */
} table[VP_COUNTERS] = {
	[VP_COUNTER_TIME] = { "time", false },
	[VP_COUNTER_RUN] = { "run_ns", false },
	[VP_COUNTER_WAIT] = { "wait_ns", false },
	[VP_COUNTER_THROTTLED] = { "throttled_ns", false },
	[VP_COUNTER_MAJOR_FAULTS] = { "major_faults", false },
	[VP_COUNTER_SWAPPED_IN] = { "swapped_in_bytes", false },
	[VP_COUNTER_EXITS] = { "exits", false },
	[VP_COUNTER_POLL_SUCCESS] = { "halt_poll_success_ns", false },
	[VP_COUNTER_POLL_FAIL] = { "halt_poll_fail_ns", false },
	[VP_COUNTER_IO_EXITS] = { "io_exits", false },
	[VP_COUNTER_MMIO_EXITS] = { "mmio_exits", false },
	[VP_COUNTER_HALT_EXITS] = { "halt_exits", false },
	[VP_COUNTER_IRQ_EXITS] = { "irq_exits", false },
	[VP_COUNTER_GUEST] = { "guest_ns", false },
	[VP_COUNTER_CPU] = { "cpu", true },
	[VP_COUNTER_OTHER_THREADS] = { "other_threads_ns", false },
	[VP_COUNTER_BECAME_RESIDENT] = { "became_resident_bytes", false },
	[VP_COUNTER_HALTS_IN_GUEST] = { "halts_in_guest", true },
	[VP_COUNTER_SETUP] = { "setup_ns", false },
	[VP_COUNTER_HOST_CPUS] = { "cpus", true },
	[VP_COUNTER_HOST_IDLE] = { "idle_ns", false },
	[VP_COUNTER_PROFILER] = { "profiler_ns", false },
	[VP_COUNTER_HOST_IRQ] = { "irq_ns", false },
};

struct series {
	struct vp_counter_value last; /* as it was read */
	uint64_t first;		      /* the number of its first reading */
	GArray *values;		      /* uint64_t, rising */
};

struct vp_counters {
	GPtrArray *list; /* the first is the time */
	GHashTable *set;
};

const char *vp_counter_name(enum vp_counter counter)
{
	return table[counter].name;
}

static guint hash_series(const void *series)
{
	const struct vp_counter_value *v = series;
	return (v->tid ? v->tid : v->pid) * VP_COUNTERS + (guint)v->counter;
}

static gboolean same_series(const void *a, const void *b)
{
	return !memcmp(a, b, offsetof(struct vp_counter_value, value));
}

static void free_series(void *series)
{
	g_array_unref(((struct series *)series)->values);
	g_free(series);
}

static struct series *series_for(struct vp_counters *c, struct vp_counter_value key, uint64_t first)
{
	struct series *series = g_hash_table_lookup(c->set, &key);
	if (series)
		return series;
	series = g_new(struct series, 1);
	*series = (struct series){ { key.pid, key.tid, key.counter, 0 },
				   first,
				   g_array_new(FALSE, FALSE, sizeof(uint64_t)) };
	g_ptr_array_add(c->list, series);
	g_hash_table_add(c->set, series);
	return series;
}

struct vp_counters *vp_counters_new(void)
{
	struct vp_counters *c = g_new(struct vp_counters, 1);
	*c = (struct vp_counters){ g_ptr_array_new_with_free_func(free_series),
				   g_hash_table_new(hash_series, same_series) };
	series_for(c, (struct vp_counter_value){ .counter = VP_COUNTER_TIME }, 0);
	return c;
}

void vp_counters_free(struct vp_counters *c)
{
	if (!c)
		return;
	g_hash_table_unref(c->set);
	g_ptr_array_unref(c->list);
	g_free(c);
}

static struct series *times_of(const struct vp_counters *c)
{
	return c->list->pdata[0];
}

/* A counter starts again if its cgroup is made anew, and the table may have been edited. */
static void append(struct series *series, uint64_t value)
{
	GArray *values = series->values;
	uint64_t sum =
		vp_add_sat(values->len ? g_array_index(values, uint64_t, values->len - 1) : 0,
			   vp_sub_sat(value, series->last.value));
	series->last.value = value;
	g_array_append_vals(values, table[series->last.counter].is_level ? &value : &sum, 1);
}

void vp_counters_add(struct vp_counters *c, const GArray *values)
{
	for (guint i = 0; i < values->len; i++) {
		struct vp_counter_value v = g_array_index(values, struct vp_counter_value, i);
		guint readings = times_of(c)->values->len;
		if (v.counter == VP_COUNTER_TIME) {
			append(times_of(c), v.value);
		} else if (readings && v.counter < VP_COUNTERS) {
			struct series *series = series_for(c, v, readings - 1);
			if (series->first + series->values->len == readings - 1)
				append(series, v.value);
		}
	}
}

void vp_counters_thin_out(struct vp_counters *c)
{
	VP_EACH(struct series, series, c->list) {
		uint64_t *values = (void *)series->values->data;
		guint kept = 0;
		for (guint i = series->first % 2; i < series->values->len; i += 2)
			values[kept++] = values[i];
		g_array_set_size(series->values, kept);
		series->first = (series->first + 1) / 2;
	}
}

json_object *vp_counters_rows(const struct vp_counters *c, uint64_t offset)
{
	json_object *rows = json_object_new_array();
	VP_EACH(const struct series, series, c->list) {
		json_object *row = json_object_new_object(), *values = json_object_new_array();
		vp_json_set_number(row, "pid", series->last.pid);
		vp_json_set_number(row, "tid", series->last.tid);
		vp_json_set_text(row, "name", table[series->last.counter].name);
		if (series->first)
			vp_json_set_number(row, "first", series->first);
		json_object_object_add(row, "values", values);
		for (guint i = 0; i < series->values->len; i++)
			json_object_array_add(
				values,
				json_object_new_uint64(g_array_index(series->values, uint64_t, i) +
						       (series == times_of(c) ? offset : 0)));
		json_object_array_add(rows, row);
	}
	return rows;
}

static void load_row(struct vp_counters *c, json_object *row)
{
	struct vp_counter_value key = { .pid = (uint32_t)vp_json_number(row, "pid"),
					.tid = (uint32_t)vp_json_number(row, "tid") };
	while (key.counter < VP_COUNTERS &&
	       g_strcmp0(table[key.counter].name, vp_json_text(row, "name")) != 0)
		key.counter++;
	if (key.counter == VP_COUNTERS)
		return;
	struct series *series = series_for(c, key, vp_json_number(row, "first"));
	json_object *values = vp_json_member(row, "values", json_type_array);
	for (size_t i = series->values->len; i < vp_json_length(values); i++)
		append(series, json_object_get_uint64(json_object_array_get_idx(values, i)));
}

int vp_counters_load(const char *directory, struct vp_counters **out, struct vp_error *err)
{
	g_autoptr(json_object) rows = NULL;
	VP_TRY(vp_table_load(directory, VP_COUNTERS_TABLE, &rows, err));
	*out = vp_counters_new();
	for (size_t i = 0; i < vp_json_length(rows); i++)
		load_row(*out, json_object_array_get_idx(rows, i));
	return 0;
}

static char *name_beside(const char *recording)
{
	g_autofree char *path = vp_path_without_slash(recording);
	return g_strconcat(path, "." VP_COUNTERS_TABLE, NULL);
}

int vp_counters_save_beside(const char *recording, json_object *rows, struct vp_error *err)
{
	g_autofree char *path = name_beside(recording);
	return vp_table_save("", path, json_object_get(rows), err);
}

int vp_counters_load_beside(const char *recording, json_object **rows, struct vp_error *err)
{
	g_autofree char *path = name_beside(recording);
	return access(path, F_OK) == 0 ? vp_table_load("", path, rows, err) : 0;
}

/* A counter's values, each with its time. */
struct curve {
	const uint64_t *times, *values;
	size_t count;
};

static bool find_curve(const struct vp_counters *c, struct vp_counter_value key, struct curve *out)
{
	const GArray *times = times_of(c)->values;
	const struct series *series = g_hash_table_lookup(c->set, &key);
	size_t count = series ? MIN(series->values->len, vp_sub_sat(times->len, series->first)) : 0;
	if (count < 2)
		return false;
	*out = (struct curve){ &g_array_index(times, uint64_t, series->first),
			       &g_array_index(series->values, uint64_t, 0), count };
	return true;
}

struct vp_span vp_counters_span(const struct vp_counters *c, uint32_t pid, uint32_t tid,
				enum vp_counter counter)
{
	struct curve curve;
	if (!find_curve(c, (struct vp_counter_value){ pid, tid, counter, 0 }, &curve))
		return (struct vp_span){ 0 };
	return (struct vp_span){ curve.times[0], curve.times[curve.count - 1] };
}

static uint64_t value_at(const struct curve *curve, uint64_t time)
{
	const uint64_t *t = curve->times, *v = curve->values;
	size_t next = vp_upper_bound(t, curve->count, sizeof(*t), time);
	if (!next || next == curve->count)
		return v[next ? curve->count - 1 : 0];
	double part = (double)(time - t[next - 1]) / (double)(t[next] - t[next - 1]);
	return v[next - 1] + (uint64_t)(part * (double)((v[next] - v[next - 1]) & INT64_MAX));
}

bool vp_counters_add_growth(const struct vp_counters *c, uint32_t pid, uint32_t tid,
			    enum vp_counter counter, struct vp_span span, uint64_t *sum)
{
	struct curve curve;
	if (!find_curve(c, (struct vp_counter_value){ pid, tid, counter, 0 }, &curve))
		return false;
	*sum = vp_add_sat(*sum,
			  vp_sub_sat(value_at(&curve, span.until), value_at(&curve, span.from)));
	return true;
}

bool vp_counters_level(const struct vp_counters *c, uint32_t pid, uint32_t tid,
		       enum vp_counter counter, uint64_t time, uint64_t *out)
{
	struct curve curve;
	if (!find_curve(c, (struct vp_counter_value){ pid, tid, counter, 0 }, &curve))
		return false;
	size_t next = vp_upper_bound(curve.times, curve.count, sizeof(*curve.times), time);
	*out = curve.values[next ? next - 1 : 0];
	return true;
}

uint64_t vp_counters_next_reading(const struct vp_counters *c, uint64_t time)
{
	const GArray *times = times_of(c)->values;
	size_t next = vp_upper_bound(times->data, times->len, sizeof(uint64_t), time);
	return next < times->len ? g_array_index(times, uint64_t, next) : VP_FOREVER;
}
