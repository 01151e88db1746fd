#include "host/model/spool.h"

#include "host/base/files.h"

#include <fcntl.h>

#define BLOCK_BYTES (16U << 10)
/* Blocks start on a page, so that a hole gives all of a block's space back. */
#define PAGE 4096ULL

struct spool_block {
	uint64_t key, offset, len;
};

struct vp_spool {
	struct vp_scratch *scratch;
	GArray *blocks;
	size_t first;	       /* the number of blocks[0] */
	struct vp_buffer last; /* the last block is never written out */
	uint64_t size, dropped;
};

void vp_scratch_clear(struct vp_scratch *scratch)
{
	vp_closep(&scratch->fd);
	vp_buffer_clear(&scratch->unused);
}

struct vp_spool *vp_spool_new(struct vp_scratch *scratch)
{
	struct vp_spool *s = g_new0(struct vp_spool, 1);
	s->scratch = scratch;
	s->blocks = g_array_new(FALSE, FALSE, sizeof(struct spool_block));
	return s;
}

static struct spool_block *block_at(const struct vp_spool *s, size_t index)
{
	return &g_array_index(s->blocks, struct spool_block, index);
}

static uint64_t whole_pages(uint64_t len)
{
	return (len + PAGE - 1) & -PAGE;
}

/* Full blocks are used again, or weeks of switches would pass the largest size of a file. For the
 * others, where the file system cannot punch holes, the space comes back when the file is closed.
 */
static void give_back(struct vp_scratch *scratch, const struct spool_block *block)
{
	if (whole_pages(block->len) == BLOCK_BYTES)
		vp_buffer_le64(&scratch->unused, block->offset);
	else
		fallocate(scratch->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			  (off_t)block->offset, (off_t)whole_pages(block->len));
}

static uint64_t find_room(struct vp_scratch *scratch, uint64_t len)
{
	if (whole_pages(len) == BLOCK_BYTES && scratch->unused.len) {
		scratch->unused.len -= sizeof(uint64_t);
		return vp_load64(scratch->unused.data + scratch->unused.len);
	}
	scratch->size += whole_pages(len);
	return scratch->size - whole_pages(len);
}

static void drop_blocks(struct vp_spool *s, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		s->dropped += block_at(s, i)->len;
		if (s->scratch->fd >= 0)
			give_back(s->scratch, block_at(s, i));
	}
	g_array_remove_range(s->blocks, 0, (guint)count);
	s->first += count;
}

void vp_spool_free(struct vp_spool *s)
{
	if (!s)
		return;
	if (s->blocks->len > 1)
		drop_blocks(s, s->blocks->len - 1);
	g_array_unref(s->blocks);
	vp_buffer_clear(&s->last);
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
	struct spool_block *block = block_at(s, s->blocks->len - 1);
	block->offset = find_room(scratch, s->last.len);
	block->len = s->last.len;
	if (!scratch->status)
		note_result(scratch,
			    vp_pwrite_all(scratch->fd, s->last.data, s->last.len, block->offset));
	s->last.len = 0;
}

void vp_spool_append(struct vp_spool *s, uint64_t key, const void *item, size_t len)
{
	if (!len)
		return;
	if (s->last.len && s->last.len + len > BLOCK_BYTES)
		spill(s);
	if (!s->last.len) {
		struct spool_block block = { .key = key };
		g_array_append_val(s->blocks, block);
	}
	vp_buffer_put(&s->last, item, len);
	s->size += len;
}

void vp_spool_prune(struct vp_spool *s, uint64_t key)
{
	size_t begun = key ? vp_spool_upper_bound(s, key - 1) - s->first : 0;
	if (begun > 1)
		drop_blocks(s, begun - 1);
}

uint64_t vp_spool_size(const struct vp_spool *s)
{
	return s->size;
}

uint64_t vp_spool_held(const struct vp_spool *s)
{
	return s->size - s->dropped;
}

size_t vp_spool_begin(const struct vp_spool *s)
{
	return s->first;
}

size_t vp_spool_end(const struct vp_spool *s)
{
	return s->first + s->blocks->len;
}

size_t vp_spool_upper_bound(const struct vp_spool *s, uint64_t key)
{
	return s->first +
	       vp_upper_bound(s->blocks->data, s->blocks->len, sizeof(struct spool_block), key);
}

uint64_t vp_spool_key(const struct vp_spool *s, size_t block)
{
	return block - s->first < s->blocks->len ? block_at(s, block - s->first)->key : VP_FOREVER;
}

struct vp_cursor vp_spool_read(const struct vp_spool *s, size_t block,
			       struct vp_spool_reader *reader)
{
	if (block - s->first >= s->blocks->len)
		return vp_cursor_over(NULL, 0);
	if (block + 1 == vp_spool_end(s))
		return vp_buffer_cursor(&s->last);
	if (block != reader->block || !reader->bytes.len) {
		const struct spool_block *stored = block_at(s, block - s->first);
		reader->bytes.len = 0;
		if (!s->scratch->status)
			note_result(s->scratch,
				    vp_pread_all(s->scratch->fd,
						 vp_buffer_room(&reader->bytes, stored->len),
						 stored->len, stored->offset));
		reader->bytes.len = s->scratch->status ? 0 : stored->len;
		reader->block = block;
	}
	return vp_buffer_cursor(&reader->bytes);
}

void vp_spool_reader_clear(struct vp_spool_reader *reader)
{
	vp_buffer_clear(&reader->bytes);
}
