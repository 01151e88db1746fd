/* An event is named in one of two models. The host's events and injected ones are looked up in the
 * replay, by their thread and the mode that the record states, exactly as perf does it. A guest's
 * sample that was not injected has only a vCPU thread, a time and an address, and the resolver
 * works out the rest in the guests' model. Both ways end in one vp_location, and frame_of() turns
 * that into the frame that a person reads.
 *
 * A profile has tens of millions of frames and few different ones. So two tables keep what the
 * replay said of threads and of addresses, for as long as it said that the answer holds. The
 * guests' model needs no such tables, since the resolver has a cache for vCPUs. */
#include "host/events/namer.h"

#include "host/base/demangle.h"
#include "host/base/huge_pages.h"
#include "host/base/string_hash.h"

#define THREAD_BITS 12
/* The table of addresses has pairs, the newer first. It grows while it keeps missing. */
#define FIRST_ADDRESS_BITS 11
#define MORE_ADDRESS_BITS 3
#define MAX_ADDRESS_BITS 17
#define GOLDEN_RATIO 0x9e3779b97f4a7c15
#define RECENT_VCPUS 4096
/* A guest can make up names without end. */
#define MAX_DEMANGLED_BYTES (16U << 20)
#define KERNEL_ADDRESS (1ULL << 63)

struct cached_thread {
	uint64_t pid_and_tid;
	struct vp_replayed_machine *machine; /* NULL in an empty entry */
	uint64_t version;
	struct vp_span times;
	const char *comm;

	/* Where the replay has its maps. */
	const struct vp_guest *guest;
	uint32_t tid;
	uint64_t process_id; /* 0 if it has none */
};

struct cached_address {
	uint64_t ip;
	uint64_t tag; /* stands for the mapper, the process and the replay's version */
	struct vp_span times;
	const void *frame;
};

/* What is the same for all frames of one event. The arrays are indexed by `in_kernel`. */
struct name_question {
	struct vp_namer *namer;
	const struct vp_frame_mapper *mapper;
	const struct cached_thread *thread;
	uint64_t time;
	uint64_t tags[2], salts[2];
};

struct vp_namer {
	struct vp_event_vcpu *recent_vcpus[RECENT_VCPUS];
	GHashTable *vcpus; /* a pid to an array of its vp_event_vcpu */
	struct vp_guest_source source;
	struct vp_resolver *resolver; /* NULL without a model of the guests */
	int status;
	struct vp_error error;

	struct vp_replay *replay;
	struct vp_resolver *replay_resolver;
	struct cached_thread *threads;
	struct cached_address *addresses;
	unsigned address_bits;
	uint64_t address_misses;

	struct vp_frame_mapper leaves;
	GHashTable *demangled;
	size_t demangled_bytes;
};

struct vp_namer *vp_namer_new(struct vp_replay *replay, const struct vp_guest_source *guests)
{
	struct vp_namer *n = g_new0(struct vp_namer, 1);
	n->vcpus = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref);
	n->source = *guests;
	n->resolver =
		n->source.model ? vp_resolver_new(n->source.model, &n->source.resolver) : NULL;
	n->replay = replay;
	n->replay_resolver = vp_resolver_new(vp_replay_model(replay),
					     &(struct vp_resolver_options){ .no_cache = false });
	n->threads = g_new0(struct cached_thread, 1 << THREAD_BITS);
	n->leaves = vp_stack_frames_mapper(vp_stack_frames_new());
	n->demangled = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, g_free);
	return n;
}

void vp_namer_free(struct vp_namer *n)
{
	g_hash_table_unref(n->demangled);
	g_hash_table_unref(n->leaves.context);
	g_hash_table_unref(n->vcpus);
	g_free(n->addresses);
	g_free(n->threads);
	vp_resolver_free(n->replay_resolver);
	vp_resolver_free(n->resolver);
	g_free(n);
}

void vp_namer_drop_frames(struct vp_namer *n)
{
	g_clear_pointer(&n->addresses, g_free);
	g_hash_table_remove_all(n->leaves.context);
}

