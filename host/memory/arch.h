/* What reading a kernel out of RAM needs to know of an architecture. */
#pragma once

#include "host/memory/ram.h"

#define VP_MAX_IMAGE (256 * VP_MIB)

/* A tree of page tables. */
struct vp_paging {
	uint64_t root; /* the physical address of the top table */
	unsigned levels;
};

/* A page of any size, or a hole in the page tables. */
struct vp_page {
	uint64_t physical; /* of the address that was asked for */
	uint64_t size;	   /* a power of two, and the page starts at a multiple of it */
	bool is_present, is_writable, is_executable;
};

/* Page tables that map the kernel's image, at a place that shows them to be the kernel's own. */
struct vp_anchor {
	uint64_t root;
	uint64_t image_table; /* the physical address of a table that is part of the image */
	uint64_t start;	      /* the address of the image's text; 0 if that is to be sought in
				 `image_area` */
	bool is_unreadable;   /* the kernel has a form of page tables that is only recognized */
};

struct vp_memory_arch {
	const char *name;	   /* as uname gives it */
	const char *known_kernels; /* goes on after "no Linux kernel" */
	uint64_t hole_end;	   /* RAM that does not fit below the devices goes on here */
	bool kernel_is_anywhere; /* its anchor too, so that only RAM of one block can be searched */
	unsigned min_levels, max_levels;
	struct vp_span image_area; /* the addresses at which the kernel's image can start */
	uint64_t image_alignment, largest_gap; /* the latter within the image */
	/* Where a kernel can have code, by its levels above the fewest. Other systems have theirs
	 * elsewhere, so a kernel that one of their users has forged can name none of their samples.
	 */
	struct vp_span code_areas[2];
	const char *root_symbol; /* the top table that maps all of the kernel's memory */
	/* Physical addresses that a running kernel leaves alone, and that firmware writes to. It is
	 * empty where there are none. */
	struct vp_span firmware_area;

	/* Appends a vp_ram_origin for each place in the block at which a VMM may let RAM begin. */
	void (*list_origins)(struct vp_ram_block block, GArray *origins);
	/* Returns whether the origin that is being tried has the tables that firmware leaves there.
	 * It is NULL where they have no fixed place. */
	bool (*has_firmware_tables)(struct vp_ram *ram);
	/* Appends a vp_anchor for each one in the RAM that the origin has placed. */
	void (*find_anchors)(struct vp_ram *ram, struct vp_span placed, GArray *anchors);
	/* Returns whether the anchor's root still leads to its table. */
	bool (*anchor_holds)(struct vp_ram *ram, const struct vp_anchor *anchor);
	/* Walks the tables. Returns false if they cannot be read. */
	bool (*translate)(struct vp_ram *ram, struct vp_paging paging, uint64_t address,
			  struct vp_page *page);
};

extern const struct vp_memory_arch vp_x86_64_memory, vp_arm64_memory;
