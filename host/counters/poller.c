#include "host/counters/poller.h"

#include "host/counters/cgroup.h"
#include "host/counters/libvirt.h"
#include "host/vm/command_line.h"

/* The time between two readings of a recording is at least the period of their pace, and a part of
 * the recording's length so far. So a day has some 1,300 readings. It is also a multiple of the CPU
 * time that the last one took, so that each pace takes at most a hundredth of one CPU. A short
 * recording needs several readings whatever they cost, so that limit holds only as it grows longer.
 */
#define FAST_PERIOD (50 * VP_MS)
#define STEADY_PERIOD VP_SECOND
#define RARE_PERIOD (10 * VP_SECOND)
#define AGE_DIVISOR 128
#define COSTLY_AGE_DIVISOR 4
#define COST_FACTOR 100
#define WAIT_FACTOR 20
#define LONGEST_PAUSE (30 * VP_SECOND)
#define RARE_COST_FACTOR 400
#define FINISH_LIMIT (12 * G_TIME_SPAN_SECOND)

/* The poller's thread has its own reference while it reads. */
struct target {
	struct vp_polled_vm fixed; /* it owns these texts */
	struct vp_domain_state *domain;
	bool was_polled; /* by the poller's thread */
	const GArray *polls;
	void *states[]; /* of each reader, which only that reader's thread uses */
};

struct vp_poller {
	GArray *polls;	     /* the vp_poll of each reader */
	GHashTable *targets; /* by pid */
	uint64_t due;
	struct vp_handler *on_reading; /* may be NULL */
	GThread *thread;	       /* NULL until there is work for it */

	GMutex lock; /* over the following */
	GCond changed;
	GPtrArray *wanted; /* the targets of a poll that the thread has yet to begin, or NULL */
	bool is_pending, is_busy, is_stopping;
	uint64_t started; /* the time of the last boundary */
	uint64_t steady_due;
	GQueue readings;

	/* These belong to the poller's thread. */
	struct vp_libvirt_links *links;
	uint64_t rare_due, rare_allowed; /* a new VM need wait only for the second */
};

static void clear_target(void *pointer)
{
	struct target *t = pointer;
	for (guint i = 0; i < t->polls->len; i++)
		if (t->states[i])
			g_array_index(t->polls, struct vp_poll, i)
				.reader->free_vm_state(t->states[i]);
	g_free((char *)t->fixed.name);
	g_free((char *)t->fixed.proc);
	g_free((char *)t->fixed.kvm_directory);
	g_strfreev(t->fixed.command_line);
	g_array_unref((GArray *)t->fixed.vcpu_tids);
	vp_domain_state_free(t->domain);
}

static void release_target(void *target)
{
	g_atomic_rc_box_release_full(target, clear_target);
}

static GArray *polls_of_table(void)
{
	GArray *polls = g_array_new(FALSE, FALSE, sizeof(struct vp_poll));
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	VP_EACH_COUNTER(counter)
	{
		const struct vp_poll poll = { .reader = vp_counter_rows[counter].reader,
					      .root = "" };
		if (poll.reader && g_hash_table_add(seen, (void *)poll.reader))
			g_array_append_val(polls, poll);
	}
	return polls;
}

struct vp_poller *vp_poller_new(void)
{
	struct vp_poller *p = g_atomic_rc_box_new0(struct vp_poller);
	p->polls = polls_of_table();
	p->targets = g_hash_table_new_full(NULL, NULL, NULL, release_target);
	p->links = vp_libvirt_links_new();
	g_mutex_init(&p->lock);
	g_cond_init(&p->changed);
	return p;
}

static void clear_poller(void *pointer)
{
	struct vp_poller *p = pointer;
	g_clear_pointer(&p->wanted, g_ptr_array_unref);
	g_hash_table_unref(p->targets);
	for (guint i = 0; i < p->polls->len; i++) {
		const struct vp_poll *poll = &g_array_index(p->polls, struct vp_poll, i);
		if (poll->state)
			poll->reader->free_state(poll->state);
	}
	g_array_unref(p->polls);
	vp_libvirt_links_free(p->links);
	g_clear_pointer(&p->on_reading, vp_handler_unref);
	g_queue_clear_full(&p->readings, (GDestroyNotify)vp_reading_free);
	g_mutex_clear(&p->lock);
	g_cond_clear(&p->changed);
}

/* A reader can hang in the kernel, as on a dead NFS server. The thread is then left behind. */
void vp_poller_free(struct vp_poller *p)
{
	if (!p)
		return;
	g_mutex_lock(&p->lock);
	p->is_stopping = true;
	bool is_busy = p->is_busy;
	g_cond_broadcast(&p->changed);
	g_mutex_unlock(&p->lock);
	if (p->thread && is_busy)
		g_thread_unref(p->thread);
	else if (p->thread)
		g_thread_join(p->thread);
	g_atomic_rc_box_release_full(p, clear_poller);
}

