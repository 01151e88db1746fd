#include "host/counters/series.h"

/* This bit marks a level or a text that is unknown, and a sum whose growth since the value before
 * is. Such a sum keeps that value. */
#define HOLE (UINT64_C(1) << 63)
#define MAX_TEXT 1024

struct vp_series {
	struct vp_counter_value key; /* its number is the last that was read */
	enum vp_pace pace;
	const GArray *times;
	guint first, count; /* which of the times it has */
	/* uint64_t, of which the last holds up to `count`, so a setting takes one. A sum is carried
	 * on across restarts, and a text is an index into `texts`. */
	GArray *values;
	GPtrArray *texts;
};

struct vp_counters {
	GArray *times[VP_PACES];
	GPtrArray *list;
	GHashTable *set;
};

/* The fast pace is the only one that 0.2.0 had, and has no name in a file. */
static const char *const pace_names[VP_PACES] = {
	[VP_PACE_STEADY] = "steady", [VP_PACE_RARE] = "rare"
};

static void free_series(void *pointer)
{
	struct vp_series *s = pointer;
	g_free((char *)s->key.owner.name);
	g_array_unref(s->values);
	g_clear_pointer(&s->texts, g_ptr_array_unref);
	g_free(s);
}

struct vp_counters *vp_counters_new(void)
{
	struct vp_counters *c = g_rc_box_new(struct vp_counters);
	for (enum vp_pace pace = 0; pace < VP_PACES; pace++)
		c->times[pace] = g_array_new(FALSE, FALSE, sizeof(uint64_t));
	c->list = g_ptr_array_new();
	c->set = g_hash_table_new_full(vp_counter_value_hash, vp_counter_value_equal, free_series,
				       NULL);
	return c;
}

struct vp_counters *vp_counters_ref(struct vp_counters *c)
{
	return g_rc_box_acquire(c);
}

static void clear_counters(void *pointer)
{
	struct vp_counters *c = pointer;
	g_hash_table_unref(c->set);
	g_ptr_array_unref(c->list);
	for (enum vp_pace pace = 0; pace < VP_PACES; pace++)
		g_array_unref(c->times[pace]);
}

void vp_counters_free(struct vp_counters *c)
{
	if (c)
		g_rc_box_release_full(c, clear_counters);
}

static enum vp_counter_kind kind_of(const struct vp_series *s)
{
	return vp_counter_rows[s->key.counter].kind;
}

static uint64_t time_of(const struct vp_series *s, guint index)
{
	return g_array_index(s->times, uint64_t, s->first + index);
}

static uint64_t value_of(const struct vp_series *s, guint index)
{
	return g_array_index(s->values, uint64_t, MIN(index, s->values->len - 1));
}

/* Returns how many of its readings were taken by that time. */
static guint readings_by(const struct vp_series *s, uint64_t time)
{
	return (guint)vp_upper_bound(&g_array_index(s->times, uint64_t, s->first), s->count,
				     sizeof(uint64_t), time);
}

static struct vp_series *add_series(struct vp_counters *c, struct vp_counter_value key,
				    enum vp_pace pace, guint first)
{
	struct vp_series *s = g_new(struct vp_series, 1);
	*s = (struct vp_series){ .key = { key.owner, key.counter, 0, NULL },
				 .pace = pace,
				 .times = c->times[pace],
				 .first = first,
				 .values = g_array_sized_new(FALSE, FALSE, sizeof(uint64_t), 1) };
	s->key.owner.name = g_strdup(key.owner.name);
	if (kind_of(s) == VP_KIND_TEXT)
		s->texts = g_ptr_array_new_with_free_func(g_free);
	g_ptr_array_add(c->list, s);
	g_hash_table_add(c->set, s);
	return s;
}

static void append(struct vp_series *s, uint64_t value)
{
	uint64_t last = s->count ? value_of(s, s->count - 1) : 0;
	if (!s->count || value != last) {
		while (s->values->len < s->count)
			g_array_append_val(s->values, last);
		g_array_append_val(s->values, value);
	}
	s->count++;
}

static uint64_t last_sum(const struct vp_series *s)
{
	return s->count ? value_of(s, s->count - 1) & ~HOLE : 0;
}

static void append_hole(struct vp_series *s)
{
	append(s, kind_of(s) == VP_KIND_SUM ? last_sum(s) | HOLE : HOLE);
}

