#include "host/model/symbols.h"

#include "host/base/string_hash.h"
#include "host/model/id.h"
#include "host/model/maps.h"

struct vp_symbol_pool {
	GHashTable *by_digest; /* holds the references */
	GHashTable *by_build_id;
	/* These have no digests, so that no agent's message can refer to one. */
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
		g_hash_table_remove(symbols->index, symbols);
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

static guint hash_kernel_table(const void *symbols)
{
	return ((const struct vp_symbols *)symbols)->hash;
}

static bool same_bytes(const struct vp_buffer *a, const struct vp_buffer *b)
{
	return a->len == b->len && (!a->len || !memcmp(a->data, b->data, a->len));
}

static gboolean same_kernel_table(const void *left, const void *right)
{
	const struct vp_symtab *a = ((const struct vp_symbols *)left)->table,
			       *b = ((const struct vp_symbols *)right)->table;
	return ((!a->id.len && !b->id.len) || vp_buildid_equal(&a->id, &b->id)) &&
	       a->partial == b->partial && a->truncated == b->truncated &&
	       same_bytes(&a->symbols, &b->symbols) && same_bytes(&a->names, &b->names);
}

struct vp_symbol_pool *vp_symbol_pool_new(void)
{
	struct vp_symbol_pool *pool = g_new(struct vp_symbol_pool, 1);
	pool->by_digest = g_hash_table_new_full(hash_digest, same_digest, NULL,
						(GDestroyNotify)vp_symbols_unref);
	pool->by_build_id = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, NULL);
	pool->kernel_tables = g_hash_table_new(hash_kernel_table, same_kernel_table);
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

/* A kernel's table has megabytes, and comparing two is ten times as fast as their SHA-256. */
struct vp_symbols *vp_symbol_pool_share_kernel_table(struct vp_symbol_pool *pool,
						     struct vp_symtab *table)
{
	const struct vp_symbols wanted = {
		.table = table,
		.hash = vp_bytes_hash(vp_buffer_cursor(&table->symbols)) * 31 +
			vp_bytes_hash(vp_buffer_cursor(&table->names))
	};
	struct vp_symbols *symbols = g_hash_table_lookup(pool->kernel_tables, &wanted);
	if (symbols) {
		vp_symtab_free(table);
		return vp_symbols_ref(symbols);
	}
	symbols = vp_symbols_new(table);
	symbols->hash = wanted.hash;
	symbols->index = g_hash_table_ref(pool->kernel_tables);
	g_hash_table_add(symbols->index, symbols);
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
