#include "host/base/within.h"

/* A signal wakes no condition variable, so interrupts are polled for this often. */
#define INTERRUPT_CHECK (100 * VP_MS)

struct vp_job {
	void (*work)(void *);
	void *item;
	GDestroyNotify free_item;
	GThread *thread;
	GMutex lock;
	GCond changed;
	bool ended;
};

bool vp_cond_wait_until(GCond *cond, GMutex *mutex, uint64_t deadline)
{
	uint64_t left = vp_sub_sat(deadline, vp_now());
	return left &&
	       g_cond_wait_until(cond, mutex, g_get_monotonic_time() + (gint64)(left / 1000) + 1);
}

static void clear_job(void *pointer)
{
	struct vp_job *job = pointer;
	if (job->free_item)
		job->free_item(job->item);
	g_mutex_clear(&job->lock);
	g_cond_clear(&job->changed);
}

static void *run(void *pointer)
{
	struct vp_job *job = pointer;
	job->work(job->item);
	g_mutex_lock(&job->lock);
	job->ended = true;
	g_cond_signal(&job->changed);
	g_mutex_unlock(&job->lock);
	g_atomic_rc_box_release_full(job, clear_job);
	return NULL;
}

struct vp_job *vp_job_start(void (*work)(void *), void *item, GDestroyNotify free_item)
{
	struct vp_job *job = g_atomic_rc_box_new0(struct vp_job);
	*job = (struct vp_job){ .work = work, .item = item, .free_item = free_item };
	g_mutex_init(&job->lock);
	g_cond_init(&job->changed);
	job->thread = g_thread_new("job", run, g_atomic_rc_box_acquire(job));
	return job;
}

bool vp_job_wait(struct vp_job *job, uint64_t deadline)
{
	g_mutex_lock(&job->lock);
	while (!job->ended && vp_cond_wait_until(&job->changed, &job->lock, deadline))
		continue;
	bool ended = job->ended;
	g_mutex_unlock(&job->lock);
	return ended;
}

void vp_job_release(struct vp_job *job)
{
	if (vp_job_wait(job, 0))
		g_thread_join(job->thread);
	else
		g_thread_unref(job->thread);
	g_atomic_rc_box_release_full(job, clear_job);
}

void vp_each_within(uint64_t limit_ns, void (*work)(void *), void *const *items, size_t count,
		    bool *finished)
{
	g_autoptr(GPtrArray) jobs = g_ptr_array_new_with_free_func((GDestroyNotify)vp_job_release);
	for (size_t i = 0; i < count; i++)
		g_ptr_array_add(jobs, vp_job_start(work, items[i], NULL));
	uint64_t deadline = vp_now() + limit_ns;
	for (size_t i = 0; i < count; i++) {
		finished[i] = vp_job_wait(jobs->pdata[i], 0);
		while (!finished[i] && vp_now() < deadline && !vp_interrupted())
			finished[i] = vp_job_wait(jobs->pdata[i],
						  MIN(deadline, vp_now() + INTERRUPT_CHECK));
	}
}
