#include "host/cli/amounts.h"

#include "host/base/number.h"

#define SIZES ((struct vp_span){ 1U << 20, 1ULL << 60 })

struct amount_unit {
	const char *names; /* as a pattern */
	uint64_t factor;
};

static bool round_into(double amount, struct vp_span range, uint64_t *out)
{
	if (amount < (double)range.from || amount > (double)range.until || amount >= 0x1p63)
		return false;
	*out = (uint64_t)(amount + 0.5);
	return true;
}

/* Reads a number, and one of the units. Returns that unit, or NULL. */
static const struct amount_unit *read_term(const char **text, const struct amount_unit *units,
					   double *amount)
{
	double number;
	if (!vp_number_read(text, &number))
		return NULL;
	g_autofree char *name = g_strndup(*text, strcspn(*text, "0123456789"));
	*text += strlen(name);
	while (units->names && !vp_text_is(name, units->names))
		units++;
	*amount = number * (double)units->factor;
	return units->names ? units : NULL;
}

static bool read_duration(const char *text, double *ns)
{
	static const struct amount_unit units[] = { { "w|weeks?", 604800 * VP_SECOND },
						    { "d|days?", 86400 * VP_SECOND },
						    { "h|hrs?|hours?", 3600 * VP_SECOND },
						    { "m|mins?|minutes?", 60 * VP_SECOND },
						    { "s|secs?|seconds?", VP_SECOND },
						    { "ms|msecs?|milliseconds?", VP_MS },
						    { 0 } };
	/* Only a number that stands alone may lack its unit, since people and systemd disagree on
	 * what "1h30" means. */
	const char *rest = text;
	if (read_term(&rest, (const struct amount_unit[]){ { "", VP_SECOND }, { 0 } }, ns) &&
	    !*rest)
		return true;
	*ns = 0;
	for (const struct amount_unit *unit = units; *text; unit++) {
		double term;
		if (!(unit = read_term(&text, unit, &term)))
			return false;
		*ns += term;
		if (!*text)
			return true;
	}
	return false;
}

int vp_parse_duration(const char *option, const char *text, struct vp_span range, uint64_t *ns,
		      struct vp_error *err)
{
	double amount;
	if (!text || (read_duration(text, &amount) && round_into(amount, range, ns)))
		return 0;
	return vp_usage_error(
		err,
		"%s takes a time such as 30s, 5m or 1h30m, from %.10g to %.10g seconds, not '%s'",
		option, (double)range.from / VP_SECOND, (double)range.until / VP_SECOND, text);
}

int vp_parse_size(const char *option, const char *text, uint64_t *bytes, struct vp_error *err)
{
	static const struct amount_unit units[] = {
		{ "b?|bytes", 1 },	 { "ki?b?", 1ULL << 10 }, { "mi?b?", 1ULL << 20 },
		{ "gi?b?", 1ULL << 30 }, { "ti?b?", 1ULL << 40 }, { 0 }
	};
	const char *rest = text;
	double amount;
	if (!text ||
	    (read_term(&rest, units, &amount) && !*rest && round_into(amount, SIZES, bytes)))
		return 0;
	return vp_usage_error(err, "%s takes a size such as 512M or 2G, of at least 1M, not '%s'",
			      option, text);
}

static int parse_whole(const char *option, const char *text, const char *unit, const char *what,
		       struct vp_span range, unsigned *out, struct vp_error *err)
{
	if (!text)
		return 0;
	double amount;
	uint64_t whole;
	int r = vp_count_parse(text, unit, &amount);
	if (r == -EDOM)
		return vp_usage_error(err,
				      "%s %s can be read in two ways; write it without a point",
				      option, text);
	/* "1.1k" is not exact in binary. */
	if (r < 0 || !round_into(amount, range, &whole) ||
	    !G_APPROX_VALUE(amount, (double)whole, 1e-6))
		return vp_usage_error(err, "%s takes from %" PRIu64 " to %" PRIu64 "%s, not '%s'",
				      option, range.from, range.until, what, text);
	*out = (unsigned)whole;
	return 0;
}

int vp_parse_count(const char *option, const char *text, struct vp_span range, unsigned *count,
		   struct vp_error *err)
{
	return parse_whole(option, text, "", "", range, count, err);
}

int vp_parse_frequency(const char *option, const char *text, unsigned max, unsigned *hz,
		       struct vp_error *err)
{
	return parse_whole(option, text, "Hz|/s|/sec", " samples a second",
			   (struct vp_span){ 1, max }, hz, err);
}
