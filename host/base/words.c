#include "host/base/words.h"

#include <fnmatch.h>

bool vp_words_have(const char *list, const char *word)
{
	g_auto(GStrv) words = g_strsplit(list ? list : "", " ", -1);
	return g_strv_contains((const char *const *)words, word);
}

bool vp_words_match(const char *patterns, const char *text)
{
	g_auto(GStrv) words = g_strsplit(patterns ? patterns : "", " ", -1);
	for (char **pattern = words; text && *pattern; pattern++)
		if (fnmatch(*pattern, text, 0) == 0)
			return true;
	return false;
}

bool vp_cpu_list_allows(const char *list, uint64_t cpu)
{
	if (!list || !list[0])
		return true;
	for (char *at = (char *)list; g_ascii_isdigit(*at); at += *at == ',') {
		uint64_t first = g_ascii_strtoull(at, &at, 10);
		uint64_t last = *at == '-' ? g_ascii_strtoull(at + 1, &at, 10) : first;
		if (cpu >= first && cpu <= last)
			return true;
	}
	return false;
}
