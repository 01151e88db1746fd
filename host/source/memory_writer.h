/* Stores what a guest's RAM shows, as the frames that an agent would send. All times that it is
 * given are the host's. */
#pragma once

#include "host/capture/file.h"
#include "host/memory/ram_kernel.h"
#include "host/source/failure.h"

struct vp_memory_writer;

/* Returns a writer for the VM of that number in the capture, which the caller frees. */
struct vp_memory_writer *vp_memory_writer_new(struct vp_capture *capture, uint32_t vm);
void vp_memory_writer_free(struct vp_memory_writer *w);

/* Begins a boot, which names nothing before `began`, with its symbols. */
void vp_memory_writer_begin(struct vp_memory_writer *w, const struct vp_ram_kernel_info *info,
			    const char *boot_id, uint64_t began,
			    const struct vp_kallsyms_table *symbols,
			    const struct vp_code_set *code);
/* Stores how `code` differs from `earlier`, the set that was given last. */
void vp_memory_writer_update(struct vp_memory_writer *w, const struct vp_code_set *earlier,
			     const struct vp_code_set *code);
/* Stores all of the last set again if only its changes were, so that the capture can list it. */
void vp_memory_writer_settle(struct vp_memory_writer *w, const struct vp_code_set *code);
/* Stores machine code that lies at `address`. */
void vp_memory_writer_put_text(struct vp_memory_writer *w, uint64_t address,
			       struct vp_cursor bytes);
/* Returns true if more text may be stored now without passing a limit. */
bool vp_memory_writer_has_room(const struct vp_memory_writer *w);
/* Says that the boot lasted until `time`. `flags` are vp_heartbeat_flags. */
void vp_memory_writer_validate(struct vp_memory_writer *w, uint64_t time, uint8_t flags);
/* Fails with VP_DROP once the guest has changed faster than an agent may report. */
int vp_memory_writer_check(const struct vp_memory_writer *w, struct vp_failure *failure);
