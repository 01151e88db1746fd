/* A library to preload, which tells ThreadSanitizer how GLib orders threads. GLib is not
 * instrumented and builds its locks on futexes, so the sanitizer would see none of them, and report
 * every access under a lock. Nothing is suppressed. In a program without the sanitizer, such as a
 * child of the tool, the library only passes each call on. */
#include <dlfcn.h>
#include <glib.h>
#include <sanitizer/tsan_interface.h>
#include <stdatomic.h>

#pragma weak __tsan_acquire
#pragma weak __tsan_release
#pragma weak __tsan_mutex_pre_lock
#pragma weak __tsan_mutex_post_lock
#pragma weak __tsan_mutex_pre_unlock
#pragma weak __tsan_mutex_post_unlock
#pragma weak __tsan_mutex_pre_signal
#pragma weak __tsan_mutex_post_signal

#define REAL(function)                                      \
	({                                                  \
		static void *_Atomic real;                  \
		if (!real)                                  \
			real = dlsym(RTLD_NEXT, #function); \
		(__typeof__(&(function)))(void *)real;      \
	})
#define TELL(event, ...) (__tsan_##event ? (void)__tsan_##event(__VA_ARGS__) : (void)0)

static void locked(GMutex *mutex)
{
	TELL(mutex_pre_lock, mutex, 0);
	TELL(mutex_post_lock, mutex, 0, 0);
}

static void unlocking(GMutex *mutex)
{
	TELL(mutex_pre_unlock, mutex, 0);
	TELL(mutex_post_unlock, mutex, 0);
}

void g_mutex_lock(GMutex *mutex)
{
	REAL(g_mutex_lock)(mutex);
	locked(mutex);
}

gboolean g_mutex_trylock(GMutex *mutex)
{
	if (!REAL(g_mutex_trylock)(mutex))
		return FALSE;
	locked(mutex);
	return TRUE;
}

void g_mutex_unlock(GMutex *mutex)
{
	unlocking(mutex);
	REAL(g_mutex_unlock)(mutex);
}

void g_cond_wait(GCond *cond, GMutex *mutex)
{
	unlocking(mutex);
	REAL(g_cond_wait)(cond, mutex);
	locked(mutex);
}

gboolean g_cond_wait_until(GCond *cond, GMutex *mutex, gint64 end_time)
{
	unlocking(mutex);
	gboolean is_signalled = REAL(g_cond_wait_until)(cond, mutex, end_time);
	locked(mutex);
	return is_signalled;
}

struct call {
	GOnce *once;
	GThreadFunc function;
	void *argument;
};

/* The macro g_once() loads the status inline, where the sanitizer sees it. */
static void *call_once(void *pointer)
{
	const struct call *call = pointer;
	void *result = call->function(call->argument);
	TELL(release, (void *)&call->once->status);
	return result;
}

void *g_once_impl(GOnce *once, GThreadFunc func, void *arg)
{
	void *result = REAL(g_once_impl)(once, call_once, &(struct call){ once, func, arg });
	TELL(acquire, (void *)&once->status);
	return result;
}

static _Thread_local GDestroyNotify clear_box;

static void clear_as_last_owner(void *box)
{
	TELL(acquire, box);
	if (clear_box)
		clear_box(box);
}

void g_atomic_rc_box_release_full(void *mem_block, GDestroyNotify clear_func)
{
	clear_box = clear_func;
	TELL(release, mem_block);
	REAL(g_atomic_rc_box_release_full)(mem_block, clear_as_last_owner);
}

/* Any owner of a source may be the last, and GLib does not say which. So each follows those before
 * it, and a lock that the sanitizer cannot see keeps that order the same as the count's. */
void g_source_unref(GSource *source)
{
	static atomic_flag lock = ATOMIC_FLAG_INIT;
	static _Thread_local unsigned depth;
	if (!depth++ && __tsan_acquire)
		while (atomic_flag_test_and_set(&lock))
			g_thread_yield();
	TELL(acquire, source);
	TELL(release, source);
	REAL(g_source_unref)(source);
	if (!--depth)
		atomic_flag_clear(&lock);
}

/* A queue takes its lock where no library can step in, and allocates and frees its nodes under it.
 * Only those are hidden, and the items are checked as ever. */
void g_async_queue_push(GAsyncQueue *queue, void *data)
{
	TELL(release, queue);
	TELL(mutex_pre_signal, queue, 0);
	REAL(g_async_queue_push)(queue, data);
	TELL(mutex_post_signal, queue, 0);
}

void *g_async_queue_timeout_pop(GAsyncQueue *queue, guint64 timeout)
{
	TELL(mutex_pre_signal, queue, 0);
	void *data = REAL(g_async_queue_timeout_pop)(queue, timeout);
	TELL(mutex_post_signal, queue, 0);
	if (data)
		TELL(acquire, queue);
	return data;
}
