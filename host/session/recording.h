/* The work of `record`: a session in which perf writes a file, and the profile that is made of it.
 *
 * The raw recording and the capture lie in a folder beside the output. Whatever fails once perf has
 * recorded something, `virt-perf inject` can still make a profile of that folder. */
#pragma once

#include "host/events/perf_command.h"
#include "host/profile/make/create.h"
#include "host/session/session.h"

/* The pointers are borrowed. */
struct vp_recording_setup {
	const GPtrArray *vms;
	struct vp_collect_options options;
	const struct vp_perf_command *command;
	const char *perf; /* its path */
	bool with_exits;
	int also_fine;	    /* an exit status of the workload that counts like 0 */
	const char *beside; /* the path after which the folder is named */
	bool keeps_stdout_free;
};

/* The files of a recording, and how it has ended. */
struct vp_recording_info {
	char *folder, *raw, *capture;
	char *trouble; /* NULL if perf has ended in order */
};

struct vp_recording;

/* Follows the guests and runs perf until that ends. It fails, and leaves nothing on disk, only if
 * nothing was recorded. On success the caller owns `*out`. */
int vp_recording_run(const struct vp_recording_setup *setup, struct vp_recording **out,
		     struct vp_error *err);
/* Waits until every guest is as it was, and frees the recording. It accepts NULL. */
void vp_recording_free(struct vp_recording *r);
VP_DEFINE_FREEP(vp_recording)

/* Returns facts that last as long as the recording. */
const struct vp_recording_info *vp_recording_info(const struct vp_recording *r);
/* Writes the profile, with the counters, and adds each sample to `stats`. `*model` lasts as long as
 * the recording. */
int vp_recording_make_profile(struct vp_recording *r, const struct vp_profile_options *options,
			      struct vp_stats *stats, struct vp_model **model,
			      struct vp_error *err);
/* These end the use of the folder. The first keeps it, with the counters for a later injection. */
void vp_recording_keep(const struct vp_recording *r);
void vp_recording_remove(const struct vp_recording *r);
