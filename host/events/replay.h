/* Rebuilds a model from a recording's own forks, names and maps, so that the resolver gives a
 * sample the names that stock perf shows. The host is one machine of that model, and each guest
 * that was injected is another. This is the one place that tracks the host's threads. */
#pragma once

#include "host/model/model.h"
#include "host/model/threads.h"
#include "host/perfdata/reader.h"

/* The host, or one boot of a guest. */
struct vp_replayed_machine {
	uint32_t pid; /* 0 for the host */
	struct vp_guest *guest;
	/* Has the maps of samples without a process, under VP_PIDLESS_TID. */
	struct vp_guest *pidless;
	/* Each is a number that nothing else has had, and changes when answers may have. */
	uint64_t kernel_version, tasks_version;
	uint64_t kernel_changed_at; /* the time of the last change that is known so far */
	uint64_t pruned_before;	    /* its tasks and maps are not known for earlier times */
};

#define VP_PIDLESS_TID 1

struct vp_replay;

/* The reader is borrowed. The caller owns the result. */
struct vp_replay *vp_replay_new(const struct vp_reader *reader);
void vp_replay_free(struct vp_replay *r);
/* Has the replay follow maps and kernel code too, and not only threads. */
void vp_replay_follow_code(struct vp_replay *r);
/* Returns whether it does. */
bool vp_replay_follows_code(const struct vp_replay *r);

/* Takes a kernel record that is no sample, with the machine that its id stands for and the time at
 * which it counts. For a guest's COMM it gives the name of the VM, which the caller frees, unless
 * `vm_name` is NULL. */
int vp_replay_take(struct vp_replay *r, const struct vp_record *record, uint32_t machine_pid,
		   uint64_t time, char **vm_name, struct vp_error *err);
/* Applies the records up to a time. A machine that holds very much is pruned on the way, back to
 * `needed_from`. */
void vp_replay_apply(struct vp_replay *r, uint64_t up_to, uint64_t needed_from);
/* Frees the host's threads, maps and files that no question from `before` on needs. */
void vp_replay_prune(struct vp_replay *r, uint64_t before);

/* These return parts of the replay, which last as long as it does. */
const struct vp_model *vp_replay_model(const struct vp_replay *r);
struct vp_thread_table *vp_replay_threads(const struct vp_replay *r);
struct vp_replayed_machine *vp_replay_machine(struct vp_replay *r, uint32_t pid);
/* Returns the vCPU index in a thread's name, or VP_NO_CPU. Records that still wait count too. */
uint32_t vp_replay_vcpu_index(struct vp_replay *r, uint32_t pid, uint32_t tid);

/* Reads the symbols of a machine's kernel, unless that has been done for its present maps. */
void vp_replay_load_kernel(struct vp_replay *r, struct vp_replayed_machine *machine);
/* Looks for the symbols of a file, once. Returns true if it has just got some. */
bool vp_replay_load_file(struct vp_replay *r, struct vp_dso *dso);
/* Returns perf's name for the file of a kernel region, or NULL if it has none. */
const char *vp_replay_region_file(const struct vp_replayed_machine *machine,
				  const struct vp_region *region);

/* Appends records for the host's present threads, maps and kernel code, and then the records that
 * still wait. Like perf's own at its start, the former have no time. */
void vp_replay_put_state(struct vp_replay *r, struct vp_buffer *out);

/* `perf report` cannot sort by machine, so inject writes a guest's comm as "VM/NAME". Returns the
 * NAME, and gives the VM as vp_replay_take() does. */
const char *vp_split_guest_comm(const char *comm, char **vm_name);
