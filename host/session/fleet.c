#include "host/session/fleet.h"

#include "host/session/finder.h"

/* Reading a kernel's symbols takes a while, and the loop must not wait for all guests' at once. */
#define POLL_BUDGET (150 * VP_MS)
#define DRIFT_DIVISOR 10000 /* clocks drift apart by less than 100 ppm */

struct vp_fleet {
	struct vp_follower_setup shared;
	GPtrArray *followers; /* in a fixed fleet, by the VM's number in the capture, less one */
	GHashTable *by_pid;
	bool is_known;
	struct vp_timebase timebase;
	/* This host's time minus the samples', at most. A sample cannot come before it is taken. */
	int64_t lead;
	uint64_t lead_at;

	/* Of a fixed fleet. */
	struct vp_live_capture *capture;
	bool has_failed;

	/* Of a changing fleet. */
	struct vp_finder *finder;
	struct vp_vms_check check;
	uint32_t unknown_vcpus;
	guint last_polled, last_compacted;
	bool is_leaving;
};

static struct vp_follower *follower_of(const struct vp_fleet *fleet, uint32_t pid)
{
	return g_hash_table_lookup(fleet->by_pid, GUINT_TO_POINTER(pid));
}

static struct vp_follower *add_follower(struct vp_fleet *fleet, struct vp_vm *vm)
{
	struct vp_follower *f = vp_follower_new(vm, &fleet->shared);
	g_ptr_array_add(fleet->followers, f);
	g_hash_table_insert(fleet->by_pid, GUINT_TO_POINTER(vm->pid), f);
	return f;
}

struct vp_fleet *vp_fleet_new(const struct vp_fleet_setup *setup,
			      const struct vp_fleet_owner *owner)
{
	struct vp_fleet *fleet = g_new(struct vp_fleet, 1);
	*fleet = (struct vp_fleet){
		.shared = { setup->options, owner->on_news, vp_poller_new(), setup->store,
			    setup->vms ? NULL : vp_model_new(), owner->forget_guest,
			    owner->context },
		.followers = g_ptr_array_new(),
		.by_pid = g_hash_table_new(NULL, NULL),
		.is_known = setup->vms,
		.timebase = VP_RAW_TIMEBASE,
		.check = setup->check,
	};
	if (!setup->vms) {
		fleet->finder =
			vp_finder_new(setup->targets, setup->options.timeout, owner->on_news);
		return fleet;
	}
	fleet->capture = vp_live_capture_new(&setup->capture);
	VP_EACH(struct vp_vm, vm, setup->vms)
		vp_follower_join(add_follower(fleet, vm), vp_live_capture_writer(fleet->capture));
	return fleet;
}

void vp_fleet_free(struct vp_fleet *fleet)
{
	vp_finder_free(fleet->finder);
	bool is_in_use = false;
	VP_EACH(struct vp_follower, f, fleet->followers)
		is_in_use |= !vp_follower_free(f);
	vp_live_capture_free(fleet->capture, is_in_use);
	vp_poller_free(fleet->shared.poller);
	vp_model_free(fleet->shared.model);
	g_ptr_array_unref(fleet->followers);
	g_hash_table_unref(fleet->by_pid);
	g_free(fleet);
}

static int64_t lead_at(const struct vp_fleet *fleet, uint64_t now)
{
	return fleet->lead_at
		       ? fleet->lead + (int64_t)(vp_sub_sat(now, fleet->lead_at) / DRIFT_DIVISOR)
		       : INT64_MAX;
}

int64_t vp_fleet_see_sample(struct vp_fleet *fleet, const struct vp_guest *guest, uint64_t time,
			    uint64_t now)
{
	int64_t age = (int64_t)(now + vp_timebase_offset(&fleet->timebase) - time);
	if (age > INT64_MAX / 2 || age < INT64_MIN / 2)
		return INT64_MAX;
	fleet->lead = MIN(lead_at(fleet, now), age);
	fleet->lead_at = now;
	const struct vp_boot *boot = guest ? vp_guest_last_boot(guest) : NULL;
	return boot && !vp_boot_info(boot)->is_timed ? age - fleet->lead : age;
}

/* Returns whether the VM is new, or is known better than before. */
static bool take_vm(struct vp_fleet *fleet, struct vp_vm *vm, uint64_t now)
{
	struct vp_follower *f = follower_of(fleet, vm->pid);
	if (f && !vp_follower_stopped_at(f) &&
	    vp_follower_vm(f)->started.ticks == vm->started.ticks)
		return vp_follower_update(f, vm);
	if (f)
		vp_follower_give_way(f, now);
	add_follower(fleet, vm);
	return true;
}

static int take_found(struct vp_fleet *fleet, uint64_t now, struct vp_error *err)
{
	g_autoptr(GPtrArray) vms = NULL;
	VP_TRY(vp_finder_poll(fleet->finder, now, &vms, err));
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
			has_news |= take_vm(fleet, vm, now);
	}
	if (has_news && fleet->is_known)
		vp_finder_search_soon(fleet->finder);
	fleet->is_known = true;
	return 0;
}

