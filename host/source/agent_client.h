/* The host's side of the agent protocol. What the agent reports goes into the capture.
 *
 * The calls fail with VP_RETRY if the transport broke or the agent is too slow, with VP_DROP past a
 * limit or after Ctrl-C, with VP_DEGRADE if the agent is too old, and with VP_DISCARD if the guest
 * broke the protocol. */
#pragma once

#include "host/source/source.h"

#define VP_AGENT_TOO_OLD                                                                         \
	"its agent is of version 0.1.0, which this virt-perf no longer works with; upgrade the " \
	"package virt-perf-agent in the guest"

struct vp_agent_client;

/* Returns a client that takes over the transport. The caller frees it. */
struct vp_agent_client *vp_agent_client_new(struct vp_transport *transport,
					    struct vp_source_context *context);
/* Says goodbye, and frees the client, which may be NULL. */
void vp_agent_client_free(struct vp_agent_client *c);

/* Says hello, and waits for a moment. Returns 1 once an agent has answered, and 0 until then. */
int vp_agent_client_greet(struct vp_agent_client *c, struct vp_failure *failure);
/* Puts the agent to work, and waits for its first snapshot. */
int vp_agent_client_start(struct vp_agent_client *c, struct vp_failure *failure);
/* Asks for queued files, and takes in what comes for a moment. An agent that has not been put to
 * work, as after a reboot, is. */
int vp_agent_client_poll(struct vp_agent_client *c, struct vp_failure *failure);
/* Has the next polls begin a new session on the same transport, with what is wanted by then. */
void vp_agent_client_renew(struct vp_agent_client *c);
/* Returns for how many nanoseconds the agent has sent nothing. */
uint64_t vp_agent_client_silence(const struct vp_agent_client *c);
/* Ends the following, and waits for the agent's last reports. */
int vp_agent_client_stop(struct vp_agent_client *c, struct vp_failure *failure);
/* Fetches files until none is queued or under way. */
int vp_agent_client_fetch(struct vp_agent_client *c, struct vp_failure *failure);
