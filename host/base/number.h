/* Numbers as people type them, whatever the locale. */
#pragma once

#include "host/base/base.h"

/* Reads the number at `*text` and moves past it, or returns false. It takes "1.5", "1,5" and "1e3",
 * and thousands as in "50,000", "50_000", "50'000" and "50 000". It takes no sign. */
bool vp_number_read(const char **text, double *out);
/* Reads a whole text as a number of things, which may end in "k", "M" or "G", and then in a unit
 * that matches the pattern `unit`. Fails with -EDOM for "50.000", which is 50 in some countries and
 * 50000 in others, and with -EINVAL for anything else that is no such number. */
int vp_count_parse(const char *text, const char *unit, double *out);
/* Returns whether a whole text matches a pattern, in either case and with any blanks around it. */
bool vp_text_is(const char *text, const char *pattern);
