/* Text from a guest. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Replaces with '?' every control character and every byte that is not well-formed UTF-8. */
void vp_text_defuse(char *text, size_t len);
/* Copies the name of the function at `address` into at most `limit` bytes, without a terminator,
 * and returns its length. A longer name is cut and ends in "...ADDRESS", so that two names with
 * one beginning stay apart. `limit` must then be at least 32. */
size_t vp_text_shorten(char *out, size_t limit, const char *name, size_t len, uint64_t address);
/* Cuts a line into words, in place, and returns how many of the first `capacity` it has. */
size_t vp_text_split(char *line, char **words, size_t capacity);
