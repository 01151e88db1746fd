/* A machine's kernel as a recording's maps describe it, and the symbols that fit that. */
#pragma once

#include "common/sideband.h"
#include "host/model/region.h"
#include "host/perfdata/reader.h"

#define VP_HOST_KERNEL_NAME "[kernel.kallsyms]"
/* Where perf looks for the host's symbols in a recording that is a directory. */
#define VP_HOST_KALLSYMS "kcore_dir/kallsyms"

struct vp_kernel_maps;

/* The header is borrowed, and `machine_pid` is 0 for the host. The caller owns the result;
 * vp_kernel_maps_free() accepts NULL. */
struct vp_kernel_maps *vp_kernel_maps_new(const struct vp_header *header, uint32_t machine_pid);
void vp_kernel_maps_free(struct vp_kernel_maps *k);
VP_DEFINE_FREEP(vp_kernel_maps)
/* Takes a record of the host, if it is a map of kernel code. */
void vp_kernel_maps_note(struct vp_kernel_maps *k, const struct vp_record *record);
/* Takes the map of the kernel or of a module. */
void vp_kernel_maps_add(struct vp_kernel_maps *k, const struct vp_task_event *map,
			const struct vp_file_identity *identity);

/* Returns whether the kernel's own map has come. */
bool vp_kernel_maps_has_core(const struct vp_kernel_maps *k);
/* Returns the build-id of the kernel, which is empty if the recording has none. */
struct vp_buildid vp_kernel_maps_id(const struct vp_kernel_maps *k);
/* Returns whether the recording is of the kernel that runs here, at its present address. */
bool vp_kernel_maps_is_this_boot(const struct vp_kernel_maps *k);

/* Reads a kallsyms that is said to be the recording's, and appends the lines that can be placed at
 * its addresses. Fails if it shows itself to be of another kernel. */
int vp_kernel_maps_fit(const struct vp_kernel_maps *k, const char *path, struct vp_buffer *out,
		       struct vp_error *err);
/* Does the same with this machine's own, or with one that perf has cached. Returns false, and
 * appends nothing, unless one is provably the recording's. */
bool vp_kernel_maps_find_symbols(const struct vp_kernel_maps *k, struct vp_buffer *out);
/* Appends the host's symbols for a report: the profile's, or else those. Says so if there are none.
 */
void vp_kernel_maps_read_symbols(const struct vp_kernel_maps *k,
				 const struct vp_reader_info *profile, struct vp_buffer *out);

/* Returns false if the kallsyms that a profile holds for a guest is cut short, or of another boot.
 * The text may be modified. */
bool vp_kernel_maps_accept(struct vp_kernel_maps *k, char *kallsyms);

/* Returns a region for each map, with the symbols that `kallsyms` has for it. That text is
 * modified, and may be empty. The caller owns the result. */
struct vp_snapshot *vp_kernel_maps_snapshot(struct vp_kernel_maps *k, char *kallsyms);
/* Returns perf's name for the file of one of those regions, or NULL for any other region. */
const char *vp_kernel_maps_file(const struct vp_kernel_maps *k, const struct vp_region *region);
