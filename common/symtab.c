#include "common/symtab.h"

#include "common/text.h"

#include <stdlib.h>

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
	free(t);
}

bool vp_symtab_add(struct vp_symtab *t, uint64_t start, uint64_t size, const char *name, size_t len)
{
	if (vp_symtab_count(t) >= VP_SYMTAB_MAX_SYMBOLS || t->names.len > VP_SYMTAB_MAX_BYTES / 2)
		return false;
	if (size > UINT32_MAX)
		size = UINT32_MAX;
	if (!size || !len || start + size < start)
		return true;
	struct vp_symbol symbol = { start, (uint32_t)size, (uint32_t)t->names.len };
	vp_buffer_put(&t->symbols, &symbol, sizeof(symbol));
	vp_buffer_put(&t->names, name, len < VP_SYMBOL_NAME_MAX ? len : VP_SYMBOL_NAME_MAX);
	vp_text_defuse((char *)t->names.data + symbol.name, t->names.len - symbol.name);
	vp_buffer_u8(&t->names, 0);
	return true;
}

static int by_start_then_arrival(const void *left, const void *right)
{
	const struct vp_symbol *a = left, *b = right;
	if (a->start != b->start)
		return a->start < b->start ? -1 : 1;
	return a->name < b->name ? -1 : a->name > b->name;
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

static bool is_sorted(const struct vp_symbol *symbols, size_t count)
{
	for (size_t i = 1; i < count; i++)
		if (by_start_then_arrival(&symbols[i - 1], &symbols[i]) > 0)
			return false;
	return true;
}

void vp_symtab_finish(struct vp_symtab *t)
{
	size_t count = vp_symtab_count(t), kept = 0;
	if (!count)
		return;
	struct vp_symbol *symbols = vp_symtab_at(t, 0);
	if (!is_sorted(symbols, count))
		qsort(symbols, count, sizeof(*symbols), by_start_then_arrival);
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

void vp_symtab_encode(const struct vp_symtab *t, struct vp_buffer *out)
{
	vp_buildid_encode(&t->id, out);
	vp_buffer_u8(out, t->partial);
	vp_buffer_u8(out, t->segment_count);
	for (size_t i = 0; i < t->segment_count; i++) {
		vp_buffer_varint(out, t->segments[i].address);
		vp_buffer_varint(out, t->segments[i].offset);
		vp_buffer_varint(out, t->segments[i].size);
	}
	uint64_t previous = 0;
	for (size_t i = 0; i < vp_symtab_count(t); i++) {
		const struct vp_symbol *symbol = vp_symtab_at(t, i);
		vp_buffer_varint(out, symbol->start - previous);
		vp_buffer_varint(out, symbol->size);
		vp_buffer_string(out, vp_symtab_name(t, symbol));
		previous = symbol->start;
	}
}

int vp_symtab_decode(struct vp_cursor c, struct vp_symtab **out, struct vp_error *err)
{
	struct vp_symtab *t = vp_symtab_new();
	t->id = vp_buildid_decode(&c);
	t->partial = vp_cursor_u8(&c) & 1;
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
		fits = vp_symtab_add(t, start, size, name, strlen(name));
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