static uint64_t room_of_each(const struct vp_fleet *fleet)
{
	return fleet->shared.store->room / fleet->followers->len;
}

static int poll_follower(struct vp_fleet *fleet, struct vp_follower *f, uint64_t now,
			 struct vp_error *err)
{
	int has_ended = vp_follower_poll(f, now, lead_at(fleet, now), room_of_each(fleet), err);
	/* libvirt may know the VM by now. */
	if (has_ended > 0 && vp_follower_vm(f)->is_known_by_pid)
		vp_finder_search_again(fleet->finder);
	return MIN(has_ended, 0);
}

static int poll_changing(struct vp_fleet *fleet, uint64_t now, struct vp_error *err)
{
	VP_TRY(take_found(fleet, now, err));
	/* A new VM has to be in the model before the next interval ends, whatever the budget. */
	VP_EACH(struct vp_follower, f, fleet->followers)
		if (!vp_follower_is_connected(f))
			VP_TRY(poll_follower(fleet, f, now, err));
	/* Guests that are named already must not wait for the others' kernels. */
	uint64_t deadline = vp_now() + POLL_BUDGET;
	for (guint left = fleet->followers->len; left && vp_now() < deadline; left--) {
		fleet->last_polled = (fleet->last_polled + 1) % fleet->followers->len;
		struct vp_follower *f = fleet->followers->pdata[fleet->last_polled];
		if (!vp_follower_has_new_snapshot(f))
			VP_TRY(poll_follower(fleet, f, now, err));
	}
	bool has_decoded = false;
	VP_EACH(struct vp_follower, f, fleet->followers) {
		if (!vp_follower_has_new_snapshot(f))
			continue;
		if (has_decoded && vp_now() >= deadline)
			return 1;
		VP_TRY(poll_follower(fleet, f, now, err));
		has_decoded = true;
	}
	return 0;
}

/* A failure is returned once. The workers go on, so the capture stays whole. */
static int poll_fixed(struct vp_fleet *fleet, uint64_t now, struct vp_error *err)
{
	if (fleet->has_failed)
		return 0;
	int r = vp_live_capture_read(fleet->capture, lead_at(fleet, now), err);
	fleet->has_failed = r < 0;
	return r < 0 ? r : vp_live_capture_is_behind(fleet->capture);
}

int vp_fleet_poll(struct vp_fleet *fleet, uint64_t now, struct vp_error *err)
{
	if (fleet->capture)
		return poll_fixed(fleet, now, err);
	return fleet->is_leaving ? 0 : poll_changing(fleet, now, err);
}

bool vp_fleet_prune(struct vp_fleet *fleet, uint64_t needed_from)
{
	for (guint i = fleet->followers->len; i--;) {
		struct vp_follower *f = fleet->followers->pdata[i];
		uint64_t stopped_at = vp_follower_stopped_at(f);
		if (!stopped_at || stopped_at >= needed_from || vp_follower_is_connected(f))
			continue;
		if (follower_of(fleet, vp_follower_vm(f)->pid) == f)
			g_hash_table_remove(fleet->by_pid,
					    GUINT_TO_POINTER(vp_follower_vm(f)->pid));
		vp_follower_free(g_ptr_array_remove_index(fleet->followers, i));
	}
	return vp_model_prune_behind(fleet->shared.model, needed_from);
}

void vp_fleet_fetch(struct vp_fleet *fleet, const struct vp_guest *guest,
		    const struct vp_fetch_request *request)
{
	/* A VM of a fixed fleet may have no pid. */
	struct vp_follower *f = !fleet->capture ? follower_of(fleet, vp_guest_info(guest)->pid)
				: request->vm - 1 < fleet->followers->len
					? fleet->followers->pdata[request->vm - 1]
					: NULL;
	if (f)
		vp_follower_fetch(f, request);
}

struct vp_reading *vp_fleet_read_counters(struct vp_fleet *fleet, uint64_t now, bool is_boundary)
{
	VP_EACH(struct vp_follower, f, fleet->followers)
		if (!fleet->capture)
			vp_follower_check_process(f, now);
	struct vp_reading *reading = vp_poller_poll(fleet->shared.poller, is_boundary);
	VP_EACH(const struct vp_follower, f, fleet->followers)
		vp_follower_put_setup_time(f, reading);
	return reading;
}

void vp_fleet_ask(struct vp_fleet *fleet, enum vp_stage stage)
{
	fleet->is_leaving = true;
	VP_EACH(struct vp_follower, f, fleet->followers)
		vp_follower_ask(f, stage);
}

uint64_t vp_fleet_awaited_until(const struct vp_fleet *fleet, enum vp_stage stage, uint64_t since)
{
	uint64_t last = 0;
	VP_EACH(const struct vp_follower, f, fleet->followers) {
		uint64_t until = vp_follower_awaited_until(f, stage, since);
		last = MAX(last, until);
	}
	return last;
}

