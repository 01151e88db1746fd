/* A guest's processes and threads over time. */
#pragma once

#include "common/messages.h"
#include "host/model/limits.h"
#include "host/model/maps.h"

/* One address space: an exec starts another. */
struct vp_process {
	uint64_t id;
	struct vp_span life;
	uint32_t pid;
	struct vp_maps *maps; /* NULL for the idle task's */

	/* The rest belongs to tasks.c. */
	uint32_t tasks;
	bool ended_by_exec, seen_from_start, is_kernel_thread;
	uint64_t last_map;
};

/* One thread while it has one name. */
struct vp_task {
	uint64_t id;
	struct vp_span life; /* an exit does not end it, since the thread runs on for a while */
	uint64_t exited_at;
	uint32_t tid;
	char name[VP_MAX_COMM + 1]; /* empty if unknown */
	struct vp_process *process;
};

struct vp_tasks;

/* The caller owns the result. */
struct vp_tasks *vp_tasks_new(void);
void vp_tasks_free(struct vp_tasks *tasks);

/* Applies an event. Events must come in the order of their times. `dso` is a MAP's, or NULL. */
void vp_tasks_apply(struct vp_tasks *tasks, const struct vp_task_event *event, struct vp_dso *dso);
/* Frees what had ended by that time, except the threads in the set `running`. It calls
 * vp_dso_keep() on every file that is still mapped. */
void vp_tasks_prune(struct vp_tasks *tasks, uint64_t before, GHashTable *running);

/* Returns how many threads, processes and maps are held. */
size_t vp_tasks_held(const struct vp_tasks *tasks);
/* Returns the task with that tid, or NULL if it is unknown. Tid 0 is the idle task. Narrows `*same`
 * to the times with the same answer. */
const struct vp_task *vp_tasks_find(const struct vp_tasks *tasks, uint32_t tid, uint64_t time,
				    struct vp_span *same);
/* Returns whether an address outside the process's maps is sure not to be its code. */
bool vp_process_has_all_maps(const struct vp_process *process);
