#include "host/analysis/culprits.h"

/* Explaining a wait visits every thread, so one below this part of the window is left alone. */
#define WORTH_EXPLAINING 0.005
/* A vCPU gets few samples where it waits, but hardly fewer than this part of its due. */
#define LEAST_PRESENCE 0.25
/* On up to this many CPUs, a vCPU may be the only one that waits. */
#define FEW_CPUS 4

/* The wait of the VM at hand behind one party. On a large host every VM meets every party on every
 * CPU, which is too often for a hash table. */
struct tally {
	const struct vp_party *party;
	double ns;
};

struct occupant {
	struct tally *tally;
	double ns;
};

struct contended_cpu {
	double busy_ns, profiler_ns;
	GArray *occupants;
	double charge; /* for the VM at hand: how much of its wait each nanosecond here explains */
};

struct place {
	struct contended_cpu *cpu;
	double presence; /* the part of a vCPU's wait that may have been here */
	double own_ns, weight;
};

/* Returns the part of a party's work that virt-perf has caused, from 0 to 1. */
static double profiler_part_of(const struct vp_party *party, bool some_vm_was_set_up)
{
	if (party->kind == VP_PARTY_PROFILER || (party->is_management && some_vm_was_set_up))
		return 1;
	return party->vm ? party->vm->profiler_part : 0;
}

static void free_cpu(void *cpu)
{
	g_array_unref(((struct contended_cpu *)cpu)->occupants);
	g_free(cpu);
}

/* Samples can be too few to show all that a vCPU ran, which the scheduler has counted. */
static double ns_on(const struct vp_thread_account *thread, uint64_t period)
{
	double ns = (double)thread->use.ns + (double)thread->in_guest.ns;
	if (thread->ran_ns.is_known && !thread->vm->ran_unsampled)
		ns = MAX(ns, (double)thread->ran_ns.value);
	return period ? ns * (double)period /
				((double)thread->use.period + (double)thread->in_guest.period)
		      : 0;
}

/* Returns by how much the samples of the profiler fall short of its counted time. */
static double profiler_shortfall(const struct vp_accounting *accounting)
{
	double sampled = 0;
	VP_EACH(const struct vp_thread_account, thread, accounting->threads.all)
		sampled += thread->party->kind == VP_PARTY_PROFILER ? (double)thread->use.ns : 0;
	return sampled > 0 ? MAX((double)accounting->profiler_ns / sampled, 1) : 1;
}

static void add_occupant(struct contended_cpu *cpu, GHashTable *tallies,
			 const struct vp_party *party, double ns)
{
	struct occupant *last =
		cpu->occupants->len
			? &g_array_index(cpu->occupants, struct occupant, cpu->occupants->len - 1)
			: NULL;
	cpu->busy_ns += ns;
	cpu->profiler_ns += ns * profiler_part_of(party, false);
	if (last && last->tally->party == party) {
		last->ns += ns;
		return;
	}
	struct occupant occupant = { g_hash_table_lookup(tallies, party), ns };
	if (!occupant.tally) {
		occupant.tally = g_memdup2(&(struct tally){ party, 0 }, sizeof(struct tally));
		g_hash_table_insert(tallies, (void *)party, occupant.tally);
	}
	g_array_append_val(cpu->occupants, occupant);
}

static GHashTable *occupants_by_cpu(const struct vp_accounting *accounting, GHashTable *tallies)
{
	double shortfall = profiler_shortfall(accounting);
	GHashTable *cpus = g_hash_table_new_full(NULL, NULL, NULL, free_cpu);
	VP_EACH(const struct vp_thread_account, thread, accounting->threads.all)
		for (guint i = 0; thread->tid && thread->cpus && i < thread->cpus->len; i++) {
			const struct vp_cpu_use *use =
				&g_array_index(thread->cpus, struct vp_cpu_use, i);
			struct contended_cpu *cpu =
				g_hash_table_lookup(cpus, GUINT_TO_POINTER(use->cpu));
			if (!cpu) {
				cpu = g_new(struct contended_cpu, 1);
				*cpu = (struct contended_cpu){ .occupants = g_array_new(
								       FALSE, FALSE,
								       sizeof(struct occupant)) };
				g_hash_table_insert(cpus, GUINT_TO_POINTER(use->cpu), cpu);
			}
			bool is_profiler = thread->party->kind == VP_PARTY_PROFILER;
			add_occupant(cpu, tallies, thread->party,
				     ns_on(thread, use->period) * (is_profiler ? shortfall : 1));
		}
	return cpus;
}

