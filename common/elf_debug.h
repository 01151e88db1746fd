/* Symbols that were moved out of a stripped file: to a debug file, or into MiniDebugInfo. In each
 * function here `t` is a finished table, and `bounds` is as for vp_elf_add_symtab(). */
#pragma once

#include "common/elf_symbols.h"
#include "common/elf_symtab.h"

#include <limits.h>

/* What a program says about its debug file. */
struct vp_debug_link {
	struct vp_buildid id;
	char name[NAME_MAX + 1]; /* from .gnu_debuglink, or empty */
	uint32_t checksum;	 /* likewise; it counts only for a program without a build-id */
};

/* Reads the link of `elf`, which was opened from `fd`. */
struct vp_debug_link vp_elf_debug_link(Elf *elf, int fd);
/* Gives one of the VP_DEBUG_PLACES paths, the likeliest first. Returns false if the link does not
 * lead to that place. */
bool vp_debug_place(const struct vp_debug_link *link, const char *program, size_t place,
		    char path[PATH_MAX]);
/* Opens a possible debug file under a root. Fails with -ENOENT if the path leads nowhere or to the
 * program itself, with -EINVAL if the file is not regular, and with -EFBIG if it is too large. */
int vp_debug_file_open(int root, const char *path, int program_fd);
/* Searches for the debug file of `elf`, which was opened from `fd`, by its build-id and by its
 * .gnu_debuglink. Its symbols replace those in `t`. If a debug file exists but cannot be used,
 * t->debug_problem says why. */
void vp_elf_search_debug_file(struct vp_symtab *t, Elf *elf, int fd,
			      const struct vp_debug_search *search, const struct vp_symtab *bounds);
/* Fills the gaps of `t` from the file's .gnu_debugdata section, if it has one. */
void vp_elf_add_mini_debug_info(struct vp_symtab *t, Elf *elf, const struct vp_symtab *bounds);
