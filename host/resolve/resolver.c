/* The cache in front of the lookup.
 *
 * A recording has millions of samples and few different answers. The cache keeps each step of a
 * lookup for as long as the step said that it holds, and has no rules of its own:
 *
 *   Each vCPU keeps its epoch, and its scheduling interval less the clock's error at both ends. A
 *   sample inside that interval is sure of its thread. For one outside it the thread is ambiguous,
 *   and the cache never answers.
 *
 *   Each boot has a table, by tid, with the last answer for each thread in user code and in the
 *   kernel. A context switch therefore costs one step in the timeline, and no lookup.
 *
 *   Each vCPU keeps the kernel's core and the module that it was last in, since kernel code is the
 *   same for all threads.
 *
 * Everything is tagged with the model's generation, so any change of the model empties the cache.
 * tests/unit/resolve/resolver.c compares all of this with the plain lookup, on random guests. */
#include "host/resolve/resolver.h"

#include "host/resolve/code_cache.h"

#define CACHED_THREADS 512

/* The last answer for one thread in one mode. */
struct thread_entry {
	uint64_t handled_key; /* equals `key` once the consumer has handled the task */
	struct vp_span times;
	uint32_t pid, tid;
	bool has_task, is_followed;
	struct vp_handled_code code; /* of user addresses */

	uint64_t key; /* the generation and the tid */
	struct vp_location location;
};

struct vp_vcpu {
	const uint32_t *model_generation;
	uint32_t generation;
	struct vp_span interval;
	uint64_t key;
	struct thread_entry *entries; /* of the thread that runs: user, kernel */
	struct vp_epoch epoch;
	struct vp_handled_code core, other_region;
	struct vp_span other_region_times;

	struct thread_entry *threads; /* of its boot; NULL while its threads are unknown */
	struct vp_timeline_cursor cursor;
	struct vp_resolver *resolver;
	const struct vp_guest *guest;
	uint32_t index;
	uint64_t boot_id;
	struct thread_entry own_entries[2]; /* in place of `threads` */
};

struct vp_resolver {
	const struct vp_model *model;
	struct vp_resolver_options options;
	GPtrArray *vcpus;
	uint32_t generation;
	GHashTable *threads; /* a guest to an array of the thread_table of each boot */
	struct vp_code_cache *code;
};

struct thread_table {
	uint64_t boot_id;
	struct thread_entry entries[2 * CACHED_THREADS];
};

static void free_vcpu(void *pointer)
{
	vp_timeline_cursor_clear(&((struct vp_vcpu *)pointer)->cursor);
	g_free(pointer);
}

struct vp_resolver *vp_resolver_new(const struct vp_model *model,
				    const struct vp_resolver_options *options)
{
	struct vp_resolver *r = g_new(struct vp_resolver, 1);
	*r = (struct vp_resolver){
		.model = model,
		.options = *options,
		.vcpus = g_ptr_array_new_with_free_func(free_vcpu),
		.threads =
			g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref),
		.code = vp_code_cache_new(),
	};
	return r;
}

void vp_resolver_free(struct vp_resolver *r)
{
	if (!r)
		return;
	g_ptr_array_unref(r->vcpus);
	g_hash_table_unref(r->threads);
	vp_code_cache_free(r->code);
	g_free(r);
}

struct vp_vcpu *vp_resolver_add_vcpu(struct vp_resolver *r, const struct vp_guest *guest,
				     uint32_t index)
{
	struct vp_vcpu *vcpu = g_new0(struct vp_vcpu, 1);
	vcpu->model_generation = vp_model_generation(r->model);
	vcpu->resolver = r;
	vcpu->guest = guest;
	vcpu->index = index;
	g_ptr_array_add(r->vcpus, vcpu);
	return vcpu;
}

void vp_resolver_forget_guest(struct vp_resolver *r, const struct vp_guest *guest)
{
	for (guint i = r->vcpus->len; i--;)
		if (((struct vp_vcpu *)r->vcpus->pdata[i])->guest == guest)
			g_ptr_array_remove_index_fast(r->vcpus, i);
	g_hash_table_remove(r->threads, guest);
}

