/* A guest's processes, threads and maps over time. */
#pragma once

#include "common/messages.h"
#include "host/guest/file.h"

struct vp_map {
	uint64_t from; /* it lasts until another covers it */
	uint64_t start, end, offset;
	struct vp_file *file; /* NULL for anonymous memory */
};

/* One address space: an exec starts another. */
struct vp_process {
	struct vp_span life;
	uint32_t pid;
	uint16_t ancestors;
	bool ended_by_exec;
	struct vp_process *parent; /* whose maps it inherited at life.from */
	struct vp_buffer maps;
	uint32_t inherited_maps;
	uint32_t wanted_maps; /* how many of its own have had their files marked */
};

/* One thread while it has one name. */
struct vp_task {
	struct vp_span life;
	uint32_t tid;
	const char *name; /* NULL if unknown */
	const struct vp_process *process;
};

/* The part of a map that no later map covers. */
struct vp_mapping {
	const struct vp_map *map; /* NULL if nothing is mapped */
	uint64_t start, end;
	struct vp_span life;
};

struct vp_tasks;

struct vp_tasks *vp_tasks_new(void);
void vp_tasks_free(struct vp_tasks *tasks);
/* Events must come in the order of their times. `file` is a MAP event's, or NULL. */
void vp_tasks_apply(struct vp_tasks *tasks, const struct vp_task_event *event,
		    struct vp_file *file);
/* NULL if unknown. Narrows `*same` to the times with the same answer. */
const struct vp_task *vp_tasks_find(const struct vp_tasks *tasks, uint32_t tid, uint64_t time,
				    struct vp_span *same);
struct vp_mapping vp_process_find(const struct vp_process *process, uint64_t address,
				  uint64_t time);
/* Marks as wanted the files of every process that thread `tid` ever belonged to. */
void vp_tasks_want_files(struct vp_tasks *tasks, uint32_t tid);