/* The growth of a sum is known also across readings that lacked it, unless it has started again. */
static void append_sum(struct vp_series *s, guint index, uint64_t number)
{
	uint64_t before = last_sum(s), grown = MIN(number - s->key.number, HOLE - 1 - before);
	bool has_restarted = number < s->key.number;
	s->key.number = number;
	while (has_restarted && s->count <= index)
		append_hole(s);
	for (guint from = s->count - 1; s->count < index;) {
		double part = (double)(time_of(s, s->count) - time_of(s, from)) /
			      (double)(time_of(s, index) - time_of(s, from));
		append(s, before + MIN((uint64_t)(part * (double)grown), grown));
	}
	if (!has_restarted)
		append(s, before + grown);
}

static uint64_t index_of_text(struct vp_series *s, const char *text)
{
	char *printable = vp_printable(text ? text : "", MAX_TEXT);
	if (s->texts->len && !strcmp(s->texts->pdata[s->texts->len - 1], printable))
		g_free(printable);
	else
		g_ptr_array_add(s->texts, printable);
	return s->texts->len - 1;
}

static void append_at(struct vp_series *s, guint index, uint64_t number, const char *text)
{
	if (kind_of(s) == VP_KIND_SUM) {
		append_sum(s, index, number);
		return;
	}
	while (s->count < index)
		append_hole(s);
	append(s, s->texts ? index_of_text(s, text) : MIN(number, HOLE - 1));
}

void vp_counters_add(struct vp_counters *c, const struct vp_reading *reading)
{
	GArray *times = c->times[reading->pace];
	guint now = times->len;
	if (now && reading->time <= g_array_index(times, uint64_t, now - 1))
		return;
	g_array_append_val(times, reading->time);
	for (guint i = 0; i < reading->values->len; i++) {
		const struct vp_counter_value *v =
			&g_array_index(reading->values, struct vp_counter_value, i);
		struct vp_series *s = g_hash_table_lookup(c->set, v);
		guint from = now - (now && vp_counter_rows[v->counter].is_of_last_step);
		s = s ? s : add_series(c, *v, reading->pace, from);
		bool is_sum = kind_of(s) == VP_KIND_SUM;
		if (from < now && s->times == times && s->first + s->count <= from &&
		    !(is_sum && s->count))
			append_at(s, from - s->first, is_sum ? 0 : v->number, v->text);
		if (s->times == times && s->first + s->count <= now)
			append_at(s, now - s->first, v->number, v->text);
	}
}

static void drop_unused_texts(struct vp_series *s)
{
	uint64_t *values = (void *)s->values->data, unused = values[0];
	if (!s->texts || unused == HOLE)
		return;
	g_ptr_array_remove_range(s->texts, 0, (guint)unused);
	for (guint i = 0; i < s->values->len; i++)
		values[i] -= values[i] == HOLE ? 0 : unused;
}

void vp_counters_prune(struct vp_counters *c, uint64_t time)
{
	guint dropped[VP_PACES], kept = 0;
	for (enum vp_pace pace = 0; pace < VP_PACES; pace++) {
		GArray *times = c->times[pace];
		dropped[pace] = (guint)vp_sub_sat(
			vp_upper_bound(times->data, times->len, sizeof(uint64_t), time), 1);
		if (dropped[pace])
			g_array_remove_range(times, 0, dropped[pace]);
	}
	VP_EACH(struct vp_series, s, c->list) {
		guint own = (guint)vp_sub_sat(dropped[s->pace], s->first);
		if (own >= s->count) {
			g_hash_table_remove(c->set, s);
			continue;
		}
		g_array_remove_range(s->values, 0, MIN(own, s->values->len - 1));
		drop_unused_texts(s);
		s->first -= dropped[s->pace] - own;
		s->count -= own;
		c->list->pdata[kept++] = s;
	}
	g_ptr_array_set_size(c->list, (gint)kept);
}

static json_object *add_row(json_object *rows, struct vp_owner owner, const char *name,
			    enum vp_pace pace, json_object *values)
{
	json_object *row = json_object_new_object();
	vp_json_set_number(row, "pid", owner.pid);
	vp_json_set_number(row, "tid", owner.tid);
	vp_json_set_text(row, "name", name);
	if (owner.name)
		vp_json_set_text(row, "instance", owner.name);
	if (pace_names[pace])
		vp_json_set_text(row, "pace", pace_names[pace]);
	json_object_object_add(row, "values", values);
	json_object_array_add(rows, row);
	return row;
}

static void add_series_row(json_object *rows, const struct vp_series *s)
{
	/* The format has promised a value for each time in the rows of the fast pace. */
	guint listed = s->pace == VP_PACE_FAST && !s->texts ? s->count : s->values->len;
	json_object *values = json_object_new_array_ext((int)listed);
	for (guint i = 0; i < listed; i++) {
		uint64_t value = value_of(s, i);
		json_object_array_add(values,
				      value & HOLE ? NULL
				      : s->texts   ? json_object_new_string(s->texts->pdata[value])
						   : json_object_new_uint64(value));
	}
	json_object *row = add_row(rows, s->key.owner, vp_counter_stored_name(s->key.counter),
				   s->pace, values);
	if (s->first)
		vp_json_set_number(row, "first", s->first);
	if (listed < s->count)
		vp_json_set_number(row, "count", s->count);
}

