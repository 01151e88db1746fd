#include "host/source/setup_time.h"

static uint64_t so_far(const struct vp_setup_time *t)
{
	return t->sum + (t->began ? vp_now() - t->began : 0);
}

void vp_setup_time_begin(struct vp_setup_time *t)
{
	if (!t)
		return;
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&t->lock);
	t->began = t->began ? t->began : vp_now();
}

void vp_setup_time_end(struct vp_setup_time *t)
{
	if (!t)
		return;
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&t->lock);
	t->sum = so_far(t);
	t->began = 0;
}

uint64_t vp_setup_time_ns(struct vp_setup_time *t)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&t->lock);
	return so_far(t);
}
