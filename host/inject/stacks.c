#include "host/inject/stacks.h"

#include "host/inject/ids.h"
#include "host/inject/kernel_names.h"
#include "host/inject/place.h"
#include "host/inject/task_names.h"

/* perf finds every event's id at one place, which these fields decide. */
#define AROUND_THE_ID                                                                   \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | \
	 PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU)
#define UNKNOWN_CPU UINT32_MAX

/* The stacks of one guest CPU that are still to be written. */
struct source {
	struct vp_guest *guest;
	struct vp_boot *boot;
	uint32_t cpu;
	struct vp_vcpu *vcpu;
	size_t block, offset;
	uint64_t next_time;
};

struct vp_stacks {
	struct vp_injector *inj;
	struct vp_event *event;
	GArray *sources;
	struct vp_buffer sample;
};

static struct vp_event *add_event(struct vp_header *h, uint64_t period)
{
	const struct vp_event *first = h->events->pdata[0];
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
	struct vp_event *event =
		vp_event_new(stored.data, first->stored_attr.len, vp_cursor_over(NULL, 0));
	event->name = g_strdup(VP_STACKS_EVENT);
	vp_ids_append(h, event);
	vp_header_add_event(h, event);
	vp_header_edit_feature(h, VP_FEATURE_EVENT_DESC);
	return event;
}

struct vp_stacks *vp_stacks_new(struct vp_injector *inj)
{
	g_autoptr(GArray) sources = g_array_new(FALSE, FALSE, sizeof(struct source));
	VP_EACH(struct vp_guest, guest, inj->guests->list) {
		VP_EACH(struct vp_boot, boot, guest->boots) {
			for (uint32_t cpu = 0;
			     guest->pid && boot->stack_period && cpu < boot->cpus->len; cpu++) {
				struct source source = { .guest = guest, .boot = boot, .cpu = cpu };
				g_array_append_val(sources, source);
			}
		}
	}
	VP_EACH(const struct vp_event, event, inj->header->events)
		if (!g_strcmp0(event->name, VP_STACKS_EVENT))
			return NULL;
	if (!sources->len)
		return NULL;
	struct vp_stacks *stacks = g_new0(struct vp_stacks, 1);
	stacks->inj = inj;
	stacks->event =
		add_event(inj->header, g_array_index(sources, struct source, 0).boot->stack_period);
	stacks->sources = g_steal_pointer(&sources);
	return stacks;
}

void vp_stacks_free(struct vp_stacks *stacks)
{
	if (!stacks)
		return;
	g_array_unref(stacks->sources);
	vp_buffer_clear(&stacks->sample);
	g_free(stacks);
}

static int announce_frame(const struct vp_occasion *o, const struct vp_task *task, uint64_t address,
			  bool in_kernel, struct vp_error *err)
{
	if (in_kernel) {
		const struct vp_region *region =
			vp_kernel_find(o->machine->boot->kernel, address, o->origin.time);
		bool settled;
		return region ? vp_kernel_announce(o, region, address, &settled, err) : 0;
	}
	if (!task)
		return 0;
	struct vp_mapping mapping = vp_process_find(task->process, address, o->origin.time);
	const struct vp_symtab *symbols;
	return mapping.map ? vp_mapping_announce(o, task->process, &mapping, &symbols, err) : 0;
}

