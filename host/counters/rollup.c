#include "host/counters/rollup.h"

#include "host/counters/series.h"

struct rollup_figure {
	enum vp_counter counter;
	struct vp_owner owner; /* of its series; one that was set has none */
	double value, without_profiler, known_ns, last, peak;
	const char *text;
};

struct vp_instance {
	struct vp_rollup *rollup;
	enum vp_scope scope;
	const char *name;
	GArray *figures;   /* sorted by their counters */
	GPtrArray **lists; /* of a VM or the host, by scope; each is NULL until it is needed */
};

struct vp_rollup {
	struct vp_counters *counters;
	GArray *spans;
	double window_ns;
	GHashTable *by_pid;
	GHashTable *texts;
};

enum aspect {
	VALUE,
	WITHOUT_PROFILER,
	RATE,
	RATE_WITHOUT_PROFILER,
	LAST,
	PEAK
};

static struct vp_instance *new_instance(struct vp_rollup *rollup, enum vp_scope scope,
					const char *name)
{
	struct vp_instance *instance = g_new(struct vp_instance, 1);
	*instance = (struct vp_instance){ rollup, scope, vp_texts_keep(rollup->texts, name),
					  g_array_new(FALSE, FALSE, sizeof(struct rollup_figure)),
					  NULL };
	return instance;
}

static void free_instance(void *pointer)
{
	struct vp_instance *instance = pointer;
	for (enum vp_scope scope = 0; instance->lists && scope < VP_SCOPES; scope++)
		g_clear_pointer(&instance->lists[scope], g_ptr_array_unref);
	g_free(instance->lists);
	g_array_unref(instance->figures);
	g_free(instance);
}

struct vp_instance *vp_rollup_get(struct vp_rollup *rollup, uint32_t pid)
{
	struct vp_instance *owner = g_hash_table_lookup(rollup->by_pid, GUINT_TO_POINTER(pid));
	if (owner)
		return owner;
	g_autofree char *name = pid ? g_strdup_printf("%u", pid) : g_strdup("");
	owner = new_instance(rollup, pid ? VP_SCOPE_VM : VP_SCOPE_HOST, name);
	owner->lists = g_new0(GPtrArray *, VP_SCOPES);
	g_hash_table_insert(rollup->by_pid, GUINT_TO_POINTER(pid), owner);
	return owner;
}

GList *vp_rollup_owners(const struct vp_rollup *rollup)
{
	return g_hash_table_get_values(rollup->by_pid);
}

const GPtrArray *vp_instance_list(const struct vp_instance *owner, enum vp_scope scope)
{
	static const GPtrArray none;
	return owner && owner->lists && owner->lists[scope] ? owner->lists[scope] : &none;
}

