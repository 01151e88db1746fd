#include "host/profile/make/rename_sites.h"

#include "host/base/demangle.h"
#include "host/base/string_hash.h"
#include "host/profile/output.h"
#include "host/profile/tables.h"

#define GENERATED_PREFIX "fun_"

struct vp_site_renamer {
	const char *directory;
	json_object *sites;
	GHashTable *names; /* the new ones, by the site's row */
};

int vp_site_renamer_open(const char *directory, struct vp_site_renamer **out, struct vp_error *err)
{
	struct vp_site_renamer r = { .directory = directory };
	int result = directory ? vp_table_load(directory, VP_SITES_TABLE, &r.sites, err) : 0;
	VP_TRY(result == -ENOENT ? 0 : result);
	r.names = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	*out = g_memdup2(&r, sizeof(r));
	return 0;
}

void vp_site_renamer_free(struct vp_site_renamer *r)
{
	if (!r)
		return;
	g_hash_table_unref(r->names);
	json_object_put(r->sites);
	g_free(r);
}

static bool has_generated_name(json_object *row)
{
	const char *function = vp_json_text(row, "function");
	return function && g_str_has_prefix(function, GENERATED_PREFIX);
}

/* A site does not say where in the function it lies, so one symbol has to cover the whole function.
 */
void vp_site_renamer_add(struct vp_site_renamer *r, const struct vp_symtab *table)
{
	const struct vp_buildid_hex id = vp_buildid_hex(&table->id);
	for (size_t i = 0; i < vp_json_length(r->sites); i++) {
		json_object *site = json_object_array_get_idx(r->sites, i);
		if (g_strcmp0(vp_json_text(site, "build_id"), id.text) != 0 ||
		    !has_generated_name(site))
			continue;
		uint64_t start = g_ascii_strtoull(
			vp_json_text(site, "function") + strlen(GENERATED_PREFIX), NULL, 16);
		const struct vp_symbol *symbol = vp_symtab_find(table, start);
		if (symbol && !symbol->generated &&
		    vp_symtab_find(table, start + vp_json_number(site, "size") - 1) == symbol)
			g_hash_table_insert(r->names, site,
					    vp_demangle(vp_symtab_name(table, symbol)));
	}
}

/* Sites and rows of exits have these three fields in common. */
static char *key_of(json_object *row)
{
	const char *process = vp_json_text(row, "process"), *reason = vp_json_text(row, "reason");
	return g_strjoin("\n", process ? process : "", reason ? reason : "",
			 vp_json_text(row, "function"), NULL);
}

/* A row of exits can stand for two files that have a function at one address, and then keeps its
 * name. */
static int rename_exits(const struct vp_site_renamer *r, struct vp_error *err)
{
	g_autoptr(GHashTable) names =
		g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL);
	for (size_t i = 0; i < vp_json_length(r->sites); i++) {
		json_object *site = json_object_array_get_idx(r->sites, i);
		if (!has_generated_name(site))
			continue;
		char *key = key_of(site), *name = g_hash_table_lookup(r->names, site);
		bool differs = g_hash_table_contains(names, key) &&
			       g_strcmp0(g_hash_table_lookup(names, key), name) != 0;
		g_hash_table_insert(names, key, differs ? NULL : name);
	}
	json_object *rows = NULL;
	int result = vp_table_load(r->directory, VP_EXITS_TABLE, &rows, err);
	if (result < 0)
		return result == -ENOENT ? 0 : result;
	for (size_t i = 0; i < vp_json_length(rows); i++) {
		json_object *row = json_object_array_get_idx(rows, i);
		g_autofree char *key = has_generated_name(row) ? key_of(row) : NULL;
		const char *name = key ? g_hash_table_lookup(names, key) : NULL;
		if (name)
			vp_json_set_text(row, "function", name);
	}
	return vp_table_save(r->directory, VP_EXITS_TABLE, rows, err);
}

int vp_site_renamer_save(struct vp_site_renamer *r, struct vp_error *err)
{
	if (!g_hash_table_size(r->names))
		return 0;
	VP_TRY(rename_exits(r, err));
	GHashTableIter each;
	g_hash_table_iter_init(&each, r->names);
	for (void *site, *name; g_hash_table_iter_next(&each, &site, &name);) {
		vp_json_set_text(site, "function", name);
		json_object_object_del(site, "build_id");
		json_object_object_del(site, "size");
	}
	return vp_table_save(r->directory, VP_SITES_TABLE, json_object_get(r->sites), err);
}
