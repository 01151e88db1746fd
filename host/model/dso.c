#include "host/model/dso.h"

#include "host/base/string_hash.h"
#include "host/model/id.h"
#include "host/model/limits.h"

/* A guest can report any number of copies of a build, so only the newest are tried. */
#define COPIES_TRIED 16

/* The files of one boot that have one build-id and one base name. The id alone proves little: a
 * linker does not hash the symbol table, and any user can copy an id. */
struct vp_build {
	GQueue copies;	      /* newest first */
	struct vp_dso *owner; /* the first that had symbols, or NULL */
	bool is_disputed;     /* two of them had different symbols */
};

/* A table that files share counts once, at the size that it first had. */
struct use {
	unsigned files;
	size_t bytes;
};

struct vp_dsos {
	GPtrArray *list;
	GHashTable *builds, *numbered;
	GHashTable *uses; /* by vp_symbols */
	uint64_t added, symbol_bytes, content_bytes;
};

struct vp_dsos *vp_dsos_new(void)
{
	struct vp_dsos *dsos = g_new0(struct vp_dsos, 1);
	dsos->list = g_ptr_array_new();
	dsos->builds = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, g_free);
	dsos->numbered = g_hash_table_new(NULL, NULL);
	dsos->uses = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	return dsos;
}

static char *build_key(const struct vp_dso *dso)
{
	const char *slash = strrchr(dso->path, '/');
	return g_strconcat(vp_buildid_hex(&dso->build_id).text, "/", slash ? slash + 1 : dso->path,
			   NULL);
}

static void free_dso(struct vp_dsos *dsos, struct vp_dso *dso)
{
	if (dso->build) {
		g_queue_unlink(&dso->build->copies, &dso->in_build);
		if (dso->build->owner == dso)
			dso->build->owner = NULL;
		g_autofree char *key = build_key(dso);
		if (!dso->build->copies.length)
			g_hash_table_remove(dsos->builds, key);
		dso->build = NULL;
	}
	vp_dsos_set_symbols(dsos, dso, NULL);
	vp_dsos_set_content(dsos, dso, NULL);
	g_clear_pointer(&dso->paths.list, g_ptr_array_unref);
	g_free(dso->path);
	g_free(dso);
}

void vp_dsos_free(struct vp_dsos *dsos)
{
	VP_EACH(struct vp_dso, dso, dsos->list)
		free_dso(dsos, dso);
	g_ptr_array_unref(dsos->list);
	g_hash_table_unref(dsos->builds);
	g_hash_table_unref(dsos->numbered);
	g_hash_table_unref(dsos->uses);
	g_free(dsos);
}

static void join_build(struct vp_dsos *dsos, struct vp_dso *dso)
{
	g_autofree char *key = build_key(dso);
	dso->build = g_hash_table_lookup(dsos->builds, key);
	if (!dso->build) {
		dso->build = g_new0(struct vp_build, 1);
		g_hash_table_insert(dsos->builds, g_steal_pointer(&key), dso->build);
	}
	dso->in_build.data = dso;
	g_queue_push_head_link(&dso->build->copies, &dso->in_build);
}

struct vp_dso *vp_dsos_add(struct vp_dsos *dsos, enum vp_file_kind kind, const char *path,
			   const struct vp_buildid *build_id, struct vp_dso_handle handle)
{
	if (dsos->list->len >= VP_MAX_FILES)
		return NULL;
	struct vp_dso *dso = g_new(struct vp_dso, 1);
	*dso = (struct vp_dso){ .id = vp_new_id(),
				.kind = kind,
				.path = vp_printable(path, VP_MAX_PATH),
				.build_id = *build_id,
				.handle = handle,
				.released_at = VP_FOREVER };
	g_ptr_array_add(dsos->list, dso);
	dsos->added++;
	if (!handle.file)
		return dso;
	g_hash_table_insert(dsos->numbered, GUINT_TO_POINTER(handle.file), dso);
	if (build_id->len && kind != VP_FILE_JIT)
		join_build(dsos, dso);
	return dso;
}

static void begin_use(struct vp_dsos *dsos, struct vp_symbols *symbols)
{
	struct use *use = g_hash_table_lookup(dsos->uses, symbols);
	if (!use) {
		use = g_new(struct use, 1);
		*use = (struct use){ .bytes = vp_symbols_bytes(symbols) };
		g_hash_table_insert(dsos->uses, symbols, use);
		dsos->symbol_bytes += use->bytes;
	}
	use->files++;
}

