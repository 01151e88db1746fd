#include "host/counters/journal.h"

/* An entry opens with a varint, whose low two bits are one of these and whose rest is an operand.
 * The series are numbered as they are defined, and the next one is the current after each value. */
enum operation {
	UNCHANGED, /* that many series have their last values */
	CHANGED,   /* the current one's text follows, or with 0 the change of its number */
	SEEK,	   /* to the series with that number */
	DEFINE, /* a new current series of the name with that number, which follows if it is new */
};

/* The owner's name and the text are its own. */
struct journal_entry {
	struct vp_counter_value last;
	guint number;
};

struct vp_journal {
	GHashTable *entries;
	guint name_of[VP_COUNTERS], names; /* the number of a row's name plus one, or 0 */
	guint current, unchanged;
};

static void free_entry(void *pointer)
{
	struct journal_entry *entry = pointer;
	g_free((char *)entry->last.owner.name);
	g_free((char *)entry->last.text);
	g_free(entry);
}

struct vp_journal *vp_journal_new(void)
{
	struct vp_journal *j = g_new0(struct vp_journal, 1);
	j->entries = g_hash_table_new_full(vp_counter_value_hash, vp_counter_value_equal,
					   free_entry, NULL);
	return j;
}

void vp_journal_free(struct vp_journal *j)
{
	if (j)
		g_hash_table_unref(j->entries);
	g_free(j);
}

static void end_run(struct vp_journal *j, struct vp_buffer *out)
{
	if (j->unchanged)
		vp_buffer_varint(out, (uint64_t)j->unchanged << 2 | UNCHANGED);
	j->unchanged = 0;
}

static void put_operation(struct vp_journal *j, enum operation operation, uint64_t operand,
			  struct vp_buffer *out)
{
	end_run(j, out);
	vp_buffer_varint(out, operand << 2 | operation);
}

static struct journal_entry *define(struct vp_journal *j, const struct vp_counter_value *v,
				    struct vp_buffer *out)
{
	bool is_new = !j->name_of[v->counter];
	if (is_new)
		j->name_of[v->counter] = ++j->names;
	put_operation(j, DEFINE, j->name_of[v->counter] - 1, out);
	if (is_new)
		vp_buffer_string(out, vp_counter_stored_name(v->counter));
	vp_buffer_varint(out, v->owner.pid);
	vp_buffer_varint(out, v->owner.tid);
	vp_buffer_string(out, v->owner.name);
	struct journal_entry *entry = g_new(struct journal_entry, 1);
	*entry = (struct journal_entry){ { v->owner, v->counter, 0, NULL },
					 g_hash_table_size(j->entries) };
	entry->last.owner.name = g_strdup(v->owner.name);
	g_hash_table_add(j->entries, entry);
	j->current = entry->number;
	return entry;
}

static void put_value(struct vp_journal *j, const struct vp_counter_value *v, struct vp_buffer *out)
{
	struct journal_entry *entry = g_hash_table_lookup(j->entries, v);
	entry = entry ? entry : define(j, v, out);
	if (entry->number != j->current)
		put_operation(j, SEEK, entry->number, out);
	j->current = entry->number + 1;
	uint64_t change = v->number - entry->last.number;
	if (v->text && g_strcmp0(v->text, entry->last.text) != 0) {
		put_operation(j, CHANGED, 1, out);
		vp_buffer_string(out, v->text);
		g_free((char *)entry->last.text);
		entry->last.text = g_strdup(v->text);
	} else if (change) {
		put_operation(j, CHANGED, 0, out);
		vp_buffer_varint(out, change >> 63 ? ~(change << 1) : change << 1);
		entry->last.number = v->number;
	} else {
		j->unchanged++;
	}
}

void vp_journal_put(struct vp_journal *j, const struct vp_reading *reading, struct vp_buffer *out)
{
	size_t start = out->len;
	vp_buffer_le32(out, 0);
	vp_buffer_u8(out, reading->pace);
	vp_buffer_le64(out, reading->time);
	j->current = 0;
	for (guint i = 0; i < reading->values->len; i++)
		put_value(j, &g_array_index(reading->values, struct vp_counter_value, i), out);
	end_run(j, out);
	vp_store(out->data + start, out->len - start - sizeof(uint32_t), sizeof(uint32_t));
}

/* The texts point into the journal's bytes. */
struct journal_decoder {
	GArray *series, *counters; /* vp_counter_value, and the row of each name */
	uint64_t current, given;
};

