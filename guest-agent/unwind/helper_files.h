/* Keeps track of the files that the unwinding helper has. The helper can open nothing, so the agent
 * opens each program, jitdump and process's memory under the watchdog, and sends the descriptor. */
#pragma once

#include "guest-agent/files/process.h"
#include "guest-agent/unwind/helper.h"

struct vp_helper_files;

/* Returns an empty set, which the caller frees. `*socket` leads to the present helper, or is -1
 * while there is none. It must outlive the set. */
struct vp_helper_files *vp_helper_files_new(const int *socket);
void vp_helper_files_free(struct vp_helper_files *set);
/* Returns true if the helper lacks a file of the process, and has room for it. */
bool vp_helper_files_are_lacking(const struct vp_helper_files *set, const struct vp_tracee *p);
/* Opens those files through the thread `tid`, and sends them to the helper. */
void vp_helper_files_send(struct vp_helper_files *set, const struct vp_tracee *p, uint32_t tid);
/* Fills in the files of a sample's request, and counts them as used. Returns the maps that follow
 * the request, which are valid until the next call. */
struct vp_cursor vp_helper_files_describe(struct vp_helper_files *set, const struct vp_tracee *p,
					  uint64_t now, struct vp_unwind_request *request);
/* Forgets the files of a helper that has failed while it read `last_read`. A file on which two
 * helpers in a row have failed is not sent again. */
void vp_helper_files_restart(struct vp_helper_files *set, uint32_t last_read);
/* Has the helper drop the files that no sample has used for a while. */
void vp_helper_files_drop_idle(struct vp_helper_files *set, uint64_t now);
