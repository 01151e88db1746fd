/* Lists as /proc and sysfs write them: of words that single spaces part, and of CPUs. */
#pragma once

#include "host/base/base.h"

/* Returns whether `word` is in the list, which may be NULL. */
bool vp_words_have(const char *list, const char *word);
/* Returns whether one of the list's glob patterns matches `text`. Both may be NULL. */
bool vp_words_match(const char *patterns, const char *text);
/* Returns whether a list such as "0-3,8" has that CPU. One that is NULL or empty allows all. */
bool vp_cpu_list_allows(const char *list, uint64_t cpu);
