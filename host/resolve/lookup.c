#include "host/resolve/lookup.h"

#include "host/model/code_loads.h"

#define MAX_CANDIDATES 64
/* Modules seldom change, so a snapshot serves for a while before and after it. */
#define FRESH (60 * VP_SECOND)
#define STALE (3600 * VP_SECOND)

static uint32_t cpu_of(const struct vp_guest *guest, const struct vp_boot *boot, uint32_t index,
		       uint64_t time, struct vp_span *same)
{
	const struct vp_timeline *timeline = vp_boot_timeline(boot);
	uint32_t cpus = vp_timeline_cpus(timeline);
	if (!cpus || index == VP_NO_CPU)
		return VP_NO_CPU;
	if (vp_timeline_numbers_vcpus(timeline))
		return vp_timeline_cpu_of(timeline, index, time, same);
	/* A guest may number its CPUs without the gaps that hot-plugging has left in the VMM. */
	const GArray *tids = vp_guest_info(guest)->vcpu_tids;
	return index > vp_vcpu_index_in(tids, 0) && cpus != tids->len ? VP_NO_CPU : index;
}

static enum vp_outcome standing_of_modules(const struct vp_boot *boot, uint64_t time,
					   struct vp_span *same)
{
	struct vp_span watched = vp_boot_info(boot)->watched;
	if (!watched.until) /* copied files bear no time */
		return VP_NAMED;
	if (!vp_span_divide(same, (struct vp_span){ 0, vp_add_sat(watched.until, STALE) }, time))
		return VP_UNNAMED_STALE;
	struct vp_span fresh = { vp_sub_sat(watched.from, FRESH),
				 vp_add_sat(watched.until, FRESH) };
	return vp_span_divide(same, fresh, time) ? VP_NAMED
	       : time < fresh.from		 ? VP_NAMED_ASSUMED
						 : VP_NAMED_LATE;
}

struct vp_epoch vp_epoch_at(const struct vp_guest *guest, uint32_t index, uint64_t time)
{
	struct vp_epoch e = { .times = VP_ALWAYS,
			      .without_boot = { VP_UNNAMED_NO_BOOT, VP_UNNAMED_NO_BOOT },
			      .kernel_start = 1ULL << 63,
			      .cpu = VP_NO_CPU,
			      .nested_times = VP_ALWAYS };
	const struct vp_boot *boot = vp_guest_boot_at(guest, time, &e.times);
	if (boot)
		e.error = vp_clock_error(vp_boot_clock(boot), time, &e.times);

	/* Whatever ran within the error bound counts, so all of that must be known. */
	struct vp_span known = vp_guest_info(guest)->known;
	if (known.until != VP_FOREVER)
		known.until = vp_sub_sat(known.until, e.error);
	if (!vp_span_divide(&e.times, known, time)) {
		e.is_early = time >= known.until;
		return e;
	}
	if (!vp_guest_last_boot(guest)) {
		e.without_boot[false] = VP_UNNAMED_NO_TASKS;
		e.without_boot[true] = VP_UNNAMED_NO_KERNEL;
	}
	if (boot) {
		e.boot = boot;
		e.kernel_start = vp_kernel_start(vp_boot_kernel(boot));
		e.cpu = cpu_of(guest, boot, index, time, &e.times);
		e.in_module = standing_of_modules(boot, time, &e.times);
		e.nested = vp_nesting_at(vp_guest_nesting(guest), time, &e.nested_times);
		vp_span_narrow(&e.times, e.nested_times);
	}
	return e;
}

struct question {
	const struct vp_epoch *epoch;
	struct vp_timeline_cursor *cursor;
	uint64_t ip;
	bool in_kernel;
};

/* What one thread would have been running. */
struct candidate {
	const struct vp_task *task; /* NULL if unknown */
	struct vp_mapping mapping;  /* of a user address */
	struct vp_span lasts;	    /* whether or not the thread runs */
};

