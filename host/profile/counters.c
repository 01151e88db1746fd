#include "host/profile/counters.h"

#include "host/profile/output.h"
#include "host/profile/tables.h"

struct vp_counters {
	GHashTable *series; /* "PID/TID/NAME" to an array of uint64_t */
};

static char *key_of(uint64_t pid, uint64_t tid, const char *name)
{
	return g_strdup_printf("%" PRIu64 "/%" PRIu64 "/%s", pid, tid, name ? name : "");
}

/* A counter starts again if its cgroup is made anew, and the table may have been edited. */
static GArray *rising_values(json_object *values)
{
	GArray *array = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	uint64_t sum = 0, last = 0;
	for (size_t i = 0; i < vp_json_length(values); i++) {
		uint64_t value = json_object_get_uint64(json_object_array_get_idx(values, i));
		sum = vp_add_sat(sum, vp_sub_sat(value, last));
		last = value;
		g_array_append_val(array, sum);
	}
	return array;
}

int vp_counters_load(const char *directory, struct vp_counters **out, struct vp_error *err)
{
	g_autoptr(json_object) rows = NULL;
	VP_TRY(vp_table_load(directory, VP_COUNTERS_TABLE, &rows, err));
	struct vp_counters *counters = g_new(struct vp_counters, 1);
	counters->series = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
						 (GDestroyNotify)g_array_unref);
	for (size_t i = 0; i < vp_json_length(rows); i++) {
		json_object *row = json_object_array_get_idx(rows, i);
		g_hash_table_insert(counters->series,
				    key_of(vp_json_number(row, "pid"), vp_json_number(row, "tid"),
					   vp_json_text(row, "name")),
				    rising_values(vp_json_member(row, "values", json_type_array)));
	}
	*out = counters;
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

void vp_counters_free(struct vp_counters *counters)
{
	if (!counters)
		return;
	g_hash_table_unref(counters->series);
	g_free(counters);
}

static const GArray *series_of(const struct vp_counters *counters, uint32_t pid, uint32_t tid,
			       const char *name)
{
	g_autofree char *key = key_of(pid, tid, name);
	const GArray *series = counters ? g_hash_table_lookup(counters->series, key) : NULL;
	return series && series->len >= 2 ? series : NULL;
}

struct vp_span vp_counters_span(const struct vp_counters *counters, uint32_t pid, uint32_t tid,
				const char *name)
{
	const GArray *times = series_of(counters, 0, 0, VP_COUNTER_TIME);
	const GArray *values = series_of(counters, pid, tid, name);
	if (!times || !values)
		return (struct vp_span){ 0 };
	return (struct vp_span){ g_array_index(times, uint64_t, 0),
				 g_array_index(times, uint64_t, MIN(times->len, values->len) - 1) };
}

static uint64_t value_at(const GArray *times, const GArray *values, uint64_t time)
{
	const uint64_t *t = (const void *)times->data, *v = (const void *)values->data;
	size_t count = MIN(times->len, values->len);
	size_t next = vp_upper_bound(t, count, sizeof(*t), time);
	if (!next || next == count)
		return v[next ? count - 1 : 0];
	double part = (double)(time - t[next - 1]) / (double)(t[next] - t[next - 1]);
	return v[next - 1] + (uint64_t)(part * (double)((v[next] - v[next - 1]) & INT64_MAX));
}

bool vp_counters_add_growth(const struct vp_counters *counters, uint32_t pid, uint32_t tid,
			    const char *name, struct vp_span span, uint64_t *sum)
{
	const GArray *times = series_of(counters, 0, 0, VP_COUNTER_TIME);
	const GArray *values = series_of(counters, pid, tid, name);
	if (!times || !values)
		return false;
	*sum = vp_add_sat(*sum, vp_sub_sat(value_at(times, values, span.until),
					   value_at(times, values, span.from)));
	return true;
}
