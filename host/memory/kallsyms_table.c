/* The tables have no header, and distributions backport changes to them, so the layout is probed.
 * They lie in this order, and the addresses in one of the two places:
 *
 *   [addresses]  count  names  markers  [order by name]  tokens  token index  [addresses]
 *
 * A name is a length and that many numbers of tokens, and begins with the symbol's type. Each
 * marker gives the offset of every 256th name. The tokens are found first, since the digits stand
 * for themselves there. A layout is accepted only if every marker is right, the addresses are in
 * order, and the text starts where the page tables say. */
#include "host/memory/kallsyms_table.h"

#include "common/symtab.h"
#include "host/model/limits.h"

#define TOKENS 256
#define NAMES_PER_MARKER 256
#define ALIGNMENT 8
/* Probing may take this many steps for each byte that is searched. */
#define STEPS_PER_BYTE 8

struct vp_kallsyms_table {
	char *tokens[TOKENS];
	size_t count;
	struct vp_buffer names;
	uint32_t *name_offsets;
	uint64_t *addresses;
};

struct probe {
	const uint8_t *bytes;
	size_t len;
	uint64_t address, image_start;
	uint64_t steps;

	size_t tokens_at, index_at, count_at;
	struct vp_kallsyms_table *table;
};

static struct vp_cursor cursor_at(const struct probe *p, size_t offset)
{
	struct vp_cursor c = vp_cursor_over(p->bytes, p->len);
	vp_cursor_bytes(&c, offset);
	return c;
}

static uint64_t uint_at(const struct probe *p, size_t offset, size_t size)
{
	struct vp_cursor c = cursor_at(p, offset);
	return vp_cursor_uint(&c, size);
}

static bool may_go_on(struct probe *p, uint64_t steps)
{
	p->steps += steps;
	return p->steps / STEPS_PER_BYTE <= p->len;
}

static size_t aligned(size_t offset, size_t alignment)
{
	return (offset + alignment - 1) & -alignment;
}

void vp_kallsyms_table_free(struct vp_kallsyms_table *table)
{
	if (!table)
		return;
	for (size_t i = 0; i < TOKENS; i++)
		g_free(table->tokens[i]);
	vp_buffer_clear(&table->names);
	g_free(table->name_offsets);
	g_free(table->addresses);
	g_free(table);
}

/* A length of 128 or more takes two bytes. */
static struct vp_cursor take_name(struct vp_cursor *c)
{
	size_t len = vp_cursor_u8(c);
	if (len & 0x80)
		len = (len & 0x7f) | (size_t)vp_cursor_u8(c) << 7;
	const uint8_t *bytes = vp_cursor_bytes(c, len);
	return vp_cursor_over(bytes, bytes && len <= VP_MAX_KERNEL_NAME + 1 ? len : 0);
}

static struct vp_cursor name_of(const struct vp_kallsyms_table *table, size_t index)
{
	struct vp_cursor c = vp_buffer_cursor(&table->names);
	vp_cursor_bytes(&c, table->name_offsets[index]);
	return take_name(&c);
}

static bool is_named(const struct vp_kallsyms_table *table, size_t index, const char *name)
{
	struct vp_cursor c = name_of(table, index);
	for (size_t type = 1; c.left; type = 0) {
		const char *token = table->tokens[vp_cursor_u8(&c)];
		if (!token[0])
			return false;
		for (token += type; *token; token++, name++)
			if (*token != *name)
				return false;
	}
	return !*name;
}

uint64_t vp_kallsyms_table_lookup(const struct vp_kallsyms_table *table, const char *name)
{
	for (size_t i = 0; i < table->count; i++)
		if (is_named(table, i, name))
			return table->addresses[i];
	return 0;
}

static void put_word(struct vp_buffer *out, const char *word)
{
	size_t len = strnlen(word, VP_MAX_KERNEL_NAME);
	uint8_t *to = vp_buffer_room(out, len);
	for (size_t i = 0; i < len; i++)
		to[i] = (uint8_t)word[i] > ' ' ? (uint8_t)word[i] : '?';
	out->len += len;
}

void vp_kallsyms_put_line(struct vp_buffer *out, uint64_t address, char type, const char *name,
			  const char *owner)
{
	char head[] = "0000000000000000 ? ";
	for (size_t digit = 16; digit--; address >>= 4)
		head[digit] = "0123456789abcdef"[address & 15];
	if (g_ascii_isgraph(type))
		head[17] = type;
	vp_buffer_put(out, head, strlen(head));
	put_word(out, name);
	if (owner) {
		vp_buffer_put(out, "\t[", 2);
		put_word(out, owner);
		vp_buffer_u8(out, ']');
	}
	vp_buffer_u8(out, '\n');
}

