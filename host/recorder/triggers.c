#include "host/recorder/triggers.h"

#include "host/base/files.h"
#include "host/base/string_hash.h"
#include "host/counters/rollup.h"
#include "host/profile/output.h"
#include "host/profile/tables.h"
#include "host/recorder/retention.h"
#include "host/recorder/saver.h"

#include <math.h>

#define FIRST_PAUSE (2 * VP_SECOND)
#define LONGEST_PAUSE (300 * VP_SECOND)
/* A figure may take a few intervals to become known. */
#define INTERVALS_TO_KNOW 10

struct incident {
	const struct vp_condition *rule; /* NULL for a signal */
	char *vm;
	uint32_t pid;
	struct vp_span held;
};

/* A profile that is wanted. */
struct request {
	GArray *incidents; /* those of rules first */
	uint64_t made_at, due_at, latest;
	uint64_t until; /* its end, or 0 while it takes further incidents */
	unsigned failures;
};

/* What has been seen of a rule's figure. */
struct figure {
	bool was_known;
	uint64_t intervals_unknown;
};

struct vp_triggers {
	struct vp_trigger_setup setup;
	struct figure *figures; /* one for each rule */
	GHashTable *held_off;	/* by a VM's label, which outlasts a restart: until when */
	GPtrArray *requests;	/* oldest first */
	struct request *open;	/* the last of them, or NULL if that has its end */
	struct request *saving;
	struct vp_saver *saver; /* NULL unless a profile is being written */
	uint64_t retry_at, pause;
	uint64_t profiles;
};

static void clear_incident(void *incident)
{
	g_free(((struct incident *)incident)->vm);
}

static void free_request(void *request)
{
	g_array_unref(((struct request *)request)->incidents);
	g_free(request);
}

struct vp_triggers *vp_triggers_new(const struct vp_trigger_setup *setup)
{
	struct vp_triggers *t = g_new(struct vp_triggers, 1);
	*t = (struct vp_triggers){
		.setup = *setup,
		.figures = g_new0(struct figure, setup->rules->len),
		.held_off = g_hash_table_new_full(vp_string_hash, g_str_equal, g_free, g_free),
		.requests = g_ptr_array_new_with_free_func(free_request),
	};
	return t;
}

void vp_triggers_free(struct vp_triggers *t)
{
	if (!t)
		return;
	g_free(t->figures);
	g_hash_table_unref(t->held_off);
	g_ptr_array_unref(t->requests);
	g_free(t);
}

static void add_rows(const struct request *request, json_object *rows)
{
	for (guint i = 0; request && i < request->incidents->len; i++) {
		const struct incident *incident =
			&g_array_index(request->incidents, struct incident, i);
		json_object *row = json_object_new_object();
		if (incident->rule) {
			vp_json_set_text(row, "rule", incident->rule->text);
			vp_json_set_text(row, "vm", incident->vm);
			vp_json_set_number(row, "pid", incident->pid);
		}
		vp_json_set_number(row, "from_ns", incident->held.from);
		vp_json_set_number(row, "until_ns", incident->held.until);
		json_object_array_add(rows, row);
	}
}

/* The saver copies the table into the profile. It lies in the ring, so that a profile which is
 * recovered after a kill has it too. This takes over `rows`. */
static int save_table(const struct vp_triggers *t, json_object *rows, bool is_for_saver,
		      struct vp_error *err)
{
	if (is_for_saver)
		vp_json_set_number(json_object_array_get_idx(rows, 0), "serial",
				   vp_retention_next_serial(t->setup.directory));
	return vp_table_save(t->setup.recorder->ring, VP_TRIGGER_TABLE, rows, err);
}

/* While a saver is at work, the table is that of its profile. */
static int save_requests(const struct vp_triggers *t, struct vp_error *err)
{
	json_object *rows = json_object_new_array();
	VP_EACH(const struct request, request, t->requests)
		if (!t->saving || request == t->saving)
			add_rows(request, rows);
	return save_table(t, rows, t->saving, err);
}

/* A failure here shows again, and is reported, when the profile is due. */
static void note_requests(const struct vp_triggers *t)
{
	struct vp_error ignored;
	g_autofree char *table = g_build_filename(t->setup.recorder->ring, VP_TRIGGER_TABLE, NULL);
	if (!t->requests->len)
		unlink(table);
	else if (!t->saver)
		save_requests(t, &ignored);
}

/* A host in trouble can hold the monitor up for longer than --keep. A profile that ended with the
 * first interval after that would not reach back to its trigger. */
static void close_if_overdue(struct vp_triggers *t, uint64_t now)
{
	const uint64_t interval = t->setup.watch->interval;
	if (!t->open || now <= t->open->latest + interval)
		return;
	t->open->until = t->open->latest + interval;
	t->open = NULL;
}