static double total_of(const GArray *uses)
{
	double total = 0;
	for (guint i = 0; uses && i < uses->len; i++)
		total += (double)g_array_index(uses, struct vp_cpu_use, i).period;
	return total;
}

/* Returns the sampled CPUs on which a vCPU may have waited, going by where the counters and its own
 * samples show it. Where perf left CPUs out, the samples would put all of it on the rest. */
static GArray *places_of(const struct vp_accounting *accounting, const struct vp_vcpu_times *vcpu,
			 GHashTable *cpus)
{
	const GArray *hints[] = { vcpu->waits_by_cpu,
				  accounting->samples_some_cpus ? NULL : vcpu->thread->cpus };
	const double totals[] = { total_of(hints[0]), total_of(hints[1]) };
	g_autoptr(GArray) all = NULL;
	for (size_t h = 0; h < VP_COUNT(hints); h++)
		for (guint i = 0; totals[h] > 0 && i < hints[h]->len; i++) {
			const struct vp_cpu_use *use =
				&g_array_index(hints[h], struct vp_cpu_use, i);
			vp_cpu_uses_add(&all, use->cpu,
					(uint64_t)(0x1p32 * (double)use->period / totals[h]));
		}
	GArray *places = g_array_new(FALSE, FALSE, sizeof(struct place));
	double total = total_of(all);
	for (guint i = 0; all && total > 0 && i < all->len; i++) {
		const struct vp_cpu_use *use = &g_array_index(all, struct vp_cpu_use, i);
		const struct place place = {
			.cpu = g_hash_table_lookup(cpus, GUINT_TO_POINTER(use->cpu)),
			.presence = (double)use->period / total,
			.own_ns = ns_on(vcpu->thread, vp_cpu_uses_of(vcpu->thread->cpus, use->cpu))
		};
		if (place.cpu)
			g_array_append_val(places, place);
	}
	return places;
}

static void add_wait(GHashTable *sums, const struct vp_party *party, double ns)
{
	double *sum = g_hash_table_lookup(sums, party);
	if (!sum) {
		sum = g_new0(double, 1);
		g_hash_table_insert(sums, (void *)party, sum);
	}
	*sum += ns;
}

/* Charges the wait to the CPUs, the more to each the busier others kept it. */
static void charge_cpus(const struct vp_times *times, const struct vp_vcpu_times *vcpu, double wait,
			GHashTable *cpus, GPtrArray *charged, GHashTable *sums)
{
	g_autoptr(GArray) array = places_of(times->accounting, vcpu, cpus);
	struct place *places = (void *)array->data;
	double weights = 0;
	for (guint i = 0; i < array->len; i++) {
		places[i].weight =
			places[i].presence * MAX(places[i].cpu->busy_ns - places[i].own_ns, 0);
		weights += places[i].weight;
	}
	double most = times->accounting->samples_some_cpus ? 1 : 1 / LEAST_PRESENCE;
	for (guint i = 0; i < array->len; i++) {
		struct contended_cpu *cpu = places[i].cpu;
		double others = cpu->busy_ns - places[i].own_ns;
		if (others < 1 || places[i].weight <= 0)
			continue;
		double charge = MIN(
			wait * MIN(places[i].weight / weights, most * places[i].presence) / others,
			1);
		if (cpu->charge <= 0)
			g_ptr_array_add(charged, cpu);
		cpu->charge += charge;
		/* A vCPU does not wait behind itself. */
		add_wait(sums, vcpu->thread->party, -charge * places[i].own_ns);
	}
}

static void estimate(const struct vp_times *times, const struct vp_vm_times *vm, GHashTable *cpus,
		     GHashTable *tallies, GHashTable *sums)
{
	g_autoptr(GPtrArray) charged = g_ptr_array_new();
	double unthrottled = 1 - (double)vm->quota_ns / (double)vm->ns[VP_VCPU_WAITING];
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus)
		if (vcpu->ns[VP_VCPU_WAITING] && unthrottled > 0)
			charge_cpus(times, vcpu, unthrottled * (double)vcpu->ns[VP_VCPU_WAITING],
				    cpus, charged, sums);
	VP_EACH(struct contended_cpu, cpu, charged) {
		for (guint i = 0; i < cpu->occupants->len; i++) {
			const struct occupant *occupant =
				&g_array_index(cpu->occupants, struct occupant, i);
			occupant->tally->ns += cpu->charge * occupant->ns;
		}
		cpu->charge = 0;
	}
	GHashTableIter each;
	g_hash_table_iter_init(&each, tallies);
	for (struct tally *tally; g_hash_table_iter_next(&each, NULL, (void **)&tally);
	     tally->ns = 0)
		if (tally->ns > 0)
			add_wait(sums, tally->party, tally->ns);
}

