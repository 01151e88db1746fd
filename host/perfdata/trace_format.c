#include "host/perfdata/trace_format.h"

#include "host/base/helper.h"

#include <event-parse.h>

#define PRINT_FORMAT "\nprint fmt:"
#define MAX_LINE 1024
#define MAX_FIELDS 256
#define CPU_PER_FORMAT (10 * VP_SECOND)

char *vp_format_without_print(struct vp_cursor format)
{
	const uint8_t *end = memmem(format.at, format.left, PRINT_FORMAT, strlen(PRINT_FORMAT));
	g_autofree char *fields =
		g_strndup((const char *)format.at, end ? (size_t)(end - format.at) : format.left);
	return g_strconcat(fields, PRINT_FORMAT " \"\"\n", NULL);
}

static void put_layout(const struct tep_event *event, struct vp_buffer *reply)
{
	vp_buffer_le32(reply, (uint32_t)event->id);
	for (const struct tep_format_field *f = event->format.fields; f; f = f->next) {
		vp_buffer_string(reply, f->name);
		vp_buffer_le32(reply, (uint32_t)f->offset);
		vp_buffer_le32(reply, (uint32_t)f->size);
	}
}

static void put_line(struct tep_handle *tep, struct vp_cursor raw, struct vp_buffer *reply)
{
	struct trace_seq line;
	trace_seq_init(&line);
	struct tep_record record = { .data = (void *)raw.at, .size = (int)raw.left };
	tep_print_event(tep, &line, &record, "%s", TEP_PRINT_INFO);
	vp_buffer_put(reply, line.buffer, MIN(line.len, MAX_LINE));
	trace_seq_destroy(&line);
}

/* The request is the size of a long, the format with its length, and a record to print. Without a
 * record, the reply is the layout. */
static void parse_in_helper(struct vp_cursor request, const int *fds, struct vp_buffer *reply)
{
	(void)fds;
	struct tep_handle *tep = tep_alloc();
	tep_set_loglevel(TEP_LOG_NONE);
	tep_set_long_size(tep, vp_cursor_u8(&request));
	const struct vp_cursor format = vp_cursor_take(&request, vp_cursor_le64(&request));
	const bool is_whole = !tep_parse_event(tep, (const char *)format.at, format.left, "kvm");
	if (request.left && is_whole)
		put_line(tep, request, reply);
	else if (!request.left && tep_get_events_count(tep))
		put_layout(tep_get_first_event(tep), reply);
	tep_free(tep);
}

static void ask_helper(struct vp_cursor format, uint8_t long_size, struct vp_cursor raw,
		       struct vp_buffer *reply)
{
	static const struct vp_helper_job job = { "virt-perf-trace", parse_in_helper,
						  CPU_PER_FORMAT,
						  MAX_FIELDS * sizeof(struct vp_trace_field) };
	static struct vp_helper helper = { .job = &job };
	VP_AUTO_BUFFER request = { 0 };
	vp_buffer_u8(&request, long_size);
	vp_buffer_le64(&request, format.left);
	vp_buffer_put(&request, format.at, format.left);
	vp_buffer_put(&request, raw.at, raw.left);
	vp_helper_call(&helper, vp_buffer_cursor(&request), NULL, 0, reply);
}

struct vp_trace_layout *vp_format_parse(struct vp_cursor format, uint8_t long_size)
{
	/* The print format is left out, so that damage there costs only the printed lines. */
	g_autofree char *fields = vp_format_without_print(format);
	VP_AUTO_BUFFER reply = { 0 };
	ask_helper(vp_cursor_over(fields, strlen(fields)), long_size, vp_cursor_over(NULL, 0),
		   &reply);
	struct vp_trace_layout *layout =
		g_malloc0(sizeof(*layout) + MAX_FIELDS * sizeof(layout->fields[0]));
	struct vp_cursor c = vp_buffer_cursor(&reply);
	layout->id = vp_cursor_le32(&c);
	while (c.left && layout->field_count < MAX_FIELDS) {
		struct vp_trace_field *field = &layout->fields[layout->field_count++];
		g_strlcpy(field->name, vp_cursor_string(&c), sizeof(field->name));
		field->offset = vp_cursor_le32(&c);
		field->size = vp_cursor_le32(&c);
	}
	if (!c.overrun)
		return layout;
	g_free(layout);
	return NULL;
}

const struct vp_trace_field *vp_trace_layout_find(const struct vp_trace_layout *layout,
						  const char *name)
{
	for (size_t i = 0; i < layout->field_count; i++)
		if (!strcmp(layout->fields[i].name, name))
			return &layout->fields[i];
	return NULL;
}

char *vp_format_print(struct vp_cursor format, uint8_t long_size, struct vp_cursor raw)
{
	VP_AUTO_BUFFER line = { 0 };
	if (raw.left)
		ask_helper(format, long_size, raw, &line);
	return line.len ? vp_printable(vp_buffer_text(&line), MAX_LINE) : NULL;
}
