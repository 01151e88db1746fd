/* The thread that takes one VM through a capture, from connecting to it to leaving it as it was. */
#pragma once

#include "host/source/source.h"

/* A worker has limits of its own. This one is for a libvirt call that never returns. */
#define VP_TIMEOUTS_IF_STUCK 8
#define VP_STUCK "it is stuck and was left behind; the next run clears what this one put into it"

/* How far a worker is, in order. One that has failed goes straight on to the last. */
enum vp_stage {
	VP_STAGE_OPENING,
	VP_STAGE_FOLLOWING, /* the first snapshot is in the capture */
	VP_STAGE_STOPPED,   /* so are the last changes */
	VP_STAGE_DRAINED,   /* so are the files, and the worker writes no more */
	VP_STAGE_DONE,	    /* it has left the guest */
};

struct vp_worker;

/* Starts the thread, for the VM of that number in the capture. It or a source's thread calls
 * `on_change`, unless NULL, at each new stage and when something may have been stored. The VM and
 * the capture must outlive the worker. Only the main thread starts and frees a worker. */
struct vp_worker *vp_worker_start(const struct vp_vm *vm, struct vp_capture *capture,
				  uint32_t number, const struct vp_collect_options *options,
				  void (*on_change)(void *), void *context);
/* Waits for the thread to end, and frees the worker. */
void vp_worker_free(struct vp_worker *w);

/* Any thread may call the rest. This one lets the worker go on to VP_STAGE_STOPPED, or to the end
 * with VP_STAGE_DRAINED. */
void vp_worker_ask(struct vp_worker *w, enum vp_stage stage);
/* Has the guest report its whole state anew, so that the capture can be rid of its history. */
void vp_worker_renew(struct vp_worker *w);
/* Queues a file to be fetched. */
void vp_worker_fetch(struct vp_worker *w, const struct vp_fetch_request *request);
/* Returns how far the worker is. */
enum vp_stage vp_worker_stage(const struct vp_worker *w);
/* Returns true if it follows the guest in a way that knows no processes. */
bool vp_worker_lacks_agent(const struct vp_worker *w);
/* Returns from when on a recording need not wait for the VM's agent, because a fallback source
 * names the kernel meanwhile. Returns 0 if that is not so. */
uint64_t vp_worker_late_at(const struct vp_worker *w);
/* Returns for how long it has kept the guest busy with setting up or leaving; see setup_time.h. */
uint64_t vp_worker_setup_ns(struct vp_worker *w);
/* Returns when the worker last showed that it is not stuck in a call. */
uint64_t vp_worker_alive_at(const struct vp_worker *w);