void vp_namer_forget_guest(struct vp_namer *n, uint32_t pid)
{
	const GPtrArray *vcpus = g_hash_table_lookup(n->vcpus, GUINT_TO_POINTER(pid));
	if (!vcpus)
		return;
	const struct vp_guest *forgotten = NULL;
	VP_EACH(const struct vp_event_vcpu, vcpu, vcpus) {
		n->recent_vcpus[vcpu->tid % RECENT_VCPUS] = NULL;
		if (vcpu->guest && vcpu->guest != forgotten)
			vp_resolver_forget_guest(n->resolver, forgotten = vcpu->guest);
	}
	g_hash_table_remove(n->vcpus, GUINT_TO_POINTER(pid));
}

int vp_namer_check(const struct vp_namer *n, struct vp_error *err)
{
	if (n->status < 0)
		*err = n->error;
	return n->status;
}

/* Keeps the failure of one of the source's functions, after which none of them is called again. */
static int note_result(struct vp_namer *n, int result)
{
	n->status = MIN(result, 0);
	return result;
}

static uint32_t followed_cpus(const struct vp_guest *guest)
{
	uint32_t count = 0;
	VP_EACH(const struct vp_boot, boot, vp_guest_boots(guest))
		count = MAX(count, vp_timeline_cpus(vp_boot_timeline(boot)));
	return count;
}

static bool is_index_taken(const GPtrArray *siblings, uint32_t index)
{
	VP_EACH(const struct vp_event_vcpu, sibling, siblings)
		if (sibling->index == index)
			return true;
	return false;
}

/* perf shows the index, so even a guess must differ from those of the VM's other threads. */
static uint32_t lowest_free_index(const GPtrArray *siblings)
{
	bool is_taken[VP_MAX_CPUS + 1] = { false };
	VP_EACH(const struct vp_event_vcpu, sibling, siblings)
		is_taken[MIN(sibling->index, VP_MAX_CPUS)] = true;
	uint32_t index = 0;
	while (index < VP_MAX_CPUS && is_taken[index])
		index++;
	return index;
}

/* A VMM starts its vCPU threads in order, so with all of them in view their rank is their index. */
static void index_by_rank(struct vp_namer *n, const GPtrArray *siblings, struct vp_event_vcpu *vcpu)
{
	uint32_t cpus = vcpu->guest ? followed_cpus(vcpu->guest) : 0;
	g_autoptr(GArray) tids = NULL;
	if (n->source.list_vcpus && !n->status)
		note_result(n, n->source.list_vcpus(n->source.context, vcpu->pid, cpus > 1, &tids,
						    &n->error));
	vcpu->index = cpus == 1 ? 0 : tids ? vp_vcpu_index_in(tids, vcpu->tid) : VP_NO_CPU;
	vcpu->has_index = cpus == 1 || (tids && tids->len == cpus && vcpu->index != VP_NO_CPU);
	if (vcpu->has_index)
		return;
	if (vcpu->index == VP_NO_CPU || is_index_taken(siblings, vcpu->index))
		vcpu->index = lowest_free_index(siblings);
	/* A session lists a VM's threads again when it meets a new one, so only a recording has
	 * to do without. */
	if (cpus > 1 && tids)
		vp_guest_add_problem(vcpu->guest, VP_PROBLEM_TASKS,
				     "it is unknown which thread is which vCPU, so its processes "
				     "stay unnamed; start QEMU with -name NAME,debug-threads=on");
}

static GPtrArray *vcpus_of(struct vp_namer *n, uint32_t pid)
{
	GPtrArray *vcpus = g_hash_table_lookup(n->vcpus, GUINT_TO_POINTER(pid));
	if (!vcpus) {
		vcpus = g_ptr_array_new_with_free_func(g_free);
		g_hash_table_insert(n->vcpus, GUINT_TO_POINTER(pid), vcpus);
	}
	return vcpus;
}

