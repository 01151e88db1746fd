#include "host/session/fleet.h"

#include "host/profile/tables.h"
#include "host/session/finder.h"
#include "host/source/worker.h"
#include "host/vm/lock.h"

#include <signal.h>

/* A guest that could not be reached may be booting, paused or migrating. Each attempt may touch it,
 * so they become rare. */
#define FIRST_PAUSE (4 * VP_SECOND)
#define LONGEST_PAUSE (900 * VP_SECOND)
/* Reading a kernel's symbols takes a while, and the screen must not wait for all guests' at once.
 */
#define POLL_BUDGET (150 * VP_MS)
#define POOL_PRUNE_INTERVAL (30 * VP_SECOND)
#define LEAVING_LOOK_US 20000

struct vp_fleet {
	struct vp_follower_setup setup;
	struct vp_finder *finder;
	struct vp_poller *poller;
	struct vp_vms_check check;
	bool is_known;
	uint32_t last_strangers;
	GPtrArray *members;
	GHashTable *by_pid;
	guint next_polled;
	uint64_t pool_pruned_at;
};

static void free_member(void *pointer)
{
	struct vp_member *m = pointer;
	vp_follower_free(m->follower);
	vp_vm_free(m->vm);
	g_free(m->problem);
	g_free(m);
}

struct vp_fleet *vp_fleet_new(const struct vp_targets *targets, struct vp_vms_check check,
			      const struct vp_follower_setup *setup)
{
	struct vp_fleet *fleet = g_new(struct vp_fleet, 1);
	*fleet = (struct vp_fleet){ .setup = *setup,
				    .check = check,
				    .finder = vp_finder_new(targets, setup->options.timeout),
				    .poller = vp_poller_new(),
				    .members = g_ptr_array_new_with_free_func(free_member),
				    .by_pid = g_hash_table_new(NULL, NULL) };
	fleet->setup.pool = vp_symbol_pool_new();
	return fleet;
}

/* Returns false if its worker is stuck, and so still uses it. */
static bool await_end(struct vp_member *m, uint64_t patient_until)
{
	struct vp_error ignored;
	while (m->follower && !vp_follower_has_ended(m->follower)) {
		if (vp_now() > patient_until && vp_follower_is_stuck(m->follower)) {
			vp_progress_done(m->vm->name);
			vp_warn_vm(m->vm->name, VP_STUCK);
			return false;
		}
		vp_follower_poll(m->follower, 0, &ignored);
		if (!vp_follower_has_ended(m->follower))
			g_usleep(LEAVING_LOOK_US);
	}
	return true;
}

/* Returns the time until which to wait for them. */
static uint64_t stop_followers(struct vp_fleet *fleet)
{
	VP_EACH(struct vp_member, m, fleet->members)
		if (m->follower)
			vp_follower_stop(m->follower);
	return vp_now() + VP_TIMEOUTS_IF_STUCK * fleet->setup.options.timeout;
}

void vp_fleet_leave(struct vp_fleet *fleet)
{
	uint64_t patient_until = stop_followers(fleet);
	VP_EACH(struct vp_member, m, fleet->members)
		await_end(m, patient_until);
}

void vp_fleet_free(struct vp_fleet *fleet)
{
	if (!fleet)
		return;
	vp_poller_free(fleet->poller);
	vp_finder_free(fleet->finder);
	uint64_t patient_until = stop_followers(fleet);
	for (guint i = fleet->members->len; i--;)
		if (!await_end(fleet->members->pdata[i], patient_until))
			g_ptr_array_steal_index(fleet->members, i);
	g_ptr_array_unref(fleet->members);
	g_hash_table_unref(fleet->by_pid);
	vp_symbol_pool_free(fleet->setup.pool);
	g_free(fleet);
}

static struct vp_member *member_of(const struct vp_fleet *fleet, uint32_t pid)
{
	return g_hash_table_lookup(fleet->by_pid, GUINT_TO_POINTER(pid));
}

const struct vp_member *vp_fleet_find(const struct vp_fleet *fleet, uint32_t pid)
{
	return member_of(fleet, pid);
}

static void note_gone(struct vp_fleet *fleet, struct vp_member *m)
{
	if (m->gone_at)
		return;
	vp_detail_vm(m->vm->name, "it has stopped, or has moved to another host");
	m->gone_at = vp_now();
	vp_poller_remove(fleet->poller, m->vm->pid);
	if (m->follower)
		vp_follower_stop(m->follower);
}

static uint64_t setup_ns_of(const struct vp_member *m)
{
	return m->setup_ns + (m->follower ? vp_follower_setup_ns(m->follower) : 0);
}

static void drop_follower(struct vp_member *m)
{
	m->setup_ns = setup_ns_of(m);
	g_clear_pointer(&m->follower, vp_follower_free);
}

