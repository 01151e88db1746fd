#include "host/analysis/selection.h"

/* A time may end in "s", or in the colon that perf script prints behind it. */
#define SECONDS "(?:([0-9]{1,10}|(?=\\.[0-9]))(?:\\.([0-9]{0,9}))?(?:\\s*s|:)?)"
#define NUMBER "([0-9]+\\.?[0-9]*|\\.[0-9]+)\\s*"
#define DASH "\\s*(?:-|\u2013|\\.\\.|to)\\s*"
#define COMMA "\\s*,\\s*"
/* What may follow a range. A comma may too, where the range is closed and a blank sets it off. */
#define REST "(?:\\s*;\\s*|\\s+|$)(.*)$"
#define REST_OF_CLOSED "(?:\\s*;\\s*|,\\s+(?=\\S)|\\s+(?!\\s|,\\s)|$)(.*)$"
#define REST_OF_SHARE "[\\s,;]*(.*)$"

/* A part of the time from the first sample to the last, each end from 0 to 1. */
struct share {
	double from, to;
};

struct vp_selection vp_selection_of_span(struct vp_span span)
{
	GArray *spans = g_array_new(FALSE, FALSE, sizeof(span));
	return (struct vp_selection){ .profile = g_strdup("the recording"),
				      .spans = g_array_append_val(spans, span) };
}

void vp_selection_clear(struct vp_selection *s)
{
	g_free(s->profile);
	g_strfreev(s->vms);
	g_free(s->time);
	g_clear_pointer(&s->spans, g_array_unref);
	g_clear_pointer(&s->shares, g_array_unref);
	g_clear_pointer(&s->pids, g_hash_table_unref);
}

/* Returns the text of each of the pattern's groups, which the caller frees, or NULL. */
static char **groups_of(const char *pattern, const char *text)
{
	g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, NULL);
	g_autoptr(GMatchInfo) match = NULL;
	return g_regex_match(regex, text, 0, &match) ? g_match_info_fetch_all(match) : NULL;
}

static uint64_t nanoseconds_of(const char *whole, const char *fraction)
{
	char digits[] = "000000000";
	for (size_t i = 0; fraction[i]; i++)
		digits[i] = fraction[i];
	return g_ascii_strtoull(whole, NULL, 10) * VP_SECOND + g_ascii_strtoull(digits, NULL, 10);
}

/* Moves `*text` past its first range, which is "START,END". The end is included, and either may be
 * left out. Every pattern has the same groups. */
static bool parse_span(const char **text, GArray *spans)
{
	static const char *const alone[] = { "^" SECONDS "()()$()",
					     "^" SECONDS "\\s+" SECONDS "$()" };
	static const char *const in_list[] = {
		"^" SECONDS "(?:" COMMA "|" DASH ")" SECONDS REST_OF_CLOSED,
		"^" SECONDS "\\s*(?:,|\\.\\.|-)()()" REST,
		"^()()(?:,|\\.\\.)\\s*" SECONDS REST_OF_CLOSED,
		"^()(),()()$()",
	};
	g_auto(GStrv) parts = NULL;
	for (size_t i = 0; !parts && !spans->len && i < VP_COUNT(alone); i++)
		parts = groups_of(alone[i], *text);
	for (size_t i = 0; !parts && i < VP_COUNT(in_list); i++)
		parts = groups_of(in_list[i], *text);
	if (!parts)
		return false;
	*text += strlen(*text) - strlen(parts[5]);
	uint64_t last = nanoseconds_of(parts[3], parts[4]);
	struct vp_span span = { nanoseconds_of(parts[1], parts[2]), last ? last + 1 : VP_FOREVER };
	g_array_append_val(spans, span);
	return span.from < span.until;
}

static double share_of(const char *percent, double if_empty)
{
	return percent[0] ? g_ascii_strtod(percent, NULL) / 100 : if_empty;
}

/* Does the same for "10%-30%", for "10%/2", the second tenth, and for "10%", the first. Alone,
 * "10%,30%" is meant as START,END, although perf would take it for the first 10% and 30%. */
static bool parse_share(const char **text, GArray *shares)
{
	g_auto(GStrv) ends =
		shares->len ? NULL
			    : groups_of("^(?:" NUMBER "%)?" COMMA "(?:" NUMBER "%)?$()", *text);
	ends = ends ? ends : groups_of("^" NUMBER "%?" DASH NUMBER "%" REST_OF_SHARE, *text);
	g_auto(GStrv) slice = groups_of("^" NUMBER "%(?:\\s*/\\s*([0-9]+))?" REST_OF_SHARE, *text);
	if (!ends && !slice)
		return false;
	*text += strlen(*text) - strlen((ends ? ends : slice)[3]);
	double number = !ends && slice[2][0] ? g_ascii_strtod(slice[2], NULL) : 1;
	struct share share = ends ? (struct share){ share_of(ends[1], 0), share_of(ends[2], 1) }
				  : (struct share){ share_of(slice[1], 0) * (number - 1),
						    share_of(slice[1], 0) * number };
	g_array_append_val(shares, share);
	return share.from >= 0 && share.from < share.to && share.to <= 1 + 1e-9;
}

