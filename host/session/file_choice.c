#include "host/session/file_choice.h"

#include "host/events/names.h"
#include "host/resolve/stack_walk.h"
#include "host/session/runtime.h"
#include "host/session/text_wants.h"

/* One sample outweighs any time that a process has merely run. */
#define HEAT_OF_SAMPLE (1ULL << 32)

struct early_sample {
	uint64_t time, ip;
	uint64_t given_up_at; /* 0 until a poll has seen it */
	uint32_t tid;
};

struct guest_choice {
	const struct vp_guest *guest;
	GArray *early;		      /* early_sample */
	struct vp_runtime_scan *scan; /* NULL while samples are enough */
};

struct vp_file_choice {
	struct vp_file_choice_setup setup;
	struct vp_fetcher *fetcher;
	struct vp_text_wants *text;
	GHashTable *guests; /* guest_choice */
	bool scans_all, is_finishing;
	struct vp_event_stream *stream; /* may be NULL */
	struct vp_stack_walk *stacks;	/* NULL without a stream, or in a run without end */
};

static void free_guest_choice(void *pointer)
{
	struct guest_choice *g = pointer;
	g_array_unref(g->early);
	vp_runtime_scan_free(g->scan);
	g_free(g);
}

struct vp_file_choice *vp_file_choice_new(const struct vp_file_choice_setup *setup)
{
	struct vp_file_choice *c = g_new(struct vp_file_choice, 1);
	*c = (struct vp_file_choice){
		.setup = *setup,
		.fetcher = vp_fetcher_new(&setup->fetcher),
		.text = vp_text_wants_new(),
		.guests = g_hash_table_new_full(NULL, NULL, NULL, free_guest_choice),
	};
	return c;
}

void vp_file_choice_free(struct vp_file_choice *c)
{
	if (!c)
		return;
	g_clear_pointer(&c->stacks, vp_stack_walk_free);
	g_hash_table_unref(c->guests);
	vp_text_wants_free(c->text);
	vp_fetcher_free(c->fetcher);
	g_free(c);
}

static struct guest_choice *choice_for(struct vp_file_choice *c, const struct vp_guest *guest)
{
	struct guest_choice *g = g_hash_table_lookup(c->guests, guest);
	if (g)
		return g;
	g = g_new(struct guest_choice, 1);
	*g = (struct guest_choice){ guest, g_array_new(FALSE, FALSE, sizeof(struct early_sample)),
				    NULL };
	g_hash_table_insert(c->guests, (void *)guest, g);
	return g;
}

static void add_all_that_run(struct vp_file_choice *c, const struct vp_guest *guest)
{
	struct guest_choice *g = choice_for(c, guest);
	g->scan = g->scan ? g->scan : vp_runtime_scan_new(guest);
}

void vp_file_choice_add(struct vp_file_choice *c, const struct vp_guest *guest,
			const struct vp_location *location, uint64_t time)
{
	if (vp_location_dso(location))
		vp_fetcher_want(c->fetcher, guest, vp_location_dso(location), time, HEAT_OF_SAMPLE);
	if (vp_guest_info(guest)->text.is_wanted && !c->setup.is_endless)
		vp_text_wants_add(c->text, location);
}

void vp_file_choice_add_all(struct vp_file_choice *c, bool and_text)
{
	c->scans_all = true;
	if (and_text)
		vp_text_wants_add_all(c->text, NULL);
}

void vp_file_choice_forget(struct vp_file_choice *c, const struct vp_guest *guest)
{
	g_hash_table_remove(c->guests, guest);
	vp_fetcher_forget(c->fetcher, guest);
}

/* The profile is made from the whole capture, which may yet show what this sample hit. */
static void give_up(struct vp_file_choice *c, const struct vp_guest *guest, uint64_t ip)
{
	if (c->setup.is_endless)
		return;
	if (ip >> 63)
		vp_text_wants_add_all(c->text, guest);
	else
		add_all_that_run(c, guest);
}

/* Returns false if the sample is ahead of the watermark. */
static bool try_sample(struct vp_file_choice *c, const struct vp_guest *guest,
		       const struct early_sample *s)
{
	struct vp_location location;
	if (s->time >= vp_guest_info(guest)->known.until)
		return false;
	vp_event_stream_locate(c->stream, vp_guest_info(guest)->pid, s->tid, s->time, s->ip,
			       &location);
	if (!location.is_early)
		vp_file_choice_add(c, guest, &location, s->time);
	return !location.is_early;
}

