#include "host/session/fetcher.h"

#include "host/base/string_hash.h"

/* How long a file waits for another of its build, whose digest it could then be offered. That one
 * may never come. */
#define TURN_LIMIT (2 * VP_SECOND)

struct want {
	uint64_t dso_id;
	const struct vp_guest *guest;
	uint32_t file;
	uint64_t heat;
	uint64_t last_use; /* on the recording's clock */

	bool is_asked; /* and not yet answered */
	unsigned fetches_before;
	uint64_t asked_at;
	uint64_t asked_up_to, covered_up_to; /* the watermarks at which a perf map was asked for */
	struct vp_symbols *offered;	     /* kept, since the answer may only confirm it */
};

struct vp_fetcher {
	struct vp_fetcher_setup setup;
	GHashTable *wants;
};

/* One call of vp_fetcher_send(). */
struct pass {
	struct vp_fetcher *fetcher;
	uint64_t now;
	bool is_last;
	GHashTable *under_way; /* a build-id to the first want that has asked for it */
	size_t waiting;
};

static void free_want(void *want)
{
	vp_symbols_unref(((struct want *)want)->offered);
	g_free(want);
}

struct vp_fetcher *vp_fetcher_new(const struct vp_fetcher_setup *setup)
{
	struct vp_fetcher *f = g_new(struct vp_fetcher, 1);
	*f = (struct vp_fetcher){ *setup, g_hash_table_new_full(g_int64_hash, g_int64_equal,
								free_want, NULL) };
	return f;
}

void vp_fetcher_free(struct vp_fetcher *f)
{
	g_hash_table_unref(f->wants);
	g_free(f);
}

static struct want *want_for(const struct vp_fetcher *f, const struct vp_dso *dso)
{
	return dso ? g_hash_table_lookup(f->wants, &dso->id) : NULL;
}

void vp_fetcher_want(struct vp_fetcher *f, const struct vp_guest *guest, const struct vp_dso *used,
		     uint64_t time, uint64_t heat)
{
	const struct vp_dso *dso = vp_dso_to_fetch(used);
	if (!dso)
		return;
	struct want *want = want_for(f, dso);
	if (!want) {
		want = g_new(struct want, 1);
		*want = (struct want){ .dso_id = dso->id,
				       .guest = guest,
				       .file = dso->handle.file };
		g_hash_table_add(f->wants, want);
	}
	want->heat = vp_add_sat(want->heat, heat);
	want->last_use = MAX(want->last_use, time);
}

static gboolean is_of_guest(void *want, void *value, void *guest)
{
	(void)value;
	return ((const struct want *)want)->guest == guest;
}

void vp_fetcher_forget(struct vp_fetcher *f, const struct vp_guest *guest)
{
	g_hash_table_foreach_remove(f->wants, is_of_guest, (void *)guest);
}

/* Returns NULL once the file is not worth asking for any more. */
static const struct vp_dso *dso_of(const struct want *want)
{
	const struct vp_boot *boot = vp_guest_last_boot(want->guest);
	const struct vp_dso *dso = boot ? vp_dsos_numbered(vp_boot_dsos(boot), want->file) : NULL;
	return dso && dso->id == want->dso_id && vp_dso_to_fetch(dso) == dso ? dso : NULL;
}

static void note_under_way(struct pass *pass, struct want *want, const struct vp_dso *dso)
{
	if (!dso->build_id.len || !pass->fetcher->setup.offers_digests)
		return;
	struct vp_buildid_hex hex = vp_buildid_hex(&dso->build_id);
	const struct want *first = g_hash_table_lookup(pass->under_way, hex.text);
	if (!first || want->asked_at < first->asked_at)
		g_hash_table_insert(pass->under_way, g_strdup(hex.text), want);
}

static bool has_its_turn(struct pass *pass, const struct want *want, const struct vp_dso *dso)
{
	if (dso->kind == VP_FILE_JIT)
		return want->last_use >= MAX(want->asked_up_to, dso->outdated_from) &&
		       (pass->is_last ||
			(!want->is_asked &&
			 (!want->asked_at ||
			  pass->now - want->asked_at >= pass->fetcher->setup.jit_interval)));
	if (want->is_asked)
		return false;
	const struct want *first =
		g_hash_table_lookup(pass->under_way, vp_buildid_hex(&dso->build_id).text);
	bool waits = first && pass->now - first->asked_at < TURN_LIMIT &&
		     !vp_symbol_pool_guess(vp_model_symbol_pool(pass->fetcher->setup.model),
					   &dso->build_id);
	pass->waiting += waits;
	return !waits;
}

static void ask(struct pass *pass, struct want *want, const struct vp_dso *dso)
{
	struct vp_fetcher *f = pass->fetcher;
	struct vp_fetch_request request = { .vm = dso->handle.vm,
					    .connection = dso->handle.connection,
					    .file = dso->handle.file,
					    .priority = want->heat };
	vp_symbols_unref(want->offered);
	want->offered = f->setup.offers_digests
				? vp_symbols_ref(vp_symbol_pool_guess(
					  vp_model_symbol_pool(f->setup.model), &dso->build_id))
				: NULL;
	request.has_digest = want->offered;
	if (want->offered)
		memcpy(request.digest, want->offered->digest.bytes, sizeof(request.digest));
	want->is_asked = true;
	want->fetches_before = dso->fetches;
	want->asked_at = MAX(pass->now, 1);
	want->asked_up_to =
		MAX(vp_add_sat(want->last_use, 1), vp_guest_info(want->guest)->known.until);
	note_under_way(pass, want, dso);
	f->setup.send(want->guest, &request, f->setup.context);
}

static int by_heat(const void *a, const void *b)
{
	return vp_compare((*(struct want *const *)b)->heat, (*(struct want *const *)a)->heat);
}

size_t vp_fetcher_send(struct vp_fetcher *f, uint64_t now, bool is_last)
{
	g_autoptr(GHashTable) under_way =
		g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL);
	g_autoptr(GPtrArray) open = g_ptr_array_new();
	struct pass pass = { f, now, is_last, under_way, 0 };
	GHashTableIter each;
	g_hash_table_iter_init(&each, f->wants);
	for (void *pointer; g_hash_table_iter_next(&each, &pointer, NULL);) {
		struct want *want = pointer;
		const struct vp_dso *dso = dso_of(want);
		if (!dso) {
			g_hash_table_iter_remove(&each);
			continue;
		}
		if (want->is_asked && dso->fetches > want->fetches_before) {
			want->is_asked = false;
			want->covered_up_to = want->asked_up_to;
		}
		if (want->is_asked)
			note_under_way(&pass, want, dso);
		g_ptr_array_add(open, want);
	}
	g_ptr_array_sort(open, by_heat);
	VP_EACH(struct want, want, open)
		if (has_its_turn(&pass, want, dso_of(want)))
			ask(&pass, want, dso_of(want));
	return pass.waiting;
}

bool vp_fetcher_lacks(const struct vp_fetcher *f, const struct vp_dso *used, uint64_t time)
{
	const struct vp_dso *dso = vp_dso_to_fetch(used);
	const struct want *want = want_for(f, dso);
	return dso && time >= dso->outdated_from && (!want || time >= want->covered_up_to);
}

uint64_t vp_fetcher_asked_at(const struct vp_fetcher *f, const struct vp_dso *used)
{
	const struct want *want = want_for(f, vp_dso_to_fetch(used));
	return want && want->is_asked ? want->asked_at : VP_FOREVER;
}