static struct vp_event_vcpu *add_vcpu(struct vp_namer *n, uint32_t pid, uint32_t tid)
{
	if (n->source.prepare && !n->status)
		note_result(n, n->source.prepare(n->source.context, pid, &n->error));
	GPtrArray *siblings = vcpus_of(n, pid);
	const struct vp_event_vcpu *sibling = siblings->len ? siblings->pdata[0] : NULL;
	struct vp_event_vcpu vcpu = { .pid = pid, .tid = tid, .index = VP_NO_CPU };
	vcpu.guest = sibling && sibling->guest ? sibling->guest
		     : n->source.model	       ? vp_model_find(n->source.model, pid)
					       : NULL;
	if (vcpu.guest)
		vcpu.index = vp_vcpu_index_in(vp_guest_info(vcpu.guest)->vcpu_tids, tid);
	if (vcpu.index == VP_NO_CPU)
		vcpu.index = vp_replay_vcpu_index(n->replay, pid, tid);
	vcpu.has_index = vcpu.index != VP_NO_CPU;
	if (!vcpu.has_index)
		index_by_rank(n, siblings, &vcpu);
	if (vcpu.guest)
		vcpu.vcpu = vp_resolver_add_vcpu(n->resolver, vcpu.guest,
						 vcpu.has_index ? vcpu.index : VP_NO_CPU);
	g_ptr_array_add(siblings, g_memdup2(&vcpu, sizeof(vcpu)));
	return siblings->pdata[siblings->len - 1];
}

struct vp_event_vcpu *vp_event_stream_recent_vcpu(const struct vp_event_stream *s, uint32_t pid,
						  uint32_t tid)
{
	struct vp_event_vcpu *vcpu = vp_event_stream_namer(s)->recent_vcpus[tid % RECENT_VCPUS];
	return vcpu && vcpu->pid == pid && vcpu->tid == tid ? vcpu : NULL;
}

struct vp_event_vcpu *vp_event_stream_vcpu(struct vp_event_stream *s, uint32_t pid, uint32_t tid)
{
	struct vp_namer *n = vp_event_stream_namer(s);
	struct vp_event_vcpu *found = vp_event_stream_recent_vcpu(s, pid, tid);
	if (found)
		return found;
	const GPtrArray *vcpus = vcpus_of(n, pid);
	VP_EACH(struct vp_event_vcpu, vcpu, vcpus)
		found = vcpu->tid == tid ? vcpu : found;
	found = found ? found : add_vcpu(n, pid, tid);
	return n->recent_vcpus[tid % RECENT_VCPUS] = found;
}

struct vp_resolver *vp_event_stream_resolver(const struct vp_event_stream *s)
{
	return vp_event_stream_namer(s)->resolver;
}

struct vp_event_vcpu *vp_event_stream_locate(struct vp_event_stream *s, uint32_t pid, uint32_t tid,
					     uint64_t time, uint64_t ip, struct vp_location *out)
{
	struct vp_namer *n = vp_event_stream_namer(s);
	const struct vp_guest_source *source = &n->source;
	/* Waiting feeds the model, and may have the stream forget the thread. */
	for (bool is_final = false;;) {
		struct vp_event_vcpu *vcpu = vp_event_stream_vcpu(s, pid, tid);
		if (!vcpu->vcpu) {
			*out = (struct vp_location){ .outcome = ip >> 63 ? VP_UNNAMED_NO_KERNEL
									 : VP_UNNAMED_NO_TASKS,
						     .in_kernel = ip >> 63 };
			return vcpu;
		}
		vp_resolve(vcpu->vcpu, time, ip, out);
		if (is_final || !source->wait || n->status)
			return vcpu;
		uint32_t generation = *vp_model_generation(source->model);
		is_final = note_result(n, source->wait(source->context, vcpu->guest, out, time,
						       &n->error)) <= 0;
		if (is_final && generation == *vp_model_generation(source->model) &&
		    vcpu == vp_event_stream_recent_vcpu(s, pid, tid))
			return vcpu;
	}
}

