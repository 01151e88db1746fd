/* Finds a Linux kernel's image in a guest's RAM. */
#pragma once

#include "host/memory/address_space.h"

struct vp_image {
	struct vp_ram_origin origin;
	struct vp_address_space space; /* maps the image, and perhaps nothing else */
	struct vp_anchor anchor;
	uint64_t start, physical_start;
	/* vp_span items: the addresses of the kernel's constants, and of its text if the two cannot
	 * be distinguished. No user of the guest can have written to these. */
	GArray *constants;
};

/* Fills in a zeroed image, which the caller clears whatever the result. Fails with -ENOENT if the
 * RAM shows no kernel. */
int vp_image_find(struct vp_ram *ram, const struct vp_memory_arch *arch, struct vp_image *image,
		  struct vp_error *err);
void vp_image_clear(struct vp_image *image);
/* Returns whether the anchor still leads to an image at the same place. */
bool vp_image_is_there(const struct vp_image *image);
/* Searches RAM of one block again. Fails with -ENOTUNIQ if another kernel has appeared, and with
 * another errno if the search cannot decide. */
int vp_image_check_alone(const struct vp_image *image);