static bool has_same_threads(const struct vp_vm *a, const struct vp_vm *b)
{
	const GArray *x = a->vcpu_tids, *y = b->vcpu_tids;
	return x->len == y->len &&
	       (!x->len || !memcmp(x->data, y->data, x->len * sizeof(uint32_t))) &&
	       !g_strcmp0(a->kvm_directory, b->kvm_directory);
}

/* While libvirt is away or still starts a VM, only its process is found. */
static unsigned rank_of(const struct vp_vm *vm)
{
	return 2U * (vm->role == VP_VM_CHOSEN && !vm->refusal) + (vm->uuid != NULL);
}

/* Returns whether the VM is new, or is known better than before. */
static bool take_vm(struct vp_fleet *fleet, struct vp_vm *vm)
{
	struct vp_member *m = member_of(fleet, vm->pid);
	if (m && m->vm->started.ticks != vm->started.ticks)
		note_gone(fleet, m);
	if (m && !m->gone_at && rank_of(vm) < rank_of(m->vm))
		return false;
	bool is_news =
		!m || m->gone_at || rank_of(vm) > rank_of(m->vm) || !has_same_threads(vm, m->vm);
	if (!m || m->gone_at) {
		m = g_new0(struct vp_member, 1);
		g_ptr_array_add(fleet->members, m);
		g_hash_table_insert(fleet->by_pid, GUINT_TO_POINTER(vm->pid), m);
	}
	g_clear_pointer(&m->vm, vp_vm_free);
	m->vm = vp_vm_ref(vm);
	if (!is_news)
		return false;
	m->retry_at = m->pause = 0;
	if (!m->is_asked)
		drop_follower(m);
	vp_poller_add(fleet->poller, vm);
	return true;
}

static int take_found(struct vp_fleet *fleet, struct vp_error *err)
{
	g_autoptr(GPtrArray) vms = NULL;
	VP_TRY(vp_finder_poll(fleet->finder, &vms, err));
	if (!vms)
		return 0;
	if (!fleet->is_known && fleet->check.run)
		VP_TRY(fleet->check.run(vms, fleet->check.context, err));
	bool has_news = false;
	VP_EACH(struct vp_vm, vm, vms) {
		if (!fleet->is_known && vm->role == VP_VM_CHOSEN && (vm->refusal || !vm->pid))
			vp_note("going on without %s: %s", vm->name,
				vm->refusal ? vm->refusal : "the pid of its process is unknown");
		/* A pid that was given for a socket is found also after its process has ended. */
		if (vm->pid && (vm->pid_is_local || !fleet->is_known))
			has_news |= take_vm(fleet, vm);
	}
	if (has_news && fleet->is_known)
		vp_finder_encourage(fleet->finder);
	fleet->is_known = true;
	return 0;
}

/* A VM that was not chosen gets names only if another run has them already. */
static bool is_to_be_asked(const struct vp_vm *vm)
{
	return (vm->role == VP_VM_CHOSEN && !vm->refusal) || vp_vm_is_served(vm);
}

static int follow(struct vp_fleet *fleet, struct vp_member *m, struct vp_error *err)
{
	bool asks = is_to_be_asked(m->vm);
	m->retry_at = asks ? 0 : vp_now() + FIRST_PAUSE;
	if (m->follower && !asks && !m->is_asked)
		return 0;
	struct vp_follower_setup setup = fleet->setup;
	setup.agent_pause = vp_follower_next_agent_pause(m->follower);
	drop_follower(m);
	m->is_asked = asks;
	m->asked_at = vp_now();
	return vp_follower_start(m->vm, asks, &setup, &m->follower, err);
}

static void tell_problem(struct vp_member *m)
{
	const struct vp_guest *guest = vp_follower_guest(m->follower);
	const char *problem = guest ? vp_guest_problem(guest) : NULL;
	if (!problem || !g_strcmp0(problem, m->problem) || m->gone_at ||
	    (m->vm->pid_is_local && kill((pid_t)m->vm->pid, 0) < 0))
		return;
	g_free(m->problem);
	m->problem = g_strdup(problem);
	vp_warn_vm(m->vm->name, "%s", problem);
}

static void plan_retry(struct vp_fleet *fleet, struct vp_member *m)
{
	bool has_lasted = vp_now() - m->asked_at > LONGEST_PAUSE;
	m->pause = has_lasted ? FIRST_PAUSE : CLAMP(2 * m->pause, FIRST_PAUSE, LONGEST_PAUSE);
	m->retry_at = vp_now() + m->pause;
	/* libvirt may know it by now. */
	if (m->vm->is_known_by_pid)
		vp_finder_doubt(fleet->finder);
}

static uint64_t room_of_each(const struct vp_fleet *fleet)
{
	return fleet->setup.store->room / fleet->members->len;
}

