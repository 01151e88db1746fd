/* The cache must never change an answer. Random guests are resolved with it and without. */
#include "host/symbols/kallsyms.h"
#include "tests/unit/made_up_guest.h"

#define CPUS 2
#define STEP 4000
#define TEXT 0xffffffff81000000
#define MODULE 0xffffffffc0000000
#define BPF 0xffffffffc0100000

/* Tids that are 512 apart share a place in the cache. */
static const uint32_t tids[] = { 5, 517, 6, 7, 1029, 8 };

struct world {
	struct made_up m;
	GRand *random;
	struct vp_dso *files[4];
	uint64_t now, counted_to;
};

static uint32_t below(const struct world *w, uint32_t limit)
{
	return (uint32_t)g_rand_int_range(w->random, 0, (gint32)limit);
}

static void give_symbols(const struct world *w, struct vp_dso *dso)
{
	struct vp_symtab *t = vp_symtab_new();
	t->segments[t->segment_count++] = (struct vp_segment){ 0x10000, 0x100, 0x600 };
	for (uint64_t at = 0x10000, size; at < 0x10600; at += size + below(w, 2) * 12ULL) {
		size = 8 + below(w, 200);
		g_autofree char *name = g_strdup_printf("f%" PRIx64, at);
		if (below(w, 3))
			vp_symtab_add(t, at, size, name, strlen(name));
		else
			vp_symtab_add_generated(t, at, size);
	}
	vp_symtab_finish(t);
	vp_dsos_set_symbols(vp_boot_dsos(w->m.boot), dso, vp_symbols_new(t));
}

static void take_snapshot(const struct world *w)
{
	g_autofree char *text = g_strdup_printf(
		"ffffffff81000000 T a\nffffffff81000108 T b\nffffffff81000400 T _etext\n"
		"ffffffff81000600 T init\nffffffff81000700 T _einittext\n"
		"ffffffffc0000000 t c\t[m%u]\nffffffffc0000208 t d\t[m]\n",
		below(w, 2));
	g_autoptr(GArray) parts = g_array_new(FALSE, FALSE, sizeof(struct vp_kernel_part));
	VP_AUTO(vp_snapshot_freep) struct vp_snapshot *snapshot = NULL;
	assert_int_equal(vp_kallsyms_parse(text, parts, &snapshot, &(struct vp_error){ "" }), 0);
	vp_kernel_confirm(vp_boot_kernel(w->m.boot), w->now);
	vp_kernel_apply(vp_boot_kernel(w->m.boot), snapshot,
			(struct vp_span){ w->now, w->now + 5 });
}

/* Nested guests are rare, so that most samples still have names to compare. */
static void change_nesting(struct world *w, uint32_t tid)
{
	struct vp_nesting *nesting = vp_guest_nesting(w->m.guest);
	GArray *pids = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	g_array_append_vals(pids, &tid, !!below(w, 4));
	vp_nesting_set_vmms(nesting, w->now, 0, pids, below(w, 8));
	vp_nesting_add_runs(nesting, &(struct vp_nested_runs){
					     { w->counted_to, w->now }, !below(w, 8), false });
	w->counted_to = w->now;
}

static void change_something(struct world *w)
{
	uint32_t tid = tids[below(w, VP_COUNT(tids))], other = tids[below(w, VP_COUNT(tids))];
	uint32_t choice = below(w, 400);
	struct vp_task_event event = { .time = w->now, .pid = tid, .tid = tid, .name = "x" };
	if (choice < 330 && choice >= 326) {
		change_nesting(w, tid);
		w->files[1]->outdated_from = w->now - below(w, 2) * MIN(w->now, 500);
	} else if (choice < 330) {
		add_switch(&w->m, below(w, CPUS), w->now,
			   choice < 20	 ? 0
			   : choice < 25 ? VP_TID_UNKNOWN
					 : tid);
	} else if (choice < 360) {
		map_dso(&w->m, w->now, tid, below(w, 5) ? w->files[below(w, 4)] : NULL,
			CODE + below(w, 3) * 0x200ULL, 0x400 + below(w, 2) * 0x400ULL);
	} else if (choice < 366) {
		exec(&w->m, w->now, tid, below(w, 2) ? "one" : "two");
	} else if (choice < 374) {
		start_child(&w->m, w->now, other, below(w, 2) ? tid : other, tid);
	} else if (choice < 378) {
		take_snapshot(w);
	} else if (choice < 384) {
		vp_clock_add(vp_boot_clock(w->m.boot), w->now, w->now, below(w, 12));
	} else {
		event.kind = choice < 388   ? VP_TASK_COMM
			     : choice < 394 ? VP_TASK_KSYMBOL_ADD
			     : choice < 399 ? VP_TASK_KSYMBOL_REMOVE
					    : VP_TASK_RESET;
		event.start = BPF + below(w, 4) * 0x100ULL;
		event.len = 0x80 + below(w, 2) * 0x100ULL;
		add_event(&w->m, event, NULL);
	}
}

static uint64_t any_address(const struct world *w)
{
	static const uint64_t bases[] = { CODE, CODE, CODE, TEXT, TEXT, MODULE, BPF };
	return bases[below(w, VP_COUNT(bases))] + below(w, 0x80) * 0x11ULL;
}

