/* One boot of a Linux kernel, as a guest's RAM shows it. Nothing in this folder does any I/O: all
 * of it reads through the callback of a vp_ram. */
#pragma once

#include "common/buildid.h"
#include "common/digest.h"
#include "host/memory/loaded_code.h"

struct vp_ram_kernel_info {
	const char *arch;
	char release[65];
	/* As in /proc/sys/kernel/random/boot_id. Empty until the guest first reads that. */
	char boot_id[37];
	struct vp_digest placement; /* of the build and where it lies, which KASLR varies */
	struct vp_buildid id;
	const char *reference_symbol; /* at which `text` starts */
	struct vp_span text;
	bool has_clock;		       /* its vital signs have an uptime */
	bool shows_resets;	       /* they have a digest of what firmware writes */
	struct vp_error without_lists; /* why only the core is known; empty if all is */
	const char *unknown_list;      /* a list of code whose entries cannot be decoded, or NULL */
};

/* What changes while a kernel runs, or when it has stopped running. */
struct vp_vital_signs {
	uint64_t uptime;	   /* at its last tick, in nanoseconds; 0 if unknown */
	struct vp_digest firmware; /* changes when the machine is reset */
};

struct vp_ram_kernel;

/* Finds the kernel, and gives its symbols. The caller frees both, the kernel before `ram`.
 * vp_ram_kernel_free() accepts NULL. */
int vp_ram_kernel_find(struct vp_ram *ram, const char *architecture, struct vp_ram_kernel **out,
		       struct vp_kallsyms_table **symbols, struct vp_error *err);
void vp_ram_kernel_free(struct vp_ram_kernel *k);
VP_DEFINE_FREEP(vp_ram_kernel)

/* Returns what was learned when the kernel was found. */
const struct vp_ram_kernel_info *vp_ram_kernel_info(const struct vp_ram_kernel *k);
/* Returns false once the RAM no longer holds this boot. A kernel can stay in RAM for a while after
 * a reset, so only `signs` can show that it runs. */
bool vp_ram_kernel_check(struct vp_ram_kernel *k, struct vp_vital_signs *signs);
/* Does what vp_image_check_alone() does. */
int vp_ram_kernel_check_alone(const struct vp_ram_kernel *k);
/* Returns its modules and generated code, as vp_code_lists_read() does. */
struct vp_code_set *vp_ram_kernel_read_code(struct vp_ram_kernel *k,
					    const struct vp_code_set *earlier);
/* Replaces the buffer's contents with code of the kernel or a module, from `address` up to `size`
 * bytes or the first page that is not code. */
void vp_ram_kernel_read_text(struct vp_ram_kernel *k, uint64_t address, size_t size,
			     struct vp_buffer *out);