static struct candidate candidate_for(const struct question *q, uint32_t tid, uint64_t time)
{
	struct candidate c = { .lasts = VP_ALWAYS, .mapping.map.end = UINT64_MAX };
	c.task = vp_tasks_find(vp_boot_tasks(q->epoch->boot), tid, time, &c.lasts);
	if (c.task && c.task->process->maps && !q->in_kernel) {
		c.mapping = vp_maps_find(c.task->process->maps, q->ip, time);
		vp_code_loads_narrow(&c.mapping, q->ip, time);
		vp_span_narrow(&c.lasts, (struct vp_span){ c.mapping.map.from, c.mapping.until });
	}
	return c;
}

/* Returns the candidate as if the clocks agreed exactly, and in `*same` the times that have that
 * candidate. */
static struct candidate candidate_at(const struct question *q, uint64_t time, struct vp_span *same)
{
	*same = VP_ALWAYS;
	uint32_t tid = vp_timeline_running(vp_boot_timeline(q->epoch->boot), q->epoch->cpu, time,
					   q->cursor, same);
	struct candidate c = candidate_for(q, tid, time);
	vp_span_narrow(same, c.lasts);
	return c;
}

static bool same_code(const struct vp_mapping *a, const struct vp_mapping *b)
{
	return a->is_mapped == b->is_mapped &&
	       (!a->is_mapped || (a->map.dso == b->map.dso &&
				  a->map.start - a->map.offset == b->map.start - b->map.offset));
}

static bool same_program(const struct candidate *a, const struct candidate *b)
{
	return same_code(&a->mapping, &b->mapping) &&
	       (a->task->process->pid == b->task->process->pid ||
		(a->task->name[0] && !strcmp(a->task->name, b->task->name)));
}

static uint64_t distance(struct vp_span span, uint64_t time)
{
	return vp_span_has(span, time) ? 0
	       : time < span.from      ? span.from - time
				       : time - span.until + 1;
}

/* Everything that ran within the error bound is a candidate, unless it is sure to have no code at
 * the address. Candidates that are one program give the nearest of them. */
static struct candidate weigh_candidates(const struct question *q, uint64_t time)
{
	const struct candidate undecided = { .mapping.map.end = UINT64_MAX };
	struct candidate nearest = undecided;
	uint64_t at = vp_sub_sat(time, q->epoch->error), least_distance = 0;
	for (unsigned count = 0; at <= vp_add_sat(time, q->epoch->error) && at != VP_FOREVER;
	     count++) {
		struct vp_span same;
		struct candidate c = candidate_at(q, at, &same);
		at = same.until;
		if (!c.task || count == MAX_CANDIDATES)
			return undecided;
		if (!q->in_kernel && !c.mapping.is_mapped) {
			if (!vp_process_has_all_maps(c.task->process))
				return undecided;
			continue;
		}
		if (nearest.task && !same_program(&nearest, &c))
			return undecided;
		if (!nearest.task || distance(same, time) < least_distance) {
			nearest = c;
			least_distance = distance(same, time);
		}
	}
	if (!nearest.task)
		return undecided;
	/* A viewer looks the task and its map up at the sample's own time. */
	struct candidate then = candidate_for(q, nearest.task->tid, time);
	if (then.task != nearest.task || !same_code(&then.mapping, &nearest.mapping))
		return undecided;
	then.lasts = (struct vp_span){ 0, 0 };
	return then;
}

/* A nested guest runs only in a thread of its VMM. Unlike any other candidate, such a thread can be
 * at any address. */
static bool may_be_nested(const struct question *q, uint64_t time)
{
	const struct vp_epoch *e = q->epoch;
	if (!e->nested.are_possible || !e->nested.vmms || e->cpu == VP_NO_CPU)
		return e->nested.are_possible;
	uint64_t at = vp_sub_sat(time, e->error);
	for (unsigned count = 0; at <= vp_add_sat(time, e->error) && at != VP_FOREVER; count++) {
		struct vp_span same;
		const struct vp_task *task = candidate_at(q, at, &same).task;
		if (!task || count == MAX_CANDIDATES ||
		    vp_nested_samples_include(&e->nested, task->process->pid) ||
		    vp_nested_samples_include(&e->nested, task->tid))
			return true;
		at = same.until;
	}
	return false;
}

