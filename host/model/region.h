/* A piece of a guest kernel's code: the kernel proper, a module, or one generated function. */
#pragma once

#include "host/model/kernel_text.h"
#include "host/model/symbols.h"

enum vp_region_kind {
	VP_REGION_CORE,
	VP_REGION_MODULE,
	VP_REGION_GENERATED, /* BPF programs and trampolines */
};

struct vp_region {
	uint64_t id;
	enum vp_region_kind kind;
	char *name;
	uint64_t start, end;
	uint64_t text_end; /* of the core: _etext, after which lies data and code for booting */
	uint64_t instance;
	struct vp_span life;
	bool from_snapshot;
	/* Its id is the region's build-id. NULL for generated code, which is one function. */
	struct vp_symtab *symbols;
	uint64_t bias;		     /* a symbol lies at its `start` plus this */
	struct vp_symbols *shared;   /* owns `symbols` if other regions may use them too, or NULL */
	struct vp_kernel_text *text; /* NULL unless some has been fetched */
};

/* What a guest's kallsyms showed at one moment. */
struct vp_snapshot {
	struct vp_region *core; /* NULL if the text had only modules */
	GPtrArray *others;
	uint64_t text, stext; /* the addresses of _text and _stext, or 0 */
	bool has_end;	      /* something shows that the core's symbols are not cut off */
	char *last_module;    /* in the order of the text */
};

/* Makes the name harmless. The caller owns the result; vp_region_free() accepts NULL. */
struct vp_region *vp_region_new(enum vp_region_kind kind, const char *name, uint64_t start,
				uint64_t end);
void vp_region_free(struct vp_region *region);
/* Replaces the region's table by the one that the pool has for all regions with the same symbols.
 * KASLR moves a kernel or a module as a whole, so that table is relative to the region's start. The
 * table must not be changed afterwards. */
void vp_region_share_symbols(struct vp_region *region, struct vp_symbol_pool *pool);
/* Returns the symbol that covers an address, or NULL. The region must have symbols. */
const struct vp_symbol *vp_region_find_symbol(const struct vp_region *region, uint64_t address);
/* Moves the end of a region, and that of its last symbol. Its symbols must not be shared. */
void vp_region_resize(struct vp_region *region, uint64_t end);

/* Returns whether two snapshots' regions at one address are the same code, loaded once. */
bool vp_region_is_same(const struct vp_region *a, const struct vp_region *b);
/* Returns whether nothing is known of the region's coming or going. */
bool vp_region_is_permanent(const struct vp_region *region);
/* Returns the number of its functions. */
size_t vp_region_symbol_count(const struct vp_region *region);

/* The caller owns the result; vp_snapshot_free() accepts NULL. */
struct vp_snapshot *vp_snapshot_new(void);
void vp_snapshot_free(struct vp_snapshot *snapshot);
VP_DEFINE_FREEP(vp_snapshot)
