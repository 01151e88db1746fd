/* A guest's kernel from files that were copied out of it. */
#pragma once

#include "common/buildid.h"
#include "host/model/region.h"

/* Paths, each of which may be NULL. */
struct vp_kernel_files {
	const char *kallsyms, *modules, *vmlinux;
	const char *tree; /* a --guestmount tree, for whatever is not given and for build-ids */
	int tree_fd;
};

/* What a recording says of the kernel that ran. Zero where it says nothing. */
struct vp_kernel_hints {
	uint64_t text, stext;
	struct vp_buildid id;
};

/* Reads the files. On success the caller owns `*out`, which lacks a core if only a list of modules
 * was given. */
int vp_copied_kernel_load(const struct vp_kernel_files *files, const struct vp_kernel_hints *hints,
			  struct vp_snapshot **out, struct vp_error *err);
/* Reads a kernel mmap's name, in the host's form or a guest's. Returns false for any other name. */
bool vp_kernel_hints_from_mmap(const char *name, uint64_t reference_address,
			       struct vp_kernel_hints *hints);
