#include "host/events/queue.h"

#define BLOCK_BYTES (240U << 10)
#define SPARE_BLOCKS 2
#define CACHE_LINE 64

struct queue_block {
	size_t users; /* the runs in it, and the queue while it appends there */
	uint64_t words[BLOCK_BYTES / 8];
};

struct item {
	uint64_t time;
	uint64_t size; /* with this header */
};

struct run {
	uint64_t number;
	const uint8_t *at, *end;
	struct queue_block *block;
};

/* A run that is due, in the heap. */
struct head {
	uint64_t key; /* the time of its first item, or 0 if the runs are not merged */
	struct run *run;
};

struct vp_queue {
	struct run open; /* grows at `room`, and has no block at first */
	uint8_t *room, *room_end;
	uint64_t last_time;

	GArray *waiting;
	GArray *due; /* sorted by number, so that their addresses order those of one time */
	struct head *heap;
	size_t heap_size;
	uint64_t up_to, key_mask;
	bool has_given; /* the first item of the heap's first run */

	GPtrArray *spare;
	size_t blocks_in_use;
};

struct vp_queue *vp_queue_new(void)
{
	struct vp_queue *q = g_new0(struct vp_queue, 1);
	q->waiting = g_array_new(FALSE, FALSE, sizeof(struct run));
	q->due = g_array_new(FALSE, FALSE, sizeof(struct run));
	q->spare = g_ptr_array_new_with_free_func(g_free);
	return q;
}

static void leave_block(struct vp_queue *q, struct queue_block *block)
{
	if (!block || --block->users)
		return;
	g_ptr_array_add(q->spare, block);
	q->blocks_in_use--;
}

static struct run *runs_of(const GArray *array)
{
	return (void *)array->data;
}

static const struct item *item_at(const uint8_t *at)
{
	return (const void *)at;
}

static void step(struct run *run)
{
	run->at += item_at(run->at)->size;
}

/* Has what is left of the runs that were due wait again. */
static void take_back(struct vp_queue *q)
{
	if (q->has_given)
		step(q->heap->run);
	for (guint i = 0; i < q->due->len; i++) {
		const struct run *run = &runs_of(q->due)[i];
		if (run->at < run->end)
			g_array_append_vals(q->waiting, run, 1);
		else
			leave_block(q, run->block);
	}
	g_array_set_size(q->due, 0);
	q->heap_size = 0;
	q->has_given = false;
}

void vp_queue_free(struct vp_queue *q)
{
	take_back(q);
	leave_block(q, q->open.block);
	for (guint i = 0; i < q->waiting->len; i++)
		leave_block(q, runs_of(q->waiting)[i].block);
	g_array_unref(q->waiting);
	g_array_unref(q->due);
	g_ptr_array_unref(q->spare);
	g_free(q->heap);
	g_free(q);
}

static void close_run(struct vp_queue *q)
{
	if (q->open.at == q->room)
		return;
	q->open.end = q->room;
	q->open.block->users++;
	g_array_append_val(q->waiting, q->open);
	q->open.at = q->room;
	q->open.number++;
}

static void begin_block(struct vp_queue *q)
{
	close_run(q);
	leave_block(q, q->open.block);
	struct queue_block *block = q->spare->len
					    ? g_ptr_array_steal_index(q->spare, q->spare->len - 1)
					    : g_new(struct queue_block, 1);
	block->users = 1;
	q->blocks_in_use++;
	q->open.block = block;
	q->open.at = q->room = (uint8_t *)block->words;
	q->room_end = q->room + BLOCK_BYTES;
}

void *vp_queue_add(struct vp_queue *q, uint64_t time, size_t size)
{
	size = sizeof(struct item) + ((size + 7) & ~(size_t)7);
	if (!q->room || size > (size_t)(q->room_end - q->room))
		begin_block(q);
	if (time < q->last_time)
		close_run(q);
	q->last_time = time;
	struct item *item = (void *)q->room;
	*item = (struct item){ time, size };
	q->room += size;
	return item + 1;
}

/* Which of two runs comes first is close to random, so this has no branch to mispredict. */
static inline bool comes_before(struct head a, struct head b)
{
	return (a.key < b.key) | ((a.key == b.key) & (a.run < b.run));
}

/* Puts `moved` into the heap at or below a place. */
static inline void sift_down(struct head *heap, size_t count, size_t at, struct head moved)
{
	for (size_t child; (child = 2 * at + 1) < count; at = child) {
		child += child + 1 < count && comes_before(heap[child + 1], heap[child]);
		if (!comes_before(heap[child], moved))
			break;
		heap[at] = heap[child];
	}
	heap[at] = moved;
}

static int by_number(const void *a, const void *b)
{
	return vp_compare(((const struct run *)a)->number, ((const struct run *)b)->number);
}

void vp_queue_release(struct vp_queue *q, uint64_t up_to, bool in_order)
{
	take_back(q);
	close_run(q);
	q->up_to = up_to;
	q->key_mask = in_order ? UINT64_MAX : 0;
	guint kept = 0;
	for (guint i = 0; i < q->waiting->len; i++) {
		struct run run = runs_of(q->waiting)[i];
		if (item_at(run.at)->time <= up_to)
			g_array_append_val(q->due, run);
		else
			runs_of(q->waiting)[kept++] = run;
	}
	g_array_set_size(q->waiting, kept);
	g_array_sort(q->due, by_number);
	q->heap_size = q->due->len;
	q->heap = g_renew(struct head, q->heap, q->heap_size);
	for (size_t i = q->heap_size; i--;) {
		struct run *run = &runs_of(q->due)[i];
		sift_down(q->heap, q->heap_size, i,
			  (struct head){ item_at(run->at)->time & q->key_mask, run });
	}
	/* A monitor must not keep the memory of one burst for good. */
	if (q->spare->len > q->blocks_in_use + SPARE_BLOCKS)
		g_ptr_array_set_size(q->spare, (gint)(q->blocks_in_use + SPARE_BLOCKS));
}

/* Moves the heap's first run past the item that was given last. */
static inline void advance(struct vp_queue *q)
{
	struct head head = q->heap[0];
	struct run *run = head.run;
	step(run);
	if (run->at < run->end && item_at(run->at)->time <= q->up_to) {
		head.key = item_at(run->at)->time & q->key_mask;
		/* A round is larger than the CPU's caches, and has more runs than it can follow. */
		for (size_t line = 2; line < 6 && run->at + line * CACHE_LINE < run->end; line++)
			__builtin_prefetch(run->at + line * CACHE_LINE);
	} else {
		head = q->heap[--q->heap_size];
	}
	sift_down(q->heap, q->heap_size, 0, head);
}

const void *vp_queue_next(struct vp_queue *q)
{
	if (q->has_given)
		advance(q);
	q->has_given = q->heap_size;
	if (q->has_given)
		return item_at(q->heap->run->at) + 1;
	take_back(q);
	return NULL;
}

void vp_queue_each(const struct vp_queue *q, void (*visit)(const void *item, void *context),
		   void *context)
{
	g_autoptr(GArray) runs = g_array_copy(q->waiting);
	struct run open = q->open;
	open.end = q->room;
	g_array_append_val(runs, open);
	g_array_sort(runs, by_number);
	for (guint i = 0; i < runs->len; i++)
		for (struct run run = runs_of(runs)[i]; run.at != run.end; step(&run))
			visit(item_at(run.at) + 1, context);
}