static void end_use(struct vp_dsos *dsos, struct vp_symbols *symbols)
{
	struct use *use = g_hash_table_lookup(dsos->uses, symbols);
	if (use && !--use->files) {
		dsos->symbol_bytes -= use->bytes;
		g_hash_table_remove(dsos->uses, symbols);
	}
	vp_symbols_unref(symbols);
}

void vp_dsos_set_symbols(struct vp_dsos *dsos, struct vp_dso *dso, struct vp_symbols *symbols)
{
	end_use(dsos, dso->symbols);
	dso->symbols = symbols;
	if (!symbols)
		return;
	begin_use(dsos, symbols);
	if (!dso->build)
		return;
	if (!dso->build->owner)
		dso->build->owner = dso;
	/* The pool makes equal tables one. */
	dso->build->is_disputed |= dso->build->owner->symbols != symbols;
}

void vp_dsos_set_content(struct vp_dsos *dsos, struct vp_dso *dso, struct vp_spool *content)
{
	dsos->content_bytes -= dso->content ? vp_spool_size(dso->content) : 0;
	vp_spool_free(dso->content);
	dso->content = content;
	dsos->content_bytes += content ? vp_spool_size(content) : 0;
}

void vp_dsos_release(struct vp_dsos *dsos, struct vp_dso *dso, uint64_t time)
{
	g_hash_table_remove(dsos->numbered, GUINT_TO_POINTER(dso->handle.file));
	dso->handle.file = 0;
	dso->released_at = time;
}

void vp_dsos_release_all(struct vp_dsos *dsos, uint64_t time)
{
	g_autoptr(GList) held = g_hash_table_get_values(dsos->numbered);
	for (const GList *link = held; link; link = link->next)
		vp_dsos_release(dsos, link->data, time);
}

void vp_dso_keep(struct vp_dso *dso)
{
	if (dso)
		dso->is_mapped = true;
}

void vp_dsos_prune(struct vp_dsos *dsos, uint64_t before)
{
	VP_EACH(struct vp_dso, dso, dsos->list)
		if (dso->build && (dso->is_mapped || dso->released_at >= before))
			vp_dso_keep(dso->build->owner);
	guint kept = 0;
	for (guint i = 0; i < dsos->list->len; i++) {
		struct vp_dso *dso = dsos->list->pdata[i];
		if (dso->is_mapped || dso->released_at >= before) {
			dso->is_mapped = false;
			dsos->list->pdata[kept++] = dso;
		} else {
			free_dso(dsos, dso);
		}
	}
	g_ptr_array_set_size(dsos->list, (gint)kept);
}

const GPtrArray *vp_dsos_list(const struct vp_dsos *dsos)
{
	return dsos->list;
}

uint64_t vp_dsos_added(const struct vp_dsos *dsos)
{
	return dsos->added;
}

struct vp_dso *vp_dsos_numbered(const struct vp_dsos *dsos, uint32_t file)
{
	return g_hash_table_lookup(dsos->numbered, GUINT_TO_POINTER(file));
}

uint64_t vp_dsos_symbol_bytes(const struct vp_dsos *dsos)
{
	return dsos->symbol_bytes;
}

uint64_t vp_dsos_content_bytes(const struct vp_dsos *dsos)
{
	return dsos->content_bytes;
}

static bool can_be_served(const struct vp_dso *dso)
{
	return dso->handle.file && dso->kind != VP_FILE_GONE &&
	       (!dso->fetches || dso->kind == VP_FILE_JIT);
}

const struct vp_dso *vp_dso_provider(const struct vp_dso *dso)
{
	const struct vp_build *build = dso->build;
	bool shares = !dso->symbols && !can_be_served(dso) && build && build->owner &&
		      !build->is_disputed;
	return shares ? build->owner : dso;
}

const struct vp_dso *vp_dso_to_fetch(const struct vp_dso *dso)
{
	if (can_be_served(dso))
		return dso;
	if (dso->symbols || !dso->build || dso->build->owner)
		return NULL;
	/* A file that was gone before the agent could open it may have turned up elsewhere. */
	const GList *copy = dso->build->copies.head;
	for (unsigned tried = 0; copy && tried < COPIES_TRIED; tried++, copy = copy->next)
		if (can_be_served(copy->data))
			return copy->data;
	return NULL;
}
