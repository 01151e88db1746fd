/* A consumer that finds the guest process and function for which the host works on each vCPU
 * thread. The injector attaches it, since only it has the guests' models, and keeps the results in
 * the profile as the table of exits and the sites. */
#pragma once

#include "host/analysis/exits.h"
#include "host/analysis/sites.h"
#include "host/events/names.h"

struct vp_exit_sites;

/* Subscribes to a stream, which is borrowed and must have a model of the guests. If the recording
 * has exits, every event is needed. Otherwise only the host's samples on vCPU threads are. The
 * caller owns the result; vp_exit_sites_free() accepts NULL. */
struct vp_exit_sites *vp_exit_sites_new(struct vp_event_stream *stream);
void vp_exit_sites_free(struct vp_exit_sites *x);

/* Returns the times for which a sample of the host at `time` settles the guest's process on that
 * thread. In a recording without exits, the thread's other samples in those times are not needed.
 */
struct vp_span vp_exit_sites_settled_by(const struct vp_event_vcpu *vcpu, uint64_t time);

/* Call these after the stream's last event. The first returns the exits, which the caller owns, or
 * NULL if none were recorded. The sites stay the consumer's. */
struct vp_exits *vp_exit_sites_finish_exits(struct vp_exit_sites *x);
struct vp_sites *vp_exit_sites_sites(const struct vp_exit_sites *x);
