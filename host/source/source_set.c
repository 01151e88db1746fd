#include "host/source/source_set.h"

#include <sys/eventfd.h>

/* The place of one row in a set. */
struct slot {
	struct vp_source_context context; /* first, so that a claim finds its slot */
	struct vp_source_set *set;
	const struct vp_source *row;
	void *state; /* NULL unless the source is open */
	bool is_fallback;
	bool failed_as_fallback; /* to open, and nothing has been waited for since */

	GThread *thread;
	atomic_bool must_end, is_lost;
	struct vp_failure failure;
};

struct vp_source_set {
	const struct vp_source_context *context;
	void (*on_poll)(void *);
	void *listener;
	char *why_no_better;
	size_t count;
	struct slot slots[];
};

#define EACH_SLOT(s, set) \
	for (__auto_type s = (set)->slots; s < (set)->slots + (set)->count; s++) /* NOLINT */

static bool has_own_thread(const struct slot *s)
{
	return s->row->route == VP_VIA_VMM;
}

static bool is_adopted(const struct slot *s)
{
	return s->state && !s->is_fallback;
}

static void *poll_until_ended(void *slot)
{
	struct slot *s = slot;
	while (!s->must_end && !s->is_lost) {
		s->is_lost = s->row->poll(s->state, &s->failure) < 0;
		s->set->on_poll(s->set->listener);
	}
	if (s->is_lost)
		eventfd_write(s->set->context->wake_fd, 1);
	return NULL;
}

/* A watchdog and an eventfd serve one thread, so the source gets its own for as long as it has a
 * thread. */
static void start_thread(struct slot *s)
{
	s->must_end = false;
	s->context.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	s->context.watchdog = vp_watchdog_new(s->context.vm, s->context.options.timeout);
	vp_watchdog_set_background(s->context.watchdog, &s->must_end);
	s->thread = g_thread_new(s->row->name, poll_until_ended, s);
}

static void end_thread(struct slot *s)
{
	if (!s->thread)
		return;
	s->must_end = true;
	eventfd_write(s->context.wake_fd, 1);
	g_thread_join(g_steal_pointer(&s->thread));
	vp_closep(&s->context.wake_fd);
	vp_watchdog_free(s->context.watchdog);
	s->context.wake_fd = s->set->context->wake_fd;
	s->context.watchdog = s->set->context->watchdog;
}

static void close_slot(struct slot *s)
{
	end_thread(s);
	if (s->state)
		s->row->close(g_steal_pointer(&s->state));
	s->is_fallback = false;
	s->is_lost = false;
	if (!has_own_thread(s))
		vp_setup_time_end(s->set->context->setup_time);
}

static void stop_and_close(struct slot *s)
{
	end_thread(s);
	if (!s->is_lost)
		s->row->stop(s->state, &s->failure);
	close_slot(s);
}

static void claim(struct vp_source_context *context)
{
	struct slot *claimant = (struct slot *)context;
	EACH_SLOT(s, claimant->set)
	{
		if (s <= claimant || !s->state || !(s->context.gives & context->gives))
			continue;
		bool had_thread = s->thread;
		end_thread(s);
		if (s->context.gives & ~context->gives) {
			s->context.gives &= ~context->gives;
			if (had_thread)
				start_thread(s);
		} else {
			stop_and_close(s);
		}
	}
}

struct vp_source_set *vp_source_set_new(const struct vp_source *const *table,
					const struct vp_source_context *context,
					void (*on_poll)(void *), void *listener)
{
	size_t count = 0;
	while (table[count])
		count++;
	struct vp_source_set *set = g_malloc0(sizeof(*set) + count * sizeof(struct slot));
	set->context = context;
	set->on_poll = on_poll;
	set->listener = listener;
	set->count = count;
	EACH_SLOT(s, set)
	{
		s->set = set;
		s->row = *table++;
	}
	return set;
}

void vp_source_set_free(struct vp_source_set *set)
{
	if (!set)
		return;
	EACH_SLOT(s, set)
	close_slot(s);
	g_free(set->why_no_better);
	g_free(set);
}

