/* Walks the frame description entries (FDEs) of .eh_frame. Each gives the bounds of a function,
 * and stripping leaves them in place. The Linux Standard Base describes the format. */
#pragma once

#include "common/elf_file.h"

struct vp_eh_frame {
	struct vp_cursor bytes; /* the whole section */
	uint64_t address;	/* where it is loaded */
	size_t word_size;
	uint64_t fdes_left; /* without section headers, only this may say where it ends */
	size_t next;	    /* the offset of the next entry */
	/* The last common information entry (CIE) that was read, which most FDEs share. */
	bool has_cie;
	size_t cie;
	uint8_t encoding;
};

struct vp_fde {
	uint64_t start, size;
	size_t offset; /* of the entry in the section */
};

/* Starts a walk, which is valid until elf_end(). The walk is empty if the file has no .eh_frame. */
struct vp_eh_frame vp_eh_frame_of(Elf *elf);
/* Gives the next FDE, skipping those that cannot be understood. Returns false at the end. */
bool vp_eh_frame_next(struct vp_eh_frame *walk, struct vp_fde *out);