static int put_chain(const struct vp_occasion *o, const struct vp_task *task,
		     const struct vp_stack *stack, struct vp_buffer *out, struct vp_error *err)
{
	const struct vp_kernel *kernel = o->machine->boot->kernel;
	size_t start = out->len;
	vp_buffer_zeros(out, 8);
	uint64_t context = 0;
	for (uint32_t i = 0; i < stack->depth; i++) {
		uint64_t address = stack->frames[i];
		bool in_kernel = vp_is_kernel_address(kernel, address);
		/* A frame pointer that was none gives any value, also one that perf takes for a
		 * marker. */
		if (address >= PERF_CONTEXT_MAX || vp_in_core_overhang(kernel, address) ||
		    (in_kernel && context == PERF_CONTEXT_USER))
			break;
		if (context != (in_kernel ? PERF_CONTEXT_KERNEL : PERF_CONTEXT_USER)) {
			context = in_kernel ? PERF_CONTEXT_KERNEL : PERF_CONTEXT_USER;
			vp_buffer_le64(out, context);
		}
		vp_buffer_le64(out, address);
		VP_TRY(announce_frame(o, task, address, in_kernel, err));
	}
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

static int write_stack(struct vp_stacks *stacks, struct source *source,
		       const struct vp_stack *stack, struct vp_error *err)
{
	struct vp_injector *inj = stacks->inj;
	if (vp_in_core_overhang(source->boot->kernel, stack->frames[0]))
		return 0;
	if (!source->vcpu)
		VP_TRY(vp_vcpu_numbered(inj, source->guest, source->cpu, &source->vcpu, err));
	struct vp_span same = VP_ALWAYS;
	const struct vp_task *task = vp_task_by_tid(source->boot, stack->tid, stack->time, &same);
	struct vp_occasion o = { .inj = inj,
				 .machine = vp_vm_machine(inj, source->vcpu->vm, source->boot),
				 .origin = { .time = stack->time,
					     .cpu = UNKNOWN_CPU,
					     .pid = task ? task->process->pid : VP_PID_LIMIT,
					     .tid = task ? task->tid : VP_PID_LIMIT } };
	VP_TRY(vp_occasion_prepare(&o, stacks->event, source->vcpu, err));
	if (task)
		vp_task_announce(&o, task);
	else
		vp_stand_in_announce(&o, VP_PID_LIMIT, VP_PID_LIMIT);

	struct vp_sample_offsets at =
		vp_sample_offsets_of(vp_header_output_type(inj->header, stacks->event));
	struct vp_buffer *out = &stacks->sample;
	out->len = 0;
	vp_buffer_zeros(out, at.end);
	fill_fixed_fields(out->data, &at, &o.origin, stack->frames[0], source->boot->stack_period);
	VP_TRY(put_chain(&o, task, stack, out, err));
	bool in_kernel = vp_is_kernel_address(source->boot->kernel, stack->frames[0]);
	vp_store(out->data,
		 vp_record_header(PERF_RECORD_SAMPLE,
				  in_kernel ? PERF_RECORD_MISC_GUEST_KERNEL
					    : PERF_RECORD_MISC_GUEST_USER,
				  out->len),
		 8);
	vp_writer_put_records(inj->writer, out->data, out->len);
	source->vcpu->vm->tally->stacks++;
	return 0;
}

static int write_source(struct vp_stacks *stacks, struct source *source, struct vp_span due,
			struct vp_error *err)
{
	struct vp_spool *spool =
		g_array_index(source->boot->cpus, struct vp_cpu, source->cpu).stacks;
	for (; source->next_time < due.until && source->block < vp_spool_block_count(spool);
	     source->block++, source->offset = 0) {
		struct vp_cursor c = vp_spool_block(spool, source->block);
		size_t size = c.left;
		vp_cursor_bytes(&c, source->offset);
		for (struct vp_stack stack; c.left && vp_stack_decode(&c, &stack);
		     source->offset = size - c.left) {
			source->next_time = stack.time;
			if (stack.time >= due.until)
				return 0;
			if (stack.time >= due.from)
				VP_TRY(write_stack(stacks, source, &stack, err));
		}
	}
	return 0;
}

int vp_stacks_write(struct vp_stacks *stacks, uint64_t recording_start, struct vp_error *err)
{
	struct vp_span due = { recording_start, vp_add_sat(stacks->inj->rounds.newest, 1) };
	for (guint i = 0; i < stacks->sources->len; i++)
		VP_TRY(write_source(stacks, &g_array_index(stacks->sources, struct source, i), due,
				    err));
	return 0;
}
