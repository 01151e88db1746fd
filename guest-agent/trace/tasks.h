/* Turns the kernel's records about tasks, and what /proc says of those that already run, into the
 * task events that the host gets. It gives each map its file, and adds what the kernel leaves out:
 * the names of new kernel threads, and new maps where a JIT's names change. */
#pragma once

#include "guest-agent/files/process.h"

struct vp_task_tracker;

/* Returns a set without processes, which the caller frees. Events are appended to `out`. */
struct vp_task_tracker *vp_task_tracker_new(struct vp_files *files, struct vp_buffer *out);
/* Frees the set, and ends its use of files. It accepts NULL. */
void vp_task_tracker_free(struct vp_task_tracker *tasks);
/* Takes in a record. They must come in the order of their times. Returns true if it needed a
 * process to be still there. */
bool vp_task_tracker_apply(struct vp_task_tracker *tasks, const struct vp_task_event *event,
			   const struct vp_file_identity *identity);
/* Does the work that later records could have made needless. It must follow each batch of them. */
void vp_task_tracker_end_batch(struct vp_task_tracker *tasks);
/* Returns a process, or NULL. It is valid until the next record or scan. */
const struct vp_tracee *vp_task_tracker_find(const struct vp_task_tracker *tasks, uint32_t pid);
/* Describes a running process from /proc. */
void vp_task_tracker_scan(struct vp_task_tracker *tasks, uint32_t pid);
/* Returns a process that is due to be scanned, or 0. That is one of which something is missing,
 * because a lookup failed or its parent was not known, or one whose old maps have piled up. */
uint32_t vp_task_tracker_next_to_scan(struct vp_task_tracker *tasks, uint64_t now);
/* Returns the last process since the previous call that has too many maps to list, or 0. */
uint32_t vp_task_tracker_take_cut(struct vp_task_tracker *tasks);
/* Checks for perf maps that have been replaced: a few in turn at each call, or `all` of them. */
void vp_task_tracker_check_jits(struct vp_task_tracker *tasks, bool all);
/* Returns the time from which a later check of a perf map may yet take names back. */
uint64_t vp_task_tracker_final_until(const struct vp_task_tracker *tasks);
/* Forgets every process, after records were dropped. */
void vp_task_tracker_reset(struct vp_task_tracker *tasks);
