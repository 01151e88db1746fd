/* Function symbols by address, for a program, a module or a kernel. */
#pragma once

#include "common/buildid.h"
#include "common/cleanup.h"
#include "common/error.h"

#define VP_SYMTAB_MAX_SYMBOLS 4000000
#define VP_SYMTAB_MAX_BYTES (256U << 20)
#define VP_SYMTAB_MAX_SEGMENTS 16
#define VP_SYMBOL_NAME_MAX 2048

struct vp_symbol {
	uint64_t start;
	uint32_t size; /* may reach too far until vp_symtab_finish() */
	uint32_t name;
};

/* Executable bytes of a file, and the addresses that its symbols give them. */
struct vp_segment {
	uint64_t address, offset, size;
};

struct vp_symtab {
	struct vp_buffer symbols, names;
	/* For each equal slice of the addresses, the last symbol that starts by its start. A search
	 * through a whole kernel would miss the cache at every step. */
	struct vp_buffer slices;
	unsigned slice_shift;
	struct vp_segment segments[VP_SYMTAB_MAX_SEGMENTS];
	size_t segment_count;
	struct vp_buildid id;
	bool partial; /* from a stripped file: a debug file would give more */
};

struct vp_symtab *vp_symtab_new(void);
void vp_symtab_free(struct vp_symtab *t);
VP_DEFINE_FREEP(vp_symtab)

/* Returns false once the table is at its limit. Bytes that a terminal would act on become '?'. */
bool vp_symtab_add(struct vp_symtab *t, uint64_t start, uint64_t size, const char *name,
		   size_t len);
/* Sorts, keeps the last added of several names for one address, and ends overlaps. Any change
 * needs it before the next search. */
void vp_symtab_finish(struct vp_symtab *t);
const struct vp_symbol *vp_symtab_find(const struct vp_symtab *t, uint64_t address);
const struct vp_segment *vp_symtab_segment_of(const struct vp_symtab *t, uint64_t file_offset);
const struct vp_symbol *vp_symtab_find_offset(const struct vp_symtab *t, uint64_t file_offset);
void vp_symtab_encode(const struct vp_symtab *t, struct vp_buffer *out);
int vp_symtab_decode(struct vp_cursor c, struct vp_symtab **out, struct vp_error *err);

static inline size_t vp_symtab_count(const struct vp_symtab *t)
{
	return t->symbols.len / sizeof(struct vp_symbol);
}

static inline struct vp_symbol *vp_symtab_at(const struct vp_symtab *t, size_t index)
{
	return (struct vp_symbol *)(void *)t->symbols.data + index;
}

static inline const char *vp_symtab_name(const struct vp_symtab *t, const struct vp_symbol *symbol)
{
	return (const char *)t->names.data + symbol->name;
}
