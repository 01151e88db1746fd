#include "host/guest/spool.h"

#include "host/base/files.h"

#define BLOCK_BYTES (16U << 10)

struct block {
	uint64_t key, offset, len;
};

struct vp_spool {
	struct vp_scratch *scratch;
	GArray *blocks;
	struct vp_buffer last, cached; /* the last block is never written out */
	size_t cached_block;
};

struct vp_spool *vp_spool_new(struct vp_scratch *scratch)
{
	struct vp_spool *s = g_new0(struct vp_spool, 1);
	s->scratch = scratch;
	s->blocks = g_array_new(FALSE, FALSE, sizeof(struct block));
	s->cached_block = SIZE_MAX;
	return s;
}

void vp_spool_free(struct vp_spool *s)
{
	if (!s)
		return;
	g_array_unref(s->blocks);
	vp_buffer_clear(&s->last);
	vp_buffer_clear(&s->cached);
	g_free(s);
}

static void note_result(struct vp_scratch *scratch, int result)
{
	if (result < 0)
		scratch->status = vp_error_set(
			&scratch->error, -result,
			"cannot use the scratch file: %s; set TMPDIR to a disk with room",
			g_strerror(-result));
}

static void spill(struct vp_spool *s)
{
	struct vp_scratch *scratch = s->scratch;
	if (scratch->fd < 0 && !scratch->status) {
		scratch->fd = vp_scratch_file(&scratch->error);
		scratch->status = MIN(scratch->fd, 0);
	}
	struct block *block = &g_array_index(s->blocks, struct block, s->blocks->len - 1);
	block->offset = scratch->size;
	block->len = s->last.len;
	if (!scratch->status)
		note_result(scratch,
			    vp_pwrite_all(scratch->fd, s->last.data, s->last.len, scratch->size));
	scratch->size += s->last.len;
	s->last.len = 0;
}

void vp_spool_append(struct vp_spool *s, uint64_t key, const void *item, size_t len)
{
	if (!len)
		return;
	if (s->last.len >= BLOCK_BYTES)
		spill(s);
	if (!s->last.len) {
		struct block block = { .key = key };
		g_array_append_val(s->blocks, block);
	}
	vp_buffer_put(&s->last, item, len);
}

size_t vp_spool_block_count(const struct vp_spool *s)
{
	return s->blocks->len;
}

size_t vp_spool_blocks_up_to(const struct vp_spool *s, uint64_t key)
{
	return vp_upper_bound(s->blocks->data, s->blocks->len, sizeof(struct block), key);
}

uint64_t vp_spool_block_key(const struct vp_spool *s, size_t block)
{
	return block < s->blocks->len ? g_array_index(s->blocks, struct block, block).key
				      : VP_FOREVER;
}

struct vp_cursor vp_spool_block(struct vp_spool *s, size_t block)
{
	if (block + 1 == s->blocks->len)
		return vp_buffer_cursor(&s->last);
	if (block != s->cached_block) {
		const struct block *stored = &g_array_index(s->blocks, struct block, block);
		s->cached.len = 0;
		if (!s->scratch->status)
			note_result(s->scratch,
				    vp_pread_all(s->scratch->fd,
						 vp_buffer_room(&s->cached, stored->len),
						 stored->len, stored->offset));
		s->cached.len = s->scratch->status ? 0 : stored->len;
		s->cached_block = block;
	}
	return vp_buffer_cursor(&s->cached);
}
