/* Symbol tables of programs and kernels, each held once however many files and guests have it. */
#pragma once

#include "common/digest.h"
#include "common/symtab.h"
#include "host/base/base.h"

struct vp_symbols {
	uint64_t id;
	struct vp_symtab *table;
	struct vp_digest digest; /* of its encoded form; zero unless it is a guest's program's */
	struct vp_maps *loads;	 /* of a JIT that gave times, or NULL; see code_loads.h */
	size_t maps_held;
	bool debug_file_was_sought;
	GHashTable *index; /* lists a kernel's table without holding it, or is NULL */
	guint hash;	   /* of such a table */
	unsigned refs;
};

/* Takes over the table, and returns the first reference to it. */
struct vp_symbols *vp_symbols_new(struct vp_symtab *table);
/* Both accept NULL. */
struct vp_symbols *vp_symbols_ref(struct vp_symbols *symbols);
void vp_symbols_unref(struct vp_symbols *symbols);

/* Returns the memory that a table takes. `table` may be NULL. */
size_t vp_symtab_bytes(const struct vp_symtab *table);

/* Does the same for a table with all that goes with it. */
size_t vp_symbols_bytes(const struct vp_symbols *symbols);

/* A pool holds the tables that guests have sent. A guest can claim any build-id, so tables are
 * shared only by their content, or by digests that the host computes. A guest gets another's table
 * only if it has sent the same one, or if its agent confirms the digest of a program's. */
struct vp_symbol_pool;

/* The caller owns the result. */
struct vp_symbol_pool *vp_symbol_pool_new(void);
void vp_symbol_pool_free(struct vp_symbol_pool *pool);
/* Adds a table that has a digest. The pool takes a reference of its own. */
void vp_symbol_pool_add(struct vp_symbol_pool *pool, struct vp_symbols *symbols);
/* Takes over the finished table of a kernel or module. Returns a reference to the pool's one table
 * with that content, and frees `table` if that is another. */
struct vp_symbols *vp_symbol_pool_share_kernel_table(struct vp_symbol_pool *pool,
						     struct vp_symtab *table);
/* Drops the tables that nothing else refers to. */
void vp_symbol_pool_prune(struct vp_symbol_pool *pool);
/* Returns the table with that digest, or NULL. The reference is borrowed. */
struct vp_symbols *vp_symbol_pool_find(const struct vp_symbol_pool *pool,
				       const struct vp_digest *digest);
/* Returns a table that some guest has sent for that build, or NULL. The reference is borrowed. */
struct vp_symbols *vp_symbol_pool_guess(const struct vp_symbol_pool *pool,
					const struct vp_buildid *id);
