/* Builds a guest's model from the messages of its agent. */
#pragma once

#include "host/guest/guest.h"

struct vp_replay;

/* Without `timed` the recording has no clock to join on, and tasks are left out. */
struct vp_replay *vp_replay_new(struct vp_guest *guest, bool timed, bool keep_kallsyms);
void vp_replay_free(struct vp_replay *r);
/* A new connection, to `boot`, whose clock must be complete. */
void vp_replay_connect(struct vp_replay *r, struct vp_boot *boot, const struct vp_welcome *welcome);
/* A failure means that the guest is broken or hostile. */
int vp_replay_message(struct vp_replay *r, uint16_t type, struct vp_cursor payload,
		      struct vp_error *err);
/* `goes_on` says that the last connection is still open. */
void vp_replay_finish(struct vp_replay *r, bool goes_on);