json_object *vp_counters_rows(const struct vp_counters *c, uint64_t offset)
{
	static const enum vp_pace order[] = { VP_PACE_FAST, VP_PACE_STEADY, VP_PACE_RARE };
	json_object *rows = json_object_new_array();
	for (size_t i = 0; i < VP_COUNT(order); i++) {
		const GArray *times = c->times[order[i]];
		if (i && !times->len)
			continue;
		json_object *values = json_object_new_array();
		for (guint at = 0; at < times->len; at++)
			json_object_array_add(values,
					      json_object_new_uint64(
						      g_array_index(times, uint64_t, at) + offset));
		add_row(rows, VP_OF_HOST, VP_TIME_ROW, order[i], values);
	}
	VP_EACH(const struct vp_series, s, c->list)
		add_series_row(rows, s);
	return rows;
}

static enum vp_pace pace_of_row(json_object *row)
{
	enum vp_pace pace = 0;
	while (pace < VP_PACES && g_strcmp0(pace_names[pace], vp_json_text(row, "pace")) != 0)
		pace++;
	return pace;
}

/* The table may have been edited, so its times are made to rise. */
static void load_times(GArray *times, json_object *values)
{
	uint64_t time = 0;
	for (size_t i = 0; i < vp_json_length(values); i++) {
		time = MAX(time, json_object_get_uint64(json_object_array_get_idx(values, i)));
		g_array_append_val(times, time);
	}
}

static void load_series(struct vp_counters *c, json_object *row, enum vp_pace pace,
			json_object *values)
{
	const struct vp_counter_value key = {
		.owner = { (uint32_t)vp_json_number(row, "pid"),
			   (uint32_t)vp_json_number(row, "tid"), vp_json_text(row, "instance") },
		.counter = vp_counter_stored_as(vp_json_text(row, "name")),
	};
	uint64_t first = vp_json_number(row, "first"),
		 room = vp_sub_sat(c->times[pace]->len, first);
	guint listed = (guint)MIN(vp_json_length(values), room);
	if (!key.counter || !listed || g_hash_table_contains(c->set, &key))
		return;
	struct vp_series *s = add_series(c, key, pace, (guint)first);
	for (guint i = 0; i < listed; i++) {
		json_object *value = json_object_array_get_idx(values, i);
		if (!value)
			append_hole(s);
		else if (s->texts)
			append_at(s, i, 0, json_object_get_string(value));
		else
			append_at(s, i, json_object_get_uint64(value), NULL);
	}
	s->count = (guint)CLAMP(vp_json_number(row, "count"), listed, room);
}

struct vp_counters *vp_counters_of_rows(json_object *rows)
{
	struct vp_counters *c = vp_counters_new();
	for (int is_second_pass = 0; is_second_pass <= 1; is_second_pass++)
		for (size_t i = 0; i < vp_json_length(rows); i++) {
			json_object *row = json_object_array_get_idx(rows, i),
				    *values = vp_json_member(row, "values", json_type_array);
			enum vp_pace pace = pace_of_row(row);
			if (pace == VP_PACES)
				continue;
			if (is_second_pass)
				load_series(c, row, pace, values);
			else if (!c->times[pace]->len &&
				 !g_strcmp0(vp_json_text(row, "name"), VP_TIME_ROW))
				load_times(c->times[pace], values);
		}
	return c;
}

const GPtrArray *vp_counters_list(const struct vp_counters *c)
{
	return c->list;
}

const struct vp_series *vp_counters_find(const struct vp_counters *c, struct vp_owner owner,
					 enum vp_counter counter)
{
	return g_hash_table_lookup(c->set, &(struct vp_counter_value){ owner, counter, 0, NULL });
}

const struct vp_counter_value *vp_series_key(const struct vp_series *s)
{
	return &s->key;
}

uint64_t vp_series_at(const struct vp_series *s, uint64_t time)
{
	guint next = readings_by(s, time);
	uint64_t before = value_of(s, next ? next - 1 : 0) & ~HOLE;
	if (!next || next == s->count || kind_of(s) != VP_KIND_SUM)
		return before;
	double part = (double)(time - time_of(s, next - 1)) /
		      (double)(time_of(s, next) - time_of(s, next - 1));
	return before + (uint64_t)(part * (double)((value_of(s, next) & ~HOLE) - before));
}

