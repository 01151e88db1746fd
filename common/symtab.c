#include "common/symtab.h"

#include "common/text.h"

#include <stdlib.h>

#define NAME_MASK 0x7fffffffU
#define DIGIT_BITS 11
#define DIGITS (1U << DIGIT_BITS)

/* The flags of an encoded table. */
enum {
	PARTIAL = 1,
	TRUNCATED = 2
};

struct vp_symtab *vp_symtab_new(void)
{
	return vp_alloc(sizeof(struct vp_symtab));
}

void vp_symtab_free(struct vp_symtab *t)
{
	if (!t)
		return;
	vp_buffer_clear(&t->symbols);
	vp_buffer_clear(&t->names);
	vp_buffer_clear(&t->slices);
	free(t->debug_problem);
	free(t);
}

static uint64_t end_of(const struct vp_symbol *symbol)
{
	return symbol->start + symbol->size;
}

/* Appends a symbol and room for its name. Returns that room, or NULL if it is not added. */
static char *append(struct vp_symtab *t, uint64_t start, uint64_t size, size_t len, bool generated)
{
	if (vp_symtab_count(t) >= VP_SYMTAB_MAX_SYMBOLS ||
	    t->names.len + len >= VP_SYMTAB_MAX_BYTES) {
		t->truncated = true;
		return NULL;
	}
	*(struct vp_symbol *)(void *)vp_buffer_room(&t->symbols, sizeof(struct vp_symbol)) =
		(struct vp_symbol){ start, (uint32_t)size, t->names.len & NAME_MASK, generated };
	t->symbols.len += sizeof(struct vp_symbol);
	char *name = (char *)vp_buffer_room(&t->names, len + 1);
	name[len] = 0;
	t->names.len += len + 1;
	return name;
}

/* Clamps a size to what a symbol can hold. A range that wraps round gives 0. */
static uint64_t usable_size(uint64_t start, uint64_t size)
{
	size = size < UINT32_MAX ? size : UINT32_MAX;
	return start + size < start ? 0 : size;
}

bool vp_symtab_add(struct vp_symtab *t, uint64_t start, uint64_t size, const char *name, size_t len)
{
	size = usable_size(start, size);
	if (!size || !len)
		return true;
	size_t kept = len < VP_SYMBOL_NAME_MAX ? len : VP_SYMBOL_NAME_MAX - 1;
	char *copy = append(t, start, size, kept, false);
	if (!copy)
		return false;
	vp_text_shorten(copy, kept, name, len, start);
	vp_text_defuse(copy, kept);
	return true;
}

bool vp_symtab_add_generated(struct vp_symtab *t, uint64_t start, uint64_t size)
{
	static const char prefix[] = { 'f', 'u', 'n', '_' };
	size = usable_size(start, size);
	if (!size)
		return true;
	size_t len = sizeof(prefix) + (size_t)(67 - __builtin_clzll(start | 1)) / 4;
	char *name = append(t, start, size, len, true);
	if (!name)
		return false;
	/* A browser has half a million generated names, and snprintf() would be most of the
	 * work. */
	memcpy(name, prefix, sizeof(prefix));
	for (; len > sizeof(prefix); start >>= 4)
		name[--len] = "0123456789abcdef"[start & 15];
	return true;
}

/* A radix sort keeps the order of arrival, and is several times as fast as qsort(). */
static void sort_by_start(struct vp_symtab *t)
{
	size_t count = vp_symtab_count(t);
	uint64_t varying = 0;
	bool sorted = true;
	for (size_t i = 1; i < count; i++) {
		uint64_t before = vp_symtab_at(t, i - 1)->start, start = vp_symtab_at(t, i)->start;
		varying |= before ^ start;
		sorted &= before <= start;
	}
	VP_AUTO_BUFFER spare = { 0 };
	for (unsigned shift = 0; !sorted && shift < 64; shift += DIGIT_BITS) {
		if (!((varying >> shift) % DIGITS))
			continue;
		const struct vp_symbol *from = vp_symtab_at(t, 0);
		spare.len = 0;
		struct vp_symbol *to = (void *)vp_buffer_room(&spare, t->symbols.len);
		uint32_t next[DIGITS + 1] = { 0 };
		for (size_t i = 0; i < count; i++)
			next[(from[i].start >> shift) % DIGITS + 1]++;
		for (size_t digit = 1; digit < DIGITS; digit++)
			next[digit] += next[digit - 1];
		for (size_t i = 0; i < count; i++)
			to[next[(from[i].start >> shift) % DIGITS]++] = from[i];
		struct vp_buffer result = { spare.data, t->symbols.len, spare.capacity };
		spare = t->symbols;
		t->symbols = result;
	}
}

