#include "host/analysis/guest_context.h"

#include "host/base/files.h"
#include "host/base/string_hash.h"
#include "host/model/spool.h"
#include "host/profile/output.h"
#include "host/profile/tables.h"

#include <fcntl.h>

/* A guest can make up names without end, so each VM may add only this much to the table. */
#define MAX_BYTES_OF_VM (16U << 20)
#define BYTES_OF_ROW 96
#define MAX_THREADS (1U << 14)
#define MAX_TEXT 4096

/* As in the file, on a little-endian host. */
struct change {
	uint64_t time, until;
	uint32_t tid, site;
};

struct numbered_site {
	struct vp_site site;
	uint32_t number;
};

struct thread {
	struct vp_spool *changes;
	struct vp_spool_reader reader;
	struct change last;
};

struct vp_guest_context {
	GPtrArray *sites; /* the first has no names */
	GHashTable *site_set, *texts, *threads_by_tid;
	GHashTable *bytes_by_pid; /* that each VM has added */
	GPtrArray *threads;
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
	struct thread *thread = pointer;
	vp_spool_free(thread->changes);
	vp_spool_reader_clear(&thread->reader);
	g_free(thread);
}

static const char *keep_text(struct vp_guest_context *context, const char *text)
{
	if (!text)
		return NULL;
	g_autofree char *printable = vp_printable(text, MAX_TEXT);
	const char *kept = g_hash_table_lookup(context->texts, printable);
	if (kept)
		return kept;
	g_hash_table_add(context->texts, printable);
	return g_steal_pointer(&printable);
}

static const struct numbered_site *append_site(struct vp_guest_context *context,
					       const struct vp_site *site)
{
	const struct numbered_site copy = { { keep_text(context, site->process),
					      keep_text(context, site->function),
					      keep_text(context, site->reason), site->in_kernel,
					      keep_text(context, site->build_id), site->size },
					    context->sites->len };
	g_ptr_array_add(context->sites, g_memdup2(&copy, sizeof(copy)));
	g_hash_table_add(context->site_set, context->sites->pdata[copy.number]);
	return context->sites->pdata[copy.number];
}

struct vp_guest_context *vp_guest_context_new(void)
{
	struct vp_guest_context *context = g_new(struct vp_guest_context, 1);
	*context = (struct vp_guest_context){
		.sites = g_ptr_array_new_with_free_func(g_free),
		.site_set = g_hash_table_new(hash_site, same_site),
		.threads_by_tid = g_hash_table_new(NULL, NULL),
		.texts = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL),
		.bytes_by_pid = g_hash_table_new(NULL, NULL),
		.threads = g_ptr_array_new_with_free_func(free_thread),
		.scratch.fd = -1,
	};
	append_site(context, &(struct vp_site){ 0 });
	return context;
}

void vp_guest_context_free(struct vp_guest_context *context)
{
	if (!context)
		return;
	g_ptr_array_unref(context->threads);
	g_hash_table_unref(context->threads_by_tid);
	g_hash_table_unref(context->site_set);
	g_ptr_array_unref(context->sites);
	g_hash_table_unref(context->texts);
	g_hash_table_unref(context->bytes_by_pid);
	vp_scratch_clear(&context->scratch);
	g_free(context);
}

static void add_change(struct vp_guest_context *context, struct change change)
{
	struct thread *thread =
		g_hash_table_lookup(context->threads_by_tid, GUINT_TO_POINTER(change.tid));
	if (!thread && change.site && context->threads->len < MAX_THREADS) {
		thread = g_new0(struct thread, 1);
		thread->changes = vp_spool_new(&context->scratch);
		g_ptr_array_add(context->threads, thread);
		g_hash_table_insert(context->threads_by_tid, GUINT_TO_POINTER(change.tid), thread);
	}
	if (!thread || change.time < thread->last.time ||
	    (change.site == thread->last.site && change.until <= thread->last.until))
		return;
	vp_spool_append(thread->changes, change.time, &change, sizeof(change));
	thread->last = change;
}

static size_t length_of(const char *text)
{
	return text ? strlen(text) : 0;
}

/* Returns false if the VM has no room left for the site. */
static bool charge_to_vm(struct vp_guest_context *context, uint32_t pid, const struct vp_site *site)
{
	size_t bytes = GPOINTER_TO_SIZE(
			       g_hash_table_lookup(context->bytes_by_pid, GUINT_TO_POINTER(pid))) +
		       BYTES_OF_ROW + length_of(site->process) + length_of(site->function);
	if (bytes > MAX_BYTES_OF_VM)
		return false;
	g_hash_table_insert(context->bytes_by_pid, GUINT_TO_POINTER(pid), GSIZE_TO_POINTER(bytes));
	return true;
}

const struct vp_site *vp_guest_context_add(struct vp_guest_context *context, uint32_t pid,
					   uint32_t tid, struct vp_span times,
					   const struct vp_site *site)
{
	/* A demangled name can be of any length, and the sites hold it cut. */
	g_autofree char *cut = site->function && strnlen(site->function, MAX_TEXT) == MAX_TEXT
				       ? vp_printable(site->function, MAX_TEXT)
				       : NULL;
	struct vp_site key = *site;
	key.function = cut ? cut : key.function;
	const struct numbered_site *known = g_hash_table_lookup(context->site_set, &key);
	/* The CPU chooses the reason, so the sites without names are few. */
	if (!known && !charge_to_vm(context, pid, &key)) {
		key = (struct vp_site){ .reason = site->reason, .in_kernel = site->in_kernel };
		known = g_hash_table_lookup(context->site_set, &key);
	}
	known = known ? known : append_site(context, &key);
	add_change(context, (struct change){ times.from, times.until, tid, known->number });
	return &known->site;
}