uint64_t vp_event_guest_address(const struct vp_event *event)
{
	if (event->kind == VP_EVENT_EXIT)
		return event->exit.ip;
	if (!event->in_guest)
		return KERNEL_ADDRESS;
	return event->evsel->at.ip ? event->ip : event->in_kernel ? KERNEL_ADDRESS : 0;
}

struct vp_event_vcpu *vp_event_locate(const struct vp_event *event, struct vp_location *out)
{
	return vp_event_stream_locate(event->stream, event->pid, event->tid, event->time,
				      vp_event_guest_address(event), out);
}

static const char *demangled(struct vp_namer *n, const char *function)
{
	char *name = g_hash_table_lookup(n->demangled, function);
	if (name)
		return name;
	if (n->demangled_bytes > MAX_DEMANGLED_BYTES) {
		g_hash_table_remove_all(n->demangled);
		n->demangled_bytes = 0;
	}
	name = vp_demangle(function);
	g_hash_table_insert(n->demangled, g_strdup(function), name);
	n->demangled_bytes += strlen(function) + strlen(name) + 64;
	return name;
}

/* In a profile, inject has already demangled the languages that perf may not know, and perf shows
 * a perf map as it is. */
static const char *function_of(struct vp_namer *n, const struct vp_location *l, bool is_replayed)
{
	if (!l->function || l->in_kernel || !l->map.dso ||
	    (is_replayed && (l->function[0] != '_' || l->map.dso->kind == VP_FILE_JIT)))
		return l->function;
	return demangled(n, l->function);
}

const char *vp_event_stream_function(struct vp_event_stream *s, const struct vp_location *location)
{
	return function_of(vp_event_stream_namer(s), location, false);
}

/* `machine` is NULL for a location in the guests' model. */
static const void *frame_of(struct vp_namer *n, const struct vp_frame_mapper *mapper,
			    const struct vp_location *l, const struct vp_replayed_machine *machine,
			    bool in_kernel)
{
	const char *file = l->is_mapped && l->map.dso ? l->map.dso->path : NULL;
	if (l->region && machine)
		file = vp_replay_region_file(machine, l->region);
	else if (l->region && l->region->kind == VP_REGION_MODULE)
		file = l->region->name;
	return vp_map_frame(mapper, !machine || machine->pid, in_kernel, function_of(n, l, machine),
			    file);
}

static const struct vp_task *task_of(struct cached_thread *t, uint32_t tid, uint64_t time)
{
	t->tid = tid;
	if (!vp_span_divide(&t->times, (struct vp_span){ t->machine->pruned_before, VP_FOREVER },
			    time))
		return NULL;
	return vp_tasks_find(vp_boot_tasks(vp_guest_last_boot(t->guest)), tid, time, &t->times);
}

static void look_up_thread(struct vp_namer *n, const struct vp_event *e, struct cached_thread *t)
{
	uint32_t pid = (uint32_t)t->pid_and_tid, tid = (uint32_t)(t->pid_and_tid >> 32);
	t->machine = vp_replay_machine(n->replay, e->machine_pid);
	t->version = t->machine->tasks_version;
	t->times = VP_ALWAYS;
	t->guest = t->machine->guest;
	const struct vp_task *task = task_of(t, tid, e->model_time);
	t->comm = task && task->name[0] ? task->name : NULL;
	if (!pid || pid >= VP_PID_LIMIT) {
		t->guest = t->machine->pidless;
		task = task_of(t, VP_PIDLESS_TID, e->model_time);
	} else if (!task || task->process->pid != pid) {
		task = task_of(t, pid, e->model_time);
	}
	t->process_id = task ? task->process->id : 0;
}

static const struct cached_thread *thread_of(struct vp_namer *n, const struct vp_event *e)
{
	uint64_t key = e->machine_pid ? e->guest_pid | (uint64_t)e->guest_tid << 32
				      : e->pid | (uint64_t)e->tid << 32;
	struct cached_thread *t =
		&n->threads[(key + e->machine_pid) * GOLDEN_RATIO >> (64 - THREAD_BITS)];
	if (!t->machine || t->pid_and_tid != key || t->machine->pid != e->machine_pid ||
	    t->version != t->machine->tasks_version || !vp_span_has(t->times, e->model_time)) {
		t->pid_and_tid = key;
		look_up_thread(n, e, t);
	}
	return t;
}

