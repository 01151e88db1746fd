/* Takes the readings of the counters, for every command. It only reads, and touches no guest.
 *
 * A poll gives up to three readings, one for each pace. The fast readers run at once, in the
 * caller's thread. The others run in the poller's thread after libvirt has answered or has failed
 * to, so their readings come a moment later. No call but vp_poller_finish() waits for that thread.
 * All calls must come from one thread at a time. */
#pragma once

#include "host/base/loop.h"
#include "host/counters/reading.h"
#include "host/vm/vm.h"

struct vp_poller;

/* The caller owns the result; vp_poller_free() accepts NULL. */
struct vp_poller *vp_poller_new(void);
void vp_poller_free(struct vp_poller *poller);
VP_DEFINE_FREEP(vp_poller)

/* Has a handler woken whenever a reading can be taken. It must be set before the first poll. */
void vp_poller_set_handler(struct vp_poller *poller, struct vp_handler *on_reading);
/* Polls a VM from now on, in place of any with its pid. The poller copies what it needs. It ignores
 * a VM whose process is not on this host. */
void vp_poller_add(struct vp_poller *poller, const struct vp_vm *vm);
/* Stops polling the VM with that pid, if there is one. */
void vp_poller_remove(struct vp_poller *poller, uint32_t pid);
/* Returns whether it polls any VM. */
bool vp_poller_has_vms(const struct vp_poller *poller);

/* Returns the fast reading, which the caller owns and can add VP_COUNTER_SETUP to. At the boundary
 * of an interval, and at either end of a recording, the steady readers run too. Otherwise they run
 * only if they are due. */
struct vp_reading *vp_poller_poll(struct vp_poller *poller, bool is_boundary);
/* Returns when a recording should poll next. The polls thin out as it gets longer, and on a large
 * host, so that their cost and the size of the series stay small. */
uint64_t vp_poller_due(const struct vp_poller *poller);
/* Returns the next reading of the poller's thread, which the caller owns, or NULL for now. */
struct vp_reading *vp_poller_take(struct vp_poller *poller);
/* Returns whether the steady reading of a poll is still to come or to be taken. */
bool vp_poller_is_pending(struct vp_poller *poller);
/* Waits for the readings that are still to come, but for no more than a few seconds. */
void vp_poller_finish(struct vp_poller *poller);
