#include "host/model/kernel_text.h"

#include "host/model/limits.h"

struct vp_kernel_text {
	struct vp_spool *pieces; /* the address, length and bytes of each */
	GArray *runs;
};

struct vp_kernel_text *vp_kernel_text_new(struct vp_scratch *scratch)
{
	struct vp_kernel_text *text = g_new(struct vp_kernel_text, 1);
	*text = (struct vp_kernel_text){ vp_spool_new(scratch),
					 g_array_new(FALSE, FALSE, sizeof(struct vp_span)) };
	return text;
}

void vp_kernel_text_free(struct vp_kernel_text *text)
{
	if (!text)
		return;
	vp_spool_free(text->pieces);
	g_array_unref(text->runs);
	g_free(text);
}

static struct vp_span run_at(const struct vp_kernel_text *text, size_t index)
{
	return g_array_index(text->runs, struct vp_span, index);
}

static size_t runs_begun_by(const struct vp_kernel_text *text, uint64_t address)
{
	return vp_upper_bound(text->runs->data, text->runs->len, sizeof(struct vp_span), address);
}

void vp_kernel_text_add(struct vp_kernel_text *text, uint64_t address, struct vp_cursor bytes)
{
	struct vp_span run = { address, address + bytes.left };
	size_t end = runs_begun_by(text, run.until), first = end;
	for (; first && run_at(text, first - 1).until >= address; first--)
		run = (struct vp_span){ MIN(run.from, run_at(text, first - 1).from),
					MAX(run.until, run_at(text, first - 1).until) };
	if (!bytes.left || (first == end && text->runs->len >= VP_MAX_TEXT_RUNS))
		return;
	g_array_remove_range(text->runs, (guint)first, (guint)(end - first));
	g_array_insert_val(text->runs, (guint)first, run);

	VP_AUTO_BUFFER piece = { 0 };
	vp_buffer_le64(&piece, address);
	vp_buffer_le32(&piece, bytes.left);
	vp_buffer_put(&piece, bytes.at, bytes.left);
	vp_spool_append(text->pieces, 0, piece.data, piece.len);
}

bool vp_kernel_text_covers(const struct vp_kernel_text *text, struct vp_span addresses)
{
	size_t begun = text ? runs_begun_by(text, addresses.from) : 0;
	return begun && run_at(text, begun - 1).until >= addresses.until;
}

const GArray *vp_kernel_text_runs(const struct vp_kernel_text *text)
{
	return text->runs;
}

void vp_kernel_text_read(const struct vp_kernel_text *text, struct vp_buffer *out)
{
	g_autoptr(GArray) offsets = g_array_new(FALSE, FALSE, sizeof(size_t));
	for (guint i = 0; i < text->runs->len; i++) {
		g_array_append_val(offsets, out->len);
		vp_buffer_zeros(out, run_at(text, i).until - run_at(text, i).from);
	}
	VP_AUTO(vp_spool_reader_clear) struct vp_spool_reader reader = { 0 };
	for (size_t block = 0; block < vp_spool_end(text->pieces); block++) {
		for (struct vp_cursor c = vp_spool_read(text->pieces, block, &reader); c.left;) {
			uint64_t address = vp_cursor_le64(&c);
			uint32_t len = vp_cursor_le32(&c);
			const uint8_t *bytes = vp_cursor_bytes(&c, len);
			size_t run = runs_begun_by(text, address) - 1;
			if (bytes)
				memcpy(out->data + g_array_index(offsets, size_t, run) +
					       (address - run_at(text, run).from),
				       bytes, len);
		}
	}
}