/* Each incident gets its --after, as long as the first stays in the later half of the profile. */
static void add_incident(struct vp_triggers *t, const struct incident *incident, const char *reason)
{
	vp_note("%s; %s", reason, t->open ? "a profile is due already" : "a profile follows");
	const struct vp_watch_setup *watch = t->setup.watch;
	if (!t->open) {
		t->open = g_new0(struct request, 1);
		t->open->incidents = g_array_new(FALSE, FALSE, sizeof(struct incident));
		g_array_set_clear_func(t->open->incidents, clear_incident);
		t->open->made_at = incident->held.until;
		t->open->latest = incident->held.until +
				  MAX(t->setup.after,
				      vp_sub_sat(t->setup.recorder->keep / 2, 2 * watch->interval));
		g_ptr_array_add(t->requests, t->open);
	}
	t->open->due_at = MIN(incident->held.until + t->setup.after, t->open->latest);
	GArray *incidents = t->open->incidents;
	bool has_signal = incidents->len &&
			  !g_array_index(incidents, struct incident, incidents->len - 1).rule;
	if (has_signal && !incident->rule)
		g_array_index(incidents, struct incident, incidents->len - 1).held.until =
			incident->held.until;
	else
		g_array_insert_vals(incidents, incidents->len - has_signal, incident, 1);
}

void vp_triggers_pull(struct vp_triggers *t, const char *reason)
{
	uint64_t now = vp_now();
	close_if_overdue(t, now);
	/* Whoever asks may just have mended what made the last saver fail. */
	t->retry_at = 0;
	add_incident(t, &(struct incident){ .held = { now, now } }, reason);
	note_requests(t);
}

static struct incident *open_incident(const struct vp_triggers *t, uint32_t pid)
{
	for (guint i = 0; t->open && i < t->open->incidents->len; i++)
		if (g_array_index(t->open->incidents, struct incident, i).pid == pid)
			return &g_array_index(t->open->incidents, struct incident, i);
	return NULL;
}

static void take_hit(struct vp_triggers *t, const struct vp_condition *rule,
		     const struct vp_vm_account *vm, double figure, struct vp_span span)
{
	struct incident *known = open_incident(t, vm->pid);
	if (known && known->rule == rule)
		known->held.until = span.until;
	if (known || g_hash_table_contains(t->held_off, vm->label))
		return;
	g_autofree char *reason =
		g_strdup_printf("%s holds for %s, at %s", rule->text, vm->label,
				vp_amount(vp_counter_shown_unit(rule->counter), figure).text);
	add_incident(t, &(struct incident){ rule, g_strdup(vm->name), vm->pid, span }, reason);
	const uint64_t until = span.until + t->setup.hold_off;
	g_hash_table_insert(t->held_off, g_strdup(vm->label), g_memdup2(&until, sizeof(until)));
}

static bool is_for(const struct vp_condition *rule, const struct vp_watch *watch,
		   const struct vp_vm_account *vm)
{
	const struct vp_vm *found = vp_fleet_vm(vp_watch_fleet(watch), vm->pid);
	return vp_condition_is_for(rule,
				   &(struct vp_vm_identity){ .pid = vm->pid,
							     .name = vm->name,
							     .uuid = found ? found->uuid : NULL });
}

static void test_rule(struct vp_triggers *t, guint index, const struct vp_watch *watch)
{
	const struct vp_condition *rule = t->setup.rules->pdata[index];
	const struct vp_interval *interval = vp_watch_latest(watch);
	struct figure *seen = &t->figures[index];
	bool has_vm = false;
	VP_EACH(const struct vp_vm_times, vm, interval->times->vms) {
		if (!is_for(rule, watch, vm->vm))
			continue;
		double figure = vp_instance_shown_without_profiler(vm->counters, rule->counter);
		has_vm = true;
		seen->was_known |= !isnan(figure);
		if (vp_condition_holds(rule, figure))
			take_hit(t, rule, vm->vm, figure, interval->span);
	}
	if (has_vm && !seen->was_known && ++seen->intervals_unknown == INTERVALS_TO_KNOW)
		vp_warn("%s cannot hold while its figure is unknown, as %s has been so far; "
			"'virt-perf doctor' checks the host",
			rule->text, vp_counter_rows[rule->counter].name);
}

static gboolean has_passed(void *label, void *until, void *now)
{
	(void)label;
	return *(uint64_t *)until <= *(uint64_t *)now;
}

/* While it would have to wait for a saver anyway, it takes further incidents. */
static bool is_complete(const struct vp_triggers *t, const struct vp_recorder *recorder)
{
	const GArray *incidents = t->open->incidents;
	struct vp_span interval = vp_watch_latest(vp_recorder_watch(recorder))->span;
	uint64_t end = t->saver ? t->open->latest : t->open->due_at;
	/* The trigger must not leave the ring while the time after it is awaited. */
	if (vp_recorder_is_short(recorder))
		end = MIN(end, t->open->made_at + vp_recorder_kept(recorder) / 3);
	/* An interval may end a little before its time. */
	uint64_t slack = (interval.until - interval.from) / 4;
	return interval.until + slack >= end &&
	       interval.until >=
		       g_array_index(incidents, struct incident, incidents->len - 1).held.from;
}