const struct vp_site *vp_guest_context_at(struct vp_guest_context *context, uint32_t tid,
					  uint64_t time, uint64_t *since)
{
	struct thread *thread = g_hash_table_lookup(context->threads_by_tid, GUINT_TO_POINTER(tid));
	size_t after = thread ? vp_spool_upper_bound(thread->changes, time) : 0;
	if (!after)
		return NULL;
	struct vp_cursor block = vp_spool_read(thread->changes, after - 1, &thread->reader);
	struct change change;
	size_t count = vp_upper_bound(block.at, block.left / sizeof(change), sizeof(change), time);
	if (!count)
		return NULL;
	memcpy(&change, block.at + (count - 1) * sizeof(change), sizeof(change));
	*since = change.time;
	return time < change.until ? context->sites->pdata[change.site] : NULL;
}

struct vp_site vp_guest_context_of_exit(struct vp_guest_context *context, uint32_t tid,
					uint64_t time, const char *reason, uint64_t ip)
{
	uint64_t since;
	const struct vp_site *site =
		context ? vp_guest_context_at(context, tid, time, &since) : NULL;
	return site && !g_strcmp0(site->reason, reason)
		       ? *site
		       : (struct vp_site){ .reason = reason, .in_kernel = ip >> 63 };
}

void vp_guest_context_copy_thread(struct vp_guest_context *from, uint32_t tid, struct vp_span life,
				  struct vp_guest_context *to)
{
	struct thread *thread = g_hash_table_lookup(from->threads_by_tid, GUINT_TO_POINTER(tid));
	for (size_t block = 0; thread && block < vp_spool_end(thread->changes); block++) {
		struct vp_cursor c = vp_spool_read(thread->changes, block, &thread->reader);
		for (struct change change; c.left >= sizeof(change);) {
			memcpy(&change, vp_cursor_bytes(&c, sizeof(change)), sizeof(change));
			if (!vp_span_has(life, change.time))
				continue;
			const struct vp_site *site = from->sites->pdata[change.site];
			const struct numbered_site *known = g_hash_table_lookup(to->site_set, site);
			change.site = (known ? known : append_site(to, site))->number;
			add_change(to, change);
		}
	}
}

struct saving {
	const GPtrArray *threads;
	size_t thread, block;
};

static bool next_block(void *context, size_t index, struct vp_cursor *piece)
{
	(void)index;
	for (struct saving *s = context; s->thread < s->threads->len; s->thread++, s->block = 0) {
		struct thread *thread = s->threads->pdata[s->thread];
		if (s->block < vp_spool_end(thread->changes)) {
			*piece = vp_spool_read(thread->changes, s->block++, &thread->reader);
			return true;
		}
	}
	return false;
}

static int check_scratch(const struct vp_guest_context *context, struct vp_error *err)
{
	if (context->scratch.status < 0)
		*err = context->scratch.error;
	return context->scratch.status;
}

int vp_guest_context_save(struct vp_guest_context *context, const char *directory,
			  struct vp_error *err)
{
	if (!context->threads->len)
		return 0;
	json_object *rows = json_object_new_array();
	VP_EACH(const struct vp_site, site, context->sites) {
		json_object *row = json_object_new_object();
		vp_json_set_text(row, "process", site->process);
		vp_json_set_text(row, "function", site->function);
		vp_json_set_text(row, "reason", site->reason);
		vp_json_set_text(row, "mode", site->in_kernel ? "kernel" : "user");
		if (site->build_id) {
			vp_json_set_text(row, "build_id", site->build_id);
			vp_json_set_number(row, "size", site->size);
		}
		json_object_array_add(rows, row);
	}
	VP_TRY(vp_table_save(directory, VP_SITES_TABLE, rows, err));
	g_autofree char *path = g_build_filename(directory, VP_SITE_CHANGES, NULL);
	VP_TRY(vp_save_pieces(path, next_block, &(struct saving){ .threads = context->threads },
			      err));
	return check_scratch(context, err);
}

static int load_changes(struct vp_guest_context *context, const char *directory,
			struct vp_error *err)
{
	g_autofree char *path = g_build_filename(directory, VP_SITE_CHANGES, NULL);
	VP_AUTO(vp_closep) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	struct change changes[1024];
	ssize_t size = -1;
	while (fd >= 0 && (size = read(fd, changes, sizeof(changes))) > 0)
		for (size_t i = 0; i * sizeof(*changes) < (size_t)size; i++) {
			if ((size_t)size % sizeof(*changes) ||
			    changes[i].site >= context->sites->len)
				return vp_error_set(err, EBADMSG,
						    "%s is damaged; inject the recording again",
						    path);
			add_change(context, changes[i]);
		}
	return size < 0 ? vp_error_errno(err, "cannot read %s", path) : check_scratch(context, err);
}

int vp_guest_context_load(const char *directory, struct vp_guest_context **out,
			  struct vp_error *err)
{
	g_autoptr(json_object) rows = NULL;
	VP_TRY(vp_table_load(directory, VP_SITES_TABLE, &rows, err));
	struct vp_guest_context *context = vp_guest_context_new();
	for (size_t i = 1; i < vp_json_length(rows); i++) {
		json_object *row = json_object_array_get_idx(rows, i);
		append_site(context,
			    &(struct vp_site){
				    .process = vp_json_text(row, "process"),
				    .function = vp_json_text(row, "function"),
				    .reason = vp_json_text(row, "reason"),
				    .in_kernel = !g_strcmp0(vp_json_text(row, "mode"), "kernel"),
				    .build_id = vp_json_text(row, "build_id"),
				    .size = (uint32_t)vp_json_number(row, "size") });
	}
	int r = load_changes(context, directory, err);
	if (r < 0)
		vp_guest_context_free(context);
	else
		*out = context;
	return r;
}
