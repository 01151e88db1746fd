/* Text from a guest. */
#pragma once

#include <stddef.h>

/* Replaces with '?' every control character and every byte that is not well-formed UTF-8. */
void vp_text_defuse(char *text, size_t len);
/* Cuts a line into words, in place, and returns how many of the first `capacity` it has. */
size_t vp_text_split(char *line, char **words, size_t capacity);
