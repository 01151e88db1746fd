#include "tests/unit/session/made_up_fleet.h"

#include <signal.h>
#include <sys/wait.h>

#define HOUR (3600 * S)
#define WEB .name = "web", .pid = 100, .role = VP_VM_CHOSEN

/* A changing fleet whose time the test sets. */
struct rig {
	struct vp_capture_store store;
	struct vp_fleet *fleet;
	struct vp_handler *on_news;
	unsigned paths, retired, left, changed;
	uint64_t now;
};

static char *new_path(void *rig)
{
	return g_strdup_printf("%u.capture", ++((struct rig *)rig)->paths);
}

static void retire(void *rig, const char *path)
{
	assert_int_equal(access(path, F_OK), 0);
	((struct rig *)rig)->retired++;
}

static void forget_guest(void *rig, const struct vp_guest *guest, bool is_leaving)
{
	struct rig *r = rig;
	*(is_leaving ? &r->left : &r->changed) += 1;
}

static int note_news(void *rig, uint64_t now, struct vp_error *err)
{
	return 1;
}

static void poll_after(struct rig *r, uint64_t time)
{
	struct vp_error err;
	r->now += time;
	if (vp_fleet_poll(r->fleet, r->now, &err) < 0)
		fail_msg("%s", err.message);
}

static void drop_news(void)
{
	struct vp_error err;
	vp_loop_turn(0, &err);
}

/* The search's thread is the only one that can wake the loop. */
static void await_search(struct rig *r)
{
	struct vp_error err;
	assert_int_equal(vp_loop_run(VP_FOREVER, &err), 1);
	poll_after(r, 0);
}

static void start(struct rig *r, const struct vp_targets *targets)
{
	*r = (struct rig){ .store = { new_path, retire, r, .room = 1 << 30 },
			   .on_news = vp_handler_new(note_news, r),
			   .now = S };
	r->fleet = vp_fleet_new(&(struct vp_fleet_setup){ .options.timeout = TIMEOUT,
							  .targets = targets,
							  .store = &r->store },
				&(struct vp_fleet_owner){ r->on_news, forget_guest, r });
	assert_false(vp_fleet_is_known(r->fleet));
	await_search(r);
	assert_true(vp_fleet_is_known(r->fleet));
}

static void search_again(struct rig *r)
{
	drop_news();
	vp_fleet_note_unknown_vcpus(r->fleet, (uint32_t)(r->now / S));
	poll_after(r, 2 * S);
	/* A search that was quick enough has been taken in already, but has woken the loop too. */
	await_search(r);
}

static void end(struct rig *r)
{
	vp_fleet_ask(r->fleet, VP_STAGE_DRAINED);
	vp_fleet_free(r->fleet);
	vp_handler_free(r->on_news);
}

#define AUTO_RIG VP_AUTO(end) struct rig
static const struct vp_targets all = { .all = true };

static struct vp_guest *guest_with(const struct rig *r, uint32_t pid)
{
	return vp_model_find(vp_fleet_model(r->fleet), pid);
}

static void every_vm_is_in_the_model_and_only_chosen_ones_are_asked(void **state)
{
	FIND({ WEB }, { "other", .pid = 200 }, { "unplaced", .role = VP_VM_CHOSEN });
	AUTO_RIG r;
	start(&r, &all);
	poll_after(&r, HOUR / 100);
	assert_int_equal(world.workers->len, 1);
	assert_true(worker(0)->options.is_endless);
	assert_int_equal(r.paths, 2);
	assert_string_equal(vp_guest_info(guest_with(&r, 200))->name, "other");
	assert_string_equal(vp_fleet_vm(r.fleet, 100)->name, "web");
	assert_said("going on without unplaced: the pid of its process is unknown");

	assert_int_equal(vp_fleet_names(r.fleet, 200, 0), VP_NAMES_NOT_ASKED);
	assert_int_equal(vp_fleet_names(r.fleet, 300, 0), VP_NAMES_NOT_ASKED);
	assert_int_equal(vp_fleet_names(r.fleet, 100, 50), VP_NAMES_COMING);
	beat(worker(0), 60);
	poll_after(&r, S);
	assert_int_equal(vp_fleet_names(r.fleet, 100, 50), VP_NAMES_ALL);
	assert_string_equal(function_at(vp_fleet_model(r.fleet), 50, TEXT), "start");
}

