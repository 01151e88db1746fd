#include "host/resolve/stack_walk.h"

struct position {
	uint64_t boot_id;
	GArray *cursors; /* by CPU */
	bool is_held;
};

struct vp_stack_walk {
	const struct vp_model *model;
	GHashTable *positions;
};

static void free_position(void *position)
{
	g_array_unref(((struct position *)position)->cursors);
	g_free(position);
}

struct vp_stack_walk *vp_stack_walk_new(const struct vp_model *model)
{
	struct vp_stack_walk *walk = g_new(struct vp_stack_walk, 1);
	walk->model = model;
	walk->positions = g_hash_table_new_full(g_int64_hash, g_int64_equal, free_position, NULL);
	return walk;
}

void vp_stack_walk_free(struct vp_stack_walk *walk)
{
	g_hash_table_unref(walk->positions);
	g_free(walk);
}

static GArray *cursors_of(struct vp_stack_walk *walk, const struct vp_boot *boot)
{
	struct position *position = g_hash_table_lookup(walk->positions, &vp_boot_info(boot)->id);
	if (!position) {
		position = g_new(struct position, 1);
		position->boot_id = vp_boot_info(boot)->id;
		position->cursors = g_array_new(FALSE, TRUE, sizeof(struct vp_timeline_cursor));
		g_array_set_clear_func(position->cursors, (GDestroyNotify)vp_timeline_cursor_clear);
		g_hash_table_add(walk->positions, position);
	}
	position->is_held = true;
	return g_array_set_size(position->cursors, vp_timeline_cpus(vp_boot_timeline(boot)));
}

static gboolean is_pruned(void *key, void *value, void *context)
{
	(void)value, (void)context;
	struct position *position = key;
	bool was_held = position->is_held;
	position->is_held = false;
	return !was_held;
}

int vp_stack_walk_on(struct vp_stack_walk *walk, uint64_t until, vp_stack_visitor visit,
		     void *context, struct vp_error *err)
{
	VP_EACH(const struct vp_guest, guest, vp_model_guests(walk->model)) {
		uint64_t known = MIN(until, vp_guest_info(guest)->known.until);
		VP_EACH(const struct vp_boot, boot, vp_guest_boots(guest)) {
			if (!vp_boot_info(boot)->stack_period)
				continue;
			GArray *cursors = cursors_of(walk, boot);
			struct vp_guest_stack next = { .guest = guest, .boot = boot };
			for (guint cpu = 0; cpu < cursors->len; cpu++)
				while (vp_timeline_next_stack(
					vp_boot_timeline(boot), cpu, known,
					&g_array_index(cursors, struct vp_timeline_cursor, cpu),
					&next.stack, &next.period))
					VP_TRY(visit(&next, context, err));
		}
	}
	g_hash_table_foreach_remove(walk->positions, is_pruned, NULL);
	return 0;
}
