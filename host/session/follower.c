#include "host/session/follower.h"

#include "host/vm/lock.h"

#include <signal.h>

/* A guest that does not answer may be booting, paused or migrating. Each attempt may touch it,
 * so they become rare. */
#define FIRST_PAUSE (4 * VP_SECOND)
#define LONGEST_PAUSE (900 * VP_SECOND)
/* What kept the agent out may have passed. Each attempt shows in the guest's log, so the pauses
 * double. */
#define FIRST_AGENT_PAUSE (3600 * VP_SECOND)
#define LONGEST_AGENT_PAUSE (24 * FIRST_AGENT_PAUSE)
#define RENEWAL_PAUSE (3600 * VP_SECOND)
#define REPORT_AGAIN_AFTER (3600 * VP_SECOND)

/* One run of a worker, and what remains of it until the next. */
struct connection {
	struct vp_vm *vm; /* as it was known at the start */
	struct vp_capture *writer;
	uint32_t number;	  /* the VM's, in that capture */
	struct vp_worker *worker; /* NULL once it has ended, or if the VM is not asked */
	bool is_asked, is_left_behind;

	/* The rest is only for a follower with a store. */
	struct vp_live_capture *capture;
	struct vp_guest *guest;
	uint64_t began, next_renewal, report_again_at;
	bool was_read;
	bool awaits_agent; /* it was ended to try for one */
	guint problems_reported;
};

struct vp_follower {
	const struct vp_follower_setup *setup;
	struct vp_vm *vm;
	struct connection connection;
	uint64_t setup_ns; /* of the workers that have ended */

	uint64_t stopped_at, retry_at, pause, agent_pause;
	char *problem; /* that was last reported */
};

struct vp_follower *vp_follower_new(struct vp_vm *vm, const struct vp_follower_setup *setup)
{
	struct vp_follower *f = g_new(struct vp_follower, 1);
	*f = (struct vp_follower){ .setup = setup, .vm = vp_vm_ref(vm) };
	vp_poller_add(f->setup->poller, vm);
	return f;
}

static void wake(void *handler)
{
	vp_handler_wake(handler);
}

static void add_to_capture(struct vp_follower *f, struct vp_capture *writer, bool is_asked)
{
	struct connection *c = &f->connection;
	c->vm = vp_vm_ref(f->vm);
	c->writer = writer;
	c->number = vp_source_add_vm(writer, c->vm);
	c->is_asked = is_asked;
}

static void start_worker(struct vp_follower *f, const struct vp_collect_options *options)
{
	struct connection *c = &f->connection;
	c->worker = vp_worker_start(c->vm, c->writer, c->number, options, wake,
				    vp_handler_ref(f->setup->on_news));
}

static void free_worker(struct vp_follower *f)
{
	f->setup_ns += vp_worker_setup_ns(f->connection.worker);
	vp_worker_free(g_steal_pointer(&f->connection.worker));
	vp_handler_unref(f->setup->on_news);
}

void vp_follower_join(struct vp_follower *f, struct vp_capture *capture)
{
	add_to_capture(f, capture, vp_vm_is_asked(f->vm));
	if (f->vm->refusal && f->vm->role == VP_VM_CHOSEN && f->setup->options.follow)
		vp_note("going on without %s: %s", f->vm->name, f->vm->refusal);
	if (f->connection.is_asked)
		start_worker(f, &f->setup->options);
}

static void remove_guest(struct vp_follower *f)
{
	struct connection *c = &f->connection;
	if (!c->guest)
		return;
	vp_live_capture_decode(c->capture, NULL, NULL);
	f->setup->forget_guest(f->setup->context, c->guest, true);
	vp_model_remove_guest(f->setup->model, g_steal_pointer(&c->guest));
}

/* A worker that is still there is stuck, and keeps the VM and the writer. */
static void clear_connection(struct vp_follower *f)
{
	remove_guest(f);
	vp_live_capture_free(f->connection.capture, f->connection.worker);
	if (!f->connection.worker)
		g_clear_pointer(&f->connection.vm, vp_vm_free);
	f->connection = (struct connection){ 0 };
}

static int end_connection(struct vp_follower *f, struct vp_error *err)
{
	free_worker(f);
	if (!f->connection.capture)
		return 0;
	VP_TRY(vp_capture_close(f->connection.writer, err));
	return vp_live_capture_read_rest(f->connection.capture, err);
}

static bool is_before(const struct vp_follower *f, enum vp_stage stage)
{
	return f->connection.worker && vp_worker_stage(f->connection.worker) < stage;
}

