#include "host/source/collector.h"

#include "host/base/within.h"
#include "host/source/worker.h"

#include <fcntl.h>
#include <sys/stat.h>

/* The other VMs are not kept waiting for longer. A guest that is later joins when it can. */
#define TIMEOUTS_TO_START VP_TIMEOUTS_FOR_A_PHASE

struct member {
	const struct vp_vm *vm;
	struct vp_worker *worker; /* NULL for a VM that is not asked */
	bool left_behind;
};

struct vp_collector {
	GPtrArray *vms;
	struct member *members; /* by the VM's number, less one */
	struct vp_capture *capture;
	uint64_t timeout;
	int fd;
	bool stopped, drained;

	GMutex lock;
	GCond changed;
	off_t size_seen;
};

static void on_change(void *pointer)
{
	struct vp_collector *c = pointer;
	g_mutex_lock(&c->lock);
	g_cond_broadcast(&c->changed);
	g_mutex_unlock(&c->lock);
}

static bool is_before(const struct member *m, enum vp_stage stage)
{
	return m->worker && !m->left_behind && vp_worker_stage(m->worker) < stage;
}

/* Returns when the last of the workers before `stage` would count as stuck, or 0 if there is none.
 */
static uint64_t stuck_at(const struct vp_collector *c, enum vp_stage stage, uint64_t since)
{
	uint64_t last = 0;
	for (guint i = 0; i < c->vms->len; i++) {
		if (!is_before(&c->members[i], stage))
			continue;
		uint64_t alive_at = vp_worker_alive_at(c->members[i].worker);
		uint64_t late_at =
			stage == VP_STAGE_FOLLOWING ? vp_worker_late_at(c->members[i].worker) : 0;
		last = MAX(last,
			   late_at ? late_at
				   : MAX(alive_at, since) + VP_TIMEOUTS_IF_STUCK * c->timeout);
	}
	return last;
}

static void await(struct vp_collector *c, enum vp_stage stage, uint64_t deadline)
{
	g_mutex_lock(&c->lock);
	for (uint64_t since = vp_now();;) {
		uint64_t until = stuck_at(c, stage, since);
		until = MIN(until, deadline);
		if (until <= vp_now())
			break;
		vp_cond_wait_until(&c->changed, &c->lock, until);
	}
	g_mutex_unlock(&c->lock);
}

static void ask_all(struct vp_collector *c, enum vp_stage stage)
{
	for (guint i = 0; i < c->vms->len; i++)
		if (c->members[i].worker)
			vp_worker_ask(c->members[i].worker, stage);
}

static void add_member(struct vp_collector *c, struct member *m,
		       const struct vp_collect_options *options)
{
	const struct vp_vm *vm = m->vm;
	uint32_t number = vp_source_add_vm(c->capture, vm);
	if (vm->refusal && vm->role == VP_VM_CHOSEN && options->follow)
		vp_note("going on without %s: %s", vm->name, vm->refusal);
	if (vp_vm_is_asked(vm))
		m->worker = vp_worker_start(vm, c->capture, number, options, on_change, c);
}

struct vp_collector *vp_collector_start(GPtrArray *vms, int fd, const char *name,
					const struct vp_collect_options *options)
{
	struct vp_collector *c = g_new0(struct vp_collector, 1);
	g_mutex_init(&c->lock);
	g_cond_init(&c->changed);
	c->vms = g_ptr_array_ref(vms);
	c->members = g_new0(struct member, vms->len + 1);
	c->fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
	c->capture = vp_capture_new(c->fd, name);
	c->timeout = options->timeout;
	vp_capture_keep_time(c->capture);
	for (guint i = 0; i < vms->len; i++) {
		c->members[i].vm = vms->pdata[i];
		add_member(c, &c->members[i], options);
	}
	await(c, VP_STAGE_FOLLOWING, vp_now() + TIMEOUTS_TO_START * c->timeout);
	for (guint i = 0; i < vms->len && options->follow; i++)
		if (is_before(&c->members[i], VP_STAGE_FOLLOWING) &&
		    !vp_worker_late_at(c->members[i].worker))
			vp_warn("%s is not ready yet, and joins when it can; --timeout waits "
				"longer",
				c->members[i].vm->name);
	return c;
}

bool vp_collector_is_active(const struct vp_collector *c)
{
	return stuck_at(c, VP_STAGE_STOPPED, 0) != 0;
}

void vp_collector_fetch(struct vp_collector *c, const struct vp_fetch_request *request)
{
	if (request->vm - 1 < c->vms->len && c->members[request->vm - 1].worker)
		vp_worker_fetch(c->members[request->vm - 1].worker, request);
}

static bool has_grown(struct vp_collector *c)
{
	struct stat st;
	if (fstat(c->fd, &st) < 0 || st.st_size == c->size_seen)
		return false;
	c->size_seen = st.st_size;
	return true;
}

void vp_collector_wait(struct vp_collector *c, uint64_t deadline)
{
	g_mutex_lock(&c->lock);
	while (!has_grown(c) && vp_cond_wait_until(&c->changed, &c->lock, deadline))
		continue;
	g_mutex_unlock(&c->lock);
}

void vp_collector_stop(struct vp_collector *c)
{
	if (c->stopped)
		return;
	ask_all(c, VP_STAGE_STOPPED);
	await(c, VP_STAGE_STOPPED, VP_FOREVER);
	c->stopped = true;
	vp_capture_put_host_clocks(c->capture);
}

int vp_collector_drain(struct vp_collector *c, struct vp_error *err)
{
	if (c->drained)
		return 0;
	vp_collector_stop(c);
	ask_all(c, VP_STAGE_DRAINED);
	await(c, VP_STAGE_DRAINED, VP_FOREVER);
	for (guint i = 0; i < c->vms->len; i++) {
		if (!is_before(&c->members[i], VP_STAGE_DRAINED))
			continue;
		c->members[i].left_behind = true;
		vp_capture_put_text(c->capture, i + 1, VP_CAPTURE_PROBLEM, VP_STUCK);
		vp_progress_done(c->members[i].vm->name);
	}
	c->drained = true;
	c->fd = -1;
	return vp_capture_close(c->capture, err);
}

int vp_collector_finish(struct vp_collector *c, struct vp_error *err)
{
	int r = vp_collector_drain(c, err);
	await(c, VP_STAGE_DONE, VP_FOREVER);
	bool in_use = false;
	for (guint i = 0; i < c->vms->len; i++) {
		struct member *m = &c->members[i];
		if (is_before(m, VP_STAGE_DONE)) {
			vp_progress_done(m->vm->name);
			vp_warn_vm(m->vm->name, VP_STUCK);
		}
		if (m->worker && vp_worker_stage(m->worker) != VP_STAGE_DONE)
			in_use = true;
		else
			vp_worker_free(m->worker);
	}
	if (in_use)
		return r; /* by the thread that is stuck */
	vp_capture_free(c->capture);
	g_free(c->members);
	g_ptr_array_unref(c->vms);
	g_mutex_clear(&c->lock);
	g_cond_clear(&c->changed);
	g_free(c);
	return r;
}