/* While the profiler or an agent holds one of a vCPU's CPUs, the scheduler puts the vCPU behind
 * somebody else on another. So all of that time can have made it wait. A vCPU that waits though it
 * has many CPUs is one of many that do, and they share that time. */
static double displaced_ns(const struct vp_times *times, const struct vp_vm_times *vm,
			   GHashTable *cpus)
{
	double displaced = 0;
	VP_EACH(const struct vp_vcpu_times, vcpu, vm->vcpus) {
		g_autoptr(GArray) places = places_of(times->accounting, vcpu, cpus);
		double held = 0;
		for (guint i = 0; i < places->len; i++) {
			const struct place *place = &g_array_index(places, struct place, i);
			held += MAX(place->cpu->profiler_ns - place->own_ns * vm->vm->profiler_part,
				    0);
		}
		held /= MAX((double)places->len / FEW_CPUS, 1);
		displaced += MIN(held, (double)vcpu->ns[VP_VCPU_WAITING]);
	}
	return displaced;
}

static int by_own_time(const void *left, const void *right)
{
	const struct vp_culprit *a = left, *b = right;
	int order = vp_compare(b->own_ns, a->own_ns);
	order = order ? order : strcmp(a->party->name, b->party->name);
	return order ? order : vp_compare(a->party->kind, b->party->kind);
}

/* In switch records a throttled vCPU is like one that waits behind whoever runs meanwhile. */
static double part_without_quota(const struct vp_vm_times *vm, GHashTable *sums)
{
	double idle = 0, others = 0;
	GHashTableIter each;
	g_hash_table_iter_init(&each, sums);
	for (void *party, *ns; g_hash_table_iter_next(&each, &party, &ns);)
		*(((const struct vp_party *)party)->kind == VP_PARTY_IDLE ? &idle : &others) +=
			*(double *)ns;
	return vm->behind && others > 0 ? CLAMP(1 - ((double)vm->quota_ns - idle) / others, 0, 1)
					: 1;
}

static void list_culprits(struct vp_vm_times *vm, GHashTable *sums, double displaced,
			  bool some_vm_was_set_up)
{
	double kept = part_without_quota(vm, sums), own_part = 1 - vm->vm->profiler_part;
	double wait = (double)vm->ns[VP_VCPU_WAITING], behind_profiler = 0;
	GHashTableIter each;
	g_hash_table_iter_init(&each, sums);
	for (void *key, *sum; g_hash_table_iter_next(&each, &key, &sum);) {
		const struct vp_party *party = key;
		double ns = MAX(*(double *)sum, 0),
		       by_profiler = profiler_part_of(party, some_vm_was_set_up);
		behind_profiler += ns * kept * by_profiler;
		const struct vp_culprit culprit = { party, (uint64_t)ns,
						    (uint64_t)(ns * kept * (1 - by_profiler)) };
		if (culprit.ns)
			g_array_append_val(vm->culprits, culprit);
	}
	double rest = MAX(wait - (double)vm->quota_ns - behind_profiler, 0);
	double own = MAX(rest - MAX(displaced - behind_profiler, 0), 0) * own_part;
	for (guint i = 0; i < vm->culprits->len; i++) {
		struct vp_culprit *culprit = &g_array_index(vm->culprits, struct vp_culprit, i);
		culprit->own_ns = rest > 0 ? (uint64_t)((double)culprit->own_ns * own / rest) : 0;
	}
	g_array_sort(vm->culprits, by_own_time);
	vm->quota_ns = (uint64_t)((double)vm->quota_ns * own_part);
	vm->profiler_wait_ns = (uint64_t)MAX(wait - (double)vm->quota_ns - own, 0);
}