static void look_up_address(const struct name_question *q, bool in_kernel, struct cached_address *a)
{
	struct vp_namer *n = q->namer;
	const struct cached_thread *t = q->thread;
	const uint64_t time = q->time;
	const struct vp_guest *guest = in_kernel ? t->machine->guest : t->guest;
	struct vp_location l = { 0 };
	if (in_kernel || time >= t->machine->pruned_before)
		vp_resolve_frame(n->replay_resolver, guest, t->tid, time, a->ip, in_kernel, &l);
	if (l.is_mapped && l.map.dso && !l.symtab && vp_replay_load_file(n->replay, l.map.dso))
		vp_resolve_frame(n->replay_resolver, guest, t->tid, time, a->ip, in_kernel, &l);
	a->frame = frame_of(n, q->mapper, &l, t->machine, in_kernel);
	a->times = in_kernel ? l.valid.code_times : l.valid.task_times;
	/* Kernel code may come to an address that has none, and the answer does not say when. */
	uint64_t changed = t->machine->kernel_changed_at;
	if (in_kernel && (!l.region || l.region->kind == VP_REGION_MODULE))
		vp_span_narrow(&a->times,
			       (struct vp_span){ MIN(time, changed),
						 time < changed ? time + 1 : VP_FOREVER });
}

static inline struct cached_address *pair_for(const struct name_question *q, uint64_t ip,
					      bool in_kernel)
{
	const struct vp_namer *n = q->namer;
	return &n->addresses[2 *
			     ((ip ^ q->salts[in_kernel]) * GOLDEN_RATIO >> (64 - n->address_bits))];
}

static inline const void *frame_at(const struct name_question *q, uint64_t ip, bool in_kernel)
{
	struct cached_address *pair = pair_for(q, ip, in_kernel);
	for (const struct cached_address *a = pair; a < pair + 2; a++)
		if (a->ip == ip && a->tag == q->tags[in_kernel] && vp_span_has(a->times, q->time))
			return a->frame;
	q->namer->address_misses++;
	pair[1] = pair[0];
	*pair = (struct cached_address){ .ip = ip, .tag = q->tags[in_kernel] };
	look_up_address(q, in_kernel, pair);
	return pair->frame;
}

/* The ids are small and never used twice, so two tags are equal by chance once in 2^64. */
static uint64_t tag_of(uint64_t mapper_id, uint64_t version, uint64_t process_id)
{
	uint64_t tag = mapper_id * GOLDEN_RATIO;
	tag = (tag ^ tag >> 32 ^ version) * GOLDEN_RATIO;
	return (tag ^ tag >> 32 ^ process_id) * GOLDEN_RATIO;
}

static void start_addresses(struct vp_namer *n, unsigned bits)
{
	g_free(n->addresses);
	n->addresses = vp_alloc_table(2 * sizeof(*n->addresses) << bits);
	n->address_bits = bits;
	n->address_misses = 0;
}

static inline struct name_question question_about(const struct vp_event *e,
						  const struct vp_frame_mapper *mapper)
{
	struct vp_namer *n = vp_event_stream_namer(e->stream);
	const struct cached_thread *t = thread_of(n, e);
	/* User frames need this too: the kernel shows whether this boot's files are the right ones.
	 */
	vp_replay_load_kernel(n->replay, t->machine);
	if (!n->addresses)
		start_addresses(n, FIRST_ADDRESS_BITS);
	else if (n->address_misses >> n->address_bits && n->address_bits < MAX_ADDRESS_BITS)
		start_addresses(n, n->address_bits + MORE_ADDRESS_BITS);
	/* Guests without KASLR have their kernels at the same addresses. */
	uint64_t salt = (uint64_t)t->machine->pid << 32;
	return (struct name_question){ n,
				       mapper,
				       t,
				       e->model_time,
				       { tag_of(mapper->id, t->version, t->process_id),
					 tag_of(mapper->id, t->machine->kernel_version, 0) },
				       { salt + (t->process_id << 32), salt } };
}

