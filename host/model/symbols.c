#include "host/model/symbols.h"

#include "host/base/string_hash.h"
#include "host/model/id.h"
#include "host/model/maps.h"

struct vp_symbol_pool {
	GHashTable *by_digest; /* holds the references */
	GHashTable *by_build_id;
	/* These are kept apart, so that no digest in an agent's message can refer to one. */
	GHashTable *kernel_tables; /* holds no references, so a table goes with its last region */
};

struct vp_symbols *vp_symbols_new(struct vp_symtab *table)
{
	struct vp_symbols *symbols = g_new(struct vp_symbols, 1);
	*symbols = (struct vp_symbols){ .id = vp_new_id(), .table = table, .refs = 1 };
	return symbols;
}

struct vp_symbols *vp_symbols_ref(struct vp_symbols *symbols)
{
	if (symbols)
		symbols->refs++;
	return symbols;
}

void vp_symbols_unref(struct vp_symbols *symbols)
{
	if (!symbols || --symbols->refs)
		return;
	if (symbols->index) {
		g_hash_table_remove(symbols->index, &symbols->digest);
		g_hash_table_unref(symbols->index);
	}
	vp_symtab_free(symbols->table);
	if (symbols->loads)
		vp_maps_free(symbols->loads);
	g_free(symbols);
}

size_t vp_symtab_bytes(const struct vp_symtab *table)
{
	return table ? sizeof(*table) + table->symbols.len + table->names.len : 0;
}

size_t vp_symbols_bytes(const struct vp_symbols *symbols)
{
	return vp_symtab_bytes(symbols->table) + symbols->maps_held * sizeof(struct vp_map);
}

static guint hash_digest(const void *digest)
{
	return vp_load32(digest);
}

static gboolean same_digest(const void *a, const void *b)
{
	return !memcmp(a, b, sizeof(struct vp_digest));
}

struct vp_symbol_pool *vp_symbol_pool_new(void)
{
	struct vp_symbol_pool *pool = g_new(struct vp_symbol_pool, 1);
	pool->by_digest = g_hash_table_new_full(hash_digest, same_digest, NULL,
						(GDestroyNotify)vp_symbols_unref);
	pool->by_build_id = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL);
	pool->kernel_tables = g_hash_table_new(hash_digest, same_digest);
	return pool;
}

void vp_symbol_pool_free(struct vp_symbol_pool *pool)
{
	g_hash_table_unref(pool->by_build_id);
	g_hash_table_unref(pool->by_digest);
	g_hash_table_unref(pool->kernel_tables);
	g_free(pool);
}

void vp_symbol_pool_add(struct vp_symbol_pool *pool, struct vp_symbols *symbols)
{
	if (vp_symbol_pool_find(pool, &symbols->digest))
		return;
	g_hash_table_insert(pool->by_digest, &symbols->digest, vp_symbols_ref(symbols));
	if (symbols->table->id.len)
		g_hash_table_insert(pool->by_build_id,
				    g_strdup(vp_buildid_hex(&symbols->table->id).text), symbols);
}

struct vp_symbols *vp_symbol_pool_share_kernel_table(struct vp_symbol_pool *pool,
						     struct vp_symtab *table)
{
	VP_AUTO_BUFFER encoded = { 0 };
	vp_symtab_encode(table, SIZE_MAX, &encoded);
	const struct vp_digest digest = vp_digest_of(encoded.data, encoded.len);
	struct vp_symbols *symbols = g_hash_table_lookup(pool->kernel_tables, &digest);
	if (symbols) {
		vp_symtab_free(table);
		return vp_symbols_ref(symbols);
	}
	symbols = vp_symbols_new(table);
	symbols->digest = digest;
	symbols->index = g_hash_table_ref(pool->kernel_tables);
	g_hash_table_insert(symbols->index, &symbols->digest, symbols);
	return symbols;
}

static gboolean is_unused(void *key, void *symbols, void *context)
{
	(void)key, (void)context;
	return ((struct vp_symbols *)symbols)->refs == 1;
}

void vp_symbol_pool_prune(struct vp_symbol_pool *pool)
{
	g_hash_table_foreach_remove(pool->by_build_id, is_unused, NULL);
	g_hash_table_foreach_remove(pool->by_digest, is_unused, NULL);
}

struct vp_symbols *vp_symbol_pool_find(const struct vp_symbol_pool *pool,
				       const struct vp_digest *digest)
{
	return g_hash_table_lookup(pool->by_digest, digest);
}

struct vp_symbols *vp_symbol_pool_guess(const struct vp_symbol_pool *pool,
					const struct vp_buildid *id)
{
	return g_hash_table_lookup(pool->by_build_id, vp_buildid_hex(id).text);
}