static void fail_to_connect(struct vp_worker *w)
{
	vp_capture_put_text(w->agent.capture, w->agent.vm, VP_CAPTURE_PROBLEM, "no channel");
	move_to(w, VP_STAGE_DONE);
}

static void attempts_at_a_guest_grow_rare_and_its_problem_is_said_once(void **state)
{
	world.on_start = fail_to_connect;
	FIND({ WEB });
	AUTO_RIG r;
	start(&r, &all);
	for (uint64_t pause = 4 * S; pause <= 64 * S; pause *= 2) {
		guint attempts = world.workers->len;
		assert_int_equal(vp_fleet_names(r.fleet, 100, 0), VP_NAMES_NONE);
		poll_after(&r, pause - 1);
		assert_int_equal(world.workers->len, attempts);
		poll_after(&r, 1);
		assert_int_equal(world.workers->len, attempts + 1);
	}
	assert_string_equal(world.said->str, "web: no channel\n");
	assert_int_equal(vp_model_guests(vp_fleet_model(r.fleet))->len, 1);
	assert_int_equal(r.retired, 5);
	assert_int_equal(r.left, 5);
}

static void a_guest_without_an_agent_is_tried_again_after_doubling_hours(void **state)
{
	FIND({ WEB });
	AUTO_RIG r;
	start(&r, &all);
	for (guint i = 0; i < 3; i++) {
		worker(i)->lacks_agent = true;
		poll_after(&r, HOUR << i);
		assert_int_equal(worker(i)->stage, VP_STAGE_FOLLOWING);
		poll_after(&r, 1);
		assert_int_equal(worker(i)->stage, VP_STAGE_DONE);
		poll_after(&r, 0);
		poll_after(&r, 4 * S);
	}
}

static void a_clock_step_renews_the_connection_once_an_hour(void **state)
{
	FIND({ WEB });
	AUTO_RIG r;
	start(&r, &all);
	vp_boot_info(vp_guest_last_boot(guest_with(&r, 100)))->clock_has_stepped = true;
	poll_after(&r, S);
	poll_after(&r, HOUR - 1);
	assert_int_equal(worker(0)->renewals, 1);
	assert_int_equal(vp_fleet_names(r.fleet, 100, 0), VP_NAMES_KERNEL);
	poll_after(&r, 1);
	assert_int_equal(worker(0)->renewals, 2);
}

static void a_reused_pid_never_has_the_names_of_the_vm_before(void **state)
{
	const uint32_t pid = (uint32_t)getpid();
	FIND({ "web", .pid = pid, .role = VP_VM_CHOSEN, .started = 1, .is_real = true });
	AUTO_RIG r;
	start(&r, &all);
	worker(0)->is_stuck = true;
	FIND({ "db", .pid = pid, .started = 2, .is_real = true });
	search_again(&r);
	assert_string_equal(vp_guest_info(guest_with(&r, pid))->name, "db");
	assert_null(vp_guest_last_boot(guest_with(&r, pid)));

	worker(0)->is_stuck = false;
	move_to(worker(0), VP_STAGE_DONE);
	poll_after(&r, S);
	vp_fleet_prune(r.fleet, r.now);
	assert_int_equal(r.retired, 1);
	assert_string_equal(vp_fleet_vm(r.fleet, pid)->name, "db");
}

static void what_a_later_search_knows_better_reaches_the_model(void **state)
{
	const uint32_t pid = (uint32_t)getpid();
	char *domains[] = { (char *)"missing", NULL };
	FIND({ "vm-1", .pid = pid, .is_real = true });
	AUTO_RIG r;
	start(&r, &(struct vp_targets){ .domains = domains });
	assert_int_equal(world.workers->len, 0);
	FIND({ "web", "0a-1b", pid, 1, VP_VM_CHOSEN, .is_real = true });
	search_again(&r);
	assert_int_equal(world.workers->len, 1);

	FIND({ "web", "0a-1b", pid, 2, VP_VM_CHOSEN, .is_real = true });
	unsigned changes = r.changed;
	search_again(&r);
	assert_int_equal(r.changed, changes + 1);
	/* While libvirt is away, only the process is found. */
	FIND({ "vm-1", .pid = pid, .is_real = true });
	search_again(&r);
	const struct vp_guest_info *info = vp_guest_info(guest_with(&r, pid));
	assert_string_equal(info->given_name, "web");
	assert_string_equal(info->uuid, "0a-1b");
	assert_int_equal(info->vcpu_tids->len, 2);
	assert_int_equal(world.workers->len, 1);
}