/* Returns the place of a name in a list, or where it would go. */
static guint place_of_name(const GPtrArray *list, const char *name)
{
	guint low = 0, high = list->len;
	while (low < high) {
		guint middle = low + (high - low) / 2;
		if (strverscmp(vp_instance_name(list->pdata[middle]), name) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

const struct vp_instance *vp_instance_find(const struct vp_instance *owner, enum vp_scope scope,
					   const char *name)
{
	const GPtrArray *list = vp_instance_list(owner, scope);
	guint at = name ? place_of_name(list, name) : list->len;
	return at < list->len && !strcmp(vp_instance_name(list->pdata[at]), name) ? list->pdata[at]
										  : NULL;
}

struct vp_instance *vp_instance_add(struct vp_instance *owner, enum vp_scope scope,
				    const char *name)
{
	struct vp_instance *instance = (struct vp_instance *)vp_instance_find(owner, scope, name);
	if (instance)
		return instance;
	if (!owner->lists[scope])
		owner->lists[scope] = g_ptr_array_new_with_free_func(free_instance);
	instance = new_instance(owner->rollup, scope, name);
	g_ptr_array_insert(owner->lists[scope], (gint)place_of_name(owner->lists[scope], name),
			   instance);
	return instance;
}

const char *vp_instance_name(const struct vp_instance *instance)
{
	return instance ? instance->name : NULL;
}

static int by_counter(const void *a, const void *b)
{
	return vp_compare(((const struct rollup_figure *)a)->counter,
			  ((const struct rollup_figure *)b)->counter);
}

static struct rollup_figure *figure_of(const struct vp_instance *instance, enum vp_counter counter)
{
	if (!instance || !instance->figures->len)
		return NULL;
	return bsearch(&(struct rollup_figure){ .counter = counter }, instance->figures->data,
		       instance->figures->len, sizeof(struct rollup_figure), by_counter);
}

static void put_figure(struct vp_instance *instance, struct rollup_figure figure)
{
	GArray *figures = instance->figures;
	guint at = figures->len;
	while (at && g_array_index(figures, struct rollup_figure, at - 1).counter >= figure.counter)
		at--;
	if (figure_of(instance, figure.counter))
		g_array_remove_index(figures, at);
	g_array_insert_val(figures, at, figure);
}

static struct vp_instance *instance_for(struct vp_rollup *rollup,
					const struct vp_counter_value *key)
{
	struct vp_instance *owner = vp_rollup_get(rollup, key->owner.pid);
	enum vp_scope scope = vp_counter_rows[key->counter].scope;
	if (scope == VP_SCOPE_VM || scope == VP_SCOPE_HOST)
		return owner;
	g_autofree char *name =
		key->owner.name
			? vp_printable(key->owner.name, 1024)
			: g_strdup_printf("%u", key->owner.tid - (scope == VP_SCOPE_HOST_CPU));
	return vp_instance_add(owner, scope, name);
}

static void add_series(struct vp_rollup *rollup, const struct vp_series *series)
{
	const struct vp_counter_value *key = vp_series_key(series);
	const struct vp_series_part part =
		vp_series_part(series, (const void *)rollup->spans->data, rollup->spans->len);
	if (part.known_ns <= 0)
		return;
	struct rollup_figure figure = {
		.counter = key->counter,
		.owner = key->owner,
		.value = part.value,
		.without_profiler = part.value,
		.known_ns = part.known_ns,
		.last = part.last,
		.peak = part.peak,
		.text = part.text[0] ? vp_texts_keep(rollup->texts, part.text) : "",
	};
	if (key->owner.name)
		figure.owner.name = vp_texts_keep(rollup->texts, key->owner.name);
	put_figure(instance_for(rollup, key), figure);
}

struct vp_rollup *vp_rollup_new(struct vp_counters *counters, const struct vp_span *spans,
				size_t count)
{
	struct vp_rollup *rollup = g_new(struct vp_rollup, 1);
	*rollup = (struct vp_rollup){
		.counters = counters ? vp_counters_ref(counters) : vp_counters_new(),
		.spans = g_array_new(FALSE, FALSE, sizeof(struct vp_span)),
		.by_pid = g_hash_table_new_full(NULL, NULL, NULL, free_instance),
		.texts = vp_texts_new(),
	};
	g_array_append_vals(rollup->spans, spans, (guint)count);
	for (size_t i = 0; i < count; i++)
		rollup->window_ns += (double)vp_sub_sat(spans[i].until, spans[i].from);
	const GPtrArray *all = vp_counters_list(rollup->counters);
	VP_EACH(const struct vp_series, series, all)
		add_series(rollup, series);
	return rollup;
}

void vp_rollup_free(struct vp_rollup *rollup)
{
	if (!rollup)
		return;
	vp_counters_free(rollup->counters);
	g_array_unref(rollup->spans);
	g_hash_table_unref(rollup->by_pid);
	g_hash_table_unref(rollup->texts);
	g_free(rollup);
}

static double evaluate(const struct vp_instance *instance, enum vp_counter counter,
		       enum aspect aspect);

static double add_terms(const struct vp_instance *instance,
			const enum vp_counter terms[VP_MAX_TERMS], enum aspect aspect)
{
	double sum = 0;
	for (size_t i = 0; i < VP_MAX_TERMS && terms[i]; i++)
		sum += evaluate(instance, terms[i], aspect);
	return sum;
}

static double ratio(const struct vp_instance *instance, const struct vp_counter_row *row,
		    enum aspect aspect)
{
	aspect = aspect == WITHOUT_PROFILER ? aspect : VALUE;
	double whole = add_terms(instance, row->per, aspect);
	return whole > 0 ? (row->unit == VP_AS_PERCENT ? 100 : 1) *
				   add_terms(instance, row->of, aspect) / whole
			 : NAN;
}

/* An instance of which it is unknown, such as an empty CD drive, is left out. */
static double fold(const struct vp_instance *owner, enum vp_counter counter, enum aspect aspect)
{
	const struct vp_counter_row *row = &vp_counter_rows[counter];
	const GPtrArray *list = vp_instance_list(owner, row->scope);
	double all = NAN;
	VP_EACH(const struct vp_instance, instance, list) {
		double one = evaluate(instance, counter, aspect);
		all = row->is_worst || isnan(all) || isnan(one) ? fmax(all, one) : all + one;
	}
	return all;
}

static double aspect_of(const struct rollup_figure *figure, enum aspect aspect)
{
	if (aspect == LAST || aspect == PEAK)
		return aspect == LAST ? figure->last : figure->peak;
	double value = aspect == VALUE || aspect == RATE ? figure->value : figure->without_profiler;
	if (aspect == VALUE || aspect == WITHOUT_PROFILER)
		return value;
	return figure->known_ns > 0 ? value * VP_SECOND / figure->known_ns : NAN;
}

static double evaluate(const struct vp_instance *instance, enum vp_counter counter,
		       enum aspect aspect)
{
	const struct vp_counter_row *row = &vp_counter_rows[counter];
	const struct rollup_figure *figure = figure_of(instance, counter);
	if (figure || !instance)
		return figure ? aspect_of(figure, aspect) : NAN;
	bool is_own = row->scope == instance->scope;
	if (row->kind == VP_KIND_RATIO && (is_own || !row->is_worst))
		return ratio(instance, row, aspect);
	if (!is_own)
		return fold(instance, counter, aspect);
	return row->derive  ? row->derive(instance)
	       : row->of[0] ? add_terms(instance, row->of, aspect)
			    : NAN;
}

double vp_instance_value(const struct vp_instance *instance, enum vp_counter counter)
{
	return evaluate(instance, counter, VALUE);
}

double vp_instance_rate(const struct vp_instance *instance, enum vp_counter counter)
{
	return evaluate(instance, counter, RATE);
}

double vp_instance_last(const struct vp_instance *instance, enum vp_counter counter)
{
	return evaluate(instance, counter, LAST);
}

double vp_instance_peak(const struct vp_instance *instance, enum vp_counter counter)
{
	return evaluate(instance, counter, PEAK);
}

const char *vp_instance_text(const struct vp_instance *instance, enum vp_counter counter)
{
	const struct rollup_figure *figure = figure_of(instance, counter);
	return figure ? figure->text : NULL;
}

static double shown(const struct vp_instance *instance, enum vp_counter counter, enum aspect value,
		    enum aspect rate)
{
	const struct vp_counter_row *row = &vp_counter_rows[counter];
	if (row->kind != VP_KIND_SUM)
		return evaluate(instance, counter, value);
	return evaluate(instance, counter, rate) / (row->unit == VP_AS_NS ? VP_SECOND / 100.0 : 1);
}

double vp_instance_shown(const struct vp_instance *instance, enum vp_counter counter)
{
	return shown(instance, counter, VALUE, RATE);
}

double vp_instance_shown_without_profiler(const struct vp_instance *instance,
					  enum vp_counter counter)
{
	return shown(instance, counter, WITHOUT_PROFILER, RATE_WITHOUT_PROFILER);
}

static const struct vp_series *series_of(const struct vp_instance *instance,
					 enum vp_counter counter)
{
	const struct rollup_figure *figure = figure_of(instance, counter);
	return figure ? vp_counters_find(instance->rollup->counters, figure->owner, counter) : NULL;
}

GArray *vp_instance_steps(const struct vp_instance *instance, enum vp_counter counter)
{
	GArray *steps = g_array_new(FALSE, FALSE, sizeof(struct vp_span));
	const struct vp_series *series = series_of(instance, counter);
	for (guint i = 0; instance && i < instance->rollup->spans->len; i++) {
		const struct vp_span all =
			g_array_index(instance->rollup->spans, struct vp_span, i);
		for (struct vp_span step = { all.from, all.from }; step.until < all.until;
		     step.from = step.until) {
			uint64_t next =
				series ? vp_series_next_reading(series, step.from) : VP_FOREVER;
			step.until = MIN(next, all.until);
			g_array_append_val(steps, step);
		}
	}
	return steps;
}

double vp_instance_value_in(const struct vp_instance *instance, enum vp_counter counter,
			    struct vp_span span)
{
	const struct vp_series *series = series_of(instance, counter);
	if (series) {
		const struct vp_series_part part = vp_series_part(series, &span, 1);
		return part.known_ns > 0 ? part.value : NAN;
	}
	return vp_counter_rows[counter].kind == VP_KIND_SUM
		       ? vp_instance_rate(instance, counter) *
				 (double)vp_sub_sat(span.until, span.from) / VP_SECOND
		       : vp_instance_value(instance, counter);
}

double vp_instance_start(const struct vp_instance *instance, enum vp_counter counter)
{
	const struct vp_series *series = series_of(instance, counter);
	return series ? (double)vp_series_at(
				series,
				g_array_index(instance->rollup->spans, struct vp_span, 0).from)
		      : NAN;
}

void vp_instance_set(struct vp_instance *instance, enum vp_counter counter, double value)
{
	put_figure(instance, (struct rollup_figure){ .counter = counter,
						     .owner.pid = UINT32_MAX,
						     .value = value,
						     .without_profiler = value,
						     .known_ns = instance->rollup->window_ns,
						     .last = value,
						     .peak = value });
}

void vp_instance_set_without_profiler(struct vp_instance *instance, enum vp_counter counter,
				      double value)
{
	struct rollup_figure *figure = figure_of(instance, counter);
	if (figure && !isnan(figure->value))
		figure->without_profiler = value;
}

void vp_instance_set_text(struct vp_instance *instance, enum vp_counter counter, const char *text)
{
	vp_instance_set(instance, counter, text[0] != '\0');
	figure_of(instance, counter)->text = vp_texts_keep(instance->rollup->texts, text);
}
