#include "host/counters/reading.h"

#include "host/base/string_hash.h"

struct vp_reading *vp_reading_new(enum vp_pace pace, uint64_t time)
{
	struct vp_reading *reading = g_new(struct vp_reading, 1);
	*reading = (struct vp_reading){ pace, time,
					g_array_new(FALSE, FALSE, sizeof(struct vp_counter_value)),
					vp_texts_new() };
	return reading;
}

void vp_reading_free(struct vp_reading *reading)
{
	if (!reading)
		return;
	g_array_unref(reading->values);
	g_hash_table_unref(reading->texts);
	g_free(reading);
}

GHashTable *vp_texts_new(void)
{
	return g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL);
}

const char *vp_texts_keep(GHashTable *texts, const char *text)
{
	char *kept = text ? g_hash_table_lookup(texts, text) : NULL;
	if (text && !kept)
		g_hash_table_add(texts, kept = g_strdup(text));
	return kept;
}

static void put(struct vp_reading *reading, struct vp_counter_value value)
{
	value.owner.name = vp_texts_keep(reading->texts, value.owner.name);
	g_array_append_val(reading->values, value);
}

void vp_reading_put(struct vp_reading *reading, struct vp_owner owner, enum vp_counter counter,
		    uint64_t number)
{
	put(reading, (struct vp_counter_value){ owner, counter, number, NULL });
}

void vp_reading_put_text(struct vp_reading *reading, struct vp_owner owner, enum vp_counter counter,
			 const char *text)
{
	if (text)
		put(reading, (struct vp_counter_value){ owner, counter, 0,
							vp_texts_keep(reading->texts, text) });
}

guint vp_counter_value_hash(const void *value)
{
	const struct vp_counter_value *v = value;
	guint hash = (v->owner.pid * 40503U + v->owner.tid) * VP_COUNTERS + (guint)v->counter;
	return v->owner.name ? hash ^ vp_string_hash(v->owner.name) : hash;
}

gboolean vp_counter_value_equal(const void *a, const void *b)
{
	const struct vp_counter_value *x = a, *y = b;
	return x->counter == y->counter && x->owner.pid == y->owner.pid &&
	       x->owner.tid == y->owner.tid && !g_strcmp0(x->owner.name, y->owner.name);
}
