#include "host/memory/btf.h"

#define MAGIC 0xeb9f
#define MEMBER_SIZE 12
/* The types and members that one search may visit, since forged ones can form a cycle. */
#define MAX_STEPS 4096

enum btf_kind {
	STRUCT = 4,
	UNION = 5,
	TYPEDEF = 8,
	VOLATILE = 9,
	CONST = 10,
};

/* What follows a type of each kind: some bytes, and some for each of its items. */
static const struct {
	uint8_t fixed, each;
} tails[] = {
	[1] = { 4, 0 },
	[3] = { 12, 0 },
	[STRUCT] = { 0, MEMBER_SIZE },
	[UNION] = { 0, MEMBER_SIZE },
	[6] = { 0, 8 },
	[13] = { 0, 8 },
	[14] = { 4, 0 },
	[15] = { 0, 12 },
	[17] = { 4, 0 },
	[19] = { 0, 12 },
};

struct vp_btf {
	struct vp_cursor types, strings;
	GArray *offsets; /* of each type, as uint32_t, by its id less one */
};

struct type {
	uint32_t name, kind, target;
	bool has_bit_fields;
	struct vp_cursor tail;
};

/* A kind of a later kernel has an unknown size, and so ends the types. */
static bool take_type(struct vp_cursor *c, struct type *type)
{
	type->name = vp_cursor_le32(c);
	uint32_t info = vp_cursor_le32(c);
	type->target = vp_cursor_le32(c);
	type->kind = info >> 24 & 0x7f;
	type->has_bit_fields = info >> 31;
	if (type->kind >= VP_COUNT(tails))
		return false;
	size_t len = tails[type->kind].fixed + (size_t)tails[type->kind].each * (info & 0xffffff);
	type->tail = vp_cursor_over(vp_cursor_bytes(c, len), len);
	return !c->overrun;
}

static struct vp_cursor section(struct vp_cursor body, struct vp_cursor *header)
{
	vp_cursor_bytes(&body, vp_cursor_le32(header));
	uint32_t len = vp_cursor_le32(header);
	const uint8_t *bytes = vp_cursor_bytes(&body, len);
	return vp_cursor_over(bytes, bytes ? len : 0);
}

struct vp_btf *vp_btf_new(const uint8_t *bytes, size_t len)
{
	struct vp_cursor header = vp_cursor_over(bytes, len), body = header;
	if (vp_cursor_le16(&header) != MAGIC)
		return NULL;
	vp_cursor_le16(&header); /* version and flags */
	vp_cursor_bytes(&body, vp_cursor_le32(&header));
	struct vp_btf *btf = g_new(struct vp_btf, 1);
	btf->types = section(body, &header);
	btf->strings = section(body, &header);
	btf->offsets = g_array_new(FALSE, FALSE, sizeof(uint32_t));
	struct vp_cursor c = btf->types;
	struct type type;
	for (uint32_t at = 0; take_type(&c, &type); at = (uint32_t)(btf->types.left - c.left))
		g_array_append_val(btf->offsets, at);
	return btf;
}

void vp_btf_free(struct vp_btf *btf)
{
	if (!btf)
		return;
	g_array_unref(btf->offsets);
	g_free(btf);
}

static bool type_of(const struct vp_btf *btf, uint32_t id, struct type *type)
{
	if (id - 1 >= btf->offsets->len)
		return false;
	struct vp_cursor c = btf->types;
	vp_cursor_bytes(&c, g_array_index(btf->offsets, uint32_t, id - 1));
	return take_type(&c, type);
}

static bool is_named(const struct vp_btf *btf, uint32_t offset, const char *name)
{
	struct vp_cursor c = btf->strings;
	vp_cursor_bytes(&c, offset);
	size_t size = strlen(name) + 1;
	const uint8_t *bytes = vp_cursor_bytes(&c, size);
	return bytes && !memcmp(bytes, name, size);
}

/* Returns the member's type and adds its offset, or returns 0. It also searches members that have
 * no name. */
/* NOLINTNEXTLINE(misc-no-recursion): `steps` bounds the depth */
static uint32_t find_member(const struct vp_btf *btf, uint32_t id, const char *name,
			    uint32_t *offset, unsigned *steps)
{
	struct type type;
	if (++*steps > MAX_STEPS || !type_of(btf, id, &type))
		return 0;
	if (type.kind == TYPEDEF || type.kind == VOLATILE || type.kind == CONST)
		return find_member(btf, type.target, name, offset, steps);
	while ((type.kind == STRUCT || type.kind == UNION) && type.tail.left &&
	       ++*steps <= MAX_STEPS) {
		uint32_t member_name = vp_cursor_le32(&type.tail);
		uint32_t member = vp_cursor_le32(&type.tail);
		uint32_t bits = vp_cursor_le32(&type.tail);
		if (!member_name)
			member = find_member(btf, member, name, offset, steps);
		else if (!is_named(btf, member_name, name))
			continue;
		if (member) {
			*offset += (type.has_bit_fields ? bits & 0xffffff : bits) / 8;
			return member;
		}
	}
	return 0;
}

bool vp_btf_offset(const struct vp_btf *btf, const char *path, uint32_t *offset)
{
	g_auto(GStrv) names = g_strsplit(path, ".", 0);
	struct type type;
	uint32_t id = 1;
	while (type_of(btf, id, &type) &&
	       (type.kind != STRUCT || !is_named(btf, type.name, names[0])))
		id++;
	unsigned steps = 0;
	*offset = 0;
	for (char **name = names + 1; *name && id; name++)
		id = find_member(btf, id, *name, offset, &steps);
	return id;
}
