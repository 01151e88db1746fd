/* Makes text from a guest safe to print. */
#pragma once

#include <stddef.h>

/* Replaces with '?' every control character and every byte that is not well-formed UTF-8. */
void vp_text_defuse(char *text, size_t len);
