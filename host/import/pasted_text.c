#include "host/import/pasted_text.h"

static const char *utf16_flavour(const struct vp_buffer *text)
{
	if (text->len < 4)
		return NULL;
	const uint8_t *b = text->data;
	if ((b[0] == 0xff && b[1] == 0xfe) || (b[0] && !b[1] && b[2] && !b[3]))
		return "UTF-16LE";
	return (b[0] == 0xfe && b[1] == 0xff) || (!b[0] && b[1] && !b[2] && b[3]) ? "UTF-16BE"
										  : NULL;
}

static size_t escape_len(const uint8_t *at, size_t left)
{
	size_t len = 2;
	if (left > 2 && at[1] == '[') {
		while (len < left - 1 && at[len] >= ' ' && at[len] < '@')
			len++;
		return len + 1;
	}
	if (left > 2 && at[1] == ']') { /* a window title */
		while (len < left - 1 && at[len] != '\a' && at[len] != '\n')
			len++;
		return len + 1;
	}
	return 1;
}

static bool starts_with(const uint8_t *at, size_t left, const char *bytes)
{
	return left >= strlen(bytes) && !memcmp(at, bytes, strlen(bytes));
}

void vp_text_normalise(struct vp_buffer *text)
{
	const char *flavour = utf16_flavour(text);
	gsize converted_len = 0;
	g_autofree char *converted =
		flavour ? g_convert((char *)text->data, (gssize)(text->len & ~1UL), "UTF-8",
				    flavour, NULL, &converted_len, NULL)
			: NULL;
	if (converted) {
		text->len = 0;
		vp_buffer_put(text, converted, converted_len);
	}
	size_t kept = 0;
	for (size_t i = 0, step; i < text->len; i += step) {
		const uint8_t *at = text->data + i;
		size_t left = text->len - i;
		step = 1;
		if (*at >= ' ' && *at < 0x80) {
			text->data[kept++] = *at;
		} else if (*at == '\033') {
			step = escape_len(at, left);
		} else if (starts_with(at, left, "\xef\xbb\xbf") ||
			   starts_with(at, left, "\xe2\x80\x8b")) {
			step = 3; /* a byte order mark, a zero-width space */
		} else if (starts_with(at, left, "\xc2\xa0")) {
			text->data[kept++] = ' ';
			step = 2;
		} else if (*at && *at != '\032') {
			text->data[kept++] = *at == '\r' ? '\n' : *at;
		}
	}
	text->len = kept;
}