/* Narrows the location to the segment of the file that the address is in. */
static void enter_file(struct vp_location *l, uint64_t ip, const struct vp_symbol_loader *loader)
{
	if (!l->map.dso)
		return;
	if (loader->load)
		loader->load(loader->context, l->boot, l->map.dso);
	const struct vp_symbols *symbols = vp_dso_provider(l->map.dso)->symbols;
	if (!symbols)
		return;
	uint64_t offset = ip - l->map.start + l->map.offset;
	const struct vp_segment *segment = vp_symtab_segment_of(symbols->table, offset);
	uint64_t into = segment ? offset - segment->offset : 0;
	l->outcome = VP_UNNAMED_NO_FUNCTION;
	l->valid.start = MAX(l->valid.start, vp_sub_sat(ip, into));
	l->valid.end = MIN(l->valid.end, vp_add_sat(ip, segment ? segment->size - into : 1));
	if (segment) {
		l->symtab = symbols->table;
		l->valid.to_symtab = segment->address + into - ip;
	}
}

/* An older copy of a perf map may name code that has since been replaced. From then on the memory
 * is shown as if it had no file, which also takes the names away in perf. */
static void withhold_outdated(struct vp_location *l, uint64_t time)
{
	const struct vp_dso *dso = l->map.dso;
	if (!dso || !dso->outdated_from ||
	    vp_span_divide(&l->valid.task_times, (struct vp_span){ 0, dso->outdated_from }, time))
		return;
	l->outcome = VP_UNNAMED_OUTDATED;
	l->outdated = dso;
	l->map.dso = NULL;
	l->map.from = MAX(l->map.from, dso->outdated_from);
}

static void begin(const struct vp_epoch *epoch, uint64_t ip, struct vp_location *l)
{
	bool in_kernel = ip >= epoch->kernel_start;
	bool is_followed = epoch->boot && vp_timeline_cpus(vp_boot_timeline(epoch->boot));
	*l = (struct vp_location){
		.outcome = !epoch->boot	 ? epoch->without_boot[in_kernel]
			   : is_followed ? VP_UNNAMED_NO_CPU
					 : VP_UNNAMED_NO_TASKS,
		.in_kernel = in_kernel,
		.is_followed = is_followed,
		.is_early = epoch->is_early,
		.boot = epoch->boot,
		.valid = { .task_times = VP_ALWAYS, .code_times = VP_ALWAYS, .end = UINT64_MAX },
	};
}

static void take_candidate(const struct candidate *c, enum vp_outcome without_task, uint64_t time,
			   uint64_t ip, const struct vp_symbol_loader *loader,
			   struct vp_location *l)
{
	l->task = c->task;
	l->outcome = c->task ? VP_UNNAMED_NO_MAP : without_task;
	l->valid.task_times = c->lasts;
	l->valid.start = c->mapping.map.start;
	l->valid.end = c->mapping.map.end;
	l->is_mapped = c->mapping.is_mapped;
	if (l->is_mapped) {
		l->map = c->mapping.map;
		l->outcome = VP_UNNAMED_NO_SYMBOLS;
		withhold_outdated(l, time);
		enter_file(l, ip, loader);
	}
}

void vp_lookup_task(const struct vp_epoch *epoch, struct vp_timeline_cursor *cursor, uint64_t time,
		    uint64_t ip, const struct vp_symbol_loader *loader, struct vp_location *out)
{
	begin(epoch, ip, out);
	const struct question q = { epoch, cursor, ip, out->in_kernel };
	/* A sample that may be nested gets no boot, so inject puts it into the machine without
	 * names. The answer is valid for no other address. */
	if (may_be_nested(&q, time)) {
		*out = (struct vp_location){ .outcome = VP_UNNAMED_NESTED,
					     .in_kernel = q.in_kernel,
					     .valid.task_times = epoch->nested_times };
		return;
	}
	if (epoch->cpu == VP_NO_CPU)
		return;
	struct vp_span same;
	struct candidate c = candidate_at(&q, time, &same);
	bool is_ambiguous = c.task && !vp_span_has(vp_span_shrunk(same, epoch->error), time);
	if (is_ambiguous)
		c = weigh_candidates(&q, time);
	take_candidate(&c, is_ambiguous ? VP_UNNAMED_AMBIGUOUS : VP_UNNAMED_NOT_FOLLOWED, time, ip,
		       loader, out);
	vp_span_narrow(&out->valid.task_times, epoch->nested_times);
}

