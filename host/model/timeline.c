#include "host/model/timeline.h"

#include "host/model/limits.h"

#define SWITCH_SIZE 12 /* time, tid */
#define NEARBY_SWITCHES 4
#define MAX_RENUMBERINGS 64

struct timeline_cpu {
	struct vp_spool *switches, *stacks;
	uint64_t last_switch, last_stack;
	uint32_t last_tid;
};

struct numbering {
	uint64_t from;
	uint32_t cpu;
};

struct vp_timeline {
	struct vp_scratch *scratch;
	GArray *cpus;
	GHashTable *numberings; /* a vCPU's index to a GArray of them, by time */
	bool is_full, overflowed;
};

static void clear_cpu(void *pointer)
{
	struct timeline_cpu *cpu = pointer;
	vp_spool_free(cpu->switches);
	vp_spool_free(cpu->stacks);
}

struct vp_timeline *vp_timeline_new(struct vp_scratch *scratch)
{
	struct vp_timeline *t = g_new0(struct vp_timeline, 1);
	t->scratch = scratch;
	t->cpus = g_array_new(FALSE, FALSE, sizeof(struct timeline_cpu));
	g_array_set_clear_func(t->cpus, clear_cpu);
	t->numberings = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
	return t;
}

void vp_timeline_free(struct vp_timeline *t)
{
	g_array_unref(t->cpus);
	g_hash_table_unref(t->numberings);
	g_free(t);
}

static struct timeline_cpu *cpu_at(const struct vp_timeline *t, uint64_t cpu)
{
	return cpu < t->cpus->len ? &g_array_index(t->cpus, struct timeline_cpu, cpu) : NULL;
}

void vp_timeline_set_cpus(struct vp_timeline *t, uint32_t count)
{
	while (t->cpus->len < MIN(count, VP_MAX_CPUS)) {
		struct timeline_cpu cpu = { .switches = vp_spool_new(t->scratch),
					    .stacks = vp_spool_new(t->scratch),
					    .last_tid = VP_TID_UNKNOWN };
		g_array_append_val(t->cpus, cpu);
	}
}

void vp_timeline_number_vcpu(struct vp_timeline *t, uint32_t index, uint32_t cpu, uint64_t time)
{
	if (index >= VP_MAX_CPUS)
		return;
	GArray *history = g_hash_table_lookup(t->numberings, GUINT_TO_POINTER(index));
	if (!history) {
		history = g_array_new(FALSE, FALSE, sizeof(struct numbering));
		g_hash_table_insert(t->numberings, GUINT_TO_POINTER(index), history);
	}
	struct numbering next = { time, cpu };
	if (history->len) {
		struct numbering last = g_array_index(history, struct numbering, history->len - 1);
		if (last.cpu == cpu)
			return;
		next.from = MAX(time, last.from);
	}
	/* Before its oldest entry a vCPU has no number, so forgetting one cannot mislead. */
	if (history->len == MAX_RENUMBERINGS)
		g_array_remove_index(history, 0);
	g_array_append_val(history, next);
}

void vp_timeline_add_switches(struct vp_timeline *t, uint64_t cpu_number,
			      const struct vp_switch *switches, size_t count)
{
	struct timeline_cpu *cpu = cpu_at(t, cpu_number);
	uint8_t entries[VP_SWITCHES_AT_ONCE * SWITCH_SIZE], *entry = entries;
	for (size_t i = 0; cpu && i < count; i++) {
		uint32_t tid = t->is_full ? VP_TID_UNKNOWN : switches[i].tid;
		if (tid == VP_TID_UNKNOWN && cpu->last_tid == tid)
			continue;
		cpu->last_switch = MAX(cpu->last_switch, switches[i].time);
		cpu->last_tid = tid;
		vp_store(entry, cpu->last_switch, 8);
		vp_store(entry + 8, tid, 4);
		entry += SWITCH_SIZE;
	}
	if (entry != entries)
		vp_spool_append(cpu->switches, vp_load64(entries), entries,
				(size_t)(entry - entries));
}

void vp_timeline_add_switch(struct vp_timeline *t, uint64_t cpu, uint64_t time, uint32_t tid)
{
	vp_timeline_add_switches(t, cpu, &(struct vp_switch){ time, tid }, 1);
}

void vp_timeline_add_stack(struct vp_timeline *t, struct vp_stack *stack, uint64_t period)
{
	struct timeline_cpu *cpu = cpu_at(t, stack->cpu);
	if (!cpu || t->is_full)
		return;
	stack->time = cpu->last_stack = MAX(cpu->last_stack, stack->time);
	VP_AUTO_BUFFER encoded = { 0 };
	vp_buffer_varint(&encoded, period);
	vp_stack_encode(stack, &encoded);
	vp_spool_append(cpu->stacks, stack->time, encoded.data, encoded.len);
}

void vp_timeline_interrupt(struct vp_timeline *t, uint64_t time)
{
	for (guint cpu = 0; cpu < t->cpus->len; cpu++)
		vp_timeline_add_switch(t, cpu, time, VP_TID_UNKNOWN);
}

