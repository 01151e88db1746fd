#include "host/base/number.h"

#include <math.h>

#define FRACTION "(?:\\.\\d*|,\\d+)"
/* All groups have the same separator. After commas, a comma cannot also begin the fraction. */
#define GROUPED "[1-9]\\d{0,2}([,_' ])\\d{3}(?:\\1\\d{3})*(?!\\d)(?:\\.\\d*|(?!\\1),\\d+)?"
#define PLAIN "(?:\\d+" FRACTION "?|\\.\\d+)(?:e[-+]?\\d+)?"

bool vp_number_read(const char **text, double *out)
{
	g_autoptr(GRegex) syntax = g_regex_new("^\\s*(?:" GROUPED "|" PLAIN ")",
					       G_REGEX_RAW | G_REGEX_CASELESS, 0, NULL);
	g_autoptr(GMatchInfo) match = NULL;
	if (!g_regex_match(syntax, *text, 0, &match))
		return false;
	g_autofree char *typed = g_match_info_fetch(match, 0);
	g_autofree char *separator = g_match_info_fetch(match, 1);
	g_autoptr(GString) digits = g_string_new(typed);
	if (separator && *separator)
		g_string_replace(digits, separator, "", 0);
	*out = g_ascii_strtod(g_strdelimit(digits->str, ",", '.'), NULL);
	*text += strlen(typed);
	return isfinite(*out);
}

bool vp_text_is(const char *text, const char *pattern)
{
	g_autofree char *whole = g_strconcat("^\\s*(?:", pattern, ")\\s*$", NULL);
	return g_regex_match_simple(whole, text, G_REGEX_RAW | G_REGEX_CASELESS, 0);
}

int vp_count_parse(const char *text, const char *unit, double *out)
{
	static const char *const prefixes[] = { "", "k", "M", "G" };
	g_autofree char *dotted = g_strdup_printf("[1-9]\\d{0,2}(\\.\\d{3})+\\s*(%s)?", unit);
	if (vp_text_is(text, dotted))
		return -EDOM;
	double number;
	if (!vp_number_read(&text, &number))
		return -EINVAL;
	for (size_t i = 0; i < VP_COUNT(prefixes); i++) {
		g_autofree char *ending = g_strdup_printf("%s\\s*(%s)?", prefixes[i], unit);
		if (vp_text_is(text, ending)) {
			*out = number;
			return 0;
		}
		number *= 1000;
	}
	return -EINVAL;
}