static int by_start(const void *a, const void *b)
{
	return vp_compare(vp_load64(a), vp_load64(b));
}

static void merge_spans(GArray *spans)
{
	g_array_sort(spans, by_start);
	struct vp_span *all = (void *)spans->data;
	guint kept = 0;
	for (guint i = 0; i < spans->len; i++) {
		if (kept && all[i].from <= all[kept - 1].until)
			all[kept - 1].until = MAX(all[kept - 1].until, all[i].until);
		else
			all[kept++] = all[i];
	}
	g_array_set_size(spans, kept);
}

/* A range that lies within an open one shows that a comma was not meant as it was read. */
static bool has_range_in_open_one(const GArray *sorted)
{
	for (guint i = 0; i + 1 < sorted->len; i++)
		if (g_array_index(sorted, struct vp_span, i).until == VP_FOREVER)
			return true;
	return false;
}

static bool parse_time(struct vp_selection *s)
{
	s->spans = g_array_new(FALSE, FALSE, sizeof(struct vp_span));
	if (strchr(s->time, '%'))
		s->shares = g_array_new(FALSE, FALSE, sizeof(struct share));
	g_autofree char *all = g_strstrip(g_strdup(s->time));
	for (const char *rest = all; *rest;)
		if (!(s->shares ? parse_share(&rest, s->shares) : parse_span(&rest, s->spans)))
			return false;
	g_array_sort(s->spans, by_start);
	if (has_range_in_open_one(s->spans))
		return false;
	merge_spans(s->spans);
	return s->shares || s->spans->len;
}

int vp_selection_parse(struct vp_selection *s, struct vp_error *err)
{
	if (s->time && !parse_time(s))
		return vp_error_set(err, EINVAL,
				    "--time takes START,END in seconds as 'perf script' prints "
				    "them, or percentages such as 0%%-50%% or 10%%/2, not '%s'",
				    s->time);
	return 0;
}

bool vp_selection_needs_extent(const struct vp_selection *s)
{
	return s->shares && s->spans && !s->spans->len;
}

static uint64_t time_at(uint64_t first, uint64_t last, double share)
{
	double offset = share * (double)(last - first) + 0.5;
	return share >= 1 - 1e-12 ? vp_add_sat(last, 1) : first + (uint64_t)offset;
}

void vp_selection_set_extent(struct vp_selection *s, uint64_t first, uint64_t last)
{
	for (guint i = 0; i < s->shares->len; i++) {
		struct share share = g_array_index(s->shares, struct share, i);
		struct vp_span span = { time_at(first, last, share.from),
					time_at(first, last, share.to) };
		g_array_append_val(s->spans, span);
	}
	merge_spans(s->spans);
}

void vp_selection_choose_pid(struct vp_selection *s, uint32_t pid)
{
	if (!s->pids)
		s->pids = g_hash_table_new(NULL, NULL);
	g_hash_table_add(s->pids, GUINT_TO_POINTER(pid));
}

bool vp_selection_has_pid(const struct vp_selection *s, uint32_t pid)
{
	return !s->pids || g_hash_table_contains(s->pids, GUINT_TO_POINTER(pid));
}

static int choose_by_word(struct vp_selection *s, const GPtrArray *vms, const char *word,
			  struct vp_error *err)
{
	enum vp_vm_match best = VP_MATCH_NONE;
	g_autoptr(GString) all = g_string_new(VP_HOST_LABEL);
	VP_EACH(const struct vp_vm_identity, vm, vms) {
		best = MAX(best, vp_vm_match(vm, word));
		g_string_append_printf(all, ", %s", vm->label);
	}
	if (best == VP_MATCH_NONE)
		return vp_error_set(err, ENOENT, "%s has no VM '%s'; it has: %s", s->profile, word,
				    all->str);
	VP_EACH(const struct vp_vm_identity, vm, vms)
		if (vp_vm_match(vm, word) == best)
			vp_selection_choose_pid(s, vm->pid);
	return 0;
}

int vp_selection_choose_vms(struct vp_selection *s, const struct vp_vm_names *names,
			    struct vp_error *err)
{
	for (char **word = s->vms; word && *word; word++) {
		if (!strcmp(*word, VP_HOST_LABEL))
			vp_selection_choose_pid(s, 0);
		else
			VP_TRY(choose_by_word(s, vp_vm_names_all(names), *word, err));
	}
	return 0;
}