static uint64_t setup_time_in(struct rig *r, uint32_t pid)
{
	VP_AUTO(vp_reading_freep)
	struct vp_reading *reading = vp_fleet_read_counters(r->fleet, r->now, false);
	for (guint i = 0; i < reading->values->len; i++) {
		const struct vp_counter_value *value =
			&g_array_index(reading->values, struct vp_counter_value, i);
		if (value->counter == VP_COUNTER_SETUP && value->owner.pid == pid)
			return value->number;
	}
	return VP_FOREVER;
}

static void a_stopped_vm_stays_until_no_sample_needs_it(void **state)
{
	GPid child;
	assert_true(g_spawn_async(NULL, (char *[]){ (char *)"/bin/sleep", (char *)"300", NULL },
				  NULL, G_SPAWN_DO_NOT_REAP_CHILD, NULL, NULL, &child, NULL));
	const uint32_t pid = (uint32_t)child;
	FIND({ "web", .pid = pid, .role = VP_VM_CHOSEN, .is_real = true });
	AUTO_RIG r;
	start(&r, &all);
	worker(0)->setup_ns = 5;
	move_to(worker(0), VP_STAGE_DONE);
	poll_after(&r, S);
	poll_after(&r, 4 * S);
	worker(1)->setup_ns = 7;
	uint64_t of_both_workers = setup_time_in(&r, pid);
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	assert_int_equal(of_both_workers, 12);

	assert_int_equal(setup_time_in(&r, pid), VP_FOREVER);
	const uint64_t stopped_at = r.now;
	poll_after(&r, S);
	poll_after(&r, 100 * S);
	assert_int_equal(world.workers->len, 2);
	vp_fleet_prune(r.fleet, stopped_at);
	assert_int_equal(vp_guest_info(guest_with(&r, pid))->stopped_at, stopped_at);
	vp_fleet_prune(r.fleet, stopped_at + 1);
	assert_null(guest_with(&r, pid));
	assert_null(vp_fleet_vm(r.fleet, pid));
}

static void add_history(struct vp_worker *w, uint64_t from, bool is_lasting)
{
	for (uint32_t i = 0; i < 20000; i++) {
		if (is_lasting)
			SEND_EVENT(&w->agent, COMM, from + i, .pid = 5, .name = "another");
		else
			send_switch(&w->agent, 0, from + i, 5 + i % 2);
	}
	beat(w, from + S);
	beat(w, from + 100 * S);
}

static void compaction_drops_the_past_and_renews_a_connection_with_too_much_history(void **state)
{
	FIND({ WEB });
	AUTO_RIG r;
	struct vp_error err;
	start(&r, &all);
	r.store.room = 1;
	add_history(worker(0), S, false);
	uint64_t before = vp_fleet_bytes(r.fleet);
	assert_int_equal(vp_fleet_compact(r.fleet, VP_COMPACT_NOW, &err), 0);
	assert_int_equal(vp_fleet_bytes(r.fleet), before);
	r.store.needed_from = vp_now() + HOUR;
	/* A poll reads for a bounded time, and compacts only once it has read all. */
	for (int i = 0; i < 1000 && vp_fleet_bytes(r.fleet) == before; i++)
		poll_after(&r, S);
	assert_in_range(vp_fleet_bytes(r.fleet), 1, before / 10);
	assert_int_equal(worker(0)->renewals, 0);

	add_history(worker(0), 200 * S, true);
	r.store.needed_from += HOUR;
	for (int i = 0; i < 1000 && !worker(0)->renewals; i++)
		assert_int_equal(vp_fleet_compact(r.fleet, VP_COMPACT_SOON, &err), 0);
	r.store.needed_from++;
	poll_after(&r, S);
	assert_int_equal(worker(0)->renewals, 1);
}