/* The table of a boot that has been pruned is used again. Its entries are of an old generation. */
static struct thread_entry *threads_of(const struct vp_vcpu *vcpu)
{
	GPtrArray *tables = g_hash_table_lookup(vcpu->resolver->threads, vcpu->guest);
	if (!tables) {
		tables = g_ptr_array_new_with_free_func(g_free);
		g_hash_table_insert(vcpu->resolver->threads, (void *)vcpu->guest, tables);
	}
	struct thread_table *spare = NULL;
	VP_EACH(struct thread_table, table, tables) {
		if (table->boot_id == vcpu->boot_id)
			return table->entries;
		if (!vp_guest_holds_boot(vcpu->guest, table->boot_id))
			spare = table;
	}
	if (!spare) {
		spare = g_new0(struct thread_table, 1);
		g_ptr_array_add(tables, spare);
	}
	spare->boot_id = vcpu->boot_id;
	return spare->entries;
}

static void enter_epoch(struct vp_vcpu *vcpu, uint64_t time)
{
	struct vp_resolver *r = vcpu->resolver;
	vcpu->generation = *vcpu->model_generation;
	if (r->generation != vcpu->generation)
		vp_code_cache_flush(r->code);
	r->generation = vcpu->generation;

	uint32_t old_cpu = vcpu->epoch.cpu;
	vcpu->epoch = vp_epoch_at(vcpu->guest, vcpu->index, time);
	uint64_t boot_id = vcpu->epoch.boot ? vp_boot_info(vcpu->epoch.boot)->id : 0;
	if (boot_id != vcpu->boot_id || vcpu->epoch.cpu != old_cpu)
		vp_timeline_cursor_clear(&vcpu->cursor);
	vcpu->boot_id = boot_id;
	vcpu->threads =
		vcpu->epoch.cpu == VP_NO_CPU || r->options.no_cache ? NULL : threads_of(vcpu);
	vcpu->core = vcpu->other_region = (struct vp_handled_code){ 0 };
	for (unsigned mode = 0; mode < 2; mode++)
		vcpu->own_entries[mode].key = vcpu->own_entries[mode].handled_key = 0;
}

static void find_interval(struct vp_vcpu *vcpu, uint64_t time)
{
	if (vcpu->generation != *vcpu->model_generation || !vp_span_has(vcpu->epoch.times, time))
		enter_epoch(vcpu, time);
	uint32_t tid = VP_TID_UNKNOWN;
	vcpu->interval = VP_ALWAYS;
	vcpu->entries = vcpu->own_entries;
	if (vcpu->threads) {
		tid = vp_timeline_running(vp_boot_timeline(vcpu->epoch.boot), vcpu->epoch.cpu, time,
					  &vcpu->cursor, &vcpu->interval);
		vcpu->interval = vp_span_shrunk(vcpu->interval, vcpu->epoch.error);
		vcpu->entries = &vcpu->threads[2 * (size_t)(tid % CACHED_THREADS)];
	}
	vp_span_narrow(&vcpu->interval, vcpu->epoch.times);
	vcpu->key = (uint64_t)vcpu->generation << 32 | tid;
}

/* Returns the place for the running thread's answer, or NULL if it is unsure which thread that is.
 * Either way the vCPU's epoch is that of `time` afterwards. */
static inline struct thread_entry *entry_at(struct vp_vcpu *vcpu, uint64_t time, uint64_t ip)
{
	if (!vp_span_has(vcpu->interval, time) || vcpu->generation != *vcpu->model_generation) {
		find_interval(vcpu, time);
		if (!vp_span_has(vcpu->interval, time))
			return NULL;
	}
	return &vcpu->entries[ip >= vcpu->epoch.kernel_start];
}

static inline bool is_sure_at(const struct vp_vcpu *vcpu, const struct thread_entry *entry,
			      uint64_t time)
{
	return vp_span_has(vp_span_shrunk(entry->times, vcpu->epoch.error), time);
}

static bool answers(const struct vp_vcpu *vcpu, const struct thread_entry *entry, uint64_t time,
		    uint64_t ip)
{
	return entry && entry->key == vcpu->key && is_sure_at(vcpu, entry, time) &&
	       ip >= entry->location.valid.start && ip < entry->location.valid.end;
}

static void keep(const struct vp_vcpu *vcpu, struct thread_entry *entry,
		 const struct vp_location *l)
{
	*entry = (struct thread_entry){ .key = vcpu->key,
					.times = l->valid.task_times,
					.has_task = l->task,
					.is_followed = l->is_followed,
					.pid = l->task ? l->task->process->pid : 0,
					.tid = l->task ? l->task->tid : 0,
					.location = *l };
}