bool vp_follower_free(struct vp_follower *f)
{
	struct vp_error ignored;
	bool is_stuck = is_before(f, VP_STAGE_DONE);
	if (is_stuck && !f->connection.is_left_behind) {
		vp_progress_done(f->vm->name);
		vp_warn_vm(f->vm->name, VP_STUCK);
	}
	if (f->connection.worker && !is_stuck)
		end_connection(f, &ignored);
	clear_connection(f);
	vp_vm_free(f->vm);
	g_free(f->problem);
	g_free(f);
	return !is_stuck;
}

void vp_follower_ask(struct vp_follower *f, enum vp_stage stage)
{
	if (f->connection.worker)
		vp_worker_ask(f->connection.worker, stage);
}

uint64_t vp_follower_awaited_until(const struct vp_follower *f, enum vp_stage stage, uint64_t since)
{
	const struct vp_worker *worker = f->connection.worker;
	if (!is_before(f, stage) || f->connection.is_left_behind)
		return 0;
	uint64_t late_at = stage == VP_STAGE_FOLLOWING ? vp_worker_late_at(worker) : 0;
	uint64_t alive_at = vp_worker_alive_at(worker);
	return late_at ? late_at
		       : MAX(alive_at, since) + VP_TIMEOUTS_IF_STUCK * f->setup->options.timeout;
}

void vp_follower_give_up(struct vp_follower *f, enum vp_stage stage)
{
	struct connection *c = &f->connection;
	if (!is_before(f, stage))
		return;
	if (stage == VP_STAGE_DRAINED) {
		c->is_left_behind = true;
		vp_capture_put_text(c->writer, c->number, VP_CAPTURE_PROBLEM, VP_STUCK);
		vp_progress_done(f->vm->name);
	} else if (f->setup->options.follow && !vp_worker_late_at(c->worker)) {
		vp_warn("%s is not ready yet, and joins when it can; --timeout waits longer",
			f->vm->name);
	}
}

void vp_follower_fetch(struct vp_follower *f, const struct vp_fetch_request *request)
{
	if (f->connection.worker)
		vp_worker_fetch(f->connection.worker, request);
}

static bool has_exited(const struct vp_vm *vm)
{
	return vm->pid_is_local && kill((pid_t)vm->pid, 0) < 0 && errno == ESRCH;
}

static void note_stopped(struct vp_follower *f, uint64_t now)
{
	if (f->stopped_at)
		return;
	vp_detail_vm(f->vm->name, "it has stopped, or has moved to another host");
	f->stopped_at = now;
	vp_poller_remove(f->setup->poller, f->vm->pid);
	if (f->connection.guest)
		vp_guest_info(f->connection.guest)->stopped_at = now;
	vp_follower_ask(f, VP_STAGE_DRAINED);
}

void vp_follower_check_process(struct vp_follower *f, uint64_t now)
{
	if (has_exited(f->vm))
		note_stopped(f, now);
}

void vp_follower_put_setup_time(const struct vp_follower *f, struct vp_reading *reading)
{
	struct vp_worker *worker = f->connection.worker;
	if (f->vm->pid_is_local && !f->stopped_at)
		vp_reading_put(reading, VP_OF_VM(f->vm->pid), VP_COUNTER_SETUP,
			       f->setup_ns + (worker ? vp_worker_setup_ns(worker) : 0));
}

const struct vp_vm *vp_follower_vm(const struct vp_follower *f)
{
	return f->vm;
}

static bool is_chosen(const struct vp_vm *vm)
{
	return vm->role == VP_VM_CHOSEN && !vm->refusal;
}

/* Even a VM that is not asked gets a capture, which gives its name and threads to the model and to
 * profiles. */
static int start_capture(struct vp_follower *f, bool is_asked, struct vp_error *err)
{
	struct connection *c = &f->connection;
	struct vp_model *model = f->setup->model;
	VP_TRY(vp_live_capture_create(f->setup->store, &c->capture, err));
	add_to_capture(f, vp_live_capture_writer(c->capture), is_asked);
	vp_live_capture_decode(c->capture, model, &VP_RAW_TIMEBASE);
	VP_TRY(is_asked ? vp_capture_check_writes(c->writer, err)
			: vp_capture_close(c->writer, err));
	/* The first read may run out of its time before it has begun. */
	do
		VP_TRY(vp_live_capture_read(c->capture, 0, err));
	while (vp_live_capture_is_behind(c->capture));
	c->guest = vp_model_find(model, f->vm->pid);
	if (!c->guest)
		return vp_error_set(err, EIO, "cannot read back the capture of %s", f->vm->name);
	f->setup->forget_guest(f->setup->context, c->guest, false);
	return is_asked ? 0 : vp_live_capture_read_rest(c->capture, err);
}