int vp_fleet_reached(struct vp_fleet *fleet, enum vp_stage stage, struct vp_error *err)
{
	fleet->is_leaving = false;
	VP_EACH(struct vp_follower, f, fleet->followers) {
		if (!fleet->capture)
			VP_TRY(vp_follower_rest(f, err));
		else if (stage == VP_STAGE_FOLLOWING || stage == VP_STAGE_DRAINED)
			vp_follower_give_up(f, stage);
	}
	if (fleet->capture && stage == VP_STAGE_STOPPED)
		vp_capture_put_host_clocks(vp_live_capture_writer(fleet->capture));
	return fleet->capture && stage == VP_STAGE_DRAINED
		       ? vp_capture_close(vp_live_capture_writer(fleet->capture), err)
		       : 0;
}

struct vp_model *vp_fleet_model(const struct vp_fleet *fleet)
{
	return fleet->shared.model;
}

struct vp_poller *vp_fleet_poller(const struct vp_fleet *fleet)
{
	return fleet->shared.poller;
}

const struct vp_vm *vp_fleet_vm(const struct vp_fleet *fleet, uint32_t pid)
{
	const struct vp_follower *f = follower_of(fleet, pid);
	return f ? vp_follower_vm(f) : NULL;
}

bool vp_fleet_is_known(const struct vp_fleet *fleet)
{
	return fleet->is_known;
}

int vp_fleet_decode(struct vp_fleet *fleet, const struct vp_timebase *timebase,
		    const struct vp_capture_input *earlier, size_t count, struct vp_error *err)
{
	if (fleet->shared.model)
		vp_live_capture_decode(fleet->capture, NULL, NULL);
	vp_model_free(fleet->shared.model);
	fleet->shared.model = vp_model_new();
	fleet->timebase = *timebase;
	fleet->lead_at = 0;
	int r = vp_decoder_load(
		vp_live_capture_decode(fleet->capture, fleet->shared.model, timebase), earlier,
		count, err);
	fleet->has_failed = r < 0;
	return r;
}

bool vp_fleet_is_decoded_for(const struct vp_fleet *fleet, const struct vp_timebase *timebase)
{
	return fleet->shared.model && !fleet->has_failed &&
	       timebase->known == fleet->timebase.known && timebase->clock == fleet->timebase.clock;
}

struct vp_live_capture *vp_fleet_capture(const struct vp_fleet *fleet)
{
	return fleet->capture;
}

void vp_fleet_note_unknown_vcpus(struct vp_fleet *fleet, uint32_t key)
{
	/* A VM that no search finds, such as an emulated one, must not delay the search for
	 * another.
	 */
	if (key != fleet->unknown_vcpus)
		vp_finder_search_soon(fleet->finder);
	vp_finder_search_again(fleet->finder);
	fleet->unknown_vcpus = key;
}

enum vp_names vp_fleet_names(const struct vp_fleet *fleet, uint32_t pid, uint64_t from)
{
	const struct vp_follower *f = follower_of(fleet, pid);
	return f ? vp_follower_names(f, from) : VP_NAMES_NOT_ASKED;
}

int vp_fleet_compact(struct vp_fleet *fleet, enum vp_compaction_need need, struct vp_error *err)
{
	uint64_t deadline = need == VP_COMPACT_NOW ? VP_FOREVER : vp_now() + POLL_BUDGET;
	for (guint left = fleet->followers->len; left; left--) {
		fleet->last_compacted = (fleet->last_compacted + 1) % fleet->followers->len;
		VP_TRY(vp_follower_compact(fleet->followers->pdata[fleet->last_compacted], need,
					   room_of_each(fleet), err));
		if (vp_now() >= deadline)
			break;
	}
	return 0;
}

uint64_t vp_fleet_bytes(const struct vp_fleet *fleet)
{
	uint64_t bytes = 0;
	VP_EACH(const struct vp_follower, f, fleet->followers)
		bytes += vp_follower_bytes(f);
	return bytes;
}

static struct vp_follower *largest_of(const struct vp_fleet *fleet, uint64_t *bytes)
{
	struct vp_follower *largest = NULL;
	*bytes = 0;
	VP_EACH(struct vp_follower, f, fleet->followers) {
		uint64_t own = vp_follower_bytes(f);
		largest = own > *bytes ? f : largest;
		*bytes = MAX(*bytes, own);
	}
	return largest;
}

uint64_t vp_fleet_largest_capture(const struct vp_fleet *fleet)
{
	uint64_t bytes;
	largest_of(fleet, &bytes);
	return bytes;
}

void vp_fleet_discard_largest(struct vp_fleet *fleet, uint64_t now)
{
	uint64_t bytes;
	struct vp_follower *largest = largest_of(fleet, &bytes);
	if (largest)
		vp_follower_discard(largest, now);
}