void vp_poller_set_handler(struct vp_poller *p, struct vp_handler *on_reading)
{
	p->on_reading = vp_handler_ref(on_reading);
}

void vp_poller_add(struct vp_poller *p, const struct vp_vm *vm)
{
	if (!vm->pid_is_local)
		return;
	struct target *t =
		g_atomic_rc_box_alloc0(sizeof(*t) + p->polls->len * sizeof(t->states[0]));
	t->fixed = (struct vp_polled_vm){ .pid = vm->pid,
					  .name = g_strdup(vm->name),
					  .proc = g_strdup_printf("/proc/%u", vm->pid),
					  .command_line = vp_command_line_read(vm->pid),
					  .kvm_directory = g_strdup(vm->kvm_directory),
					  .vcpu_tids = g_array_copy(vm->vcpu_tids) };
	t->domain =
		vm->uri && vm->uuid ? vp_domain_state_new(vm->uri, vm->uuid, vm->pod_daemon) : NULL;
	t->polls = p->polls;
	g_hash_table_insert(p->targets, GUINT_TO_POINTER(vm->pid), t);
}

void vp_poller_remove(struct vp_poller *p, uint32_t pid)
{
	g_hash_table_remove(p->targets, GUINT_TO_POINTER(pid));
}

bool vp_poller_has_vms(const struct vp_poller *p)
{
	return g_hash_table_size(p->targets);
}

static int by_pid(const void *a, const void *b)
{
	return vp_compare((*(struct target *const *)a)->fixed.pid,
			  (*(struct target *const *)b)->fixed.pid);
}

/* The order stays the same from one reading to the next, which makes a journal small. */
static GPtrArray *list_targets(const struct vp_poller *p)
{
	GPtrArray *targets = g_ptr_array_new_with_free_func(release_target);
	GHashTableIter each;
	g_hash_table_iter_init(&each, p->targets);
	for (void *target; g_hash_table_iter_next(&each, NULL, &target);)
		g_ptr_array_add(targets, g_atomic_rc_box_acquire(target));
	g_ptr_array_sort(targets, by_pid);
	return targets;
}

/* `views` has a VM for each target, or is NULL. Gives the CPU time that the readers took. */
static struct vp_reading *run_readers(struct vp_poller *p, enum vp_pace pace,
				      const GPtrArray *targets, const struct vp_polled_vm *views,
				      uint64_t *cost)
{
	uint64_t before = vp_clock_ns(CLOCK_THREAD_CPUTIME_ID);
	struct vp_reading *reading = vp_reading_new(pace, vp_now());
	for (guint i = 0; i < p->polls->len; i++) {
		struct vp_poll *poll = &g_array_index(p->polls, struct vp_poll, i);
		const struct vp_counter_reader *reader = poll->reader;
		if (reader->pace != pace)
			continue;
		poll->reading = reading;
		if (reader->begin)
			reader->begin(poll);
		for (guint vm = 0; reader->read_vm && vm < targets->len; vm++) {
			struct target *t = targets->pdata[vm];
			reader->read_vm(poll, views ? &views[vm] : &t->fixed, &t->states[i]);
		}
		if (reader->end)
			reader->end(poll);
	}
	*cost = vp_clock_ns(CLOCK_THREAD_CPUTIME_ID) - before;
	return reading;
}

static uint64_t next_after(const struct vp_poller *p, uint64_t time, uint64_t period, uint64_t cost)
{
	uint64_t age = vp_sub_sat(time, p->started);
	cost = MIN(cost, MAX(STEADY_PERIOD, age / COSTLY_AGE_DIVISOR));
	return time + MAX(MAX(period, cost), age / AGE_DIVISOR);
}

/* The caller holds the lock. */
static void add_reading(struct vp_poller *p, struct vp_reading *reading)
{
	g_queue_push_tail(&p->readings, reading);
	if (p->on_reading)
		vp_handler_wake(p->on_reading);
}

