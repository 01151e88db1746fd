/* The VMs of a session, each with its follower, and the one model of all their guests.
 *
 * A fixed fleet has the VMs that it was given, and writes one capture of them all. A changing fleet
 * searches for VMs as they come and go, and puts a capture of each into a store. A fleet never
 * waits: the session polls it, and turns the main loop for as long as the fleet says. */
#pragma once

#include "host/session/follower.h"
#include "host/vm/find.h"

/* Judges the VMs that the first search has found, before any guest is touched. */
struct vp_vms_check {
	int (*run)(const GPtrArray *vms, void *context, struct vp_error *err); /* may be NULL */
	void *context;
};

/* The pointers are borrowed. */
struct vp_fleet_setup {
	struct vp_collect_options options;

	/* These make a fixed fleet. */
	const GPtrArray *vms;
	struct vp_capture_input capture;

	/* These make a changing one. */
	const struct vp_targets *targets;
	const struct vp_capture_store *store;
	struct vp_vms_check check;
};

/* How a fleet notifies its owner. The fields are as in vp_follower_setup. */
struct vp_fleet_owner {
	struct vp_handler *on_news;
	void (*forget_guest)(void *context, const struct vp_guest *guest, bool is_leaving);
	void *context;
};

struct vp_fleet;

/* Starts the workers of a fixed fleet, or the first search of a changing one. The caller owns the
 * result. */
struct vp_fleet *vp_fleet_new(const struct vp_fleet_setup *setup,
			      const struct vp_fleet_owner *owner);
/* Frees the fleet and its model. A worker that is not at VP_STAGE_DONE is left behind. */
void vp_fleet_free(struct vp_fleet *fleet);

/* Takes in new VMs and what the guests have reported, for a bounded time. Returns 1 if there is
 * more to take in at once. */
int vp_fleet_poll(struct vp_fleet *fleet, uint64_t now, struct vp_error *err);
/* Frees what no sample from a little before that time on needs, VMs that have stopped included. It
 * does so once in a few seconds, and returns whether it did. */
bool vp_fleet_prune(struct vp_fleet *fleet, uint64_t needed_from);
/* Notes that a sample of that time has come by `now`. Returns how old it is on its guest's
 * watermark's clock, or INT64_MAX if its time makes no sense. `guest` may be NULL. */
int64_t vp_fleet_see_sample(struct vp_fleet *fleet, const struct vp_guest *guest, uint64_t time,
			    uint64_t now);
/* Asks a guest for a file. */
void vp_fleet_fetch(struct vp_fleet *fleet, const struct vp_guest *guest,
		    const struct vp_fetch_request *request);
/* Polls the counters as vp_poller_poll() does, and adds the setup times. The caller frees the
 * reading. */
struct vp_reading *vp_fleet_read_counters(struct vp_fleet *fleet, uint64_t now, bool is_boundary);

/* Lets all workers go on to a stage. A changing fleet is not polled again until vp_fleet_reached().
 */
void vp_fleet_ask(struct vp_fleet *fleet, enum vp_stage stage);
/* Returns until when it is worth waiting for all workers to reach a stage, for a wait that began at
 * `since`. Returns 0 once they have. */
uint64_t vp_fleet_awaited_until(const struct vp_fleet *fleet, enum vp_stage stage, uint64_t since);
/* Ends such a wait. At VP_STAGE_DRAINED, that closes the capture of a fixed fleet. */
int vp_fleet_reached(struct vp_fleet *fleet, enum vp_stage stage, struct vp_error *err);

/* Returns the model. That of a fixed fleet is NULL until vp_fleet_decode(). */
struct vp_model *vp_fleet_model(const struct vp_fleet *fleet);
/* Returns the poller of the VMs' counters. */
struct vp_poller *vp_fleet_poller(const struct vp_fleet *fleet);
/* Returns the VM with that pid, or NULL. It lasts until the next poll. */
const struct vp_vm *vp_fleet_vm(const struct vp_fleet *fleet, uint32_t pid);
/* Returns true once the VMs are known, which for a changing fleet takes its first search. */
bool vp_fleet_is_known(const struct vp_fleet *fleet);

/* These are for a fixed fleet. The first replaces the model with one on a recording's clock, and
 * feeds that `count` finished captures. Polls then feed it the fleet's own from its start. */
int vp_fleet_decode(struct vp_fleet *fleet, const struct vp_timebase *timebase,
		    const struct vp_capture_input *earlier, size_t count, struct vp_error *err);
/* Returns whether the model is on that clock, and no feeding of it has failed. */
bool vp_fleet_is_decoded_for(const struct vp_fleet *fleet, const struct vp_timebase *timebase);
/* Returns the capture, which stays the fleet's. */
struct vp_live_capture *vp_fleet_capture(const struct vp_fleet *fleet);

/* The rest is for a changing fleet. This says that there are vCPU threads which the fleet does not
 * know. `key` stands for their set. */
void vp_fleet_note_unknown_vcpus(struct vp_fleet *fleet, uint32_t key);
/* Returns how well the samples of the VM with that pid can be named, from that time on. */
enum vp_names vp_fleet_names(const struct vp_fleet *fleet, uint32_t pid, uint64_t from);
/* Compacts the captures in turn. Only VP_COMPACT_NOW gets through all of them however long that
 * takes. Otherwise the next call goes on where this one has run out of time. */
int vp_fleet_compact(struct vp_fleet *fleet, enum vp_compaction_need need, struct vp_error *err);
/* These return the size of all captures that the store has not been handed, and of the largest. */
uint64_t vp_fleet_bytes(const struct vp_fleet *fleet);
uint64_t vp_fleet_largest_capture(const struct vp_fleet *fleet);
/* Deletes the largest capture, and leaves its guest alone for a while. */
void vp_fleet_discard_largest(struct vp_fleet *fleet, uint64_t now);
