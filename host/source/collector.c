#include "host/source/collector.h"

#include "host/source/visit.h"

#include <fcntl.h>

/* In timeouts. A guest that is later than this joins when it can. */
#define TIME_TO_START 8
#define TIME_TO_STOP 8
#define TIME_TO_LEAVE 4

struct vp_collector {
	GPtrArray *vms, *visits;
	struct vp_capture *capture;
	GThread *timekeeper;
	uint64_t timeout;
	int fd;
	GMutex lock;
	GCond grown;
	off_t size_seen;
	_Atomic enum vp_stage asked;
};

static void free_visit(void *pointer)
{
	struct vp_visit *visit = pointer;
	if (visit->thread)
		g_thread_join(visit->thread);
	vp_fetch_queue_free(visit->contact.setup.fetches);
	g_array_unref(visit->wanted_files);
	g_free(visit);
}

static void on_growth(void *pointer)
{
	struct vp_collector *c = pointer;
	g_mutex_lock(&c->lock);
	g_cond_broadcast(&c->grown);
	g_mutex_unlock(&c->lock);
}

void vp_collector_wait(struct vp_collector *c, uint64_t deadline)
{
	gint64 until = g_get_monotonic_time() + (gint64)(vp_sub_sat(deadline, vp_now()) / 1000);
	g_mutex_lock(&c->lock);
	while (lseek(c->fd, 0, SEEK_END) == c->size_seen &&
	       g_cond_wait_until(&c->grown, &c->lock, until))
		continue;
	c->size_seen = lseek(c->fd, 0, SEEK_END);
	g_mutex_unlock(&c->lock);
}

void vp_collector_fetch(struct vp_collector *c, const struct vp_fetch_request *request)
{
	if (request->vm - 1 >= c->visits->len)
		return;
	const struct vp_visit *visit = c->visits->pdata[request->vm - 1];
	vp_fetch_queue_put(visit->contact.setup.fetches, request);
}

static void *keep_time(void *pointer)
{
	struct vp_collector *c = pointer;
	for (uint64_t last = vp_now(); c->asked == VP_STAGE_FOLLOWING; g_usleep(10000)) {
		if (vp_now() - last < VP_SECOND)
			continue;
		last = vp_now();
		vp_capture_put_host_clocks(c->capture);
		on_growth(c);
	}
	return NULL;
}

static bool all_at(const struct vp_collector *c, enum vp_stage stage)
{
	VP_EACH(const struct vp_visit, visit, c->visits)
		if (visit->stage < stage)
			return false;
	return true;
}

bool vp_collector_is_active(const struct vp_collector *c)
{
	return !all_at(c, VP_STAGE_STOPPED);
}

/* A visit has limits of its own. This one is for a call into libvirt that never returns. */
static bool await(struct vp_collector *c, enum vp_stage stage, uint64_t limit, bool patient)
{
	off_t size = 0;
	for (uint64_t deadline = vp_now() + limit; !all_at(c, stage); g_usleep(5000)) {
		if (vp_now() < deadline)
			continue;
		off_t now = lseek(c->fd, 0, SEEK_END);
		if (!patient || now == size)
			return false;
		size = now;
		deadline = vp_now() + limit / 2;
	}
	return true;
}

static void begin_visit(struct vp_collector *c, const struct vp_vm *vm,
			const struct vp_collect_options *options)
{
	struct vp_visit *v = g_new0(struct vp_visit, 1);
	uint32_t flags = !options->follow	? 0
			 : options->kernel_only ? VP_START_FOLLOW
						: VP_START_FOLLOW | VP_START_TASKS;
	uint32_t number = vp_capture_add_vm(c->capture, vm->pid, vm->name, vm->vcpu_tids);
	v->contact = (struct vp_contact){ .vm = vm,
					  .may_deploy = options->may_deploy,
					  .lock = -1,
					  .setup = { c->capture, number, &v->allowance,
						     vp_fetch_queue_new(), on_growth, c, flags,
						     options->stack_hz, options->timeout } };
	v->allowance.since = vp_now();
	v->asked = &c->asked;
	v->wanted_files = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	v->whole_files = options->whole_files;
	g_ptr_array_add(c->visits, v);
	if (vm->refusal)
		vp_capture_put_text(c->capture, number, VP_CAPTURE_PROBLEM, vm->refusal);
	if (vm->refusal || vm->role == VP_VM_BYSTANDER)
		v->stage = VP_STAGE_DONE;
	else
		v->thread = g_thread_new("visit", vp_visit_run, v);
}

struct vp_collector *vp_collector_start(GPtrArray *vms, int fd, const char *name,
					const struct vp_collect_options *options)
{
	struct vp_collector *c = g_new0(struct vp_collector, 1);
	c->vms = g_ptr_array_ref(vms);
	c->visits = g_ptr_array_new_with_free_func(free_visit);
	c->fd = fcntl(fd, F_DUPFD_CLOEXEC, 3);
	c->capture = vp_capture_new(c->fd, name);
	c->timeout = options->timeout;
	c->asked = VP_STAGE_FOLLOWING;
	c->timekeeper = g_thread_new("timekeeper", keep_time, c);
	VP_EACH(const struct vp_vm, vm, vms)
		begin_visit(c, vm, options);
	await(c, VP_STAGE_FOLLOWING, TIME_TO_START * c->timeout, false);
	VP_EACH(const struct vp_visit, visit, c->visits)
		if (visit->stage == VP_STAGE_REACHING && options->follow)
			vp_warn("%s is not ready yet, and joins when it can; --timeout waits "
				"longer",
				visit->contact.vm->name);
	return c;
}

void vp_collector_stop(struct vp_collector *c)
{
	c->asked = VP_STAGE_STOPPED;
	g_thread_join(c->timekeeper);
	await(c, VP_STAGE_STOPPED, TIME_TO_STOP * c->timeout, false);
	vp_capture_put_host_clocks(c->capture);
}

static void list_wanted_files(const struct vp_guest *guest, GArray *numbers)
{
	VP_EACH(const struct vp_boot, boot, guest->boots)
		VP_EACH(const struct vp_file, file, boot->files)
			if (file->wanted && file->agent_id && file->kind != VP_FILE_GONE)
				g_array_append_val(numbers, file->agent_id);
}

int vp_collector_finish(struct vp_collector *c, const struct vp_guests *guests,
			struct vp_error *err)
{
	for (guint i = 0; guests && i < MIN(guests->list->len, c->visits->len); i++)
		list_wanted_files(guests->list->pdata[i],
				  ((struct vp_visit *)c->visits->pdata[i])->wanted_files);
	c->asked = VP_STAGE_DONE;
	bool all_ended = await(c, VP_STAGE_DONE, TIME_TO_LEAVE * c->timeout, true);
	VP_EACH(const struct vp_visit, v, c->visits)
		if (v->stage != VP_STAGE_DONE)
			vp_capture_put_text(c->capture, v->contact.setup.vm, VP_CAPTURE_PROBLEM,
					    "it is stuck and was left behind; the next run clears "
					    "what this one put into it");
	int r = vp_capture_close(c->capture, err);
	if (!all_ended)
		return r; /* its thread still uses all this */
	vp_capture_free(c->capture);
	g_ptr_array_unref(c->visits);
	g_ptr_array_unref(c->vms);
	g_free(c);
	return r;
}