static bool read_definition(struct journal_decoder *d, uint64_t name, struct vp_cursor *c)
{
	if (name == d->counters->len) {
		enum vp_counter counter = vp_counter_stored_as(vp_cursor_string(c));
		g_array_append_val(d->counters, counter);
	}
	if (name >= d->counters->len)
		return false;
	struct vp_counter_value v = { .counter =
					      g_array_index(d->counters, enum vp_counter, name) };
	v.owner.pid = (uint32_t)vp_cursor_varint(c);
	v.owner.tid = (uint32_t)vp_cursor_varint(c);
	v.owner.name = vp_cursor_string(c);
	v.owner.name = v.owner.name[0] ? v.owner.name : NULL;
	d->current = d->series->len;
	g_array_append_val(d->series, v);
	return true;
}

static bool read_entry(struct journal_decoder *d, struct vp_cursor *c, struct vp_reading *reading)
{
	uint64_t word = vp_cursor_varint(c), operand = word >> 2;
	enum operation operation = word & 3;
	if (operation == DEFINE)
		return read_definition(d, operand, c);
	if (operation == SEEK) {
		d->current = operand;
		return true;
	}
	uint64_t count = operation == CHANGED ? 1 : operand;
	/* A reader may put a value twice, but a few bytes must not make endless ones. */
	d->given += count;
	if (d->current + count > d->series->len || d->given > 4 * (uint64_t)d->series->len)
		return false;
	for (; count; count--) {
		struct vp_counter_value *v =
			&g_array_index(d->series, struct vp_counter_value, d->current++);
		if (operation == CHANGED && operand) {
			v->text = vp_cursor_string(c);
		} else if (operation == CHANGED) {
			uint64_t change = vp_cursor_varint(c);
			v->number += change & 1 ? ~(change >> 1) : change >> 1;
		}
		/* A later version may have written rows that this one lacks. */
		if (v->counter)
			g_array_append_val(reading->values, *v);
	}
	return true;
}

static void read_frames(struct vp_cursor bytes, vp_reading_fn *found, void *context)
{
	g_autoptr(GArray) series = g_array_new(FALSE, FALSE, sizeof(struct vp_counter_value));
	g_autoptr(GArray) counters = g_array_new(FALSE, FALSE, sizeof(enum vp_counter));
	while (bytes.left) {
		uint32_t len = vp_cursor_le32(&bytes);
		const uint8_t *frame = vp_cursor_bytes(&bytes, len);
		struct vp_cursor c = vp_cursor_over(frame, frame ? len : 0);
		uint8_t pace = vp_cursor_u8(&c);
		VP_AUTO(vp_reading_freep)
		struct vp_reading *reading = vp_reading_new(pace, vp_cursor_le64(&c));
		struct journal_decoder d = { series, counters, 0, 0 };
		bool is_whole = pace < VP_PACES;
		while (is_whole && c.left && !c.overrun)
			is_whole = read_entry(&d, &c, reading);
		if (!is_whole || c.overrun)
			return;
		found(reading, context);
	}
}

/* Its entries are a pid, a tid, an index into this list and a value. Index 0 opens a reading. */
static const char *const names_of_0_2[] = {
	"time",
	"run_ns",
	"wait_ns",
	"throttled_ns",
	"major_faults",
	"swapped_in_bytes",
	"exits",
	"halt_poll_success_ns",
	"halt_poll_fail_ns",
	"io_exits",
	"mmio_exits",
	"halt_exits",
	"irq_exits",
	"guest_ns",
	"cpu",
	"other_threads_ns",
	"became_resident_bytes",
	"halts_in_guest",
	"setup_ns",
	"cpus",
	"idle_ns",
	"profiler_ns",
	"irq_ns",
};

static void read_version_0_2(struct vp_cursor bytes, vp_reading_fn *found, void *context)
{
	enum vp_counter counters[VP_COUNT(names_of_0_2)];
	for (size_t i = 0; i < VP_COUNT(counters); i++)
		counters[i] = vp_counter_stored_as(names_of_0_2[i]);
	VP_AUTO(vp_reading_freep) struct vp_reading *reading = NULL;
	for (bool is_last = false; !is_last;) {
		struct vp_owner owner = { .pid = vp_cursor_le32(&bytes) };
		owner.tid = vp_cursor_le32(&bytes);
		uint64_t index = vp_cursor_le64(&bytes), value = vp_cursor_le64(&bytes);
		is_last = bytes.overrun;
		if (reading && (is_last || !index))
			found(reading, context);
		if (!index) {
			vp_reading_free(reading);
			reading = vp_reading_new(VP_PACE_FAST, value);
		} else if (reading && index < VP_COUNT(counters) && counters[index]) {
			vp_reading_put(reading, owner, counters[index], value);
		}
	}
}

/* A file of 0.2.0 opens with the pid 0, and no frame has that length. */
void vp_journal_read(struct vp_cursor bytes, vp_reading_fn *found, void *context)
{
	struct vp_cursor start = bytes;
	(vp_cursor_le32(&start) ? read_frames : read_version_0_2)(bytes, found, context);
}