void vp_culprits_find(struct vp_times *times)
{
	const struct vp_accounting *accounting = times->accounting;
	g_autoptr(GHashTable) cpus = NULL;
	g_autoptr(GHashTable) tallies = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	bool some_vm_was_set_up = false;
	VP_EACH(const struct vp_vm_account, vm, accounting->vms)
		some_vm_was_set_up |= vm->was_set_up;
	VP_EACH(struct vp_vm_times, vm, times->vms) {
		g_autoptr(GHashTable) sums = g_hash_table_new_full(NULL, NULL, NULL, g_free);
		vm->quota_ns = vm->throttled_ns.is_known ? vm->throttled_ns.value
							 : vm->preempted_by_idle_ns;
		vm->sees_culprits =
			vm->behind || (accounting->has_time && accounting->sees_other_programs);
		GHashTableIter each;
		if (vm->behind)
			g_hash_table_iter_init(&each, vm->behind);
		for (void *party, *ns; vm->behind && g_hash_table_iter_next(&each, &party, &ns);)
			add_wait(sums, party, (double)*(uint64_t *)ns);
		bool is_worth_it =
			accounting->has_time && (double)vm->ns[VP_VCPU_WAITING] >
							WORTH_EXPLAINING * (double)times->window_ns;
		if (is_worth_it && !cpus)
			cpus = occupants_by_cpu(accounting, tallies);
		if (is_worth_it && !vm->behind && vm->sees_culprits)
			estimate(times, vm, cpus, tallies, sums);
		list_culprits(vm, sums, is_worth_it ? displaced_ns(times, vm, cpus) : 0,
			      some_vm_was_set_up);
	}
}

/* A VM's vCPUs and its other threads have different remedies, but are one neighbour. */
static uint64_t with_rest_of_vm(GHashTable *first_by_vm, const struct vp_culprit **culprit)
{
	const struct vp_vm_account *vm = (*culprit)->party->vm;
	const struct vp_culprit *first = vm ? g_hash_table_lookup(first_by_vm, vm) : NULL;
	uint64_t ns = (*culprit)->own_ns + (first ? first->own_ns : 0);
	if (first)
		*culprit = first;
	else if (vm)
		g_hash_table_insert(first_by_vm, (void *)vm, (void *)*culprit);
	return ns;
}

struct vp_blame vp_blame_others(const struct vp_vm_times *vm)
{
	enum {
		OWN,
		OTHERS,
		NOBODY,
		UNKNOWN,
		GROUPS
	};
	uint64_t sums[GROUPS] = { 0 },
		 lost = vp_sub_sat(vm->ns[VP_VCPU_WAITING], vm->profiler_wait_ns + vm->quota_ns);
	const struct vp_culprit *most[GROUPS] = { NULL };
	uint64_t most_ns[GROUPS] = { 0 };
	g_autoptr(GHashTable) first_by_vm = g_hash_table_new(NULL, NULL);
	for (guint i = 0; i < vm->culprits->len; i++) {
		const struct vp_culprit *culprit =
			&g_array_index(vm->culprits, struct vp_culprit, i);
		enum vp_party_kind kind = culprit->party->kind;
		unsigned group = culprit->party->vm == vm->vm ? OWN
				 : kind == VP_PARTY_UNKNOWN   ? UNKNOWN
				 : kind >= VP_PARTY_PROFILER  ? NOBODY
							      : OTHERS;
		sums[group] += culprit->own_ns;
		uint64_t ns = with_rest_of_vm(first_by_vm, &culprit);
		if (!most[group] || ns > most_ns[group]) {
			most[group] = culprit;
			most_ns[group] = ns;
		}
	}
	if (sums[OWN] + sums[OTHERS] > lost / 2 && sums[OWN] > sums[OTHERS])
		return (struct vp_blame){ VP_WAIT_ITSELF, lost, most[OWN], most_ns[OWN] };
	if (sums[OWN] + sums[OTHERS] > lost / 2 && most[OTHERS])
		return (struct vp_blame){ most_ns[OTHERS] >= lost / 2 ? VP_WAIT_NEIGHBOUR
								      : VP_WAIT_NEIGHBOURS,
					  lost, most[OTHERS], most_ns[OTHERS] };
	bool is_unseen = !vm->sees_culprits || vm->vm->ran_unsampled || sums[UNKNOWN] > lost / 2;
	return (struct vp_blame){ is_unseen ? VP_WAIT_UNSEEN : VP_WAIT_UNEXPLAINED, lost, NULL, 0 };
}

struct vp_blame vp_blame(const struct vp_vm_times *vm)
{
	struct vp_blame blame = vp_blame_others(vm);
	if (MAX(vm->quota_ns, vm->profiler_wait_ns) > blame.lost_ns)
		blame = (struct vp_blame){ vm->quota_ns > vm->profiler_wait_ns ? VP_WAIT_QUOTA
									       : VP_WAIT_PROFILER,
					   blame.lost_ns, NULL, 0 };
	return blame;
}
