/* Rebuilds the model from a profile's own records, with the host as one more machine, so that the
 * resolver gives a sample the names that stock perf shows.
 *
 * perf sorts all records by time. A replay reads the profile a round ahead of its user instead, and
 * sorts only what feeds the model, which can then be asked about any time of the user's round. So
 * samples need no sorting and no queue, and what has ended is pruned behind them. */
#pragma once

#include "host/model/model.h"
#include "host/perfdata/reader.h"

/* The host, or one boot of a guest. */
struct vp_replayed_machine {
	uint32_t pid; /* 0 for the host */
	struct vp_guest *guest;
	struct vp_guest
		*pidless; /* has the maps of samples without a process, under VP_PIDLESS_TID */
	/* Each is a number that nothing else has had, and changes when answers may have. */
	uint64_t kernel_version, tasks_version;
	uint64_t kernel_changed_at; /* the time of the last change that is known so far */
};

#define VP_PIDLESS_TID 1

struct vp_replay;

/* Opens a second reader on a profile, and feeds the model for its first round. On success the
 * caller owns `*out`; vp_replay_free() accepts NULL. */
int vp_replay_open(const struct vp_reader *profile, struct vp_replay **out, struct vp_error *err);
void vp_replay_free(struct vp_replay *r);
VP_DEFINE_FREEP(vp_replay)
/* Feeds the model for the next round. Call it at each FINISHED_ROUND. */
int vp_replay_next_round(struct vp_replay *r, struct vp_error *err);

/* For a recording that is still being made, returns a replay that reads nothing itself. The reader
 * gives the header, and is borrowed. */
struct vp_replay *vp_replay_new(const struct vp_reader *reader);
/* Feeds such a replay kernel records. Nothing before `needed_from` will be asked about. */
void vp_replay_feed(struct vp_replay *r, struct vp_cursor records, uint64_t needed_from);

/* Returns the model, which stays the replay's. */
const struct vp_model *vp_replay_model(const struct vp_replay *r);
/* Returns the machine with that pid, which lasts as long as the replay. */
struct vp_replayed_machine *vp_replay_machine(struct vp_replay *r, uint32_t pid);
/* Returns the time at which to ask about a record of the present round. `number` counts the
 * profile's records from 1, and stands in where they have no times. */
uint64_t vp_replay_time(const struct vp_replay *r, uint64_t time, uint64_t number);
/* Looks for the symbols of a file, once. Returns true if it has just got some. */
bool vp_replay_load(struct vp_replay *r, struct vp_dso *dso);
/* Returns perf's name for the file of a kernel region, or NULL if it has none. */
const char *vp_replay_region_file(const struct vp_replayed_machine *machine,
				  const struct vp_region *region);
