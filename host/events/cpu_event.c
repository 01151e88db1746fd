#include "host/events/cpu_event.h"

#include "host/perfdata/evsel_names.h"

#define MAX_NAME 255

struct event_choice {
	const struct vp_evsel *counted, *host_half, *stacks;
};

/* Such as cycles:G and cycles:H, which together cover what cycles does. */
static bool are_halves(const struct vp_evsel *a, const struct vp_evsel *b)
{
	const struct perf_event_attr *x = &a->attr, *y = &b->attr;
	return x->type == y->type && x->config == y->config &&
	       x->exclude_kernel == y->exclude_kernel && x->exclude_user == y->exclude_user &&
	       ((x->exclude_host && vp_evsel_counts_only_host(b) && !y->exclude_host) ||
		(y->exclude_host && vp_evsel_counts_only_host(a) && !x->exclude_host));
}

static struct event_choice choose(const struct vp_header *header)
{
	struct event_choice c = { 0 };
	VP_EACH(const struct vp_evsel, evsel, header->events) {
		if (!g_strcmp0(evsel->name, VP_STACKS_EVENT))
			c.stacks = evsel;
		else if (!c.counted && vp_evsel_samples_cpu(evsel))
			c.counted = evsel;
		if (c.counted && !c.host_half && are_halves(c.counted, evsel)) {
			c.host_half = evsel->attr.exclude_host ? c.counted : evsel;
			c.counted = evsel->attr.exclude_host ? evsel : c.counted;
		}
	}
	return c;
}

GArray *vp_evsel_roles(const struct vp_event_stream *s)
{
	const struct vp_header *header = vp_event_stream_header(s);
	const struct event_choice c = choose(header);
	GArray *roles = g_array_new(FALSE, FALSE, sizeof(guint8));
	VP_EACH(const struct vp_evsel, evsel, header->events) {
		const struct vp_evsel *first = vp_evsel_on_first_core(header, evsel);
		guint8 role = (first == c.counted || first == c.host_half ? VP_EVSEL_COUNTED : 0) |
			      (vp_evsel_counts_only_host(evsel) ? VP_EVSEL_HOST_ONLY : 0) |
			      (evsel->at.cpu ? VP_EVSEL_HAS_CPU : 0);
		g_array_append_val(roles, role);
	}
	return roles;
}

static char *name_on_all_cores(const struct vp_header *header, const struct vp_evsel *evsel)
{
	const char *name = evsel->name ? evsel->name : "the first event";
	g_autofree char *merged = vp_evsel_name_without_core(name);
	return vp_printable(vp_evsel_is_hybrid(header, evsel) ? merged : name, MAX_NAME);
}

static bool samples_some_cpus(const struct vp_header *header, const struct vp_evsel *counted)
{
	unsigned opened = 0;
	VP_EACH(const struct vp_evsel, evsel, header->events)
		if (vp_evsel_on_first_core(header, evsel) == counted)
			opened += vp_evsel_host_ids(header, evsel);
	return opened && counted->at.cpu && opened < vp_online_cpus(header);
}

struct vp_cpu_event vp_cpu_event_of(const struct vp_event_stream *s)
{
	const struct vp_header *header = vp_event_stream_header(s);
	const struct event_choice c = choose(header);
	uint64_t stack_period = c.stacks ? c.stacks->attr.sample_period : 0;
	if (!c.counted)
		return (struct vp_cpu_event){ .stack_period = stack_period };
	const struct perf_event_attr *attr = &c.counted->attr;
	g_autofree char *name = name_on_all_cores(header, c.counted);
	g_autofree char *half = c.host_half ? name_on_all_cores(header, c.host_half) : NULL;
	return (struct vp_cpu_event){
		.name = g_strjoin(",", name, half, NULL),
		.index = c.counted->index,
		.has_halves = c.host_half,
		.is_clock = vp_evsel_is_clock(c.counted),
		.counts_cycles = vp_evsel_counts_cycles(c.counted),
		.sees_guests = !attr->exclude_guest,
		.sees_host = !attr->exclude_host || c.host_half,
		.sees_kernel = !attr->exclude_kernel,
		.sees_user = !attr->exclude_user,
		.samples_some_cpus = samples_some_cpus(header, c.counted),
		.stack_period = stack_period,
	};
}

static void clear_label(void *pointer)
{
	struct vp_evsel_label *label = pointer;
	g_free(label->name);
	g_free(label->name_on_all_cores);
}

GArray *vp_evsel_labels(const struct vp_header *header)
{
	GArray *labels = g_array_new(FALSE, FALSE, sizeof(struct vp_evsel_label));
	g_array_set_clear_func(labels, clear_label);
	VP_EACH(const struct vp_evsel, evsel, header->events) {
		struct vp_evsel_label label = {
			.name = vp_evsel_name(evsel),
			.is_clock = vp_evsel_is_clock(evsel),
			.first_index = vp_evsel_on_first_core(header, evsel)->index
		};
		if (vp_evsel_is_hybrid(header, evsel))
			label.name_on_all_cores = vp_evsel_name_without_core(label.name);
		g_array_append_val(labels, label);
	}
	return labels;
}