void vp_timeline_prune(struct vp_timeline *t, uint64_t before, uint64_t max_bytes)
{
	uint64_t held = 0;
	for (guint i = 0; i < t->cpus->len; i++) {
		const struct timeline_cpu *cpu = &g_array_index(t->cpus, struct timeline_cpu, i);
		vp_spool_prune(cpu->switches, before);
		vp_spool_prune(cpu->stacks, before);
		held += vp_spool_held(cpu->switches) + vp_spool_held(cpu->stacks);
	}
	t->is_full = held > max_bytes;
	t->overflowed |= t->is_full;
}

bool vp_timeline_overflowed(const struct vp_timeline *t)
{
	return t->overflowed;
}

uint32_t vp_timeline_cpus(const struct vp_timeline *t)
{
	return t->cpus->len;
}

bool vp_timeline_numbers_vcpus(const struct vp_timeline *t)
{
	return g_hash_table_size(t->numberings);
}

uint32_t vp_timeline_cpu_of(const struct vp_timeline *t, uint32_t index, uint64_t time,
			    struct vp_span *same)
{
	const GArray *history = g_hash_table_lookup(t->numberings, GUINT_TO_POINTER(index));
	if (!history)
		return VP_NO_CPU;
	const struct numbering *entries = &g_array_index(history, struct numbering, 0);
	size_t earlier = vp_upper_bound(entries, history->len, sizeof(*entries), time);
	vp_span_narrow(same, (struct vp_span){ earlier ? entries[earlier - 1].from : 0,
					       earlier < history->len ? entries[earlier].from
								      : VP_FOREVER });
	return earlier ? entries[earlier - 1].cpu : VP_NO_CPU;
}

uint32_t vp_timeline_vcpu_of(const struct vp_timeline *t, uint32_t cpu, uint64_t time)
{
	if (vp_timeline_cpu_of(t, cpu, time, &VP_ALWAYS) == cpu)
		return cpu;
	GHashTableIter each;
	g_hash_table_iter_init(&each, t->numberings);
	for (void *index; g_hash_table_iter_next(&each, &index, NULL);)
		if (vp_timeline_cpu_of(t, GPOINTER_TO_UINT(index), time, &VP_ALWAYS) == cpu)
			return GPOINTER_TO_UINT(index);
	return cpu;
}

static size_t switches_up_to(struct vp_cursor block, uint64_t time, size_t guess)
{
	size_t count = block.left / SWITCH_SIZE;
	if (guess && guess < count && vp_load64(block.at + (guess - 1) * SWITCH_SIZE) <= time)
		for (size_t at = guess; at < MIN(count, guess + NEARBY_SWITCHES); at++)
			if (vp_load64(block.at + at * SWITCH_SIZE) > time)
				return at;
	return vp_upper_bound(block.at, count, SWITCH_SIZE, time);
}

uint32_t vp_timeline_running(const struct vp_timeline *t, uint32_t cpu_number, uint64_t time,
			     struct vp_timeline_cursor *cursor, struct vp_span *same)
{
	const struct timeline_cpu *cpu = cpu_at(t, cpu_number);
	if (!cpu)
		return VP_TID_UNKNOWN;
	if (time < vp_spool_key(cpu->switches, cursor->block) ||
	    time >= vp_spool_key(cpu->switches, cursor->block + 1))
		cursor->block = vp_spool_upper_bound(cpu->switches, time) - 1;
	same->until = MIN(same->until, vp_spool_key(cpu->switches, cursor->block + 1));

	struct vp_cursor block = vp_spool_read(cpu->switches, cursor->block, &cursor->reader);
	size_t earlier = cursor->item = switches_up_to(block, time, cursor->item);
	if (!earlier)
		return VP_TID_UNKNOWN;
	const uint8_t *entry = block.at + (earlier - 1) * SWITCH_SIZE;
	same->from = MAX(same->from, vp_load64(entry));
	if (earlier < block.left / SWITCH_SIZE)
		same->until = MIN(same->until, vp_load64(entry + SWITCH_SIZE));
	return vp_load32(entry + 8);
}

bool vp_timeline_next_stack(const struct vp_timeline *t, uint32_t cpu_number, uint64_t until,
			    struct vp_timeline_cursor *cursor, struct vp_stack *stack,
			    uint64_t *period)
{
	const struct timeline_cpu *cpu = cpu_at(t, cpu_number);
	if (!cpu)
		return false;
	if (cursor->block < vp_spool_begin(cpu->stacks)) {
		cursor->block = vp_spool_begin(cpu->stacks);
		cursor->item = 0;
	}
	for (;; cursor->block++, cursor->item = 0) {
		struct vp_cursor c = vp_spool_read(cpu->stacks, cursor->block, &cursor->reader);
		size_t size = c.left;
		vp_cursor_bytes(&c, cursor->item);
		*period = vp_cursor_varint(&c);
		if (vp_stack_decode(&c, stack)) {
			if (stack->time < until)
				cursor->item = size - c.left;
			return stack->time < until;
		}
		/* The last block may still grow. */
		if (cursor->block + 1 >= vp_spool_end(cpu->stacks))
			return false;
	}
}

void vp_timeline_cursor_clear(struct vp_timeline_cursor *cursor)
{
	vp_spool_reader_clear(&cursor->reader);
	*cursor = (struct vp_timeline_cursor){ 0 };
}
