/* The threads of the host, each as one object from its fork to its exit.
 *
 * A task in tasks.h ends when its thread is renamed, since a sample's name is the one of its own
 * time. CPU time is charged to a thread whatever it was called, which takes this longer life. The
 * kernel gives the tid of a thread that has ended to another, so one tid can have several. */
#pragma once

#include "common/messages.h"
#include "host/model/limits.h"
#include "host/model/timeline.h"

/* The kernel records this pid and tid for a thread that has nearly ended. */
#define VP_NO_TID UINT32_MAX

struct vp_thread {
	uint32_t pid, tid;
	uint64_t number;	    /* counts the table's threads from 0 */
	struct vp_span life;	    /* as far as its fork and its exit were recorded */
	char name[VP_MAX_COMM + 1]; /* the latest; empty if it is unknown */
	bool has_inherited_name;    /* from its parent, so the name does not say what it does */
	bool is_kernel_thread;
	bool has_record; /* a record of its fork, name or exit has come */

	struct vp_thread *earlier; /* that had the same tid, or NULL */
};

struct vp_thread_table;

/* The caller owns the result. */
struct vp_thread_table *vp_thread_table_new(void);
void vp_thread_table_free(struct vp_thread_table *table);

/* Applies a fork, an exit or a new name, in the order of time. What perf found when it started has
 * the time 0. Other events are ignored. */
void vp_thread_table_apply(struct vp_thread_table *table, const struct vp_task_event *event);
/* Returns a process's thread at that time, and adds one without a name if there is none. */
struct vp_thread *vp_thread_table_get(struct vp_thread_table *table, uint32_t pid, uint32_t tid,
				      uint64_t time);
/* Frees the threads that had ended well before that time. */
void vp_thread_table_prune(struct vp_thread_table *table, uint64_t before);

/* Returns the thread that had the tid at that time, in any process, or NULL. */
const struct vp_thread *vp_thread_table_find(const struct vp_thread_table *table, uint32_t tid,
					     uint64_t time);
/* Returns all threads that are held, in the order of their numbers. */
const GPtrArray *vp_thread_table_all(const struct vp_thread_table *table);

/* Returns the index in a thread's name if a VMM has named it as a vCPU, and otherwise VP_NO_CPU. */
uint32_t vp_thread_vcpu_index(const struct vp_thread *thread);
