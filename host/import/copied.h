/* Guests with no agent, described by files on the command line. */
#pragma once

#include "host/import/guest_data.h"

/* FILE or FILE,PID. */
struct vp_file_for_vm {
	char *path;
	uint32_t pid; /* 0 stands for the recording's only VM */
};

struct vp_copied {
	char *mount;
	GArray *kallsyms, *modules, *vmlinux; /* vp_file_for_vm */
	GArray *data;			      /* vp_guest_data */
};

/* What the host's recording has said so far. */
struct vp_recording_facts {
	bool has_clock;
	struct vp_time_conv conv;
	struct vp_kernel_hints hints;
};

/* The caller owns the result. */
struct vp_copied *vp_copied_new(void);
void vp_copied_free(struct vp_copied *copied);
VP_DEFINE_FREEP(vp_copied)
/* Returns true if no file was given. */
bool vp_copied_is_empty(const struct vp_copied *copied);
/* Returns the path of a file that was given without saying which VM it is from, or NULL. */
const char *vp_copied_unassigned(const struct vp_copied *copied);
/* Checks that every path can be read. */
int vp_copied_check(const struct vp_copied *copied, struct vp_error *err);
/* Gives the guest a boot if any of the files are about it, and otherwise notes a problem. */
int vp_copied_load(const struct vp_copied *copied, const struct vp_recording_facts *facts,
		   struct vp_model *model, struct vp_guest *guest, struct vp_error *err);
/* Warns of files for a pid that has no guest samples. */
void vp_copied_warn_unused(const struct vp_copied *copied, const struct vp_model *model);
