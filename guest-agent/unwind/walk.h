/* The state of a walk up one stack, and the lookups that every kind of step needs. */
#pragma once

#include "guest-agent/unwind/unwind.h"

/* Where an address lies. */
struct vp_walk_place {
	const struct vp_unwind_map *map;
	struct vp_unwind_table *table; /* NULL outside ELF files */
	uint64_t offset;
	bool unreadable; /* it is in a file whose bytes are not to be had */
};

struct vp_walk_frame {
	struct vp_registers regs;
	bool interrupted; /* it is at any instruction, and not in a call */
};

struct vp_walk {
	const struct vp_unwind_input *input;
	const struct vp_unwind_arch *arch;
	struct vp_stack_copy stack;
	struct vp_walk_frame frame;
	uint64_t floor; /* this frame and its callers' lie at this address or above */
	uint64_t first_fp;
	bool is_on_chain;
	struct vp_cursor chain; /* if so, the return addresses from this frame's on */
};

/* Returns the address at which a frame goes on. */
static inline uint64_t vp_walk_pc(const struct vp_walk *w, const struct vp_walk_frame *frame)
{
	return frame->regs.value[w->arch->pc] & w->arch->address_mask;
}

/* Finds an address among the executable maps. Returns false if it is in none. */
bool vp_walk_locate(const struct vp_walk *w, uint64_t address, struct vp_walk_place *out);
/* Returns true if a function can return to an address. */
bool vp_walk_is_return_address(const struct vp_walk *w, uint64_t address);
/* Gives the caller what the frame has in the registers that no call has to preserve. */
void vp_walk_keep_scratch(const struct vp_walk *w, struct vp_walk_frame *caller);
/* Returns the present frame as its instructions describe it, which is valid until the next call.
 * `entry` is where the function was called, as an offset in its file, or 0. */
const struct vp_scanned_frame *vp_walk_scan(const struct vp_walk *w,
					    const struct vp_walk_place *place, uint64_t entry);
/* Returns the code of a place, and in `at` the place's position in it. */
struct vp_code vp_walk_code(const struct vp_walk *w, const struct vp_walk_place *place,
			    uint64_t *at);
