#include "host/capture/file_decoder.h"

#include "host/model/code_loads.h"

void vp_file_decoder_clear(struct vp_file_decoder *d)
{
	vp_buffer_clear(&d->symbols);
	vp_buffer_clear(&d->loads);
	vp_spool_free(d->content);
	*d = (struct vp_file_decoder){ 0 };
}

void vp_file_decoder_add_symbols(struct vp_file_decoder *d, struct vp_cursor payload)
{
	d->symbols_are_too_long |= d->symbols.len + payload.left > VP_SYMTAB_MAX_BYTES;
	if (!d->symbols_are_too_long)
		vp_buffer_put(&d->symbols, payload.at, payload.left);
}

void vp_file_decoder_add_loads(struct vp_file_decoder *d, struct vp_cursor payload)
{
	d->symbols_are_too_long |= d->loads.len + payload.left > VP_SYMTAB_MAX_BYTES;
	if (!d->symbols_are_too_long)
		vp_buffer_put(&d->loads, payload.at, payload.left);
}

void vp_file_decoder_add_content(struct vp_file_decoder *d, struct vp_cursor payload,
				 struct vp_model *model, const struct vp_guest *guest)
{
	if (!d->content)
		d->content = vp_spool_new(vp_model_scratch(model));
	uint64_t held = vp_guest_content_bytes(guest) + vp_spool_size(d->content);
	d->content_is_too_long |= held >> 20 >= VP_MAX_CONTENT_MIB;
	if (!d->content_is_too_long)
		vp_spool_append(d->content, 0, payload.at, payload.left);
}

/* A perf map changes, and is one process's own, so it is not worth sharing. */
static bool decode_symbols(const struct vp_file_decoder *d, const struct vp_dso *dso,
			   struct vp_symbol_pool *pool, struct vp_symbols **out)
{
	bool is_shared = dso->kind != VP_FILE_JIT;
	struct vp_digest digest = { 0 };
	if (is_shared)
		digest = vp_digest_of(d->symbols.data, d->symbols.len);
	*out = vp_symbols_ref(vp_symbol_pool_find(pool, &digest));
	if (*out)
		return true;
	struct vp_symtab *table;
	struct vp_error ignored;
	if (vp_symtab_decode(vp_buffer_cursor(&d->symbols), &table, &ignored) < 0)
		return false;
	*out = vp_symbols_new(table);
	(*out)->digest = digest;
	if (is_shared)
		vp_symbol_pool_add(pool, *out);
	return true;
}

static bool take_symbols(const struct vp_file_decoder *d, const struct vp_fetched *fetched,
			 struct vp_symbol_pool *pool, struct vp_guest *guest, struct vp_boot *boot,
			 struct vp_dso *dso, uint64_t asked_at)
{
	struct vp_symbols *symbols = NULL;
	if (d->symbols_are_too_long ||
	    (vp_guest_symbol_bytes(guest) + d->symbols.len + d->loads.len) >> 20 >=
		    VP_MAX_SYMBOL_MIB)
		vp_guest_add_problem(
			guest, VP_PROBLEM_TASKS,
			"the symbols of %.200s are past the limit of %d MiB for a file or "
			"%d MiB in all, so its code stays unnamed",
			dso->path, VP_SYMTAB_MAX_BYTES >> 20, VP_MAX_SYMBOL_MIB);
	else if (fetched->flags & VP_FETCHED_SAME)
		symbols = vp_symbols_ref(vp_symbol_pool_find(pool, &fetched->digest));
	else if (d->symbols.len && !decode_symbols(d, dso, pool, &symbols))
		return false;
	/* A perf map that cannot be read any more keeps the names that it had, for their times. */
	if (!symbols)
		return true;
	if (d->loads.len && dso->kind == VP_FILE_JIT && !(fetched->flags & VP_FETCHED_SAME) &&
	    !vp_code_loads_decode(vp_buffer_cursor(&d->loads), vp_boot_clock(boot),
				  vp_boot_info(boot)->watched.from, dso, symbols)) {
		vp_symbols_unref(symbols);
		return false;
	}
	if (symbols->table->truncated || fetched->flags & VP_FETCHED_CUT)
		vp_guest_add_problem(
			guest, VP_PROBLEM_TASKS,
			"the symbols of %.200s were cut at a limit, so some of its code "
			"stays unnamed",
			dso->path);
	vp_dsos_set_symbols(vp_boot_dsos(boot), dso, symbols);
	dso->outdated_from = dso->kind == VP_FILE_JIT ? asked_at : 0;
	return true;
}

bool vp_file_decoder_apply(struct vp_file_decoder *pending, struct vp_cursor c, uint64_t asked_at,
			   struct vp_model *model, struct vp_guest *guest, struct vp_boot *boot)
{
	VP_AUTO(vp_file_decoder_clear) struct vp_file_decoder d = *pending;
	*pending = (struct vp_file_decoder){ 0 };
	struct vp_fetched fetched;
	if (!vp_fetched_decode(&c, &fetched))
		return false;
	/* The agent may have let go of it before the request came. */
	struct vp_dso *dso = vp_dsos_numbered(vp_boot_dsos(boot), fetched.file);
	if (!dso)
		return true;
	dso->fetches++;
	if (dso->symbols && dso->kind != VP_FILE_JIT)
		return true;

	if (d.content_is_too_long)
		vp_guest_add_problem(guest, VP_PROBLEM_TASKS,
				     "it is past the limit of %d MiB of whole files, so later ones "
				     "cannot be annotated",
				     VP_MAX_CONTENT_MIB);
	else if (fetched.whole)
		vp_dsos_set_content(vp_boot_dsos(boot), dso, g_steal_pointer(&d.content));
	return take_symbols(&d, &fetched, vp_model_symbol_pool(model), guest, boot, dso, asked_at);
}
