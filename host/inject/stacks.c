#include "host/inject/stacks.h"

#include "host/resolve/stack_walk.h"

/* perf finds every event's id at one place, which these fields decide. */
#define AROUND_THE_ID                                                                   \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | \
	 PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU)
#define UNKNOWN_CPU UINT32_MAX
/* No thread of the host has these tids. */
#define FIRST_MADE_UP_VCPU (2 * VP_PID_LIMIT)

struct vp_stacks {
	struct vp_stacks_setup setup;
	struct vp_evsel *evsel;
	struct vp_stack_walk *walk;
	struct vp_buffer record;

	/* These belong to the call that is under way. */
	struct vp_emitter *emitter;
	struct vp_writer *writer;
	uint64_t from;
};

static struct vp_evsel *add_evsel(struct vp_header *h, uint64_t period)
{
	const struct vp_evsel *first = h->events->pdata[0];
	const struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_CPU_CLOCK,
		.sample_period = period,
		.sample_type = (first->attr.sample_type & AROUND_THE_ID) | PERF_SAMPLE_PERIOD |
			       PERF_SAMPLE_CALLCHAIN,
		.read_format = first->attr.read_format,
		.sample_id_all = 1,
		.exclude_host = 1,
		.use_clockid = first->attr.use_clockid,
		.clockid = first->attr.clockid,
	};
	VP_AUTO_BUFFER stored = { 0 };
	vp_buffer_put(&stored, &attr, sizeof(attr));
	vp_buffer_zeros(&stored, first->stored_attr.len);
	struct vp_evsel *evsel =
		vp_evsel_new(stored.data, first->stored_attr.len, vp_cursor_over(NULL, 0));
	evsel->name = g_strdup(VP_STACKS_EVENT);
	vp_ids_append(h, evsel);
	vp_header_add_event(h, evsel);
	vp_header_edit_feature(h, VP_FEATURE_EVENT_DESC);
	return evsel;
}

static uint64_t first_period(const struct vp_model *model)
{
	VP_EACH(const struct vp_guest, guest, vp_model_guests(model))
		VP_EACH(const struct vp_boot, boot, vp_guest_boots(guest))
			if (vp_guest_info(guest)->pid && vp_boot_info(boot)->stack_period)
				return vp_boot_info(boot)->stack_period;
	return 0;
}

struct vp_stacks *vp_stacks_new(const struct vp_stacks_setup *setup)
{
	VP_EACH(const struct vp_evsel, evsel, setup->header->events)
		if (!g_strcmp0(evsel->name, VP_STACKS_EVENT))
			return NULL;
	uint64_t period = first_period(setup->model);
	if (!period)
		return NULL;
	/* Once one event has call chains, perf gives a sample without a chain the callers of the
	 * sample before.
	 */
	setup->header->adds_call_chain = true;
	struct vp_stacks *stacks = g_new(struct vp_stacks, 1);
	*stacks = (struct vp_stacks){ .setup = *setup,
				      .evsel = add_evsel(setup->header, period),
				      .walk = vp_stack_walk_new(setup->model) };
	return stacks;
}

void vp_stacks_free(struct vp_stacks *stacks)
{
	if (!stacks)
		return;
	vp_stack_walk_free(stacks->walk);
	vp_buffer_clear(&stacks->record);
	g_free(stacks);
}

/* Returns false for a frame that perf would show wrongly. */
static bool resolve_frame(const struct vp_stacks *stacks, const struct vp_guest_stack *s,
			  uint32_t index, struct vp_location *out)
{
	uint64_t ip = s->stack.frames[index];
	vp_resolve_in_thread(stacks->setup.resolver, s->guest, s->stack.tid, s->stack.time, ip,
			     out);
	/* A register that held no frame pointer gives any value, even one that perf takes for a
	 * context marker. */
	return out->boot == s->boot && ip < PERF_CONTEXT_MAX &&
	       vp_emitter_can_show(stacks->emitter, s->guest, out, ip);
}

