/* A tracepoint's filter knows a thread's tid and not its process, and cannot be changed once it is
 * set. A list of the chosen vCPUs would therefore miss one that is plugged in later.
 *
 * So the filter passes whole gaps between the tids of unwanted threads. It has each gap that holds
 * a wanted thread, and then those that the kernel will take new tids from first. The kernel tests
 * the gaps one by one at every exit of every VM, so only a few of the second kind are kept. */
#include "host/base/tid_filter.h"

#define FIRST "(common_pid>="
#define LAST "&&common_pid<="
#define OR "||"
/* The kernel takes a page of text, and a gap with seven-digit tids takes 44 bytes. */
#define MAX_GAPS 90
#define GAPS_FOR_NEW_THREADS 8

struct tid_gap {
	uint32_t first, last;
	bool is_passed;
};

#define GAP(gaps, i) g_array_index(gaps, struct tid_gap, i)

static int compare_tids(const void *a, const void *b)
{
	return vp_compare(*(const uint32_t *)a, *(const uint32_t *)b);
}

static GArray *gaps_between(const GArray *unwanted)
{
	g_autoptr(GArray) tids = g_array_copy((GArray *)unwanted);
	g_array_append_vals(tids, &(uint32_t){ VP_PID_LIMIT }, 1);
	g_array_sort(tids, compare_tids);
	GArray *gaps = g_array_new(FALSE, FALSE, sizeof(struct tid_gap));
	uint32_t next = 1;
	for (guint i = 0; i < tids->len; i++) {
		uint32_t tid = g_array_index(tids, uint32_t, i);
		if (tid > next)
			g_array_append_vals(gaps, &(struct tid_gap){ next, tid - 1, false }, 1);
		next = tid + 1;
	}
	return gaps;
}

/* Returns the index of the first gap that extends up to `tid`, or else the number of gaps. */
static guint gap_from(const GArray *gaps, uint32_t tid)
{
	guint i = 0;
	while (i < gaps->len && GAP(gaps, i).last < tid)
		i++;
	return i;
}

/* Joins the two gaps that lie closest, which lets the fewest unwanted tids through. */
static void join_closest(GArray *gaps)
{
	guint best = 1;
	for (guint i = 2; i < gaps->len; i++)
		if (GAP(gaps, i).first - GAP(gaps, i - 1).last <
		    GAP(gaps, best).first - GAP(gaps, best - 1).last)
			best = i;
	GAP(gaps, best - 1).last = GAP(gaps, best).last;
	g_array_remove_index(gaps, best);
}

char *vp_tid_filter_new(const GArray *wanted, const GArray *unwanted, uint32_t newest_tid)
{
	if (!unwanted->len)
		return NULL;
	g_autoptr(GArray) gaps = gaps_between(unwanted);
	for (guint i = 0; i < wanted->len; i++) {
		guint gap = gap_from(gaps, g_array_index(wanted, uint32_t, i));
		if (gap < gaps->len)
			GAP(gaps, gap).is_passed = true;
	}
	/* The kernel counts upwards, and starts again at the bottom when it reaches pid_max. */
	guint next = gap_from(gaps, newest_tid + 1);
	for (guint i = 0; i < MIN(GAPS_FOR_NEW_THREADS, gaps->len); i++)
		GAP(gaps, (next + i) % gaps->len).is_passed = true;
	for (guint i = gaps->len; i--;)
		if (!GAP(gaps, i).is_passed)
			g_array_remove_index(gaps, i);
	while (gaps->len > MAX_GAPS)
		join_closest(gaps);
	GString *filter = g_string_new(NULL);
	for (guint i = 0; i < gaps->len; i++)
		g_string_append_printf(filter, "%s" FIRST "%u" LAST "%u)", i ? OR : "",
				       GAP(gaps, i).first, GAP(gaps, i).last);
	return g_string_free(filter, FALSE);
}

const char *vp_tid_filter_find(struct vp_cursor cmdline)
{
	const char *event = "", *option = "";
	for (uint32_t count = vp_cursor_le32(&cmdline); count && cmdline.left; count--) {
		uint32_t size = vp_cursor_le32(&cmdline);
		const uint8_t *bytes = vp_cursor_bytes(&cmdline, size);
		const char *word = bytes && memchr(bytes, 0, size) ? (const char *)bytes : "";
		if (g_str_has_prefix(event, "kvm:kvm_exit") && !strcmp(option, "--filter") &&
		    g_str_has_prefix(word, FIRST))
			return word;
		event = option;
		option = word;
	}
	return NULL;
}

/* Takes `words` and the number after them from the start of `*text`. */
static bool take_bound(const char **text, const char *words, uint64_t *number)
{
	if (!g_str_has_prefix(*text, words))
		return false;
	*number = g_ascii_strtoull(*text + strlen(words), (char **)text, 10);
	return true;
}

bool vp_tid_filter_passes(const char *filter, uint32_t tid)
{
	if (!filter)
		return true;
	uint64_t first, last;
	for (const char *start = FIRST;
	     take_bound(&filter, start, &first) && take_bound(&filter, LAST, &last);
	     start = ")" OR FIRST)
		if (tid >= first && tid <= last)
			return true;
	return false;
}
