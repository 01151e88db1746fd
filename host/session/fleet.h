/* The VMs of a watch as they come and go, each with its counters and its follower. */
#pragma once

#include "host/counters/poller.h"
#include "host/session/follower.h"
#include "host/vm/find.h"

struct vp_member {
	struct vp_vm *vm; /* as it was last found */
	struct vp_follower *follower;
	bool is_asked; /* by that follower */

	/* The rest belongs to fleet.c. */
	uint64_t gone_at, asked_at, retry_at, pause;
	uint64_t setup_ns; /* of its earlier followers */
	char *problem;	   /* that was last told */
};

struct vp_fleet;

/* Judges the VMs that the first look has found, before any guest is touched. */
struct vp_vms_check {
	int (*run)(const GPtrArray *vms, void *context, struct vp_error *err); /* may be NULL */
	void *context;
};

/* The caller owns the result. The pool of `setup` is the fleet's own. */
struct vp_fleet *vp_fleet_new(const struct vp_targets *targets, struct vp_vms_check check,
			      const struct vp_follower_setup *setup);
/* Waits until every guest is as it was, and frees the fleet. It accepts NULL. */
void vp_fleet_free(struct vp_fleet *fleet);

/* Waits until every guest is as it was. The next poll reaches them anew. */
void vp_fleet_leave(struct vp_fleet *fleet);

/* Takes in new VMs, and what the guests have told. `needed_from` is as for vp_follower_poll(). */
int vp_fleet_poll(struct vp_fleet *fleet, uint64_t needed_from, struct vp_error *err);
/* Says that there are vCPU threads which the fleet does not know. `key` stands for their set. */
void vp_fleet_doubt(struct vp_fleet *fleet, uint32_t key);
/* Compacts all captures now. */
int vp_fleet_compact(struct vp_fleet *fleet, struct vp_error *err);
/* Returns the size of the largest capture that goes on. */
uint64_t vp_fleet_largest_capture(const struct vp_fleet *fleet);
/* Deletes the largest capture. If that goes on, its guest is left alone for a while. */
void vp_fleet_discard_largest(struct vp_fleet *fleet);
/* Reads the counters of all VMs. The caller frees the reading. */
struct vp_reading *vp_fleet_read_counters(struct vp_fleet *fleet);
/* Returns the poller, which gives the slower readings a moment later. */
struct vp_poller *vp_fleet_poller(const struct vp_fleet *fleet);

/* Returns true once the first look for VMs has ended. */
bool vp_fleet_is_known(const struct vp_fleet *fleet);
/* Returns the size of the captures that go on. */
uint64_t vp_fleet_bytes(const struct vp_fleet *fleet);
/* Returns the table of the VMs that have run since that time, which the caller owns. */
json_object *vp_fleet_table(const struct vp_fleet *fleet, uint64_t since);
/* Returns the VM with that pid, or NULL. It lasts until the next poll. */
const struct vp_member *vp_fleet_find(const struct vp_fleet *fleet, uint32_t pid);