struct vp_span vp_kallsyms_table_code(const struct vp_kallsyms_table *table)
{
	struct vp_span code = { UINT64_MAX, 0 };
	for (size_t i = 0; i < table->count; i++) {
		struct vp_cursor name = name_of(table, i);
		char type = 0;
		while (!type && name.left)
			type = g_ascii_tolower(table->tokens[vp_cursor_u8(&name)][0]);
		if (type != 't' && type != 'w')
			continue;
		code.from = MIN(code.from, table->addresses[i]);
		code.until = MAX(code.until, table->addresses[i]);
	}
	return code;
}

bool vp_kallsyms_table_print(const struct vp_kallsyms_table *table, size_t *next, size_t limit,
			     struct vp_buffer *out)
{
	bool any = *next < table->count;
	for (; *next < table->count && out->len < limit; ++*next) {
		char text[VP_MAX_KERNEL_NAME + 2];
		size_t len = 0;
		for (struct vp_cursor c = name_of(table, *next); c.left;)
			for (const char *token = table->tokens[vp_cursor_u8(&c)];
			     *token && len < sizeof(text) - 1; token++)
				text[len++] = *token;
		text[len] = '\0';
		if (len > 1)
			vp_kallsyms_put_line(out, table->addresses[*next], text[0], text + 1, NULL);
	}
	return any;
}

enum encoding {
	FROM_BASE,
	FROM_BASE_OR_PER_CPU, /* a negative offset is from the base, and any other is absolute */
	FROM_ITSELF,
	ABSOLUTE,
	ENCODINGS,
};

static uint64_t decode_address(enum encoding encoding, uint64_t raw, uint64_t base, uint64_t place)
{
	int64_t offset = (int32_t)raw;
	switch (encoding) {
	case FROM_BASE:
		return base + raw;
	case FROM_BASE_OR_PER_CPU:
		return offset < 0 ? base - 1 - (uint64_t)offset : raw;
	case FROM_ITSELF:
		return place + (uint64_t)offset;
	default:
		return raw;
	}
}

/* The base, where there is one, follows the offsets. */
static bool read_addresses(struct probe *p, enum encoding encoding, bool come_first)
{
	struct vp_kallsyms_table *table = p->table;
	size_t width = encoding == ABSOLUTE ? 8 : 4, size = table->count * width;
	bool has_base = encoding == FROM_BASE || encoding == FROM_BASE_OR_PER_CPU;
	size_t at = come_first ? p->count_at - aligned(size, ALIGNMENT) - (has_base ? 8 : 0)
			       : p->index_at + TOKENS * sizeof(uint16_t);
	uint64_t base = uint_at(p, aligned(at + size, ALIGNMENT), 8), last = 0;
	struct vp_cursor c = cursor_at(p, at);
	for (size_t i = 0; i < table->count; i++, at += width) {
		table->addresses[i] =
			decode_address(encoding, vp_cursor_uint(&c, width), base, p->address + at);
		if (c.overrun || table->addresses[i] < last)
			return false;
		last = table->addresses[i];
	}
	return (vp_kallsyms_table_lookup(table, "_text") == p->image_start ||
		vp_kallsyms_table_lookup(table, "_stext") == p->image_start) &&
	       vp_kallsyms_table_lookup(table, "_etext") > p->image_start;
}

static bool find_addresses(struct probe *p)
{
	for (enum encoding encoding = 0; encoding < ENCODINGS; encoding++)
		if (read_addresses(p, encoding, false) || read_addresses(p, encoding, true))
			return true;
	return false;
}

/* Returns the size of the names if they agree with the markers and end just before them, else 0. */
static size_t check_names(struct probe *p, size_t names_at, size_t markers_at, size_t marker_size,
			  uint32_t *offsets)
{
	struct vp_cursor markers = cursor_at(p, markers_at);
	const size_t room = markers_at - names_at;
	struct vp_cursor c = vp_cursor_over(p->bytes + names_at, room);
	for (size_t i = 0; i < p->table->count; i++) {
		if (i % NAMES_PER_MARKER == 0 &&
		    vp_cursor_uint(&markers, marker_size) != room - c.left)
			return 0;
		if (offsets)
			offsets[i] = (uint32_t)(room - c.left);
		if (!may_go_on(p, 1) || !take_name(&c).left)
			return 0;
	}
	return c.left < ALIGNMENT ? room - c.left : 0;
}

