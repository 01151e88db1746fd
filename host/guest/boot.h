/* All that is known of a guest during one boot. Times are on the host recording's clock. */
#pragma once

#include "host/guest/clock.h"
#include "host/guest/kernel.h"
#include "host/guest/tasks.h"

struct vp_cpu {
	struct vp_spool *switches, *stacks;
	uint64_t last_switch, last_stack;
	size_t recent_blocks,
		recent_switches; /* where the last search ended; the next is mostly near */
};

struct vp_boot {
	struct vp_span life;
	struct vp_span watched; /* outside this, the symbols are only assumed to fit */
	uint64_t trusted_until; /* of a guest that is lost while its samples still come */
	char *id, *release, *arch;
	const char *reference_symbol; /* at which `text` starts; NULL if the guest named none */
	struct vp_span text;	      /* addresses */
	struct vp_clock *clock;
	const char *clock_source;
	struct vp_kernel *kernel;
	struct vp_tasks *tasks;
	GPtrArray *files;
	GArray *cpus;	       /* vp_cpu; empty if tasks were not followed */
	GHashTable *ran;       /* the tids that were ever on a CPU */
	uint64_t stack_period; /* ns between the guest's own samples; 0 if it took none */
	struct vp_scratch *scratch;
};

/* Each CPU reports its own events, so they wait to be put in order. */
struct vp_waiting_event {
	uint64_t time;
	struct vp_task_event event;
	struct vp_file *file;
};

struct vp_boot *vp_boot_new(struct vp_scratch *scratch);
void vp_boot_free(struct vp_boot *boot);
/* `id` is as the guest sent it. */
bool vp_boot_has_id(const struct vp_boot *boot, const char *id);
/* Whether a watch has left the name of a kernel address standing. */
bool vp_boot_trusts(const struct vp_boot *boot, uint64_t address, uint64_t time);
void vp_boot_set_cpus(struct vp_boot *boot, uint32_t count);
struct vp_file *vp_boot_add_file(struct vp_boot *boot, enum vp_file_kind kind, const char *path);

/* From `time` on, `tid` runs. These ignore a CPU that the guest does not have. */
void vp_boot_add_switch(struct vp_boot *boot, uint64_t cpu, uint64_t time, uint32_t tid);
void vp_boot_add_stack(struct vp_boot *boot, struct vp_stack *stack);
/* For any task event, in the order of their times. */
void vp_boot_apply(struct vp_boot *boot, const struct vp_task_event *event, struct vp_file *file);
/* Takes those up to `time` out of an array of vp_waiting_event, and applies them. */
void vp_boot_apply_up_to(struct vp_boot *boot, GArray *waiting, uint64_t time);
/* Nothing is known of tasks from `time` on. */
void vp_boot_stop_following(struct vp_boot *boot, uint64_t time);

/* VP_TID_UNKNOWN if unknown. Narrows `*same` to the times with the same answer. */
uint32_t vp_boot_running(const struct vp_boot *boot, uint32_t cpu, uint64_t time,
			 struct vp_span *same);
void vp_boot_want_files_that_ran(const struct vp_boot *boot);
