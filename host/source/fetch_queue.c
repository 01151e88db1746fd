#include "host/source/fetch_queue.h"

struct queued_fetch {
	uint64_t key; /* a file's number, or an address in the kernel */
	struct vp_fetch_request request;
	uint64_t arrival;
};

struct vp_fetch_queue {
	GMutex lock;
	GTree *by_priority;  /* its keys are the entries */
	GHashTable *by_file; /* owns them */
	uint32_t connection;
	uint64_t arrivals;
};

static int by_priority(const void *a, const void *b)
{
	const struct queued_fetch *x = a, *y = b;
	int order = vp_compare(y->request.priority, x->request.priority);
	return order ? order : vp_compare(x->arrival, y->arrival);
}

struct vp_fetch_queue *vp_fetch_queue_new(void)
{
	struct vp_fetch_queue *queue = g_new0(struct vp_fetch_queue, 1);
	g_mutex_init(&queue->lock);
	queue->by_priority = g_tree_new(by_priority);
	queue->by_file = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, g_free);
	return queue;
}

void vp_fetch_queue_free(struct vp_fetch_queue *queue)
{
	g_tree_unref(queue->by_priority);
	g_hash_table_unref(queue->by_file);
	g_mutex_clear(&queue->lock);
	g_free(queue);
}

void vp_fetch_queue_put(struct vp_fetch_queue *queue, const struct vp_fetch_request *request)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&queue->lock);
	if (request->connection != queue->connection && request->connection != VP_ANY_CONNECTION)
		return;
	uint64_t key = request->text_size ? request->text_start : request->file;
	struct queued_fetch *entry = g_hash_table_lookup(queue->by_file, &key);
	if (entry) {
		g_tree_remove(queue->by_priority, entry);
	} else {
		entry = g_new(struct queued_fetch, 1);
		entry->arrival = queue->arrivals++;
		entry->key = key;
		g_hash_table_add(queue->by_file, entry);
	}
	entry->request = *request;
	g_tree_insert(queue->by_priority, entry, NULL);
}

void vp_fetch_queue_begin_connection(struct vp_fetch_queue *queue, uint32_t connection)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&queue->lock);
	queue->connection = connection;
	g_tree_remove_all(queue->by_priority);
	g_hash_table_remove_all(queue->by_file);
}

bool vp_fetch_queue_take(struct vp_fetch_queue *queue, struct vp_fetch_request *out)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&queue->lock);
	GTreeNode *first = g_tree_node_first(queue->by_priority);
	if (!first)
		return false;
	const struct queued_fetch *entry = g_tree_node_key(first);
	*out = entry->request;
	g_tree_remove(queue->by_priority, entry);
	g_hash_table_remove(queue->by_file, entry);
	return true;
}

unsigned vp_fetch_queue_length(struct vp_fetch_queue *queue)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locked = g_mutex_locker_new(&queue->lock);
	return g_hash_table_size(queue->by_file);
}