static void index_slices(struct vp_symtab *t)
{
	const struct vp_symbol *symbols = vp_symtab_at(t, 0);
	size_t count = vp_symtab_count(t);
	uint64_t span = symbols[count - 1].start - symbols->start;
	for (t->slice_shift = 0; span >> t->slice_shift > count;)
		t->slice_shift++;
	t->slices.len = 0;
	for (size_t slice = 0, last = 0; slice <= span >> t->slice_shift; slice++) {
		while (last + 1 < count && symbols[last + 1].start - symbols->start <=
						   (uint64_t)slice << t->slice_shift)
			last++;
		vp_buffer_le32(&t->slices, last);
	}
	vp_buffer_le32(&t->slices, count - 1);
}

void vp_symtab_finish(struct vp_symtab *t)
{
	size_t count = vp_symtab_count(t), kept = 0;
	if (!count)
		return;
	sort_by_start(t);
	struct vp_symbol *symbols = vp_symtab_at(t, 0);
	for (size_t i = 0; i < count; i++) {
		struct vp_symbol symbol = symbols[i];
		if (i + 1 < count && symbols[i + 1].start - symbol.start < symbol.size)
			symbol.size = (uint32_t)(symbols[i + 1].start - symbol.start);
		if (symbol.size)
			symbols[kept++] = symbol;
	}
	t->symbols.len = kept * sizeof(*symbols);
	if (kept)
		index_slices(t);
}

void vp_symtab_finish_nested(struct vp_symtab *t)
{
	sort_by_start(t);
	size_t count = vp_symtab_count(t), depth = 0;
	VP_AUTO_BUFFER pieces = { 0 };
	/* `open` is a stack of the symbols that have begun, innermost last. It reuses the slots of
	 * the symbols that were already read. */
	struct vp_symbol *open = count ? vp_symtab_at(t, 0) : NULL;
	uint64_t at = 0;
	for (size_t i = 0; i <= count; i++) {
		uint64_t next = i < count ? vp_symtab_at(t, i)->start : UINT64_MAX;
		while (depth && at < next) {
			struct vp_symbol piece = open[depth - 1];
			uint64_t end = end_of(&piece) < next ? end_of(&piece) : next;
			depth -= end == end_of(&piece);
			if (end <= at)
				continue;
			piece.start = at;
			piece.size = (uint32_t)(end - at);
			vp_buffer_put(&pieces, &piece, sizeof(piece));
			at = end;
		}
		at = next;
		if (i < count)
			open[depth++] = *vp_symtab_at(t, i);
	}
	if (pieces.len > VP_SYMTAB_MAX_SYMBOLS * sizeof(struct vp_symbol)) {
		pieces.len = VP_SYMTAB_MAX_SYMBOLS * sizeof(struct vp_symbol);
		t->truncated = true;
	}
	struct vp_buffer whole = t->symbols;
	t->symbols = pieces;
	pieces = whole;
	vp_symtab_finish(t);
}

/* Merges the sorted symbols from `first` on with the sorted ones before them. */
static void merge_tail(struct vp_symtab *t, size_t first)
{
	size_t left = first, right = vp_symtab_count(t) - first;
	if (!left || !right)
		return;
	VP_AUTO_BUFFER copy = { 0 };
	vp_buffer_put(&copy, vp_symtab_at(t, first), right * sizeof(struct vp_symbol));
	struct vp_symbol *symbols = vp_symtab_at(t, 0), *tail = (void *)copy.data;
	for (size_t to = left + right; right;)
		symbols[--to] = left && symbols[left - 1].start > tail[right - 1].start
					? symbols[--left]
					: tail[--right];
}

void vp_symtab_fill_gaps(struct vp_symtab *t, const struct vp_symtab *from)
{
	size_t count = vp_symtab_count(t), next = 0;
	t->truncated |= from->truncated;
	for (size_t i = 0; i < vp_symtab_count(from); i++) {
		const struct vp_symbol *symbol = vp_symtab_at(from, i);
		const char *name = vp_symtab_name(from, symbol);
		for (uint64_t at = symbol->start, end = end_of(symbol); at < end;) {
			while (next < count && end_of(vp_symtab_at(t, next)) <= at)
				next++;
			uint64_t until = next < count ? vp_symtab_at(t, next)->start : end;
			until = until < end ? until : end;
			if (until > at && symbol->generated)
				vp_symtab_add_generated(t, at, until - at);
			else if (until > at)
				vp_symtab_add(t, at, until - at, name, strlen(name));
			at = until < end ? end_of(vp_symtab_at(t, next)) : end;
		}
	}
	if (vp_symtab_count(t) == count)
		return;
	merge_tail(t, count);
	index_slices(t);
}

