/* Decides when `monitor` writes a profile, and sees to it that the profile gets written.
 *
 * A trigger asks for a profile that ends a little later, and the triggers that come meanwhile share
 * it. Profiles are written one at a time. Until its own is on disk, the ring keeps the time of each
 * trigger, so neither a slow saver nor one that fails costs an incident. */
#pragma once

#include "host/findings/conditions.h"
#include "host/recorder/recorder.h"

/* The pointers are borrowed. */
struct vp_trigger_setup {
	const char *directory;
	const struct vp_watch_setup *watch;
	const struct vp_recorder_setup *recorder;
	const GPtrArray *rules;
	uint64_t after, hold_off;
	uint64_t profiles_size;
};

struct vp_triggers;

/* The caller owns the result; vp_triggers_free() accepts NULL. */
struct vp_triggers *vp_triggers_new(const struct vp_trigger_setup *setup);
void vp_triggers_free(struct vp_triggers *t);

/* Asks for a profile of the time around now. No hold-off applies. */
void vp_triggers_pull(struct vp_triggers *t, const char *reason);
/* Tests the rules on the interval that has just ended. */
void vp_triggers_check(struct vp_triggers *t, const struct vp_recorder *recorder);
/* Takes note of a profile that has been finished, keeps room for the next, and starts one that is
 * due. */
void vp_triggers_poll(struct vp_triggers *t, struct vp_recorder *recorder);
/* After the recording has ended, waits for the profile that is under way. Returns whether another
 * is still due, and leaves that to vp_triggers_save_now(). */
bool vp_triggers_end(struct vp_triggers *t);
/* Writes a profile of a ring that nothing records into. */
int vp_triggers_save_now(struct vp_triggers *t, struct vp_error *err);
/* Returns how many profiles have been written. */
uint64_t vp_triggers_profiles(const struct vp_triggers *t);
