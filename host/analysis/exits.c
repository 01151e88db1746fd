#include "host/analysis/exits.h"

#define TEXT_BLOCK 4096

struct vp_exits *vp_exits_new(void)
{
	const struct vp_exits exits = { .rows = g_ptr_array_new(),
					.texts = g_string_chunk_new(TEXT_BLOCK) };
	return g_memdup2(&exits, sizeof(exits));
}

static void free_row(struct vp_exit_row *row)
{
	g_array_unref(row->causes);
	g_free(row);
}

void vp_exits_free(struct vp_exits *exits)
{
	if (!exits)
		return;
	VP_EACH(struct vp_exit_row, row, exits->rows)
		free_row(row);
	g_ptr_array_unref(exits->rows);
	g_string_chunk_free(exits->texts);
	g_free(exits);
}

const char *vp_exits_keep_text(struct vp_exits *exits, const char *text)
{
	return text ? g_string_chunk_insert(exits->texts, text) : NULL;
}

struct vp_exit_row *vp_exits_add(struct vp_exits *exits, const struct vp_exit_row *row)
{
	struct vp_exit_row *copy = g_memdup2(row, sizeof(*row));
	copy->vm = vp_exits_keep_text(exits, row->vm);
	copy->reason = vp_exits_keep_text(exits, row->reason);
	copy->function = vp_exits_keep_text(exits, row->function);
	copy->process = vp_exits_keep_text(exits, row->process);
	copy->causes = g_array_new(FALSE, FALSE, sizeof(struct vp_exit_cause_row));
	g_ptr_array_add(exits->rows, copy);
	return copy;
}

void vp_exits_retain(struct vp_exits *exits, bool (*keeps)(struct vp_exit_row *row, void *context),
		     void *context)
{
	int kept = 0;
	VP_EACH(struct vp_exit_row, row, exits->rows) {
		if (keeps(row, context))
			exits->rows->pdata[kept++] = row;
		else
			free_row(row);
	}
	g_ptr_array_set_size(exits->rows, kept);
}

GHashTable *vp_exits_pids(const struct vp_exits *exits)
{
	GHashTable *pids = g_hash_table_new(NULL, NULL);
	if (exits)
		VP_EACH(const struct vp_exit_row, row, exits->rows)
			g_hash_table_add(pids, GUINT_TO_POINTER(row->machine_pid));
	return pids;
}
