/* The program's one main loop, in which the main thread does all its waiting.
 *
 * It is a GMainContext of its own, because libvirt's event thread runs GLib's default one. Whatever
 * the main thread reacts to has a handler, which runs when its descriptor is readable, when its
 * time has come, or when another thread has woken it. A caller that waits for a condition turns the
 * loop until the condition holds, so everything else goes on meanwhile. All times are vp_now()'s.
 */
#pragma once

#include "host/base/base.h"

/* Returns 0, a negative errno, or 1 to have vp_loop_turn() return that to its caller. */
typedef int (*vp_handler_fn)(void *context, uint64_t now, struct vp_error *err);

struct vp_handler;

/* Returns a handler that waits for nothing yet. The caller owns it. */
struct vp_handler *vp_handler_new(vp_handler_fn run, void *context);
/* Frees a handler, also from within its own function. It accepts NULL. */
void vp_handler_free(struct vp_handler *handler);
VP_DEFINE_FREEP(vp_handler)
/* A thread that may outlive the handler's owner holds a reference. It can then still wake the
 * handler, which does nothing once that is freed. */
struct vp_handler *vp_handler_ref(struct vp_handler *handler);
void vp_handler_unref(struct vp_handler *handler);

/* Runs the handler for as long as a borrowed descriptor is readable or closed. -1 ends that. */
void vp_handler_set_fd(struct vp_handler *handler, int fd);
/* Runs the handler once at that time, or with VP_FOREVER not at all. Any run cancels the time. */
void vp_handler_set_time(struct vp_handler *handler, uint64_t time);
/* Runs the handler soon. Any thread may call this. */
void vp_handler_wake(struct vp_handler *handler);
/* Puts off wake-ups until that time, so that one run serves many. */
void vp_handler_defer_wakes(struct vp_handler *handler, uint64_t until);

/* Waits until a handler is ready, an interrupt comes or the deadline passes, and runs the handlers
 * that are ready. Returns the first failure, or else the highest result. It may return early. */
int vp_loop_turn(uint64_t deadline, struct vp_error *err);
/* Turns the loop until a handler returns other than 0, and returns that. Returns 0 at the deadline
 * or after an interrupt. */
int vp_loop_run(uint64_t deadline, struct vp_error *err);
/* Returns the context, for GLib's own kinds of sources. */
GMainContext *vp_loop_context(void);