/* A source with a thread of its own takes its snapshot at once, since the thread then goes on. */
static int open_slot(struct slot *s, unsigned gives, const char *why_no_better)
{
	s->context = *s->set->context;
	s->context.gives = gives;
	s->context.claim = has_own_thread(s) ? NULL : claim;
	s->context.why_no_better = why_no_better;
	int r = s->row->open(&s->context, &s->state, &s->failure);
	s->context.why_no_better = NULL;
	if (r == 0 && has_own_thread(s))
		r = s->row->snapshot(s->state, &s->failure);
	if (r < 0) {
		close_slot(s);
		return r;
	}
	if (!has_own_thread(s))
		return 0;
	s->context.history->has_stored = true;
	if (s->context.options.follow)
		start_thread(s);
	return 0;
}

bool vp_source_set_start_fallbacks(struct vp_source_set *set)
{
	unsigned given = vp_source_set_gives(set);
	bool any = false;
	EACH_SLOT(s, set)
	{
		unsigned gives = s->row->gives & ~given;
		if (has_own_thread(s) && !s->state && gives &&
		    vp_source_probe(s->row, set->context).availability == VP_AVAILABLE) {
			s->is_fallback = open_slot(s, gives, NULL) == 0;
			s->failed_as_fallback = !s->is_fallback;
		}
		given |= s->is_fallback ? s->context.gives : 0;
		any |= s->is_fallback;
	}
	return any;
}

/* Call this before a source is counted in. Only the best source's reason is kept. */
static void note_reason(struct vp_source_set *set, const char *why)
{
	if (vp_source_set_gives(set))
		return;
	g_free(set->why_no_better);
	set->why_no_better = g_strdup(why);
}

bool vp_source_set_adopt_fallbacks(struct vp_source_set *set, const char *why)
{
	bool any = false;
	EACH_SLOT(s, set)
	{
		if (!s->is_fallback)
			continue;
		vp_source_set_close_lost(set);
		note_reason(set, why);
		s->is_fallback = false;
		any = true;
	}
	return any;
}

void vp_source_set_end_threads(struct vp_source_set *set)
{
	EACH_SLOT(s, set)
	{
		end_thread(s);
		if (s->is_fallback)
			stop_and_close(s);
	}
}

/* Returns the open source that uses the connection, or NULL. */
static struct slot *connected(struct vp_source_set *set)
{
	EACH_SLOT(s, set)
	if (s->state && !has_own_thread(s))
		return s;
	return NULL;
}

/* One walk through the table. */
struct source_walk {
	unsigned given;	      /* by the rows so far */
	struct vp_error why;  /* the rows so far have given nothing */
	struct vp_probe last; /* of the last row that was probed */
	bool has_tried, has_skipped;
};

/* Fails only if no further row is to be tried. */
static int try_row(struct slot *s, struct source_walk *w, struct vp_failure *failure)
{
	w->last = vp_source_probe(s->row, s->set->context);
	if (w->last.availability != VP_AVAILABLE) {
		/* What keeps the agent out matters more than an option that was not given. */
		if (!has_own_thread(s))
			vp_error_format(&w->why, "%s", w->last.reason);
		return 0;
	}
	note_reason(s->set, w->why.message);
	bool is_hopeless = s->failed_as_fallback && !w->has_tried;
	s->failed_as_fallback = false;
	if (!is_hopeless && open_slot(s, s->row->gives & ~w->given, w->why.message) == 0) {
		w->given |= s->context.gives;
		return 0;
	}
	*failure = s->failure;
	if (failure->recovery != VP_DEGRADE)
		return -EIO;
	/* Such a source fails for reasons of its own, which do not say why there is no agent. */
	if (has_own_thread(s))
		vp_error_prepend(&failure->error, "no agent (%.400s), and no names from its RAM",
				 w->why.message);
	if (w->given)
		vp_detail_vm(s->context.vm->name, "%s", s->failure.error.message);
	w->why = failure->error;
	w->has_tried = true;
	return 0;
}

static int none_is_available(const struct vp_vm *vm, const struct vp_probe *last,
			     struct vp_failure *failure)
{
	if (vm->facts.paused)
		return vp_fail(failure, VP_DROP, VP_PAUSED, vm->name);
	if (last->availability == VP_NOT_RUNNING)
		return vp_fail(failure, VP_DEGRADE,
			       "qemu-ga does not run in it. Wait if it is booting, else install "
			       "and start qemu-guest-agent there");
	if (!vm->uuid)
		return vp_fail(failure, VP_DEGRADE,
			       "it has %s; give one, as 'virt-perf doctor --process %u' shows",
			       last->reason, vm->pid);
	return vp_fail(failure, VP_DEGRADE,
		       "it has %s; 'virt-perf doctor --vm %s' shows how to add one", last->reason,
		       vm->name);
}

