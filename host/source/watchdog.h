/* Decides how long a guest is waited for, and shows the user what is awaited.
 *
 * Work on a VM goes in phases. A phase ends in failure when the guest has been silent for too long,
 * or when it has gone on for too long in all, which stops a guest that only pretends to work. An
 * overloaded guest is what people want to profile, so one whose vCPUs are busy may be silent for
 * six times as long. docs/security.md gives the times.
 *
 * A watchdog has no lock. It serves one thread, and others may only call vp_watchdog_used_at(). */
#pragma once

#include "host/source/failure.h"
#include "host/vm/vm.h"

#include <stdatomic.h>

/* A signal wakes no other thread, so a wait on the user's behalf checks for one this often. */
#define VP_WATCHDOG_TICK (100 * VP_MS)
#define VP_BUSY_FACTOR 6
#define VP_TIMEOUTS_FOR_A_PHASE 30

struct vp_watchdog;

/* Returns a watchdog for `vm`, which must outlive it. `timeout` is the user's --timeout. */
struct vp_watchdog *vp_watchdog_new(const struct vp_vm *vm, uint64_t timeout);
void vp_watchdog_free(struct vp_watchdog *w);
/* Returns the user's --timeout. */
uint64_t vp_watchdog_timeout(const struct vp_watchdog *w);

/* Begins a phase in which an idle guest may be silent for `timeouts` times the timeout. `phase` is
 * a literal such as "waiting for qemu-ga". */
void vp_watchdog_begin(struct vp_watchdog *w, const char *phase, double timeouts);
/* Says that nothing is awaited any more. */
void vp_watchdog_rest(struct vp_watchdog *w);
/* Notes a sign of life. */
void vp_watchdog_feed(struct vp_watchdog *w);
/* Sets the progress that is shown for this phase. A `total` of 0 is unknown. */
void vp_watchdog_count(struct vp_watchdog *w, uint64_t done, uint64_t total, const char *unit);
/* Lets this phase last `ns` longer than phases usually may. */
void vp_watchdog_extend(struct vp_watchdog *w, uint64_t ns);
/* Shows the progress. Fails with VP_RETRY if the time is up, and with VP_DROP after Ctrl-C. */
int vp_watchdog_check(struct vp_watchdog *w, struct vp_failure *failure);
/* Fails only if the guest is silent for too long. It is for an answer without which something would
 * be left in the guest, so Ctrl-C only takes away the extra time of a busy guest. */
int vp_watchdog_check_silence(struct vp_watchdog *w, struct vp_failure *failure);

/* While a recording runs nobody waits for the guest. Phases are then not shown, and end when `*end`
 * is set instead of at Ctrl-C. NULL goes back to the foreground. */
void vp_watchdog_set_background(struct vp_watchdog *w, const atomic_bool *end);
/* Makes phases end as at Ctrl-C once `*unwanted` is set. NULL undoes that. */
void vp_watchdog_give_up_at(struct vp_watchdog *w, const atomic_bool *unwanted);
/* Returns when the watchdog was last used. Any thread may ask, to find a call that is stuck. */
uint64_t vp_watchdog_used_at(const struct vp_watchdog *w);
