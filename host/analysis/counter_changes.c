#include "host/analysis/counter_changes.h"

#include "host/counters/rollup.h"

/* A figure has changed if it differs by this part of the larger one. */
#define LEAST_PART 0.2

/* An idle VM's figures vary by large parts of nearly nothing. */
static double least_difference(enum vp_counter counter)
{
	enum vp_unit unit = vp_counter_shown_unit(counter);
	if (unit == VP_AS_PERCENT)
		return 2;
	if (vp_counter_rows[counter].kind != VP_KIND_SUM)
		return 0;
	return unit == VP_AS_BYTES ? 64 << 10 : 10;
}

static void clear_change(void *pointer)
{
	struct vp_counter_change *change = pointer;
	g_free(change->instance);
	g_free(change->texts[0]);
	g_free(change->texts[1]);
}

static void compare(GArray *changes, enum vp_counter counter, const struct vp_instance *before,
		    const struct vp_instance *after, const char *instance)
{
	struct vp_counter_change change = {
		.counter = counter,
		.shown = { vp_instance_shown(before, counter), vp_instance_shown(after, counter) },
	};
	if (!isfinite(change.shown[0]) || !isfinite(change.shown[1]))
		return;
	double difference = fabs(change.shown[1] - change.shown[0]),
	       part = difference / fmax(change.shown[0], change.shown[1]);
	if (vp_counter_rows[counter].kind == VP_KIND_TEXT) {
		if (!vp_instance_text(after, counter))
			return;
		change.texts[0] = g_strdup(vp_instance_text(before, counter));
		change.texts[1] = g_strdup(vp_instance_text(after, counter));
		change.size = g_strcmp0(change.texts[0], change.texts[1]) != 0;
	} else if (difference > least_difference(counter) && part >= LEAST_PART) {
		change.size = MIN(part, 0.999);
	}
	change.instance = g_strdup(instance);
	g_array_append_val(changes, change);
}

static int by_size(const void *a, const void *b)
{
	double x = ((const struct vp_counter_change *)a)->size,
	       y = ((const struct vp_counter_change *)b)->size;
	return (x < y) - (x > y);
}

GArray *vp_counter_changes(const struct vp_instance *before, const struct vp_instance *after)
{
	GArray *changes = g_array_new(FALSE, FALSE, sizeof(struct vp_counter_change));
	g_array_set_clear_func(changes, clear_change);
	VP_EACH_COUNTER(counter)
	{
		const struct vp_counter_row *row = &vp_counter_rows[counter];
		if (row->is_hidden ||
		    (row->scope != VP_SCOPE_VM && !vp_scope_rows[row->scope].json_list))
			continue;
		const GPtrArray *instances = vp_instance_list(after, row->scope);
		guint known = changes->len;
		VP_EACH(const struct vp_instance, instance, instances)
			compare(changes, counter,
				vp_instance_find(before, row->scope, vp_instance_name(instance)),
				instance, vp_instance_name(instance));
		if (changes->len == known)
			compare(changes, counter, before, after, NULL);
	}
	g_array_sort(changes, by_size);
	return changes;
}
