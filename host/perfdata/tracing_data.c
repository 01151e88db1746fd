#include "host/perfdata/tracing_data.h"

#define MAGIC_SIZE 10

static struct vp_cursor take_text(struct vp_cursor *c)
{
	uint64_t size = vp_cursor_le64(c);
	const uint8_t *text = vp_cursor_bytes(c, size);
	return vp_cursor_over(text, text ? size : 0);
}

/* Each format that is kept becomes a system of its own. Returns 1 if this one is. */
static unsigned filter_format(const char *system, struct vp_cursor text, vp_format_fn keep,
			      void *context, struct vp_buffer *out)
{
	g_autofree char *format = g_strndup((const char *)text.at, text.left);
	const char *id = format ? strstr(format, "\nID: ") : NULL;
	g_autofree char *kept =
		id ? keep(g_ascii_strtoull(id + strlen("\nID: "), NULL, 10), format, context)
		   : NULL;
	if (!kept)
		return 0;
	vp_buffer_string(out, system);
	vp_buffer_le32(out, 1);
	vp_buffer_le64(out, strlen(kept));
	vp_buffer_put(out, kept, strlen(kept));
	return 1;
}

void vp_tracing_data_filter(struct vp_cursor c, vp_format_fn keep, void *context,
			    struct vp_buffer *out)
{
	const struct vp_cursor start = c;
	vp_cursor_bytes(&c, MAGIC_SIZE);
	vp_cursor_string(&c);	/* version */
	vp_cursor_bytes(&c, 6); /* byte order, size of a long, and size of a page */
	for (int header = 0; header < 2; header++) {
		vp_cursor_string(&c);
		take_text(&c);
	}
	if (c.overrun)
		return;
	vp_buffer_put(out, start.at, start.left - c.left);
	for (uint32_t of_ftrace = vp_cursor_le32(&c); of_ftrace && !c.overrun; of_ftrace--)
		take_text(&c);
	vp_buffer_le32(out, 0);

	VP_AUTO_BUFFER systems = { 0 };
	unsigned kept = 0;
	for (uint32_t left = vp_cursor_le32(&c); left && !c.overrun; left--) {
		const char *system = vp_cursor_string(&c);
		for (uint32_t formats = vp_cursor_le32(&c); formats && !c.overrun; formats--)
			kept += filter_format(system, take_text(&c), keep, context, &systems);
	}
	vp_buffer_le32(out, kept);
	vp_buffer_put(out, systems.data, systems.len);
	vp_buffer_le32(out, 0); /* the size of the kallsyms */
	vp_buffer_le32(out, 0); /* of the printk formats */
	vp_buffer_le64(out, 0); /* of the task names */
}