static int connect_if_due(struct vp_follower *f, uint64_t now, struct vp_error *err)
{
	struct connection *c = &f->connection;
	if (f->stopped_at || now < f->retry_at)
		return 0;
	/* A VM that was not chosen gets names only if another run has them already. */
	bool is_asked = is_chosen(f->vm) || vp_vm_is_served(f->vm);
	f->retry_at = is_asked ? 0 : now + FIRST_PAUSE;
	if (c->capture && !is_asked && !c->is_asked)
		return 0;
	f->agent_pause =
		c->awaits_agent ? MIN(2 * f->agent_pause, LONGEST_AGENT_PAUSE) : FIRST_AGENT_PAUSE;
	clear_connection(f);
	c->began = now;
	c->report_again_at = now + REPORT_AGAIN_AFTER;
	VP_TRY(start_capture(f, is_asked, err));
	struct vp_collect_options options = f->setup->options;
	options.is_endless = true;
	options.touches_no_guest = !is_chosen(f->vm);
	if (is_asked)
		start_worker(f, &options);
	return 0;
}

/* The list of problems is bounded, so a guest cannot fill the log. */
static void report_problems(struct vp_follower *f, uint64_t now)
{
	struct connection *c = &f->connection;
	const GPtrArray *problems = vp_guest_task_problems(c->guest);
	while (c->problems_reported < problems->len)
		vp_warn_vm(f->vm->name, "%s", (char *)problems->pdata[c->problems_reported++]);
	if (now >= c->report_again_at) {
		vp_guest_clear_task_problems(c->guest);
		c->problems_reported = 0;
		c->report_again_at = now + REPORT_AGAIN_AFTER;
	}
	const char *problem = vp_guest_problem(c->guest);
	if (!problem || !g_strcmp0(problem, f->problem) || f->stopped_at || has_exited(f->vm))
		return;
	g_free(f->problem);
	f->problem = g_strdup(problem);
	vp_warn_vm(f->vm->name, "%s", problem);
}

/* One step must not cost the processes' names for weeks, nor a broken clock keep the guest busy. */
static void recover_from_clock_step(struct vp_follower *f, uint64_t now)
{
	struct connection *c = &f->connection;
	const struct vp_boot *boot = vp_guest_last_boot(c->guest);
	if (!boot || !vp_boot_info(boot)->clock_has_stepped || now < c->next_renewal)
		return;
	vp_detail_vm(f->vm->name, "connecting anew, since its clock has stepped");
	vp_worker_renew(c->worker);
	c->next_renewal = now + RENEWAL_PAUSE;
}

int vp_follower_compact(struct vp_follower *f, enum vp_compaction_need need, uint64_t room,
			struct vp_error *err)
{
	struct connection *c = &f->connection;
	if (!c->worker || vp_worker_stage(c->worker) != VP_STAGE_FOLLOWING)
		return 0;
	int is_too_long = vp_live_capture_compact(c->capture, need, room, err);
	if (is_too_long > 0) {
		vp_detail_vm(f->vm->name, "connecting anew, to be rid of its history");
		vp_worker_renew(c->worker);
	}
	return MIN(is_too_long, 0);
}

static int end_and_pause(struct vp_follower *f, uint64_t now, struct vp_error *err)
{
	bool has_lasted = now - f->connection.began > LONGEST_PAUSE;
	f->pause = has_lasted ? FIRST_PAUSE : CLAMP(2 * f->pause, FIRST_PAUSE, LONGEST_PAUSE);
	f->retry_at = now + f->pause;
	VP_TRY(end_connection(f, err));
	if (f->connection.guest)
		report_problems(f, now);
	return 1;
}

/* The decoder holds a kallsyms until all of it has come, which for hundreds of guests at once would
 * take gigabytes. */
static bool is_worth_reading(const struct vp_follower *f)
{
	const struct connection *c = &f->connection;
	return c->worker && c->guest &&
	       (!is_before(f, VP_STAGE_FOLLOWING) || vp_worker_late_at(c->worker));
}

bool vp_follower_has_new_snapshot(const struct vp_follower *f)
{
	return !f->connection.was_read && is_worth_reading(f);
}