static bool try_layout(struct probe *p, size_t names_at, size_t markers_at, size_t marker_size)
{
	struct vp_kallsyms_table *table = p->table;
	if (markers_at <= names_at || markers_at >= p->tokens_at ||
	    !check_names(p, names_at, markers_at, marker_size, NULL) ||
	    !may_go_on(p, 8 * table->count))
		return false;
	table->name_offsets = g_renew(uint32_t, table->name_offsets, table->count);
	table->addresses = g_renew(uint64_t, table->addresses, table->count);
	table->names.len = 0;
	vp_buffer_put(&table->names, p->bytes + names_at, markers_at - names_at);
	return check_names(p, names_at, markers_at, marker_size, table->name_offsets) &&
	       find_addresses(p);
}

/* The count gives the size of all that lies between the names and the tokens. */
static bool try_count(struct probe *p)
{
	static const struct {
		uint8_t alignment, marker_size, order_size;
	} layouts[] = { { 8, 4, 0 }, { 8, 4, 3 }, { 8, 4, 4 }, { 8, 8, 0 }, { 4, 4, 0 } };
	size_t count = p->table->count, markers = (count + NAMES_PER_MARKER - 1) / NAMES_PER_MARKER;
	for (size_t i = 0; i < VP_COUNT(layouts); i++) {
		size_t alignment = layouts[i].alignment, size = layouts[i].marker_size;
		size_t markers_at = p->tokens_at -
				    aligned(count * layouts[i].order_size, alignment) -
				    aligned(markers * size, alignment);
		if (p->count_at % alignment == 0 &&
		    try_layout(p, p->count_at + alignment, markers_at, size))
			return true;
	}
	return false;
}

static bool find_names(struct probe *p)
{
	for (p->count_at = p->tokens_at & -4UL; p->count_at && may_go_on(p, 1);) {
		p->count_at -= 4;
		size_t count = p->table->count = uint_at(p, p->count_at, 4);
		if (count && count <= VP_SYMTAB_MAX_SYMBOLS &&
		    2 * count < p->tokens_at - p->count_at && try_count(p))
			return true;
	}
	return false;
}

/* Returns whether each entry of the index is where a token begins. */
static bool read_tokens(struct probe *p)
{
	struct vp_cursor index = cursor_at(p, p->index_at), c = cursor_at(p, p->tokens_at);
	const size_t room = c.left = MIN(c.left, UINT16_MAX);
	for (size_t i = 0; i < TOKENS; i++) {
		if (vp_cursor_le16(&index) != room - c.left || index.overrun)
			return false;
		g_free(p->table->tokens[i]);
		const char *token = vp_cursor_string(&c);
		p->table->tokens[i] = g_strndup(token, strnlen(token, VP_MAX_KERNEL_NAME));
	}
	return !c.overrun;
}

static bool try_digits(struct probe *p, size_t digits_at)
{
	struct vp_cursor c = cursor_at(p, digits_at);
	const size_t room = c.left = MIN(c.left, UINT16_MAX);
	for (size_t token = '0'; token < TOKENS; token++)
		vp_cursor_string(&c);
	size_t end = digits_at + room - c.left;
	if (!may_go_on(p, end - digits_at) || c.overrun)
		return false;
	for (size_t alignment = 4; alignment <= ALIGNMENT; alignment *= 2) {
		p->index_at = aligned(end, alignment);
		p->tokens_at = digits_at - uint_at(p, p->index_at + '0' * sizeof(uint16_t), 2);
		if (p->tokens_at < digits_at && read_tokens(p))
			return find_names(p);
	}
	return false;
}

struct vp_kallsyms_table *vp_kallsyms_table_find(const uint8_t *bytes, size_t len, uint64_t address,
						 uint64_t image_start)
{
	static const char digits[] = { '0', 0, '1', 0, '2', 0, '3', 0, '4', 0,
				       '5', 0, '6', 0, '7', 0, '8', 0, '9', 0 };
	struct vp_kallsyms_table *table = g_new0(struct vp_kallsyms_table, 1);
	struct probe p = { bytes, len, address, image_start, .table = table };
	for (size_t at = 0; at < len && may_go_on(&p, 1); at++) {
		const uint8_t *found = memmem(bytes + at, len - at, digits, sizeof(digits));
		if (!found)
			break;
		at = (size_t)(found - bytes);
		if (try_digits(&p, at))
			return table;
	}
	vp_kallsyms_table_free(table);
	return NULL;
}