static int put_chain(struct vp_stacks *stacks, const struct vp_guest_stack *s,
		     const struct vp_sample *sample, const struct vp_location *leaf,
		     struct vp_error *err)
{
	struct vp_buffer *out = &stacks->record;
	size_t start = out->len;
	vp_buffer_zeros(out, 8);
	uint64_t context = 0;
	struct vp_location frame;
	bool is_cut = false;
	for (uint32_t i = 0; i < s->stack.depth; i++) {
		uint64_t ip = s->stack.frames[i];
		bool shown = resolve_frame(stacks, s, i, &frame) &&
			     !(frame.in_kernel && context == PERF_CONTEXT_USER);
		uint64_t wanted =
			shown && frame.in_kernel ? PERF_CONTEXT_KERNEL : PERF_CONTEXT_USER;
		if (context != wanted)
			vp_buffer_le64(out, context = wanted);
		if (shown || !is_cut)
			vp_buffer_le64(out, shown ? ip : VP_CUT_ADDRESS);
		is_cut = !shown;
		VP_TRY(shown ? vp_emit_code(stacks->emitter, sample, &frame, err)
			     : vp_emit_cut(stacks->emitter, sample, leaf, err));
		/* The frames after a cut are valid only if the agent itself marked the cut. */
		if (is_cut && ip != VP_STACK_CUT)
			break;
	}
	vp_stats_of(stacks->setup.stats, s->guest)->cut_stacks += is_cut;
	vp_store(out->data + start, (out->len - start) / 8 - 1, 8);
	return 0;
}

static void fill_fixed_fields(uint8_t *sample, const struct vp_sample_offsets *at,
			      const struct vp_origin *origin, uint64_t ip, uint64_t period)
{
	const struct {
		uint16_t offset;
		uint64_t value;
	} fields[] = { { at->identifier, origin->id },
		       { at->ip, ip },
		       { at->tid, origin->pid | (uint64_t)origin->tid << 32 },
		       { at->time, origin->time },
		       { at->id, origin->id },
		       { at->cpu, origin->cpu },
		       { at->period, period } };
	for (size_t i = 0; i < VP_COUNT(fields); i++)
		if (fields[i].offset)
			vp_store(sample + fields[i].offset, fields[i].value, 8);
}

static int write_stack(const struct vp_guest_stack *s, void *context, struct vp_error *err)
{
	struct vp_stacks *stacks = context;
	struct vp_location leaf;
	if (s->stack.time < stacks->from || !vp_guest_info(s->guest)->pid ||
	    !resolve_frame(stacks, s, 0, &leaf))
		return 0;
	uint32_t index =
		vp_timeline_vcpu_of(vp_boot_timeline(s->boot), s->stack.cpu, s->stack.time);
	struct vp_sample sample = { .evsel = stacks->evsel,
				    .guest = s->guest,
				    .vcpu_tid = FIRST_MADE_UP_VCPU + index,
				    .vcpu_index = index,
				    .origin = { .time = s->stack.time, .cpu = UNKNOWN_CPU } };
	VP_TRY(vp_emit_task(stacks->emitter, &sample, &leaf, err));

	struct vp_sample_offsets at =
		vp_sample_offsets_of(vp_header_output_type(stacks->setup.header, stacks->evsel));
	struct vp_buffer *out = &stacks->record;
	out->len = 0;
	vp_buffer_zeros(out, at.end);
	fill_fixed_fields(out->data, &at, &sample.origin, s->stack.frames[0], s->period);
	VP_TRY(put_chain(stacks, s, &sample, &leaf, err));
	uint16_t cpumode =
		leaf.in_kernel ? PERF_RECORD_MISC_GUEST_KERNEL : PERF_RECORD_MISC_GUEST_USER;
	vp_store(out->data, vp_record_header(PERF_RECORD_SAMPLE, cpumode, out->len), 8);
	vp_writer_put_records(stacks->writer, out->data, out->len);
	vp_stats_of(stacks->setup.stats, s->guest)->stacks++;
	return 0;
}

int vp_stacks_write(struct vp_stacks *stacks, struct vp_emitter *emitter, struct vp_writer *writer,
		    struct vp_span due, struct vp_error *err)
{
	stacks->emitter = emitter;
	stacks->writer = writer;
	stacks->from = due.from;
	return vp_stack_walk_on(stacks->walk, due.until, write_stack, stacks, err);
}