static void a_capture_that_has_not_grown_is_rewritten_only_as_the_last_resort(void **state)
{
	FIND({ WEB });
	AUTO_RIG r;
	struct vp_error err;
	start(&r, &all);
	add_history(worker(0), S, false);
	r.store.needed_from = 1;
	/* A call reads for a bounded time, and compacts only once it has read all. */
	for (int i = 0; i < 1000; i++)
		assert_int_equal(vp_fleet_compact(r.fleet, VP_COMPACT_SOON, &err), 0);
	uint64_t before = vp_fleet_bytes(r.fleet);
	r.store.needed_from = vp_now() + HOUR;
	assert_int_equal(vp_fleet_compact(r.fleet, VP_COMPACT_SOON, &err), 0);
	assert_int_equal(vp_fleet_bytes(r.fleet), before);
	for (int i = 0; i < 1000 && vp_fleet_bytes(r.fleet) == before; i++)
		assert_int_equal(vp_fleet_compact(r.fleet, VP_COMPACT_NOW, &err), 0);
	assert_in_range(vp_fleet_bytes(r.fleet), 1, before / 10);
}

static void the_largest_capture_is_discarded_and_its_guest_left_alone(void **state)
{
	FIND({ WEB }, { "db", .pid = 200, .role = VP_VM_CHOSEN });
	AUTO_RIG r;
	start(&r, &all);
	beat(worker(1), 10);
	uint64_t rest = vp_fleet_bytes(r.fleet) - vp_fleet_largest_capture(r.fleet);
	vp_fleet_discard_largest(r.fleet, r.now);
	assert_said("db: what it reports does not fit into --size");
	assert_int_equal(access("2.capture", F_OK), -1);
	assert_int_equal(vp_fleet_bytes(r.fleet), rest);
	poll_after(&r, 0);
	poll_after(&r, 899 * S);
	assert_int_equal(world.workers->len, 2);
	poll_after(&r, S);
	assert_int_equal(world.workers->len, 3);
	assert_int_equal(r.retired, 0);
}

static void guests_that_were_left_are_connected_again_at_once(void **state)
{
	FIND({ WEB }, { "db", .pid = 200, .role = VP_VM_CHOSEN });
	struct rig r;
	struct vp_error err;
	start(&r, &all);
	worker(1)->is_stuck = true;
	vp_fleet_ask(r.fleet, VP_STAGE_DRAINED);
	poll_after(&r, 10 * S);
	assert_int_equal(world.workers->len, 2);
	assert_int_equal(vp_fleet_awaited_until(r.fleet, VP_STAGE_DONE, S),
			 S + VP_TIMEOUTS_IF_STUCK * TIMEOUT);
	assert_int_equal(vp_fleet_reached(r.fleet, VP_STAGE_DONE, &err), 0);
	poll_after(&r, 0);
	assert_string_equal(worker(2)->vm->name, "web");
	end(&r);
	assert_said("db: " VP_STUCK);
}

static void the_age_of_a_sample_is_on_the_clock_of_its_guests_watermark(void **state)
{
	FIND({ WEB });
	AUTO_RIG r;
	start(&r, &all);
	struct vp_guest *guest = guest_with(&r, 100);
	assert_int_equal(vp_fleet_see_sample(r.fleet, guest, 10 * S, 13 * S), 3 * S);
	assert_int_equal(vp_fleet_see_sample(r.fleet, guest, 1ULL << 63, 13 * S), INT64_MAX);
	/* Without a clock in common, the quickest sample so far counts as new. */
	vp_boot_info(vp_guest_last_boot(guest))->is_timed = false;
	assert_int_equal(vp_fleet_see_sample(r.fleet, guest, 8 * S, 13 * S), 2 * S);
}

RUN_TESTS(IN_WORLD(every_vm_is_in_the_model_and_only_chosen_ones_are_asked),
	  IN_WORLD(attempts_at_a_guest_grow_rare_and_its_problem_is_said_once),
	  IN_WORLD(a_guest_without_an_agent_is_tried_again_after_doubling_hours),
	  IN_WORLD(a_clock_step_renews_the_connection_once_an_hour),
	  IN_WORLD(a_reused_pid_never_has_the_names_of_the_vm_before),
	  IN_WORLD(what_a_later_search_knows_better_reaches_the_model),
	  IN_WORLD(a_stopped_vm_stays_until_no_sample_needs_it),
	  IN_WORLD(compaction_drops_the_past_and_renews_a_connection_with_too_much_history),
	  IN_WORLD(a_capture_that_has_not_grown_is_rewritten_only_as_the_last_resort),
	  IN_WORLD(the_largest_capture_is_discarded_and_its_guest_left_alone),
	  IN_WORLD(guests_that_were_left_are_connected_again_at_once),
	  IN_WORLD(the_age_of_a_sample_is_on_the_clock_of_its_guests_watermark))
