#include "host/perfdata/sink.h"

#include <stdatomic.h>

#define BLOCKS 8

struct vp_sink {
	int fd;
	uint8_t *blocks;
	size_t lens[BLOCKS];
	uint64_t given, written;
	bool closing;
	atomic_int status;
	GMutex lock;
	GCond changed;
	GThread *thread;
};

static uint8_t *block_at(const struct vp_sink *s, uint64_t number)
{
	return s->blocks + number % BLOCKS * VP_SINK_BLOCK;
}

static void *write_blocks(void *pointer)
{
	struct vp_sink *s = pointer;
	g_mutex_lock(&s->lock);
	while (!s->closing) {
		if (s->written == s->given) {
			g_cond_wait(&s->changed, &s->lock);
			continue;
		}
		g_mutex_unlock(&s->lock);
		if (!s->status && s->fd >= 0)
			s->status = vp_write_all(s->fd, block_at(s, s->written),
						 s->lens[s->written % BLOCKS]);
		g_mutex_lock(&s->lock);
		s->written++;
		/* Waking the producer for every block would cost a switch each. */
		if (s->given - s->written <= BLOCKS / 2)
			g_cond_broadcast(&s->changed);
	}
	g_mutex_unlock(&s->lock);
	return NULL;
}

struct vp_sink *vp_sink_new(int fd)
{
	struct vp_sink *s = g_new0(struct vp_sink, 1);
	s->fd = fd;
	s->blocks = g_malloc_n(BLOCKS, VP_SINK_BLOCK);
	s->thread = g_thread_new("writer", write_blocks, s);
	return s;
}

void vp_sink_free(struct vp_sink *s)
{
	g_mutex_lock(&s->lock);
	s->closing = true;
	g_cond_broadcast(&s->changed);
	g_mutex_unlock(&s->lock);
	g_thread_join(s->thread);
	g_free(s->blocks);
	g_free(s);
}

static void wait_until_pending(struct vp_sink *s, uint64_t at_most)
{
	g_mutex_lock(&s->lock);
	while (s->given - s->written > at_most)
		g_cond_wait(&s->changed, &s->lock);
	g_mutex_unlock(&s->lock);
}

uint8_t *vp_sink_take(struct vp_sink *s)
{
	wait_until_pending(s, BLOCKS - 1);
	return block_at(s, s->given);
}

void vp_sink_give(struct vp_sink *s, size_t len)
{
	g_mutex_lock(&s->lock);
	s->lens[s->given++ % BLOCKS] = len;
	g_cond_broadcast(&s->changed);
	g_mutex_unlock(&s->lock);
}

void vp_sink_drain(struct vp_sink *s)
{
	wait_until_pending(s, 0);
}

int vp_sink_status(const struct vp_sink *s)
{
	return s->status;
}
