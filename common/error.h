/* A function that can fail returns a negative errno and says why in a vp_error. */
#pragma once

#include <errno.h>

#define VP_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

struct vp_error {
	char message[1024];
};

/* Sets the message. Bytes that a terminal would act on become '?'. */
void vp_error_format(struct vp_error *err, const char *format, ...) VP_PRINTF(2);
/* Puts some context and a colon in front of the message. */
void vp_error_prepend(struct vp_error *err, const char *format, ...) VP_PRINTF(2);
/* Sets the message, followed by the text of the current errno, and returns that errno. */
int vp_error_format_errno(struct vp_error *err, const char *format, ...) VP_PRINTF(2);

/* Returns an errno as a result. It is negative even if the errno was not set. */
static inline int vp_negative(int code)
{
	return code > 0 ? -code : -EIO;
}

/* These are macros so that the static analyzer sees that the result is negative. */
#define vp_error_set(err, code, ...) (vp_error_format(err, __VA_ARGS__), vp_negative(code))
#define vp_error_errno(err, ...) vp_negative(vp_error_format_errno(err, __VA_ARGS__))
#define vp_error_prefix(err, result, ...) (vp_error_prepend(err, __VA_ARGS__), (result))

/* Returns from the caller if `call` fails; the error is already filled in. */
#define VP_TRY(call)                       \
	do {                               \
		int try_result = (call);   \
		if (try_result < 0)        \
			return try_result; \
	} while (0)
