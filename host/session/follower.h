/* One VM of a watch: the capture of it in the ring, the worker that writes that, and the model
 * that is fed from it. All of it goes when the VM does, so nothing adds up over the weeks. */
#pragma once

#include "host/resolve/location.h"
#include "host/source/source.h"

/* Where a fleet that runs without end puts the capture of each VM. */
struct vp_capture_store {
	/* Returns a path for a new capture, which the caller frees. */
	char *(*new_path)(void *context);
	/* Takes charge of a capture that has ended. */
	void (*retire)(void *context, const char *path);
	void *context;
	uint64_t needed_from; /* the captures must name the samples from this time on */
	uint64_t room;	      /* the bytes that the guests' histories should take together */
};

/* The pointers are borrowed. */
struct vp_follower_setup {
	const struct vp_capture_store *store;
	struct vp_symbol_pool *pool;
	struct vp_collect_options options;
	uint64_t jit_interval; /* see vp_fetcher_new() */
	/* A follower that has only the kernel's names ends after this time, so that the next one
	 * tries for an agent. 0 gives the shortest. */
	uint64_t agent_pause;
};

struct vp_follower;

/* Starts a capture of the VM. Unless `asks`, that holds only its name and threads. On success the
 * caller owns `*out`. */
int vp_follower_start(struct vp_vm *vm, bool asks, const struct vp_follower_setup *setup,
		      struct vp_follower **out, struct vp_error *err);
/* Hands the capture to the ring, and frees a follower that has ended. It accepts NULL. */
void vp_follower_free(struct vp_follower *f);

/* Feeds the model, asks for files, and forgets what nothing from `needed_from` on needs. */
int vp_follower_poll(struct vp_follower *f, uint64_t needed_from, struct vp_error *err);
/* Drops from the capture what the ring's samples do not need. Unless `at_once`, it waits until that
 * is worth the work. `room` is the bytes that the guest's history should take at most. */
int vp_follower_compact(struct vp_follower *f, bool at_once, uint64_t room, struct vp_error *err);
/* Lets the worker leave the guest. */
void vp_follower_stop(struct vp_follower *f);
/* Does the same, and deletes the capture. */
void vp_follower_discard(struct vp_follower *f);

/* Returns true once it has left the guest, and the model has all that came. */
bool vp_follower_has_ended(const struct vp_follower *f);
/* Returns true if its worker has been in one call for far too long. */
bool vp_follower_is_stuck(const struct vp_follower *f);
/* Returns for how long it has kept the guest or its VMM busy with setting up or leaving, with the
 * work that is going on. The sum never falls. */
uint64_t vp_follower_setup_ns(const struct vp_follower *f);
/* Returns the `agent_pause` for the follower that takes the place of `f`, which may be NULL. */
uint64_t vp_follower_next_agent_pause(const struct vp_follower *f);
/* Returns the size of the capture. */
uint64_t vp_follower_bytes(const struct vp_follower *f);
/* Returns what is known of the guest, or NULL while it is being reached. */
const struct vp_guest *vp_follower_guest(const struct vp_follower *f);
/* Finds what ran on the vCPU with that index, and has its file fetched. There must be a guest. */
void vp_follower_resolve(struct vp_follower *f, uint32_t index, uint64_t time, uint64_t ip,
			 struct vp_location *out);
