#include "host/perfdata/evsel_names.h"

#define NAME_WITH_CORE "^(cpu_(?:core|atom|lowpower)|armv[789]_\\w+|apple_\\w+_pmu)/(.+)/(\\w*)$"

/* Returns the whole name, its PMU, its terms and its modifiers, or NULL if it names no core. */
static char **split_name(const char *name)
{
	g_autoptr(GRegex) pattern = g_regex_new(NAME_WITH_CORE, G_REGEX_RAW, 0, NULL);
	g_autoptr(GMatchInfo) match = NULL;
	return name && g_regex_match(pattern, name, 0, &match) ? g_match_info_fetch_all(match)
							       : NULL;
}

char *vp_evsel_name_without_core(const char *name)
{
	g_auto(GStrv) parts = split_name(name);
	if (!parts)
		return g_strdup(name);
	if (strpbrk(parts[2], "=,"))
		return g_strdup_printf("cpu/%s/%s", parts[2], parts[3]);
	return g_strconcat(parts[2], parts[3][0] && !strchr(parts[2], ':') ? ":" : "", parts[3],
			   NULL);
}

static void put_modifiers(const struct perf_event_attr *attr, GString *name)
{
	bool has_modes = attr->exclude_kernel || attr->exclude_user || attr->exclude_hv;
	size_t bare = name->len;
	if (has_modes)
		g_string_append_printf(name, "%s%s%s", attr->exclude_kernel ? "" : "k",
				       attr->exclude_user ? "" : "u", attr->exclude_hv ? "" : "h");
	g_string_append_len(name, "ppp", (int)attr->precise_ip);
	/* Those modifiers leave guests out unless G is given too. */
	if (attr->exclude_host || attr->exclude_guest == (has_modes || attr->precise_ip))
		g_string_append_printf(name, "%s%s", attr->exclude_host ? "" : "H",
				       attr->exclude_guest ? "" : "G");
	if (name->len > bare)
		g_string_insert_c(name, (gssize)bare, ':');
}

char *vp_evsel_name(const struct vp_evsel *event)
{
	static const char *const hardware[] = { "cycles",
						"instructions",
						"cache-references",
						"cache-misses",
						"branches",
						"branch-misses",
						"bus-cycles",
						"stalled-cycles-frontend",
						"stalled-cycles-backend",
						"ref-cycles" };
	static const char *const software[] = { "cpu-clock",	    "task-clock",
						"page-faults",	    "context-switches",
						"cpu-migrations",   "minor-faults",
						"major-faults",	    "alignment-faults",
						"emulation-faults", "dummy" };
	if (event->name)
		return g_strdup(event->name);
	const struct perf_event_attr *attr = &event->attr;
	GString *name = g_string_new(NULL);
	if (attr->type == PERF_TYPE_HARDWARE && (uint32_t)attr->config < VP_COUNT(hardware))
		g_string_append(name, hardware[(uint32_t)attr->config]);
	else if (attr->type == PERF_TYPE_SOFTWARE && attr->config < VP_COUNT(software))
		g_string_append(name, software[attr->config]);
	else if (attr->type == PERF_TYPE_RAW)
		g_string_printf(name, "raw 0x%" PRIx64, (uint64_t)attr->config);
	else
		g_string_printf(name, "type %u, config 0x%" PRIx64, attr->type,
				(uint64_t)attr->config);
	put_modifiers(attr, name);
	return g_string_free(name, FALSE);
}

static bool is_generic(const struct vp_evsel *event)
{
	return event->attr.type == PERF_TYPE_HARDWARE || event->attr.type == PERF_TYPE_HW_CACHE;
}

/* A generic event has the type of its PMU in the high half of its config. */
static uint32_t pmu_of(const struct vp_evsel *event)
{
	return is_generic(event) ? (uint32_t)(event->attr.config >> 32) : event->attr.type;
}

static bool count_the_same(const struct vp_evsel *a, const struct vp_evsel *b)
{
	const struct perf_event_attr *x = &a->attr, *y = &b->attr;
	if (x->exclude_user != y->exclude_user || x->exclude_kernel != y->exclude_kernel ||
	    x->exclude_host != y->exclude_host || x->exclude_guest != y->exclude_guest)
		return false;
	if (is_generic(a) && is_generic(b))
		return x->type == y->type && (uint32_t)x->config == (uint32_t)y->config;
	/* Other events can have another number on each kind of core, so their names decide. */
	if (!a->name || !b->name || !strchr(a->name, '/') ||
	    g_strcmp0(strchr(a->name, '/'), strchr(b->name, '/')) != 0)
		return false;
	g_auto(GStrv) first = split_name(a->name);
	g_auto(GStrv) second = split_name(b->name);
	return first && second;
}

/* Returns how many earlier events repeat this one on its own PMU. */
static unsigned repetition_of(const struct vp_header *h, const struct vp_evsel *event)
{
	unsigned count = 0;
	for (unsigned i = 0; i < event->index; i++)
		count += pmu_of(h->events->pdata[i]) == pmu_of(event) &&
			 count_the_same(h->events->pdata[i], event);
	return count;
}

static bool differ_only_in_core(const struct vp_header *h, const struct vp_evsel *a,
				const struct vp_evsel *b)
{
	return pmu_of(a) != pmu_of(b) && count_the_same(a, b) &&
	       repetition_of(h, a) == repetition_of(h, b);
}

const struct vp_evsel *vp_evsel_on_first_core(const struct vp_header *h,
					      const struct vp_evsel *event)
{
	for (unsigned i = 0; i < event->index; i++)
		if (differ_only_in_core(h, h->events->pdata[i], event))
			return h->events->pdata[i];
	return event;
}

bool vp_evsel_is_hybrid(const struct vp_header *h, const struct vp_evsel *event)
{
	VP_EACH(const struct vp_evsel, other, h->events)
		if (differ_only_in_core(h, other, event))
			return true;
	return false;
}

unsigned vp_evsel_host_ids(const struct vp_header *h, const struct vp_evsel *event)
{
	unsigned count = 0;
	for (guint i = 0; i < event->recorded_id_count; i++) {
		const struct vp_id_owner *owner =
			g_hash_table_lookup(h->owners, &g_array_index(event->ids, uint64_t, i));
		count += owner && !owner->machine_pid;
	}
	return count;
}

uint32_t vp_online_cpus(const struct vp_header *h)
{
	struct vp_cursor counts = vp_header_feature(h, VP_FEATURE_NRCPUS);
	vp_cursor_le32(&counts);
	return vp_cursor_le32(&counts);
}

bool vp_evsel_counts_cycles(const struct vp_evsel *event)
{
	uint32_t config = (uint32_t)event->attr.config;
	if (event->attr.type == PERF_TYPE_HARDWARE)
		return config == PERF_COUNT_HW_CPU_CYCLES ||
		       config == PERF_COUNT_HW_REF_CPU_CYCLES || config == PERF_COUNT_HW_BUS_CYCLES;
	return event->name &&
	       g_regex_match_simple("(^|/)((cpu[-_]|ref-)?cycles|cpu_clk_unhalted\\.\\w+)([/:,]|$)",
				    event->name, G_REGEX_RAW | G_REGEX_CASELESS, 0);
}
