#include "host/analysis/sites.h"

#include "host/base/string_hash.h"
#include "host/model/spool.h"

/* A guest can make up names without end, so each VM may add only this much to the table. */
#define MAX_BYTES_OF_VM (16U << 20)
#define BYTES_OF_ROW 96
#define MAX_THREADS (1U << 14)
#define RECENT_THREADS 4096
#define MAX_TEXT 4096

struct numbered_site {
	struct vp_site site;
	uint32_t number;
};

struct site_thread {
	uint32_t tid;
	struct vp_spool *changes;
	struct vp_spool_reader reader;
	struct vp_cursor ahead; /* the rest of a block, from the change that was found last */
	struct vp_site_change last;
};

struct vp_sites {
	GPtrArray *list; /* the first has no names */
	GHashTable *site_set, *texts, *threads_by_tid;
	GHashTable *bytes_by_pid; /* that each VM has added */
	GPtrArray *threads;
	struct site_thread *recent[RECENT_THREADS]; /* by tid, in front of the table */
	struct vp_scratch scratch;
};

static guint hash_site(const void *pointer)
{
	const struct vp_site *s = pointer;
	return vp_string_hash(s->process ? s->process : "") * 961 +
	       vp_string_hash(s->function ? s->function : "") * 31 +
	       vp_string_hash(s->reason ? s->reason : "");
}

static gboolean same_site(const void *left, const void *right)
{
	const struct vp_site *a = left, *b = right;
	return !g_strcmp0(a->process, b->process) && !g_strcmp0(a->function, b->function) &&
	       !g_strcmp0(a->reason, b->reason) && a->in_kernel == b->in_kernel &&
	       !g_strcmp0(a->build_id, b->build_id) && a->size == b->size;
}

static void free_thread(void *pointer)
{
	struct site_thread *thread = pointer;
	vp_spool_free(thread->changes);
	vp_spool_reader_clear(&thread->reader);
	g_free(thread);
}

static const char *keep_text(struct vp_sites *sites, const char *text)
{
	if (!text)
		return NULL;
	g_autofree char *printable = vp_printable(text, MAX_TEXT);
	const char *kept = g_hash_table_lookup(sites->texts, printable);
	if (kept)
		return kept;
	g_hash_table_add(sites->texts, printable);
	return g_steal_pointer(&printable);
}

static const struct numbered_site *append_site(struct vp_sites *sites, const struct vp_site *site)
{
	const struct numbered_site copy = { { keep_text(sites, site->process),
					      keep_text(sites, site->function),
					      keep_text(sites, site->reason), site->in_kernel,
					      keep_text(sites, site->build_id), site->size },
					    sites->list->len };
	g_ptr_array_add(sites->list, g_memdup2(&copy, sizeof(copy)));
	g_hash_table_add(sites->site_set, sites->list->pdata[copy.number]);
	return sites->list->pdata[copy.number];
}

struct vp_sites *vp_sites_new(void)
{
	struct vp_sites *sites = g_new(struct vp_sites, 1);
	*sites = (struct vp_sites){
		.list = g_ptr_array_new_with_free_func(g_free),
		.site_set = g_hash_table_new(hash_site, same_site),
		.threads_by_tid = g_hash_table_new(NULL, NULL),
		.texts = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL),
		.bytes_by_pid = g_hash_table_new(NULL, NULL),
		.threads = g_ptr_array_new_with_free_func(free_thread),
		.scratch.fd = -1,
	};
	append_site(sites, &(struct vp_site){ 0 });
	return sites;
}

void vp_sites_free(struct vp_sites *sites)
{
	if (!sites)
		return;
	g_ptr_array_unref(sites->threads);
	g_hash_table_unref(sites->threads_by_tid);
	g_hash_table_unref(sites->site_set);
	g_ptr_array_unref(sites->list);
	g_hash_table_unref(sites->texts);
	g_hash_table_unref(sites->bytes_by_pid);
	vp_scratch_clear(&sites->scratch);
	g_free(sites);
}

static struct site_thread *find_thread(struct vp_sites *sites, uint32_t tid)
{
	struct site_thread **recent = &sites->recent[tid % RECENT_THREADS];
	if (!*recent || (*recent)->tid != tid)
		*recent = g_hash_table_lookup(sites->threads_by_tid, GUINT_TO_POINTER(tid));
	return *recent;
}

void vp_sites_append_change(struct vp_sites *sites, struct vp_site_change change)
{
	struct site_thread *thread = find_thread(sites, change.tid);
	if (!thread && change.site && sites->threads->len < MAX_THREADS) {
		thread = g_new0(struct site_thread, 1);
		thread->tid = change.tid;
		thread->changes = vp_spool_new(&sites->scratch);
		g_ptr_array_add(sites->threads, thread);
		g_hash_table_insert(sites->threads_by_tid, GUINT_TO_POINTER(change.tid), thread);
	}
	if (!thread || change.time < thread->last.time ||
	    (change.site == thread->last.site && change.until <= thread->last.until))
		return;
	vp_spool_append(thread->changes, change.time, &change, sizeof(change));
	thread->last = change;
	thread->ahead.left = 0;
}

