/* The captures from which `inject` takes its guests: stored ones, and one that it makes itself. */
#pragma once

#include "host/events/guest_check.h"
#include "host/session/session.h"

struct vp_guest_captures;

/* Opens stored captures. The NULL-ended `paths` may be NULL, and are borrowed. On success the
 * caller owns `*out`. */
int vp_guest_captures_open(char **paths, struct vp_guest_captures **out, struct vp_error *err);
/* Leaves the guests that are still followed, and frees the rest. It accepts NULL. */
void vp_guest_captures_free(struct vp_guest_captures *c);

/* Adds a capture of running VMs. With `options.follow` the recording comes down standard input, and
 * the guests are followed until the captures are freed. Otherwise this takes a snapshot. */
int vp_guest_captures_ask(struct vp_guest_captures *c, const GPtrArray *vms,
			  struct vp_collect_options options, struct vp_error *err);
/* Feeds a model on a recording's clock. `*live` is NULL unless the guests are followed. Both last
 * as long as the captures. */
int vp_guest_captures_load(struct vp_guest_captures *c, const struct vp_timebase *timebase,
			   struct vp_model **model, const struct vp_live_guests **live,
			   struct vp_error *err);
