/* The host's side of the agent protocol. What the agent reports goes into the capture. */
#pragma once

#include "host/capture/file.h"
#include "host/guest/budget.h"
#include "host/source/channel.h"
#include "host/source/fetch_queue.h"

/* What a VM has used up, over all its connections. */
struct vp_allowance {
	struct vp_budget budget;
	uint64_t since;
};

struct vp_conversation_setup {
	struct vp_capture *capture;
	uint32_t vm;
	struct vp_allowance *allowance;
	struct vp_fetch_queue *fetches;
	void (*on_growth)(void *context);
	void *context;
	uint32_t start_flags, stack_hz;
	uint64_t timeout;
};

struct vp_conversation;

/* Takes over the channel. */
struct vp_conversation *vp_conversation_new(struct vp_channel *channel,
					    const struct vp_conversation_setup *setup);
/* Says goodbye. */
void vp_conversation_free(struct vp_conversation *c);

/* These fail with -EPIPE if the channel broke, -ETIMEDOUT if the agent is silent or slow, -EINTR,
 * and otherwise because the guest broke the protocol or a limit. */
int vp_conversation_greet(struct vp_conversation *c, uint64_t limit_ns, struct vp_error *err);
int vp_conversation_start(struct vp_conversation *c, struct vp_error *err);
/* Takes in what comes for a moment. An agent that starts anew, as after a reboot, is put to work.
 */
int vp_conversation_listen(struct vp_conversation *c, struct vp_error *err);
int vp_conversation_stop(struct vp_conversation *c, struct vp_error *err);
/* `files` holds their numbers, as uint32_t. */
int vp_conversation_fetch(struct vp_conversation *c, const GArray *files, bool whole,
			  struct vp_error *err);