void vp_lookup_thread(const struct vp_epoch *epoch, uint32_t tid, uint64_t time, uint64_t ip,
		      const struct vp_symbol_loader *loader, struct vp_location *out)
{
	begin(epoch, ip, out);
	if (!epoch->boot)
		return;
	const struct question q = { epoch, NULL, ip, out->in_kernel };
	struct candidate c = candidate_for(&q, tid, time);
	take_candidate(&c, VP_UNNAMED_NOT_FOLLOWED, time, ip, loader, out);
}

/* Without a clock in common, only code that never came or went can be named. */
static const struct vp_region *region_at(const struct vp_boot *boot, uint64_t ip, uint64_t time)
{
	bool is_timed = vp_boot_info(boot)->is_timed;
	const struct vp_region *region =
		vp_kernel_find(vp_boot_kernel(boot), ip, is_timed ? time : 0);
	return region && (is_timed || vp_region_is_permanent(region)) ? region : NULL;
}

/* Returns the times at which the region is the answer whatever the clock's error. */
static struct vp_span sure_times(const struct vp_region *region, uint64_t error)
{
	struct vp_span life = region->life, sure = vp_span_shrunk(life, error);
	return (struct vp_span){ life.from ? sure.from : 0,
				 life.until != VP_FOREVER ? sure.until : VP_FOREVER };
}

static void enter_kernel(const struct vp_epoch *epoch, uint64_t time, uint64_t ip,
			 struct vp_location *l)
{
	const struct vp_kernel *kernel = vp_boot_kernel(l->boot);
	const struct vp_region *region = region_at(l->boot, ip, time);
	l->outcome = vp_kernel_core(kernel) ? VP_UNNAMED_NO_REGION : VP_UNNAMED_NO_KERNEL;
	if (!region) {
		if (vp_kernel_is_trampoline(kernel, ip))
			l->outcome = VP_UNNAMED_TRAMPOLINE;
		/* Other addresses may be in a region, now or at any time. */
		if (!vp_kernel_is_empty(kernel))
			l->valid.start = l->valid.end = ip;
		return;
	}
	l->valid.code_times = sure_times(region, epoch->error);
	/* The kernel gives the address of a BPF program that has gone to the next one. */
	struct vp_span near = { vp_sub_sat(time, epoch->error),
				vp_add_sat(vp_add_sat(time, epoch->error), 1) };
	if (!vp_span_has(l->valid.code_times, time) &&
	    !vp_kernel_is_alone(kernel, region, ip, near)) {
		l->outcome = VP_UNNAMED_REPLACED;
		l->valid.start = l->valid.end = ip;
		return;
	}
	l->valid.start = region->start;
	l->valid.end = region->end;
	if (region->kind != VP_REGION_CORE && epoch->in_module == VP_UNNAMED_STALE) {
		l->outcome = VP_UNNAMED_STALE;
		return;
	}
	l->region = region;
	l->symtab = region->symbols;
	l->valid.to_symtab = -region->bias;
	if (ip < region->text_end)
		l->valid.end = MIN(region->end, region->text_end);
	if (region->kind == VP_REGION_GENERATED) {
		l->function = region->name;
		l->outcome = epoch->in_module;
	} else if (!vp_symtab_count(region->symbols)) {
		l->outcome = VP_UNNAMED_NO_KERNEL;
	}
}

void vp_lookup_code(const struct vp_epoch *epoch, uint64_t time, uint64_t ip, struct vp_location *l)
{
	if (l->in_kernel && l->boot)
		enter_kernel(epoch, time, ip, l);
	l->symbol = l->symtab ? vp_symtab_find(l->symtab, ip + l->valid.to_symtab) : NULL;
	if (!l->symbol)
		return;
	l->function = vp_symtab_name(l->symtab, l->symbol);
	l->outcome = l->symbol->generated ? VP_NAMED_BY_BOUNDS : VP_NAMED;
	if (l->region && l->region->kind == VP_REGION_MODULE)
		l->outcome = epoch->in_module;
}
