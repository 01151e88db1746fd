/* What reading a kernel out of RAM needs to know of an architecture. */
#pragma once

#include "host/memory/ram.h"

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
};

struct vp_memory_arch {
	const char *name;  /* as uname gives it */
	uint64_t hole_end; /* RAM that does not fit below the devices goes on here */
	unsigned min_levels, max_levels;
	struct vp_span image_area; /* the addresses at which the kernel's image can start */
	uint64_t image_alignment;
	const char *root_symbol; /* the top table that maps all of the kernel's memory */
	/* Physical addresses that a running kernel leaves alone, and that firmware writes to. */
	struct vp_span firmware_area;

	/* Appends a vp_anchor for each one in the block at address 0. */
	void (*find_anchors)(struct vp_ram *ram, GArray *anchors);
	/* Returns the `image_table` that a top table leads to, or 0. */
	uint64_t (*image_table)(struct vp_ram *ram, uint64_t root);
	/* Walks the tables. Returns false if they cannot be read. */
	bool (*translate)(struct vp_ram *ram, struct vp_paging paging, uint64_t address,
			  struct vp_page *page);
};

extern const struct vp_memory_arch vp_x86_64_memory;
