/* All that is known of a guest during one boot. Times are on the host recording's clock. */
#pragma once

#include "host/model/clock.h"
#include "host/model/dso.h"
#include "host/model/kernel.h"
#include "host/model/tasks.h"
#include "host/model/timeline.h"

/* The plain facts of a boot, which whoever feeds the model sets. */
struct vp_boot_info {
	uint64_t id;
	char *boot_id, *release, *arch; /* printable; NULL for copied files */
	struct vp_span life;		/* in which samples may be this boot's */
	struct vp_span watched;		/* outside this, the symbols are only assumed to fit */
	bool is_timed;			/* its times can be compared with the samples' exactly */
	bool is_rejected;		/* it names nothing */
	bool clock_has_stepped;		/* so its tasks are unknown until the next connection */

	const char *reference_symbol; /* at which `text` starts; NULL if the guest named none */
	struct vp_span text;	      /* addresses */
	const char *clock_source;
	uint64_t stack_period; /* ns between the guest's own samples at first; 0 if it took none */
};

struct vp_boot;

/* The caller owns the result. */
struct vp_boot *vp_boot_new(struct vp_scratch *scratch);
void vp_boot_free(struct vp_boot *boot);

/* These return the parts of a boot, which last as long as it does. */
struct vp_boot_info *vp_boot_info(const struct vp_boot *boot);
struct vp_clock *vp_boot_clock(const struct vp_boot *boot);
struct vp_kernel *vp_boot_kernel(const struct vp_boot *boot);
struct vp_timeline *vp_boot_timeline(const struct vp_boot *boot);
struct vp_dsos *vp_boot_dsos(const struct vp_boot *boot);
const struct vp_tasks *vp_boot_tasks(const struct vp_boot *boot);

/* Takes a task event. Each CPU reports its own, so they wait to be put in order. `dso` is a MAP
 * event's, or NULL. Past VP_MAX_TASK_OBJECTS, tasks are unknown until pruning has made room. */
void vp_boot_add_event(struct vp_boot *boot, const struct vp_task_event *event, struct vp_dso *dso);
/* Applies the events up to a time before which no more will come. */
void vp_boot_apply_events(struct vp_boot *boot, uint64_t up_to);
/* Notes that nothing is known of tasks from `time` on, and drops the events after it. */
void vp_boot_stop_following(struct vp_boot *boot, uint64_t time);
/* Frees what no query from `before` on needs. */
void vp_boot_prune(struct vp_boot *boot, uint64_t before);

/* Returns about how much memory the boot takes, apart from its symbols. */
uint64_t vp_boot_bytes(const struct vp_boot *boot);
/* Returns whether task events had to be left out. */
bool vp_boot_overflowed(const struct vp_boot *boot);
/* Returns whether the guest itself showed that it was in this boot at that time. */
bool vp_boot_is_proven_at(const struct vp_boot *boot, uint64_t time);
