/* race [locked]: two threads count, with a GLib mutex or without one. */
#include <glib.h>
#include <sched.h>
#include <stdatomic.h>

static GMutex lock;
static int count;
/* The sanitizer can miss two accesses at the same moment. A relaxed flag parts them in time, and
 * gives them no order in its eyes. */
static atomic_bool has_counted;

static void *add_one(void *is_locked)
{
	if (is_locked)
		g_mutex_lock(&lock);
	count++;
	if (is_locked)
		g_mutex_unlock(&lock);
	atomic_store_explicit(&has_counted, 1, memory_order_relaxed);
	return NULL;
}

int main(int argc, char **argv)
{
	char *is_locked = argc > 1 ? argv[1] : NULL;
	GThread *thread = g_thread_new("other", add_one, is_locked);
	while (!atomic_load_explicit(&has_counted, memory_order_relaxed))
		sched_yield();
	add_one(is_locked);
	g_thread_join(thread);
	return 0;
}
