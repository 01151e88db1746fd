/* Function symbols by address, for a program, a module or a kernel. */
#pragma once

#include "common/buildid.h"
#include "common/cleanup.h"
#include "common/error.h"

#define VP_SYMTAB_MAX_SYMBOLS 4000000
#define VP_SYMTAB_MAX_BYTES (256U << 20)
#define VP_SYMTAB_MAX_SEGMENTS 16
#define VP_SYMBOL_NAME_MAX 16384 /* a mangled name is of no use once it is cut */

struct vp_symbol {
	uint64_t start;
	uint32_t size; /* may be too large until vp_symtab_finish() */
	uint32_t name : 31;
	uint32_t generated : 1; /* only its bounds are known, and its name is fun_HEX */
};

/* Executable bytes of a file, and the addresses that its symbols give them. */
struct vp_segment {
	uint64_t address, offset, size;
};

struct vp_symtab {
	struct vp_buffer symbols, names;
	/* The addresses are cut into equal slices, and this holds the index of the last symbol that
	 * starts at or before each slice. A binary search through a whole kernel would miss the
	 * cache at every step. */
	struct vp_buffer slices;
	unsigned slice_shift;
	struct vp_segment segments[VP_SYMTAB_MAX_SEGMENTS];
	size_t segment_count;
	struct vp_buildid id;
	bool partial;	/* from a stripped file: a debug file would give more */
	bool truncated; /* it reached a limit, and lacks the symbols that came later */
	/* NULL, or a sentence about a debug file that could not be used. It is not encoded. */
	char *debug_problem;
};

/* Returns an empty table, which the caller frees. */
struct vp_symtab *vp_symtab_new(void);
/* Frees a table. It accepts NULL. */
void vp_symtab_free(struct vp_symtab *t);
VP_DEFINE_FREEP(vp_symtab)

/* Adds a symbol, unless its size or name is empty. Bytes that a terminal would act on become '?',
 * and a name of VP_SYMBOL_NAME_MAX bytes or more is shortened by vp_text_shorten(). Returns false
 * and sets `truncated` once the table is at its limit. */
bool vp_symtab_add(struct vp_symtab *t, uint64_t start, uint64_t size, const char *name,
		   size_t len);
/* Like vp_symtab_add(), for a function without a name. It is called fun_HEX, after `start`. */
bool vp_symtab_add_generated(struct vp_symtab *t, uint64_t start, uint64_t size);
/* Sorts the table, keeps the last added of several names for one address, and ends each symbol
 * where the next starts. A table that has changed must be finished before it is searched. */
void vp_symtab_finish(struct vp_symtab *t);
/* Like vp_symtab_finish(), for sizes that are exact: a symbol goes on after one inside it ends. */
void vp_symtab_finish_nested(struct vp_symtab *t);
/* Adds the parts of the symbols of `from` that `t` does not cover. Both tables must be finished,
 * and `t` stays so. */
void vp_symtab_fill_gaps(struct vp_symtab *t, const struct vp_symtab *from);
/* Returns the symbol that covers an address, or NULL. */
const struct vp_symbol *vp_symtab_find(const struct vp_symtab *t, uint64_t address);
/* Returns the start of the first symbol above an address, or UINT64_MAX. */
uint64_t vp_symtab_next_start(const struct vp_symtab *t, uint64_t address);
/* Returns the executable segment that holds an offset of the file, or NULL. */
const struct vp_segment *vp_symtab_segment_of(const struct vp_symtab *t, uint64_t file_offset);
/* Returns the symbol that covers an offset of the file, or NULL. */
const struct vp_symbol *vp_symtab_find_offset(const struct vp_symtab *t, uint64_t file_offset);
/* Appends a finished table in the form of docs/protocol.md, in at most `limit` bytes. If some
 * symbols do not fit, the encoded table is marked as truncated. */
void vp_symtab_encode(const struct vp_symtab *t, size_t limit, struct vp_buffer *out);
/* Reads an encoded table. On success the caller owns *out, which is finished. */
int vp_symtab_decode(struct vp_cursor c, struct vp_symtab **out, struct vp_error *err);

/* Returns the number of symbols. */
static inline size_t vp_symtab_count(const struct vp_symtab *t)
{
	return t->symbols.len / sizeof(struct vp_symbol);
}

/* Returns a symbol by its index. Those of a finished table are in the order of their addresses. */
static inline struct vp_symbol *vp_symtab_at(const struct vp_symtab *t, size_t index)
{
	return (struct vp_symbol *)(void *)t->symbols.data + index;
}

/* Returns the name of a symbol, which is valid until the table changes. */
static inline const char *vp_symtab_name(const struct vp_symtab *t, const struct vp_symbol *symbol)
{
	return (const char *)t->names.data + symbol->name;
}
