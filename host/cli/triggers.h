/* Decides when `monitor` writes a profile, and keeps those profiles within their size. */
#pragma once

#include "host/analysis/rules.h"
#include "host/watch/window.h"

/* The pointers are borrowed. */
struct vp_trigger_setup {
	const char *directory, *ring;
	const GArray *rules; /* vp_rule */
	uint64_t after, hold_off;
	uint64_t profiles_size;
};

struct vp_triggers;

/* The caller owns the result; vp_triggers_free() accepts NULL. */
struct vp_triggers *vp_triggers_new(const struct vp_trigger_setup *setup);
void vp_triggers_free(struct vp_triggers *t);

/* Asks for a profile of the time around now. No hold-off applies. */
void vp_triggers_pull(struct vp_triggers *t, const char *reason);
/* Tests the rules on a window that has just ended, and starts a profile that is due. */
int vp_triggers_check(struct vp_triggers *t, const struct vp_window *window, struct vp_error *err);
/* Takes note of a profile that has been finished. */
void vp_triggers_poll(struct vp_triggers *t);
/* Writes a profile of a ring that nothing records into. */
int vp_triggers_save_now(struct vp_triggers *t, struct vp_error *err);
/* After the recording has ended, finishes the profiles that are under way or still due. */
int vp_triggers_finish(struct vp_triggers *t, struct vp_error *err);
/* Returns how many profiles have been written. */
uint64_t vp_triggers_profiles(const struct vp_triggers *t);