int vp_follower_poll(struct vp_follower *f, uint64_t now, int64_t lead, uint64_t room,
		     struct vp_error *err)
{
	struct connection *c = &f->connection;
	if (!c->worker)
		return connect_if_due(f, now, err);
	if (!is_before(f, VP_STAGE_DONE) && !vp_live_capture_is_behind(c->capture))
		return end_and_pause(f, now, err);
	VP_TRY(vp_capture_check_writes(c->writer, err));
	c->awaits_agent |= vp_worker_lacks_agent(c->worker) && now > c->began + f->agent_pause;
	if (c->awaits_agent)
		vp_follower_ask(f, VP_STAGE_DRAINED);
	if (!is_worth_reading(f))
		return 0;
	c->was_read = true;
	VP_TRY(vp_live_capture_read(c->capture, lead, err));
	report_problems(f, now);
	recover_from_clock_step(f, now);
	return vp_follower_compact(f, VP_COMPACT_AT_LEISURE, room, err);
}

int vp_follower_rest(struct vp_follower *f, struct vp_error *err)
{
	return f->connection.worker && !is_before(f, VP_STAGE_DONE) ? end_connection(f, err) : 0;
}

void vp_follower_discard(struct vp_follower *f, uint64_t now)
{
	vp_warn_vm(f->vm->name, "what it reports does not fit into --size, so it stays unnamed for "
				"a while; raise that, or give --kernel-only");
	vp_follower_ask(f, VP_STAGE_DRAINED);
	vp_live_capture_discard(f->connection.capture);
	f->connection.began = now;
	f->pause = LONGEST_PAUSE;
	f->retry_at = now + LONGEST_PAUSE;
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
	return 2U * is_chosen(vm) + (vm->uuid != NULL);
}

static void update_guest(struct vp_follower *f)
{
	struct vp_guest_info *info = vp_guest_info(f->connection.guest);
	g_array_set_size(info->vcpu_tids, 0);
	g_array_append_vals(info->vcpu_tids, f->vm->vcpu_tids->data, f->vm->vcpu_tids->len);
	g_free(info->given_name);
	info->given_name = g_strdup(f->vm->name);
	g_free(info->uuid);
	info->uuid = g_strdup(f->vm->uuid);
	f->setup->forget_guest(f->setup->context, f->connection.guest, false);
}

bool vp_follower_update(struct vp_follower *f, struct vp_vm *vm)
{
	if (rank_of(vm) < rank_of(f->vm))
		return false;
	bool is_news = rank_of(vm) > rank_of(f->vm) || !has_same_threads(vm, f->vm);
	bool is_renamed = strcmp(vm->name, f->vm->name) != 0;
	vp_vm_ref(vm);
	vp_vm_free(f->vm);
	f->vm = vm;
	if ((is_news || is_renamed) && f->connection.guest)
		update_guest(f);
	if (!is_news)
		return false;
	f->retry_at = f->pause = 0;
	/* A capture that holds only the VM's name and threads is made anew. */
	if (!f->connection.is_asked)
		clear_connection(f);
	vp_poller_add(f->setup->poller, vm);
	return true;
}

void vp_follower_give_way(struct vp_follower *f, uint64_t now)
{
	note_stopped(f, now);
	remove_guest(f);
}

uint64_t vp_follower_stopped_at(const struct vp_follower *f)
{
	return f->stopped_at;
}

bool vp_follower_is_connected(const struct vp_follower *f)
{
	return f->connection.worker;
}

uint64_t vp_follower_bytes(const struct vp_follower *f)
{
	return f->connection.capture ? vp_live_capture_bytes(f->connection.capture) : 0;
}

enum vp_names vp_follower_names(const struct vp_follower *f, uint64_t from)
{
	const struct connection *c = &f->connection;
	if (!c->is_asked || !c->guest)
		return VP_NAMES_NOT_ASKED;
	if (!c->worker)
		return VP_NAMES_NONE;
	const struct vp_boot *boot = vp_guest_last_boot(c->guest);
	if (!boot || vp_guest_info(c->guest)->known.until < from)
		return VP_NAMES_COMING;
	if (vp_timeline_cpus(vp_boot_timeline(boot)) && !vp_boot_info(boot)->clock_has_stepped)
		return VP_NAMES_ALL;
	return vp_kernel_core(vp_boot_kernel(boot)) ? VP_NAMES_KERNEL : VP_NAMES_NONE;
}