static int take_sample(const struct vp_event *event, void *choice, struct vp_error *err)
{
	(void)err;
	struct vp_file_choice *c = choice;
	if (!event->in_guest)
		return 0;
	const struct vp_event_vcpu *vcpu = vp_event_stream_vcpu(c->stream, event->pid, event->tid);
	const struct early_sample sample = { event->time, event->ip, 0, event->tid };
	if (!vcpu->guest || (event->ip >> 63 && !vp_guest_info(vcpu->guest)->text.is_wanted))
		return 0;
	if (!vcpu->has_index && !(event->ip >> 63))
		give_up(c, vcpu->guest, event->ip);
	else if (!try_sample(c, vcpu->guest, &sample))
		g_array_append_val(choice_for(c, vcpu->guest)->early, sample);
	return 0;
}

void vp_file_choice_subscribe(struct vp_file_choice *c, struct vp_event_stream *stream)
{
	c->stream = stream;
	vp_event_stream_subscribe(stream,
				  &(struct vp_event_consumer){ VP_EVENTS(VP_EVENT_SAMPLE),
							       VP_NEEDS_NO_DELAY, take_sample, c });
	if (c->setup.is_endless)
		return;
	c->stacks = vp_stack_walk_new(c->setup.fetcher.model);
	/* The addresses of exits lie in tracepoints, whose formats perf writes only at the end. */
	c->scans_all |= vp_event_stream_recorded(stream)->has_tracepoints;
}

static void retry_early_samples(struct vp_file_choice *c, struct guest_choice *g, uint64_t now)
{
	struct early_sample *samples = (void *)g->early->data;
	guint kept = 0;
	for (guint i = 0; i < g->early->len; i++) {
		struct early_sample s = samples[i];
		s.given_up_at = s.given_up_at ? s.given_up_at : now + c->setup.patience;
		if (try_sample(c, g->guest, &s))
			continue;
		if (c->is_finishing || now >= s.given_up_at)
			give_up(c, g->guest, s.ip);
		else
			samples[kept++] = s;
	}
	g_array_set_size(g->early, kept);
}

static int add_callers(const struct vp_guest_stack *s, void *choice, struct vp_error *err)
{
	(void)err;
	struct vp_file_choice *c = choice;
	for (uint32_t i = 0; i < s->stack.depth; i++) {
		struct vp_location frame;
		vp_resolve_in_thread(vp_event_stream_resolver(c->stream), s->guest, s->stack.tid,
				     s->stack.time, s->stack.frames[i], &frame);
		vp_file_choice_add(c, s->guest, &frame, s->stack.time);
	}
	return 0;
}

static void catch_up(struct vp_file_choice *c, uint64_t now)
{
	VP_EACH(const struct vp_guest, guest, vp_model_guests(c->setup.fetcher.model)) {
		if (c->scans_all)
			add_all_that_run(c, guest);
		struct guest_choice *g = g_hash_table_lookup(c->guests, guest);
		if (g)
			retry_early_samples(c, g, now);
		if (g && g->scan)
			vp_runtime_scan_on(g->scan, c->fetcher);
	}
	struct vp_error never;
	if (c->stacks)
		vp_stack_walk_on(c->stacks, VP_FOREVER, add_callers, c, &never);
}

void vp_file_choice_poll(struct vp_file_choice *c, uint64_t now)
{
	catch_up(c, now);
	vp_fetcher_send(c->fetcher, now, c->is_finishing);
}

bool vp_file_choice_finish(struct vp_file_choice *c, uint64_t now)
{
	c->is_finishing = true;
	catch_up(c, now);
	if (vp_fetcher_send(c->fetcher, now, true))
		return false;
	VP_EACH(const struct vp_guest, guest, vp_model_guests(c->setup.fetcher.model))
		vp_text_wants_send(c->text, guest, c->setup.fetcher.send, c->setup.fetcher.context);
	return true;
}

const struct vp_fetcher *vp_file_choice_fetcher(const struct vp_file_choice *c)
{
	return c->fetcher;
}