static void poll_slowly(struct vp_poller *p, const GPtrArray *targets)
{
	g_autoptr(GPtrArray) domains = g_ptr_array_new();
	VP_EACH(const struct target, t, targets)
		if (t->domain)
			g_ptr_array_add(domains, t->domain);
	uint64_t asked_at = vp_now();
	vp_libvirt_links_ask(p->links, domains);
	uint64_t waited = vp_now() - asked_at;

	g_autoptr(GArray) room =
		g_array_sized_new(FALSE, FALSE, sizeof(struct vp_polled_vm), targets->len + 1);
	struct vp_polled_vm *views = (void *)g_array_set_size(room, targets->len)->data;
	g_autoptr(GPtrArray) cgroups = g_ptr_array_new_with_free_func(g_free);
	bool has_new_vm = false;
	for (guint i = 0; i < targets->len; i++) {
		struct target *t = targets->pdata[i];
		views[i] = t->fixed;
		g_ptr_array_add(cgroups, vp_cgroup_of_vm("", t->fixed.pid));
		views[i].cgroup = cgroups->pdata[i];
		vp_domain_state_describe(t->domain, &views[i]);
		has_new_vm |= !t->was_polled;
		t->was_polled = true;
	}
	uint64_t cost;
	struct vp_reading *reading = run_readers(p, VP_PACE_STEADY, targets, views, &cost);
	g_mutex_lock(&p->lock);
	/* The rounds of libvirt are the VMs' cost too, so even a short recording limits those. */
	p->steady_due = next_after(p, reading->time,
				   CLAMP(waited * WAIT_FACTOR, STEADY_PERIOD, LONGEST_PAUSE),
				   has_new_vm ? 0 : cost * COST_FACTOR);
	add_reading(p, reading);
	p->is_pending = p->wanted;
	g_mutex_unlock(&p->lock);

	if (vp_now() < (has_new_vm ? p->rare_allowed : p->rare_due))
		return;
	reading = run_readers(p, VP_PACE_RARE, targets, views, &cost);
	p->rare_allowed = reading->time + cost * RARE_COST_FACTOR;
	p->rare_due = MAX(p->rare_allowed, reading->time + RARE_PERIOD);
	g_mutex_lock(&p->lock);
	add_reading(p, reading);
	g_mutex_unlock(&p->lock);
}

static void *serve(void *poller)
{
	struct vp_poller *p = poller;
	g_mutex_lock(&p->lock);
	while (!p->is_stopping) {
		GPtrArray *targets = g_steal_pointer(&p->wanted);
		if (!targets) {
			g_cond_wait(&p->changed, &p->lock);
			continue;
		}
		p->is_busy = true;
		g_mutex_unlock(&p->lock);
		poll_slowly(p, targets);
		g_ptr_array_unref(targets);
		g_mutex_lock(&p->lock);
		p->is_busy = false;
		g_cond_broadcast(&p->changed);
	}
	g_mutex_unlock(&p->lock);
	g_atomic_rc_box_release_full(p, clear_poller);
	return NULL;
}

/* The thread takes `*targets` over if it is due, so that no array is shared with it. */
static void ask_thread(struct vp_poller *p, GPtrArray **targets, bool is_boundary)
{
	g_mutex_lock(&p->lock);
	if (is_boundary || (!p->is_pending && vp_now() >= p->steady_due)) {
		g_clear_pointer(&p->wanted, g_ptr_array_unref);
		p->wanted = g_steal_pointer(targets);
		p->is_pending = true;
		g_cond_broadcast(&p->changed);
	}
	g_mutex_unlock(&p->lock);
	if (!p->thread)
		p->thread = g_thread_new("counters", serve, g_atomic_rc_box_acquire(p));
}

struct vp_reading *vp_poller_poll(struct vp_poller *p, bool is_boundary)
{
	g_autoptr(GPtrArray) targets = list_targets(p);
	uint64_t cost;
	struct vp_reading *reading = run_readers(p, VP_PACE_FAST, targets, NULL, &cost);
	g_mutex_lock(&p->lock);
	p->started = is_boundary ? reading->time : p->started;
	g_mutex_unlock(&p->lock);
	p->due = next_after(p, reading->time, FAST_PERIOD, cost * COST_FACTOR);
	if (targets->len || p->thread)
		ask_thread(p, &targets, is_boundary);
	return reading;
}

uint64_t vp_poller_due(const struct vp_poller *p)
{
	return p->due;
}

struct vp_reading *vp_poller_take(struct vp_poller *p)
{
	g_mutex_lock(&p->lock);
	struct vp_reading *reading = g_queue_pop_head(&p->readings);
	g_mutex_unlock(&p->lock);
	return reading;
}

bool vp_poller_is_pending(struct vp_poller *p)
{
	g_mutex_lock(&p->lock);
	bool is_pending = p->is_pending || p->readings.length;
	g_mutex_unlock(&p->lock);
	return is_pending;
}

void vp_poller_finish(struct vp_poller *p)
{
	gint64 end = g_get_monotonic_time() + FINISH_LIMIT;
	g_mutex_lock(&p->lock);
	while ((p->wanted || p->is_busy) && g_cond_wait_until(&p->changed, &p->lock, end))
		continue;
	g_mutex_unlock(&p->lock);
}
