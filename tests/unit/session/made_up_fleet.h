/* Stands in for the workers and for the search for VMs, whose functions these replace at link time.
 * A worker has no thread here: the test moves it through its stages, and speaks for its guest. */
#pragma once

#include "host/base/files.h"
#include "host/session/session.h"
#include "tests/unit/inject/made_up_recording.h"

#define S VP_SECOND
#define TIMEOUT (10 * S)

struct vp_worker {
	const struct vp_vm *vm;
	struct vp_collect_options options;
	struct agent agent;
	void (*on_change)(void *);
	void *listener;
	enum vp_stage stage;
	bool is_stuck, is_mute, lacks_agent, is_freed;
	unsigned renewals;
	uint64_t setup_ns;
};

struct found_vm {
	const char *name, *uuid;
	uint32_t pid, vcpus;
	enum vp_vm_role role;
	uint64_t started;
	bool is_real; /* its pid is a process that the test has started */
};

static struct {
	GPtrArray *workers; /* in the order of their starts */
	void (*on_start)(struct vp_worker *w);
	GString *fetched, *said;
	GMutex lock; /* for the rest, since a search can outlast its test */
	struct found_vm found[4];
	size_t found_count;
	unsigned searches;
} world;

static inline void move_to(struct vp_worker *w, enum vp_stage stage)
{
	w->stage = stage;
	w->on_change(w->listener);
}

/* The guest has the programs "hot" and "cold" as its files 1 and 2, and runs the first. */
static inline void boot(struct vp_worker *w)
{
	send_boot(&w->agent, "one", 1, 0, CORE);
	send_program(&w->agent, 2, 5, "hot", 11);
	send_program(&w->agent, 2, 6, "cold", 12);
	send_switch(&w->agent, 0, 3, 5);
	move_to(w, VP_STAGE_FOLLOWING);
}

static inline void beat(struct vp_worker *w, uint64_t time)
{
	send_clock(&w->agent, time, 0);
	send_heartbeat(&w->agent, time, 0);
	w->on_change(w->listener);
}

struct vp_worker *vp_worker_start(const struct vp_vm *vm, struct vp_capture *capture,
				  uint32_t number, const struct vp_collect_options *options,
				  void (*on_change)(void *), void *context)
{
	struct vp_worker *w = g_new(struct vp_worker, 1);
	*w = (struct vp_worker){
		vm, *options, { .capture = capture, .vm = number }, on_change, .listener = context
	};
	g_ptr_array_add(world.workers, w);
	world.on_start(w);
	return w;
}

void vp_worker_free(struct vp_worker *w)
{
	assert_int_equal(w->stage, VP_STAGE_DONE);
	w->is_freed = true;
}

void vp_worker_ask(struct vp_worker *w, enum vp_stage stage)
{
	if (!w->is_stuck && w->stage < stage)
		move_to(w, stage == VP_STAGE_DRAINED ? VP_STAGE_DONE : stage);
}

/* Notes the request as "VM:FILE ", with a star if it offers a digest. */
void vp_worker_fetch(struct vp_worker *w, const struct vp_fetch_request *request)
{
	if (request->text_size) {
		g_string_append_printf(world.fetched, "%s:text+%" PRIx64 ",%x ", w->vm->name,
				       request->text_start - (uint64_t)TEXT, request->text_size);
		return;
	}
	g_string_append_printf(world.fetched, "%s:%u%s ", w->vm->name, request->file,
			       request->has_digest ? "*" : "");
	if (w->is_mute)
		return;
	send_symbols(&w->agent, request->file, request->file == 1 ? "in_hot" : "in_cold",
		     10 + request->file);
	w->on_change(w->listener);
}

void vp_worker_renew(struct vp_worker *w)
{
	w->renewals++;
}

enum vp_stage vp_worker_stage(const struct vp_worker *w)
{
	return w->stage;
}

bool vp_worker_lacks_agent(const struct vp_worker *w)
{
	return w->lacks_agent;
}

uint64_t vp_worker_late_at(const struct vp_worker *w)
{
	return 0;
}

uint64_t vp_worker_setup_ns(struct vp_worker *w)
{
	return w->setup_ns;
}

uint64_t vp_worker_alive_at(const struct vp_worker *w)
{
	return 1;
}

/* Its vCPU threads follow its pid, as in a made-up recording. */
static inline struct vp_vm *made_up_vm(const struct found_vm *found)
{
	struct vp_vm *vm = vp_vm_new(found->name, 0, found->role);
	vm->pid = found->pid;
	vm->pid_is_local = found->is_real;
	vm->uuid = g_strdup(found->uuid);
	vm->started.ticks = found->started;
	for (uint32_t tid = vm->pid + 1; tid <= vm->pid + MAX(found->vcpus, 1); tid++)
		g_array_append_val(vm->vcpu_tids, tid);
	return vm;
}

int vp_vms_find(const struct vp_targets *targets, bool with_bystanders, uint64_t limit_ns,
		GPtrArray **vms, struct vp_error *err)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&world.lock);
	if (g_strv_contains(targets->domains ? (const char *const *)targets->domains
					     : (const char *[]){ NULL },
			    "missing") &&
	    world.searches++)
		return vp_error_set(err, ENOENT, "no such VM");
	*vms = g_ptr_array_new_with_free_func((GDestroyNotify)vp_vm_free);
	for (guint i = 0; with_bystanders && i < world.found_count; i++)
		g_ptr_array_add(*vms, made_up_vm(&world.found[i]));
	return 0;
}

static inline void set_found(const struct found_vm *vms, size_t count)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&world.lock);
	for (world.found_count = 0; world.found_count < count; world.found_count++)
		world.found[world.found_count] = vms[world.found_count];
}

/* Sets what later searches find. */
#define FIND(...)                                     \
	set_found((struct found_vm[]){ __VA_ARGS__ }, \
		  sizeof((struct found_vm[]){ __VA_ARGS__ }) / sizeof(struct found_vm))

static inline struct vp_worker *worker(guint index)
{
	assert_in_range(index + 1, 1, world.workers->len);
	return world.workers->pdata[index];
}

static inline void keep_diagnostic(const struct vp_diagnostic *d, void *unused)
{
	if (d->kind != VP_DIAGNOSTIC_PROGRESS && d->kind != VP_DIAGNOSTIC_PROGRESS_END)
		g_string_append_printf(world.said, "%s: %s\n", d->subject ? d->subject : "",
				       d->text);
}

static inline int make_world(void **state)
{
	world.workers = g_ptr_array_new_with_free_func(g_free);
	world.on_start = boot;
	world.fetched = g_string_new(NULL);
	world.said = g_string_new(NULL);
	set_found(NULL, 0);
	vp_diagnostic_set_handler(keep_diagnostic, NULL);
	return enter_folder(state);
}

static inline int end_world(void **state)
{
	vp_diagnostic_set_handler(NULL, NULL);
	/* A stuck worker has been left what it uses. */
	VP_EACH(struct vp_worker, w, world.workers) {
		assert_int_equal(w->is_freed, !w->is_stuck);
		if (w->is_freed)
			continue;
		vp_vm_free((struct vp_vm *)w->vm);
		vp_capture_free(w->agent.capture);
		vp_handler_unref(w->listener);
	}
	g_ptr_array_unref(world.workers);
	g_string_free(world.fetched, TRUE);
	g_string_free(world.said, TRUE);
	return remove_folder(state);
}

#define IN_WORLD(test) cmocka_unit_test_setup_teardown(test, make_world, end_world)
#define assert_said(words) assert_non_null(strstr(world.said->str, words))