static size_t length_of(const char *text)
{
	return text ? strlen(text) : 0;
}

/* Returns false if the VM has no room left for the site. */
static bool charge_to_vm(struct vp_sites *sites, uint32_t pid, const struct vp_site *site)
{
	size_t bytes =
		GPOINTER_TO_SIZE(g_hash_table_lookup(sites->bytes_by_pid, GUINT_TO_POINTER(pid))) +
		BYTES_OF_ROW + length_of(site->process) + length_of(site->function);
	if (bytes > MAX_BYTES_OF_VM)
		return false;
	g_hash_table_insert(sites->bytes_by_pid, GUINT_TO_POINTER(pid), GSIZE_TO_POINTER(bytes));
	return true;
}

const struct vp_site *vp_sites_note(struct vp_sites *sites, uint32_t pid, uint32_t tid,
				    struct vp_span times, const struct vp_site *site)
{
	/* A demangled name can be of any length, and the sites hold it cut. */
	g_autofree char *cut = site->function && strnlen(site->function, MAX_TEXT) == MAX_TEXT
				       ? vp_printable(site->function, MAX_TEXT)
				       : NULL;
	struct vp_site key = *site;
	key.function = cut ? cut : key.function;
	const struct numbered_site *known = g_hash_table_lookup(sites->site_set, &key);
	/* The CPU chooses the reason, so the sites without names are few. */
	if (!known && !charge_to_vm(sites, pid, &key)) {
		key = (struct vp_site){ .reason = site->reason, .in_kernel = site->in_kernel };
		known = g_hash_table_lookup(sites->site_set, &key);
	}
	known = known ? known : append_site(sites, &key);
	vp_sites_append_change(
		sites, (struct vp_site_change){ times.from, times.until, tid, known->number });
	return &known->site;
}

static struct vp_cursor read_block(struct site_thread *thread, size_t block)
{
	thread->ahead.left = 0;
	return vp_spool_read(thread->changes, block, &thread->reader);
}

/* Moves `ahead` to the last change that is not after `time`. Returns false if there is none. */
static bool seek(struct site_thread *thread, uint64_t time)
{
	const size_t size = sizeof(struct vp_site_change);
	struct vp_cursor *ahead = &thread->ahead;
	/* A reader of exits asks for the same change again, or for the next. Meanwhile it has been
	 * at many other threads, so this fetches ahead. */
	for (int step = 0; step < 2 && ahead->left >= 2 * size && vp_load64(ahead->at) <= time;
	     step++) {
		if (time < vp_load64(ahead->at + size))
			return true;
		vp_cursor_bytes(ahead, size);
		__builtin_prefetch(ahead->at + MIN(ahead->left, 5 * size));
	}
	size_t after = vp_spool_upper_bound(thread->changes, time);
	if (!after)
		return false;
	*ahead = read_block(thread, after - 1);
	size_t count = vp_upper_bound(ahead->at, ahead->left / size, size, time);
	return count && vp_cursor_bytes(ahead, (count - 1) * size);
}

const struct vp_site *vp_sites_at(struct vp_sites *sites, uint32_t tid, uint64_t time,
				  uint64_t *since)
{
	struct site_thread *thread = find_thread(sites, tid);
	struct vp_site_change change;
	if (!thread || !seek(thread, time))
		return NULL;
	memcpy(&change, thread->ahead.at, sizeof(change));
	*since = change.time;
	return time < change.until ? sites->list->pdata[change.site] : NULL;
}

void vp_sites_copy_thread(struct vp_sites *from, uint32_t tid, struct vp_span life,
			  struct vp_sites *to)
{
	struct site_thread *thread = find_thread(from, tid);
	for (size_t block = 0; thread && block < vp_spool_end(thread->changes); block++) {
		struct vp_cursor c = read_block(thread, block);
		for (struct vp_site_change change; c.left >= sizeof(change);) {
			memcpy(&change, vp_cursor_bytes(&c, sizeof(change)), sizeof(change));
			if (!vp_span_has(life, change.time))
				continue;
			const struct vp_site *site = from->list->pdata[change.site];
			const struct numbered_site *known = g_hash_table_lookup(to->site_set, site);
			change.site = (known ? known : append_site(to, site))->number;
			vp_sites_append_change(to, change);
		}
	}
}

const GPtrArray *vp_sites_all(const struct vp_sites *sites)
{
	return sites->list;
}

void vp_sites_append(struct vp_sites *sites, const struct vp_site *site)
{
	append_site(sites, site);
}

bool vp_sites_next_changes(struct vp_sites *sites, struct vp_sites_iter *iter,
			   struct vp_cursor *changes)
{
	for (; iter->thread < sites->threads->len; iter->thread++, iter->block = 0) {
		struct site_thread *thread = sites->threads->pdata[iter->thread];
		if (iter->block < vp_spool_end(thread->changes)) {
			*changes = read_block(thread, iter->block++);
			return true;
		}
	}
	return false;
}

int vp_sites_check(const struct vp_sites *sites, struct vp_error *err)
{
	if (sites->scratch.status < 0)
		*err = sites->scratch.error;
	return sites->scratch.status;
}