static double overlap(struct vp_span a, struct vp_span b)
{
	vp_span_narrow(&a, b);
	return (double)vp_sub_sat(a.until, a.from);
}

static void add_sum(const struct vp_series *s, struct vp_span span, struct vp_series_part *part)
{
	for (guint i = MAX(readings_by(s, span.from), 1);
	     i < s->count && time_of(s, i - 1) < span.until; i++)
		if (!(value_of(s, i) & HOLE))
			part->known_ns +=
				overlap(span, (struct vp_span){ time_of(s, i - 1), time_of(s, i) });
	part->value += (double)vp_sub_sat(vp_series_at(s, span.until), vp_series_at(s, span.from));
}

/* A value holds until the next reading of its pace. The first one also holds since the reading
 * before it, since the slower readers see an interval only after it has begun. */
static struct vp_span time_held(const struct vp_series *s, guint index)
{
	uint64_t before = s->first ? g_array_index(s->times, uint64_t, s->first - 1) : 0;
	return (struct vp_span){ index ? time_of(s, index) : before,
				 s->first + index + 1 < s->times->len ? time_of(s, index + 1)
								      : VP_FOREVER };
}

static void add_level(const struct vp_series *s, struct vp_span span, struct vp_series_part *part)
{
	for (guint i = MAX(readings_by(s, span.from), 1) - 1;
	     i < s->count && time_held(s, i).from < span.until; i++) {
		uint64_t value = value_of(s, i);
		double ns = overlap(span, time_held(s, i));
		if (value == HOLE || ns <= 0)
			continue;
		const char *text = s->texts ? s->texts->pdata[value] : "";
		part->last = s->texts ? text[0] != '\0' : (double)value;
		part->peak = MAX(part->peak, part->last);
		part->text = text[0] ? text : part->text;
		part->known_ns += ns;
		part->value += part->last * ns;
	}
}

struct vp_series_part vp_series_part(const struct vp_series *s, const struct vp_span *spans,
				     size_t count)
{
	struct vp_series_part part = { .text = "" };
	double whole = 0;
	for (size_t i = 0; i < count; i++) {
		(kind_of(s) == VP_KIND_SUM ? add_sum : add_level)(s, spans[i], &part);
		whole += overlap(spans[i], VP_ALWAYS);
	}
	if (kind_of(s) != VP_KIND_SUM && part.known_ns > 0)
		part.value /= s->texts ? whole : part.known_ns;
	/* A setting that has not changed must compare equal to itself, whatever the rounding. */
	if (kind_of(s) == VP_KIND_LEVEL && s->values->len == 1)
		part.value = part.last;
	return part;
}

static uint64_t next_time(const GArray *times, uint64_t time)
{
	size_t next = vp_upper_bound(times->data, times->len, sizeof(uint64_t), time);
	return next < times->len ? g_array_index(times, uint64_t, next) : VP_FOREVER;
}

uint64_t vp_series_next_reading(const struct vp_series *s, uint64_t time)
{
	return next_time(s->times, time);
}

uint64_t vp_counters_next_reading(const struct vp_counters *c, uint64_t time)
{
	return next_time(c->times[VP_PACE_FAST], time);
}

static const struct vp_series *find_curve(const struct vp_counters *c, uint32_t pid, uint32_t tid,
					  enum vp_counter counter)
{
	const struct vp_series *s = vp_counters_find(c, VP_OF_TID(pid, tid), counter);
	return s && s->count >= 2 ? s : NULL;
}

struct vp_span vp_counters_span(const struct vp_counters *c, uint32_t pid, uint32_t tid,
				enum vp_counter counter)
{
	const struct vp_series *s = find_curve(c, pid, tid, counter);
	return s ? (struct vp_span){ time_of(s, 0), time_of(s, s->count - 1) }
		 : (struct vp_span){ 0 };
}

bool vp_counters_add_growth(const struct vp_counters *c, uint32_t pid, uint32_t tid,
			    enum vp_counter counter, struct vp_span span, uint64_t *sum)
{
	const struct vp_series *s = find_curve(c, pid, tid, counter);
	if (s)
		*sum = vp_add_sat(
			*sum, vp_sub_sat(vp_series_at(s, span.until), vp_series_at(s, span.from)));
	return s;
}

bool vp_counters_level(const struct vp_counters *c, uint32_t pid, uint32_t tid,
		       enum vp_counter counter, uint64_t time, uint64_t *out)
{
	const struct vp_series *s = find_curve(c, pid, tid, counter);
	if (s)
		*out = vp_series_at(s, time);
	return s;
}
