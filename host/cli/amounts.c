#include "host/cli/amounts.h"

#define MIN_SIZE (1U << 20)

struct unit {
	const char *names; /* as a pattern */
	uint64_t factor;
};

static bool parse_amount(const char *text, const struct unit *units, struct vp_span range,
			 uint64_t *out)
{
	char *rest;
	double number = g_ascii_strtod(text, &rest);
	for (; rest != text && units->names; units++) {
		double amount = number * (double)units->factor;
		if (g_regex_match_simple(units->names, rest, G_REGEX_RAW | G_REGEX_CASELESS, 0) &&
		    amount >= (double)range.from && amount <= (double)range.until) {
			*out = (uint64_t)amount;
			return true;
		}
	}
	return false;
}

int vp_parse_duration(const char *option, const char *text, struct vp_span range, uint64_t *ns,
		      struct vp_error *err)
{
	static const struct unit units[] = { { "^ms$", VP_MS },
					     { "^(s|sec|)$", VP_SECOND },
					     { "^(m|min)$", 60 * VP_SECOND },
					     { "^h$", 3600 * VP_SECOND },
					     { "^d$", 86400 * VP_SECOND },
					     { 0 } };
	if (!text || parse_amount(text, units, range, ns))
		return 0;
	return vp_usage_error(
		err, "%s takes a time such as 30s, 5m or 1h, from %g to %g seconds, not '%s'",
		option, (double)range.from / VP_SECOND, (double)range.until / VP_SECOND, text);
}

int vp_parse_size(const char *option, const char *text, uint64_t *bytes, struct vp_error *err)
{
	static const struct unit units[] = { { "^b?$", 1 },
					     { "^k(i?b)?$", 1ULL << 10 },
					     { "^m(i?b)?$", 1ULL << 20 },
					     { "^g(i?b)?$", 1ULL << 30 },
					     { "^t(i?b)?$", 1ULL << 40 },
					     { 0 } };
	if (!text || parse_amount(text, units, (struct vp_span){ MIN_SIZE, 1ULL << 60 }, bytes))
		return 0;
	return vp_usage_error(err, "%s takes a size such as 512M or 2G, of at least 1M, not '%s'",
			      option, text);
}