int vp_source_set_open(struct vp_source_set *set, unsigned required, struct vp_failure *failure)
{
	struct source_walk w = { .why = { "" } };
	EACH_SLOT(s, set)
	{
		bool suffices = (s->row->gives & required) == required;
		if (s->is_fallback && suffices && s->row->gives & ~w.given) {
			note_reason(set, w.why.message);
			s->is_fallback = false;
		}
		if (s->state)
			w.given |= s->is_fallback ? 0 : s->context.gives;
		else if (!suffices || !vp_source_is_permitted(s->row, set->context))
			w.has_skipped = true;
		else if (s->row->gives & ~w.given && (has_own_thread(s) || !connected(set)))
			VP_TRY(try_row(s, &w, failure));
	}
	if (w.given && (w.given & required) == required)
		return 0;
	if (w.has_tried)
		return vp_failure_set(failure, VP_DEGRADE);
	return w.has_skipped ? vp_fail(failure, VP_DEGRADE, "%s", w.why.message)
			     : none_is_available(set->context->vm, &w.last, failure);
}

static int note_result(struct slot *s, int result)
{
	s->is_lost = result < 0;
	return result;
}

int vp_source_set_snapshot(struct vp_source_set *set, struct vp_failure *failure)
{
	struct slot *s = connected(set);
	int r = s ? note_result(s, s->row->snapshot(s->state, failure)) : 0;
	set->context->history->has_stored = true;
	return r;
}

static int check_threads(struct vp_source_set *set, struct vp_failure *failure)
{
	EACH_SLOT(s, set)
	{
		if (is_adopted(s) && has_own_thread(s) && s->is_lost) {
			*failure = s->failure;
			return -EIO;
		}
	}
	return 0;
}

int vp_source_set_poll(struct vp_source_set *set, struct vp_failure *failure)
{
	VP_TRY(check_threads(set, failure));
	struct slot *s = connected(set);
	if (s)
		return note_result(s, s->row->poll(s->state, failure));
	vp_wait_for_fd(-1, 0, vp_now() + VP_SECOND, set->context->wake_fd);
	return 0;
}

int vp_source_set_renew(struct vp_source_set *set, struct vp_failure *failure)
{
	int r = 0;
	EACH_SLOT(s, set)
	{
		if (!is_adopted(s))
			continue;
		if (s->row->renew && !s->thread) {
			s->row->renew(s->state);
			continue;
		}
		end_thread(s);
		r = note_result(s, vp_fail(failure, VP_RETRY, "its connection was being renewed"));
	}
	return r;
}

int vp_source_set_stop(struct vp_source_set *set, struct vp_failure *failure)
{
	EACH_SLOT(s, set)
	if (is_adopted(s))
		end_thread(s);
	VP_TRY(check_threads(set, failure));
	EACH_SLOT(s, set)
	if (is_adopted(s))
		VP_TRY(note_result(s, s->row->stop(s->state, failure)));
	return 0;
}

int vp_source_set_fetch(struct vp_source_set *set, struct vp_failure *failure)
{
	EACH_SLOT(s, set)
	if (is_adopted(s) && s->context.gives & (VP_GIVES_FILES | VP_GIVES_KERNEL_TEXT))
		VP_TRY(note_result(s, s->row->fetch(s->state, failure)));
	return 0;
}

unsigned vp_source_set_close_lost(struct vp_source_set *set)
{
	unsigned required = 0;
	EACH_SLOT(s, set)
	{
		if (!is_adopted(s) || !s->is_lost)
			continue;
		/* The other run may have had any source, so any may follow it. */
		required |= s->row->route == VP_VIA_RELAY ? 0 : s->context.gives;
		close_slot(s);
	}
	return required;
}

unsigned vp_source_set_gives(const struct vp_source_set *set)
{
	unsigned gives = 0;
	EACH_SLOT(s, set)
	gives |= is_adopted(s) && !s->is_lost ? s->context.gives : 0;
	return gives;
}

char *vp_source_set_describe(const struct vp_source_set *set)
{
	GString *text = g_string_new(NULL);
	EACH_SLOT(s, set)
	if (is_adopted(s))
		g_string_append_printf(text, "%s%s", text->len ? " and " : "",
				       s->context.access_method);
	if (!(vp_source_set_gives(set) & VP_GIVES_TASKS))
		g_string_append_printf(text, ", for kernel names only (%.900s)",
				       set->why_no_better);
	return g_string_free(text, FALSE);
}
