/* race [locked]: two threads count, with a GLib mutex or without one. */
#include <glib.h>

static GMutex lock;
static int count;

static void *add_one(void *is_locked)
{
	if (is_locked)
		g_mutex_lock(&lock);
	count++;
	if (is_locked)
		g_mutex_unlock(&lock);
	return NULL;
}

int main(int argc, char **argv)
{
	char *is_locked = argc > 1 ? argv[1] : NULL;
	GThread *thread = g_thread_new("other", add_one, is_locked);
	add_one(is_locked);
	g_thread_join(thread);
	return 0;
}
