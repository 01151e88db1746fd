#include "host/base/within.h"

struct task {
	void (*work)(void *);
	void *item;
	size_t index;
	GAsyncQueue *done;
};

static void *run(void *pointer)
{
	g_autofree struct task *task = pointer;
	task->work(task->item);
	g_async_queue_push(task->done, GSIZE_TO_POINTER(task->index + 1));
	g_async_queue_unref(task->done);
	return NULL;
}

void vp_each_within(uint64_t limit_ns, void (*work)(void *), void *const *items, size_t count,
		    bool *finished)
{
	g_autoptr(GAsyncQueue) done = g_async_queue_new();
	g_autoptr(GPtrArray) threads =
		g_ptr_array_new_with_free_func((GDestroyNotify)g_thread_unref);
	for (size_t i = 0; i < count; i++) {
		struct task task = { work, items[i], i, g_async_queue_ref(done) };
		finished[i] = false;
		g_ptr_array_add(threads,
				g_thread_new("within", run, g_memdup2(&task, sizeof(task))));
	}
	for (uint64_t deadline = vp_now() + limit_ns;
	     count && vp_now() < deadline && !vp_interrupted();) {
		size_t number = GPOINTER_TO_SIZE(g_async_queue_timeout_pop(done, 100000));
		if (number) {
			g_thread_join(g_thread_ref(threads->pdata[number - 1]));
			finished[number - 1] = true;
			count--;
		}
	}
}