void vp_triggers_check(struct vp_triggers *t, const struct vp_recorder *recorder)
{
	struct vp_span interval = vp_watch_latest(vp_recorder_watch(recorder))->span;
	/* A signal that came before the recording began gets its first interval. */
	if (t->open && t->open->latest >= vp_recorder_oldest(recorder))
		close_if_overdue(t, interval.until);
	g_hash_table_foreach_remove(t->held_off, has_passed, &interval.until);
	for (guint i = 0; i < t->setup.rules->len; i++)
		test_rule(t, i, vp_recorder_watch(recorder));
	if (!t->open)
		return;
	note_requests(t);
	if (is_complete(t, recorder))
		((struct request *)g_steal_pointer(&t->open))->until = interval.until;
}

static int finish_saver(struct vp_triggers *t, struct vp_error *err)
{
	g_autofree char *profile = NULL;
	VP_TRY(vp_saver_finish(g_steal_pointer(&t->saver), &profile, err));
	t->profiles++;
	vp_note("wrote %s; see it with: virt-perf summary -i %s", profile, profile);
	vp_retention_prune(t->setup.directory, t->setup.profiles_size);
	return 0;
}

static bool is_worth_retrying_at_once(const struct vp_triggers *t, int result)
{
	return result == -ENOSPC && vp_retention_delete_oldest(t->setup.directory);
}

static void take_result(struct vp_triggers *t, int result, const struct vp_error *why)
{
	struct request *request = g_steal_pointer(&t->saving);
	if (result == 0) {
		g_ptr_array_remove(t->requests, request);
		t->pause = 0;
	} else if (!is_worth_retrying_at_once(t, result)) {
		request->failures++;
		t->pause = CLAMP(2 * t->pause, FIRST_PAUSE, LONGEST_PAUSE);
		t->retry_at = vp_now() + t->pause;
		vp_warn("%s. It will be tried again. The recording goes on, so --save can still "
			"write it elsewhere",
			why->message);
	}
	note_requests(t);
}

/* One that fails again and again must not keep the others waiting. */
static struct request *next_request(const struct vp_triggers *t)
{
	struct request *next = NULL;
	VP_EACH(struct request, request, t->requests)
		if (request->until && (!next || request->failures < next->failures))
			next = request;
	return next;
}

static int start_saver(struct vp_triggers *t, struct vp_error *err)
{
	VP_TRY(save_requests(t, err));
	return vp_saver_start(t->setup.directory, t->setup.directory, t->saving->until, &t->saver,
			      err);
}

static void drop_lost_requests(struct vp_triggers *t, const struct vp_recorder *recorder)
{
	while (t->requests->len) {
		const struct request *oldest = t->requests->pdata[0];
		if (!oldest->until || oldest->until > vp_recorder_oldest(recorder))
			return;
		vp_warn("an incident has left the ring before its profile could be written; raise "
			"--size");
		g_ptr_array_remove_index(t->requests, 0);
		note_requests(t);
	}
}

void vp_triggers_poll(struct vp_triggers *t, struct vp_recorder *recorder)
{
	struct vp_error why;
	if (t->saver && vp_saver_has_ended(t->saver))
		take_result(t, finish_saver(t, &why), &why);
	vp_retention_make_room(t->setup.directory, t->saver ? 0 : vp_recorder_bytes(recorder));
	if (!t->saver)
		drop_lost_requests(t, recorder);
	if (!t->saver && vp_now() >= t->retry_at && (t->saving = next_request(t))) {
		int r = start_saver(t, &why);
		if (r < 0)
			take_result(t, r, &why);
	}
	const struct request *oldest = t->requests->len ? t->requests->pdata[0] : NULL;
	vp_recorder_keep_for(recorder, !oldest	       ? VP_FOREVER
				       : oldest->until ? oldest->until
						       : oldest->due_at);
}

bool vp_triggers_end(struct vp_triggers *t)
{
	struct vp_error tried_again;
	if (t->saver && finish_saver(t, &tried_again) == 0)
		g_ptr_array_remove(t->requests, t->saving);
	t->saving = t->open = NULL;
	note_requests(t);
	bool is_due = t->requests->len;
	g_ptr_array_set_size(t->requests, 0);
	return is_due;
}

static int save_left_ring(struct vp_triggers *t, struct vp_error *err)
{
	const char *directory = t->setup.directory, *ring = t->setup.recorder->ring;
	vp_retention_make_room(directory, vp_tree_size(ring));
	json_object *rows = NULL;
	if (vp_table_load(ring, VP_TRIGGER_TABLE, &rows, err) < 0)
		rows = json_object_new_array();
	if (!json_object_is_type(json_object_array_get_idx(rows, 0), json_type_object))
		json_object_array_put_idx(rows, 0, json_object_new_object());
	VP_TRY(save_table(t, rows, true, err));
	VP_TRY(vp_saver_start(directory, directory, 0, &t->saver, err));
	return finish_saver(t, err);
}

int vp_triggers_save_now(struct vp_triggers *t, struct vp_error *err)
{
	int r = save_left_ring(t, err);
	while (is_worth_retrying_at_once(t, r))
		r = save_left_ring(t, err);
	return r;
}

uint64_t vp_triggers_profiles(const struct vp_triggers *t)
{
	return t->profiles;
}