/* Returns the depth. As in perf, a chain with a marker that means nothing here has no frames. */
static size_t name_chain(const struct vp_event *e, const struct vp_frame_mapper *mapper,
			 const void **frames)
{
	const struct name_question q = question_about(e, mapper);
	const struct vp_cursor chain = e->chain;
	/* The table is larger than the CPU's caches, so all its misses are started at once. */
	for (size_t at = 16; at < chain.left; at += 8) {
		uint64_t ip = vp_load64(chain.at + at);
		__builtin_prefetch(pair_for(&q, ip, ip >> 63));
		__builtin_prefetch(&pair_for(&q, ip, ip >> 63)->frame);
	}
	size_t depth = 0;
	uint64_t context = PERF_CONTEXT_USER;
	for (size_t at = 8; at < chain.left && depth < VP_MAX_STACK_DEPTH; at += 8) {
		uint64_t ip = vp_load64(chain.at + at);
		if (ip < PERF_CONTEXT_MAX)
			frames[depth++] =
				context == PERF_CONTEXT_HV
					? vp_map_frame(mapper, e->in_guest, ip >> 63, NULL, NULL)
					: frame_at(&q, ip, context == PERF_CONTEXT_KERNEL);
		else if (ip == PERF_CONTEXT_KERNEL || ip == PERF_CONTEXT_USER ||
			 ip == PERF_CONTEXT_HV)
			context = ip;
		else
			return 0;
	}
	return depth;
}

static bool is_replayed(const struct vp_event *event)
{
	return !event->in_guest || event->machine_pid;
}

static const void *name_address(const struct vp_event *e, const struct vp_frame_mapper *mapper)
{
	if (!is_replayed(e)) {
		struct vp_location l;
		vp_event_locate(e, &l);
		return frame_of(vp_event_stream_namer(e->stream), mapper, &l, NULL, l.in_kernel);
	}
	/* This leaves the hypervisor's mode, and an unknown one. */
	if (!e->in_guest && !e->in_kernel && vp_record_cpumode(&e->record) != PERF_RECORD_MISC_USER)
		return vp_map_frame(mapper, false, e->ip >> 63, NULL, NULL);
	const struct name_question q = question_about(e, mapper);
	return frame_at(&q, e->ip, e->in_kernel);
}

const struct vp_stack_frame *vp_event_leaf(const struct vp_event *event)
{
	if (event->script)
		return event->script->depth ? event->script->frames[0] : NULL;
	return name_address(event, &vp_event_stream_namer(event->stream)->leaves);
}

size_t vp_event_frames(const struct vp_event *event, const struct vp_frame_mapper *mapper,
		       const void *frames[VP_MAX_STACK_DEPTH])
{
	if (event->script) {
		for (size_t i = 0; i < event->script->depth; i++)
			frames[i] = mapper->map(event->script->frames[i], mapper->context);
		return event->script->depth;
	}
	/* The chain of a guest's sample is the VMM's, until inject has replaced it. */
	size_t depth =
		is_replayed(event) && event->chain.left ? name_chain(event, mapper, frames) : 0;
	if (!depth)
		frames[depth++] = name_address(event, mapper);
	return depth;
}

const char *vp_event_comm(const struct vp_event *event)
{
	if (event->script)
		return event->script->comm;
	if (!is_replayed(event)) {
		struct vp_location l;
		vp_event_locate(event, &l);
		return l.task && l.task->name[0] ? l.task->name : NULL;
	}
	struct vp_namer *n = vp_event_stream_namer(event->stream);
	/* Without the host's tasks, only the latest name of each thread is known. */
	if (!event->machine_pid && !vp_replay_follows_code(n->replay))
		return event->thread && event->thread->name[0] ? event->thread->name : NULL;
	return thread_of(n, event)->comm;
}
