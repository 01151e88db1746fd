/* Finds the entries of .eh_frame, and of the similar .debug_frame. A frame description entry (FDE)
 * gives the bounds of a function and how to unwind it, and stripping leaves .eh_frame in place. A
 * common information entry (CIE) holds what many FDEs share. The Linux Standard Base describes
 * .eh_frame, and section 6.4 of DWARF 5 describes .debug_frame. */
#pragma once

#include "common/elf_file.h"

struct vp_cie {
	uint8_t encoding;      /* of the addresses in its FDEs */
	bool has_augmentation; /* the instructions of each FDE follow a block with a length */
	bool is_signal;	       /* its FDEs describe the frames of signal handlers */
	uint64_t code_alignment, data_alignment, return_register;
	struct vp_cursor instructions; /* which give the first row of each FDE */
};

struct vp_eh_frame {
	struct vp_cursor bytes; /* the whole section */
	uint64_t address;	/* where it is loaded */
	size_t word_size;
	bool is_debug_frame;
	uint64_t fdes_left; /* without section headers, only this count may say where it ends */
	size_t next;	    /* the offset of the next entry */
	/* The CIE of the FDE that was read last. */
	bool has_cie;
	size_t cie_offset;
	struct vp_cie cie;
};

struct vp_fde {
	uint64_t start, size;
	size_t offset;		       /* of the entry in the section */
	struct vp_cursor instructions; /* overrun if the entry ends before them */
};

/* The search table of .eh_frame_hdr. Each entry is two signed 32-bit distances from `base`: to the
 * start of a function, and to its FDE. The entries are sorted by the first. */
struct vp_eh_frame_index {
	struct vp_cursor entries;
	uint64_t base;
};

/* Starts a walk, which is valid until vp_elf_free(). It is empty if the file has no .eh_frame. */
struct vp_eh_frame vp_eh_frame_of(struct vp_elf *elf);
/* Gives the next FDE, skipping those that cannot be understood. Returns false at the end. */
bool vp_eh_frame_next(struct vp_eh_frame *walk, struct vp_fde *out);
/* Gives the FDE at an offset of the section. Returns false if no usable FDE is there. */
bool vp_eh_frame_at(struct vp_eh_frame *walk, uint64_t offset, struct vp_fde *out);
/* Takes an address in the encoding of the last FDE from `c`, which must lie in the section. */
uint64_t vp_eh_frame_address(const struct vp_eh_frame *walk, struct vp_cursor *c);
/* Returns the search table that the linker made. It is empty if the file has none. */
struct vp_eh_frame_index vp_eh_frame_index_of(struct vp_elf *elf);
