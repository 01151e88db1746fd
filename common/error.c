#include "common/error.h"

#include "common/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void join(struct vp_error *err, const char *tail, const char *format, va_list args)
{
	struct vp_error joined;
	vsnprintf(joined.message, sizeof(joined.message), format, args);
	size_t used = strlen(joined.message);
	if (tail[0] && used + 3 < sizeof(joined.message))
		snprintf(joined.message + used, sizeof(joined.message) - used, ": %.*s",
			 (int)(sizeof(joined.message) - used - 3), tail);
	/* The message may quote a guest, or be cut in the middle of a character. */
	vp_text_defuse(joined.message, strlen(joined.message));
	*err = joined;
}

void vp_error_format(struct vp_error *err, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	join(err, "", format, args);
	va_end(args);
}

void vp_error_prepend(struct vp_error *err, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	join(err, err->message, format, args);
	va_end(args);
}

int vp_error_format_errno(struct vp_error *err, const char *format, ...)
{
	int code = errno;
	char text[128];
	va_list args;
	va_start(args, format);
	join(err, strerror_r(code, text, sizeof(text)), format, args);
	va_end(args);
	return code;
}