void vp_resolve(struct vp_vcpu *vcpu, uint64_t time, uint64_t ip, struct vp_location *out)
{
	const struct vp_resolver_options *options = &vcpu->resolver->options;
	struct thread_entry *entry = NULL;
	if (options->no_cache)
		enter_epoch(vcpu, time);
	else
		entry = entry_at(vcpu, time, ip);

	if (answers(vcpu, entry, time, ip)) {
		*out = entry->location;
	} else {
		vp_lookup_task(&vcpu->epoch, &vcpu->cursor, time, ip, &options->loader, out);
		if (entry)
			keep(vcpu, entry, out);
	}
	vp_lookup_code(&vcpu->epoch, time, ip, out);
}

struct vp_span vp_vcpu_same_task(const struct vp_vcpu *vcpu, const struct vp_location *location)
{
	/* Without the cache, the interval stays empty. */
	struct vp_span times = vp_span_shrunk(location->valid.task_times, vcpu->epoch.error);
	vp_span_narrow(&times, vcpu->interval);
	return times;
}

void vp_resolve_in_thread(const struct vp_resolver *r, const struct vp_guest *guest, uint32_t tid,
			  uint64_t time, uint64_t ip, struct vp_location *out)
{
	struct vp_epoch epoch = vp_epoch_at(guest, VP_NO_CPU, time);
	epoch.error = 0; /* the time is from the guest's own clock */
	vp_lookup_thread(&epoch, tid, time, ip, &r->options.loader, out);
	vp_lookup_code(&epoch, time, ip, out);
}

void vp_resolve_frame(const struct vp_resolver *r, const struct vp_guest *guest, uint32_t tid,
		      uint64_t time, uint64_t ip, bool in_kernel, struct vp_location *out)
{
	struct vp_epoch epoch = vp_epoch_at(guest, VP_NO_CPU, time);
	epoch.error = 0;
	epoch.kernel_start = in_kernel ? 0 : UINT64_MAX;
	vp_lookup_thread(&epoch, tid, time, ip, &r->options.loader, out);
	vp_lookup_code(&epoch, time, ip, out);
}

void vp_vcpu_set_handled(struct vp_vcpu *vcpu, uint64_t time, uint64_t ip,
			 const struct vp_location *l, bool whole, uint64_t counters[VP_OUTCOMES])
{
	if (vcpu->resolver->options.no_cache || vcpu->generation != *vcpu->model_generation)
		return;
	struct thread_entry *entry = entry_at(vcpu, time, ip);
	if (!answers(vcpu, entry, time, ip))
		return;
	entry->handled_key = entry->key;
	struct vp_handled_code code =
		vp_code_cache_add(vcpu->resolver->code, l, ip, whole, counters);
	if (!code.size)
		return;
	if (!l->in_kernel) {
		entry->code = code;
	} else if (!l->boot || vp_kernel_is_empty(vp_boot_kernel(l->boot)) ||
		   (l->region && l->region->kind == VP_REGION_CORE)) {
		vcpu->core = code;
	} else {
		vcpu->other_region = code;
		vcpu->other_region_times = l->valid.code_times;
	}
}

/* The loop that calls this takes nearly all samples. Linking with LTO puts it there. */
inline __attribute__((always_inline)) bool vp_resolve_repeat(struct vp_vcpu *vcpu, uint64_t time,
							     uint64_t ip, struct vp_repeat *out)
{
	const struct thread_entry *entry = entry_at(vcpu, time, ip);
	if (!entry || entry->handled_key != vcpu->key || !is_sure_at(vcpu, entry, time))
		return false;
	/* By index, since a branch on kernel or user is often mispredicted. */
	bool in_kernel = ip >= vcpu->epoch.kernel_start;
	const struct vp_handled_code *const likeliest[] = { &entry->code, &vcpu->core };
	uint64_t *counter = vp_handled_code_find(likeliest[in_kernel], ip);
	if (!counter && in_kernel && vp_span_has(vcpu->other_region_times, time))
		counter = vp_handled_code_find(&vcpu->other_region, ip);
	*out = (struct vp_repeat){ .boot_id = vcpu->boot_id,
				   .counter = counter,
				   .pid = entry->pid,
				   .tid = entry->tid,
				   .has_task = entry->has_task,
				   .is_followed = entry->is_followed,
				   .in_kernel = in_kernel };
	return counter;
}