static int poll_member(struct vp_fleet *fleet, struct vp_member *m, uint64_t needed_from,
		       struct vp_error *err)
{
	if (!m->follower || vp_follower_has_ended(m->follower))
		return !m->gone_at && vp_now() >= m->retry_at ? follow(fleet, m, err) : 0;
	VP_TRY(vp_follower_poll(m->follower, needed_from, err));
	tell_problem(m);
	if (vp_follower_has_ended(m->follower))
		plan_retry(fleet, m);
	return vp_follower_compact(m->follower, false, room_of_each(fleet), err);
}

static void forget_the_gone(struct vp_fleet *fleet, uint64_t needed_from)
{
	for (guint i = fleet->members->len; i--;) {
		struct vp_member *m = fleet->members->pdata[i];
		if (!m->gone_at || m->gone_at >= needed_from ||
		    (m->follower && !vp_follower_has_ended(m->follower)))
			continue;
		if (member_of(fleet, m->vm->pid) == m)
			g_hash_table_remove(fleet->by_pid, GUINT_TO_POINTER(m->vm->pid));
		g_ptr_array_remove_index(fleet->members, i);
	}
}

int vp_fleet_poll(struct vp_fleet *fleet, uint64_t needed_from, struct vp_error *err)
{
	VP_TRY(take_found(fleet, err));
	forget_the_gone(fleet, needed_from);
	uint64_t deadline = vp_now() + POLL_BUDGET;
	for (guint left = fleet->members->len; left && vp_now() < deadline; left--) {
		fleet->next_polled = (fleet->next_polled + 1) % fleet->members->len;
		VP_TRY(poll_member(fleet, fleet->members->pdata[fleet->next_polled], needed_from,
				   err));
	}
	if (vp_now() >= fleet->pool_pruned_at + POOL_PRUNE_INTERVAL) {
		vp_symbol_pool_prune(fleet->setup.pool);
		fleet->pool_pruned_at = vp_now();
	}
	return 0;
}

void vp_fleet_doubt(struct vp_fleet *fleet, uint32_t key)
{
	/* One that no look has found, such as an emulated VM, must not delay the look for another.
	 */
	if (key != fleet->last_strangers)
		vp_finder_encourage(fleet->finder);
	vp_finder_doubt(fleet->finder);
	fleet->last_strangers = key;
}

int vp_fleet_compact(struct vp_fleet *fleet, struct vp_error *err)
{
	VP_EACH(struct vp_member, m, fleet->members)
		if (m->follower)
			VP_TRY(vp_follower_compact(m->follower, true, room_of_each(fleet), err));
	return 0;
}

static uint64_t bytes_of(const struct vp_member *m)
{
	return m && m->follower ? vp_follower_bytes(m->follower) : 0;
}

static struct vp_member *largest_of(const struct vp_fleet *fleet)
{
	struct vp_member *largest = NULL;
	VP_EACH(struct vp_member, m, fleet->members)
		largest = bytes_of(m) > bytes_of(largest) ? m : largest;
	return largest;
}

uint64_t vp_fleet_largest_capture(const struct vp_fleet *fleet)
{
	return bytes_of(largest_of(fleet));
}

void vp_fleet_discard_largest(struct vp_fleet *fleet)
{
	struct vp_member *largest = largest_of(fleet);
	if (!largest)
		return;
	vp_warn_vm(largest->vm->name,
		   "what it tells does not fit into --size, so it stays unnamed for a while; raise "
		   "that, or give --kernel-only");
	vp_follower_discard(largest->follower);
	largest->asked_at = vp_now();
	largest->pause = LONGEST_PAUSE;
	largest->retry_at = vp_now() + LONGEST_PAUSE;
}

struct vp_reading *vp_fleet_read_counters(struct vp_fleet *fleet)
{
	VP_EACH(struct vp_member, m, fleet->members)
		if (m->vm->pid_is_local && kill((pid_t)m->vm->pid, 0) < 0 && errno == ESRCH)
			note_gone(fleet, m);
	struct vp_reading *reading = vp_poller_poll(fleet->poller, true);
	VP_EACH(struct vp_member, m, fleet->members)
		if (m->vm->pid_is_local && !m->gone_at)
			vp_reading_put(reading, VP_OF_VM(m->vm->pid), VP_COUNTER_SETUP,
				       setup_ns_of(m));
	return reading;
}

struct vp_poller *vp_fleet_poller(const struct vp_fleet *fleet)
{
	return fleet->poller;
}

bool vp_fleet_is_known(const struct vp_fleet *fleet)
{
	return fleet->is_known;
}

uint64_t vp_fleet_bytes(const struct vp_fleet *fleet)
{
	uint64_t bytes = 0;
	VP_EACH(const struct vp_member, m, fleet->members)
		bytes += bytes_of(m);
	return bytes;
}

json_object *vp_fleet_table(const struct vp_fleet *fleet, uint64_t since)
{
	json_object *rows = json_object_new_array();
	VP_EACH(const struct vp_member, m, fleet->members)
		if (!m->gone_at || m->gone_at > since)
			json_object_array_add(rows,
					      vp_vm_row(m->vm->name, m->vm->pid, m->vm->vcpu_tids));
	return rows;
}