/* Returns whether the cache knew the sample as a repeat. */
static bool compare(struct vp_vcpu *cached, struct vp_vcpu *plain, uint64_t time, uint64_t ip,
		    uint64_t counters[VP_OUTCOMES], bool whole)
{
	struct vp_location truth, l;
	struct vp_repeat repeat;
	vp_resolve(plain, time, ip, &truth);
	counters[truth.outcome]++;
	bool is_repeat = vp_resolve_repeat(cached, time, ip, &repeat);
	if (is_repeat) {
		assert_int_equal(repeat.counter - counters, truth.outcome);
		assert_int_equal(repeat.boot_id, truth.boot ? vp_boot_info(truth.boot)->id : 0);
		assert_int_equal(repeat.has_task, truth.task != NULL);
		assert_int_equal(repeat.tid, truth.task ? truth.task->tid : 0);
		assert_int_equal(repeat.pid, truth.task ? truth.task->process->pid : 0);
		assert_int_equal(repeat.in_kernel, truth.in_kernel);
	}
	vp_resolve(cached, time, ip, &l);
	assert_int_equal(l.outcome, truth.outcome);
	assert_int_equal(l.is_early, truth.is_early);
	assert_ptr_equal(l.boot, truth.boot);
	assert_ptr_equal(l.task, truth.task);
	assert_ptr_equal(l.region, truth.region);
	assert_ptr_equal(l.map.dso, truth.map.dso);
	assert_int_equal(l.map.start - l.map.offset, truth.map.start - truth.map.offset);
	assert_ptr_equal(l.function, truth.function);
	vp_vcpu_set_handled(cached, time, ip, &l, whole, counters);
	return is_repeat;
}

static size_t try_world(guint32 seed, uint64_t counters[VP_OUTCOMES])
{
	g_autoptr(GRand) random = g_rand_new_with_seed(seed);
	struct world w = { .m = made_up_guest(CPUS, 4), .random = random, .now = 1 };
	for (unsigned i = 0; i < VP_COUNT(w.files); i++) {
		w.files[i] = add_file(&w.m, VP_FILE_ELF, "file");
		if (i)
			give_symbols(&w, w.files[i]);
	}
	take_snapshot(&w);
	struct vp_resolver *resolvers[2];
	struct vp_vcpu *vcpus[2][CPUS + 1];
	for (unsigned plain = 0; plain < 2; plain++) {
		resolvers[plain] = vp_resolver_new(
			w.m.model, &(struct vp_resolver_options){ .no_cache = plain });
		for (uint32_t cpu = 0; cpu <= CPUS; cpu++)
			vcpus[plain][cpu] = vp_resolver_add_vcpu(resolvers[plain], w.m.guest,
								 cpu < CPUS ? cpu : VP_NO_CPU);
	}

	/* The model grows and is pruned between rounds, whose samples come CPU by CPU. */
	size_t repeats = 0;
	for (uint64_t begin = 0; begin < 10ULL * STEP; begin += STEP) {
		while (w.now < begin + STEP) {
			change_something(&w);
			w.now += below(&w, 40);
		}
		vp_guest_info(w.m.guest)->known.until = begin + STEP - below(&w, 50);
		vp_model_prune(w.m.model, vp_sub_sat(begin, below(&w, 2) * (uint64_t)STEP));
		for (uint32_t cpu = 0; cpu <= CPUS; cpu++)
			for (uint64_t time = begin; time < begin + STEP; time += below(&w, 3))
				repeats += compare(vcpus[0][cpu], vcpus[1][cpu],
						   vp_sub_sat(time, below(&w, 50) ? 0 : 300),
						   any_address(&w), counters, seed % 2);
	}
	vp_resolver_free(resolvers[0]);
	vp_resolver_free(resolvers[1]);
	made_up_clear(&w.m);
	return repeats;
}

static void cached_and_uncached_answers_are_the_same(void **state)
{
	uint64_t counters[VP_OUTCOMES] = { 0 }, samples = 0, repeats = 0;
	for (guint32 seed = SEED; seed < SEED + 6; seed++)
		repeats += try_world(seed, counters);
	for (unsigned outcome = 0; outcome < VP_OUTCOMES; outcome++)
		samples += counters[outcome];
	/* The comparison means little unless the cache was used, and the guests were varied. */
	assert_true(repeats > samples / 4);
	const enum vp_outcome met[] = { VP_NAMED,
					VP_NAMED_BY_BOUNDS,
					VP_UNNAMED_NO_BOOT,
					VP_UNNAMED_NO_REGION,
					VP_UNNAMED_NO_CPU,
					VP_UNNAMED_NOT_FOLLOWED,
					VP_UNNAMED_AMBIGUOUS,
					VP_UNNAMED_NO_MAP,
					VP_UNNAMED_NO_SYMBOLS,
					VP_UNNAMED_NO_FUNCTION };
	for (size_t i = 0; i < VP_COUNT(met); i++)
		assert_true(counters[met[i]] > 100);
}

RUN_TESTS(cmocka_unit_test(cached_and_uncached_answers_are_the_same))