uint64_t vp_symtab_next_start(const struct vp_symtab *t, uint64_t address)
{
	size_t low = 0;
	for (size_t high = vp_symtab_count(t); low < high;) {
		size_t middle = low + (high - low) / 2;
		if (vp_symtab_at(t, middle)->start <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low < vp_symtab_count(t) ? vp_symtab_at(t, low)->start : UINT64_MAX;
}

const struct vp_symbol *vp_symtab_find(const struct vp_symtab *t, uint64_t address)
{
	if (!t->symbols.len || address < vp_symtab_at(t, 0)->start)
		return NULL;
	uint64_t slice = (address - vp_symtab_at(t, 0)->start) >> t->slice_shift,
		 last_slice = t->slices.len / 4 - 2;
	const uint8_t *bounds = t->slices.data + 4 * (slice < last_slice ? slice : last_slice);
	const struct vp_symbol *found = vp_symtab_at(t, vp_load32(bounds));
	for (size_t count = vp_load32(bounds + 4) - vp_load32(bounds) + 1; count > 1;
	     count -= count / 2)
		found += found[count / 2].start <= address ? count / 2 : 0;
	return address - found->start < found->size ? found : NULL;
}

const struct vp_segment *vp_symtab_segment_of(const struct vp_symtab *t, uint64_t file_offset)
{
	for (const struct vp_segment *s = t->segments; s < t->segments + t->segment_count; s++)
		if (file_offset - s->offset < s->size)
			return s;
	return NULL;
}

const struct vp_symbol *vp_symtab_find_offset(const struct vp_symtab *t, uint64_t file_offset)
{
	const struct vp_segment *s = vp_symtab_segment_of(t, file_offset);
	return s ? vp_symtab_find(t, file_offset - s->offset + s->address) : NULL;
}

void vp_symtab_encode(const struct vp_symtab *t, size_t limit, struct vp_buffer *out)
{
	size_t began = out->len;
	vp_buildid_encode(&t->id, out);
	size_t flags_at = out->len;
	vp_buffer_u8(out, (t->partial ? PARTIAL : 0U) | (t->truncated ? TRUNCATED : 0U));
	vp_buffer_u8(out, t->segment_count);
	for (size_t i = 0; i < t->segment_count; i++) {
		vp_buffer_varint(out, t->segments[i].address);
		vp_buffer_varint(out, t->segments[i].offset);
		vp_buffer_varint(out, t->segments[i].size);
	}
	uint64_t previous = 0;
	for (size_t i = 0; i < vp_symtab_count(t); i++) {
		const struct vp_symbol *symbol = vp_symtab_at(t, i);
		size_t before = out->len;
		vp_buffer_varint(out, symbol->start - previous);
		vp_buffer_varint(out, symbol->size);
		vp_buffer_string(out, symbol->generated ? "" : vp_symtab_name(t, symbol));
		previous = symbol->start;
		if (out->len - began > limit) {
			out->len = before;
			out->data[flags_at] |= TRUNCATED;
			return;
		}
	}
}

int vp_symtab_decode(struct vp_cursor c, struct vp_symtab **out, struct vp_error *err)
{
	struct vp_symtab *t = vp_symtab_new();
	t->id = vp_buildid_decode(&c);
	uint8_t flags = vp_cursor_u8(&c);
	t->partial = flags & PARTIAL;
	t->truncated = flags & TRUNCATED;
	t->segment_count = vp_cursor_u8(&c);
	bool fits = t->segment_count <= VP_SYMTAB_MAX_SEGMENTS;
	for (size_t i = 0; fits && i < t->segment_count; i++) {
		t->segments[i].address = vp_cursor_varint(&c);
		t->segments[i].offset = vp_cursor_varint(&c);
		t->segments[i].size = vp_cursor_varint(&c);
	}
	for (uint64_t start = 0; fits && c.left;) {
		start += vp_cursor_varint(&c);
		uint64_t size = vp_cursor_varint(&c);
		const char *name = vp_cursor_string(&c);
		/* Generated names take more room here than they did encoded, so an honest table
		 * can run out of it. That only truncates the table. */
		fits = vp_symtab_count(t) < VP_SYMTAB_MAX_SYMBOLS;
		if (*name)
			vp_symtab_add(t, start, size, name, strlen(name));
		else
			vp_symtab_add_generated(t, start, size);
	}
	if (!fits || c.overrun) {
		vp_symtab_free(t);
		return vp_error_set(err, EBADMSG, "a symbol table is %s",
				    fits ? "cut short" : "past the size limit");
	}
	vp_symtab_finish(t);
	*out = t;
	return 0;
}
