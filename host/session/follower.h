/* Follows one VM: has its counters polled, and runs the worker thread that talks to its guest.
 *
 * A follower that joins a shared capture has one worker for its whole life. A follower with a store
 * connects again and again, and each connection has a capture and a guest in the model of its own.
 * Those go when the next connection or the VM does, so nothing adds up over the weeks. */
#pragma once

#include "host/base/loop.h"
#include "host/counters/poller.h"
#include "host/session/live_capture.h"
#include "host/source/worker.h"

/* What all followers of a fleet share. The pointers are borrowed. */
struct vp_follower_setup {
	struct vp_collect_options options;
	struct vp_handler *on_news; /* is woken when a worker has something new */
	struct vp_poller *poller;

	/* The rest is for followers that have captures of their own. */
	const struct vp_capture_store *store;
	struct vp_model *model;
	/* Is called before a guest leaves the model, and after it has come or changed. */
	void (*forget_guest)(void *context, const struct vp_guest *guest, bool is_leaving);
	void *context;
};

/* How well the code in a guest can be named just now. */
enum vp_names {
	VP_NAMES_NOT_ASKED,
	VP_NAMES_COMING,
	VP_NAMES_NONE,
	VP_NAMES_KERNEL,
	VP_NAMES_ALL,
};

struct vp_follower;

/* Returns a follower that has not touched the guest yet. `setup` is borrowed. The caller owns the
 * result. */
struct vp_follower *vp_follower_new(struct vp_vm *vm, const struct vp_follower_setup *setup);
/* Frees a follower. If its worker is stuck before VP_STAGE_DONE, this warns, leaves the worker all
 * that it uses, and returns false. */
bool vp_follower_free(struct vp_follower *f);

/* Adds the VM to a shared capture, and starts a worker if the VM is to be asked. */
void vp_follower_join(struct vp_follower *f, struct vp_capture *capture);
/* Lets the worker go on to VP_STAGE_STOPPED, or to its end with VP_STAGE_DRAINED. */
void vp_follower_ask(struct vp_follower *f, enum vp_stage stage);
/* Returns until when it is worth waiting for the worker to reach a stage, for a wait that began at
 * `since`. Returns 0 if the worker is there, or if there is none. */
uint64_t vp_follower_awaited_until(const struct vp_follower *f, enum vp_stage stage,
				   uint64_t since);
/* Ends a wait for VP_STAGE_FOLLOWING or VP_STAGE_DRAINED, and says so if the worker is not there.
 */
void vp_follower_give_up(struct vp_follower *f, enum vp_stage stage);
/* Asks the guest for a file. */
void vp_follower_fetch(struct vp_follower *f, const struct vp_fetch_request *request);
/* Adds to a reading for how long its workers have kept the VM busy with setting up or leaving. */
void vp_follower_put_setup_time(const struct vp_follower *f, struct vp_reading *reading);
/* Returns the VM as it was last found. */
const struct vp_vm *vp_follower_vm(const struct vp_follower *f);

/* The rest is for a follower with a store. This connects if that is due, feeds the model, and
 * compacts the capture. `room` is the bytes that the guest's history should take at most, and
 * `lead` is as for vp_decoder_catch_up(). Returns 1 if a connection has just ended. */
int vp_follower_poll(struct vp_follower *f, uint64_t now, int64_t lead, uint64_t room,
		     struct vp_error *err);
/* Closes the capture of a worker that was asked to end and is done. The next poll connects anew. */
int vp_follower_rest(struct vp_follower *f, struct vp_error *err);
/* Compacts the capture, and renews the connection if its history has outgrown `room`. */
int vp_follower_compact(struct vp_follower *f, enum vp_compaction_need need, uint64_t room,
			struct vp_error *err);
/* Deletes the capture, and leaves the guest alone for a while. */
void vp_follower_discard(struct vp_follower *f, uint64_t now);
/* Takes what a later search has found out about the same process. Returns whether that is news. */
bool vp_follower_update(struct vp_follower *f, struct vp_vm *vm);
/* Notes it if the VM's process has ended. */
void vp_follower_check_process(struct vp_follower *f, uint64_t now);
/* Notes that the VM's pid now belongs to another process, and takes its guest out of the model. */
void vp_follower_give_way(struct vp_follower *f, uint64_t now);

/* Returns when the VM was seen to have stopped, or 0. */
uint64_t vp_follower_stopped_at(const struct vp_follower *f);
/* Returns whether it has a worker. */
bool vp_follower_is_connected(const struct vp_follower *f);
/* Returns whether the next poll would decode the first snapshot of a connection, which is costly.
 */
bool vp_follower_has_new_snapshot(const struct vp_follower *f);
/* Returns the size of the capture. */
uint64_t vp_follower_bytes(const struct vp_follower *f);
/* Returns how well the guest's samples from that time on can be named. */
enum vp_names vp_follower_names(const struct vp_follower *f, uint64_t from);
