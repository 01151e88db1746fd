#include "host/cli/triggers.h"

#include "host/base/files.h"
#include "host/cli/saver.h"
#include "host/profile/output.h"
#include "host/profile/tables.h"

struct vp_triggers {
	struct vp_trigger_setup setup;
	uint64_t due_at; /* 0 unless a profile is wanted */
	uint64_t held_off_until;
	const struct vp_rule *rule; /* that it is wanted for, or NULL */
	struct vp_span held;
	struct vp_saver *saver; /* NULL unless one is being written */
	uint64_t profiles;
};

struct vp_triggers *vp_triggers_new(const struct vp_trigger_setup *setup)
{
	return g_memdup2(&(struct vp_triggers){ .setup = *setup }, sizeof(struct vp_triggers));
}

void vp_triggers_free(struct vp_triggers *t)
{
	g_free(t);
}

void vp_triggers_pull(struct vp_triggers *t, const char *reason)
{
	vp_note("%s; %s", reason, t->due_at ? "a profile is due already" : "a profile follows");
	t->due_at = t->due_at ? t->due_at : vp_now() + t->setup.after;
}

/* It lies in the ring, so that a profile which is recovered after a kill has it too. */
static int save_incident(const struct vp_triggers *t, struct vp_error *err)
{
	json_object *rows = json_object_new_array(), *row = json_object_new_object();
	vp_json_set_text(row, "rule", t->rule->text);
	vp_json_set_number(row, "from_ns", t->held.from);
	vp_json_set_number(row, "until_ns", t->held.until);
	json_object_array_add(rows, row);
	return vp_table_save(t->setup.ring, VP_TRIGGER_TABLE, rows, err);
}

static void look_for_incident(struct vp_triggers *t, const struct vp_window *window)
{
	for (guint i = 0; i < t->setup.rules->len && !t->rule; i++) {
		const struct vp_rule *rule = &g_array_index(t->setup.rules, struct vp_rule, i);
		const struct vp_vm_times *vm = vp_rule_check(rule, window->times);
		if (!vm)
			continue;
		g_autofree char *reason =
			g_strdup_printf("%s holds for %s, at %.0f", rule->text, vm->vm->label,
					vp_gauge_read(rule->gauge, window->times, vm));
		vp_triggers_pull(t, reason);
		t->rule = rule;
		t->held = window->span;
		t->held_off_until = window->span.until + t->setup.hold_off;
	}
}

static int start_saver(struct vp_triggers *t, struct vp_error *err)
{
	t->due_at = 0;
	t->rule = NULL;
	return vp_saver_start(t->setup.directory, t->setup.directory, &t->saver, err);
}

int vp_triggers_check(struct vp_triggers *t, const struct vp_window *window, struct vp_error *err)
{
	if (window->span.until >= t->held_off_until)
		look_for_incident(t, window);
	if (t->rule && vp_rule_check(t->rule, window->times)) {
		t->held.until = window->span.until;
		VP_TRY(save_incident(t, err));
	}
	/* An interval may end a little before its time. */
	uint64_t slack = (window->span.until - window->span.from) / 4;
	return t->due_at && vp_now() + slack >= t->due_at && !t->saver ? start_saver(t, err) : 0;
}

/* The newest always stays. */
static void delete_oldest_profiles(const struct vp_triggers *t)
{
	g_autoptr(GPtrArray) profiles = vp_list_matching(t->setup.directory, VP_SAVED_PROFILES);
	uint64_t size = 0;
	for (guint i = profiles->len; i--;) {
		size += vp_tree_size(profiles->pdata[i]);
		if (size <= t->setup.profiles_size || i + 1 == profiles->len)
			continue;
		vp_remove_tree(profiles->pdata[i]);
		vp_note("deleted %s, to stay within --profiles-size", (char *)profiles->pdata[i]);
	}
}

static int finish_saver(struct vp_triggers *t, struct vp_error *err)
{
	g_autofree char *profile = NULL;
	VP_TRY(vp_saver_finish(g_steal_pointer(&t->saver), &profile, err));
	g_autofree char *incident = g_build_filename(t->setup.ring, VP_TRIGGER_TABLE, NULL);
	t->profiles++;
	if (!t->rule)
		unlink(incident);
	vp_note("wrote %s; see it with: virt-perf summary -i %s", profile, profile);
	delete_oldest_profiles(t);
	return 0;
}

void vp_triggers_poll(struct vp_triggers *t)
{
	struct vp_error why;
	if (t->saver && vp_saver_has_ended(t->saver) && finish_saver(t, &why) < 0)
		vp_warn("%s. The recording goes on, so --save can still write it elsewhere",
			why.message);
}

int vp_triggers_save_now(struct vp_triggers *t, struct vp_error *err)
{
	VP_TRY(start_saver(t, err));
	return finish_saver(t, err);
}

int vp_triggers_finish(struct vp_triggers *t, struct vp_error *err)
{
	if (t->saver)
		VP_TRY(finish_saver(t, err));
	return t->due_at && vp_ring_has_begun(t->setup.ring) ? vp_triggers_save_now(t, err) : 0;
}

uint64_t vp_triggers_profiles(const struct vp_triggers *t)
{
	return t->profiles;
}
