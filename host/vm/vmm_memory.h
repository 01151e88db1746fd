/* Reads a VMM's memory without stopping it, and without making it map any page. */
#pragma once

#include "host/memory/ram.h"

struct vp_vmm_memory;

/* Opens a process's memory for reading. On success the caller frees `*out`, and
 * vp_vmm_memory_free() accepts NULL. */
int vp_vmm_memory_open(uint32_t pid, struct vp_vmm_memory **out, struct vp_error *err);
void vp_vmm_memory_free(struct vp_vmm_memory *memory);
VP_DEFINE_FREEP(vp_vmm_memory)

/* Returns the guest's RAM, which belongs to `memory`. */
struct vp_ram *vp_vmm_memory_ram(const struct vp_vmm_memory *memory);
/* Searches for blocks of RAM again, since DIMMs come and go. Returns false if the VMM has ended. */
bool vp_vmm_memory_refresh(struct vp_vmm_memory *memory);
/* Returns the guest's architecture, as uname gives it. */
const char *vp_vmm_memory_architecture(const struct vp_vmm_memory *m);
