/* Reads a guest kernel's files through qemu-ga alone, and stores them as an agent would send them.
 */
#pragma once

#include "host/capture/file.h"
#include "host/source/qga.h"
#include "host/source/setup_time.h"

struct vp_qga_kernel;

/* Returns a reader for the VM of that number in the capture. The caller frees it before `qga`. */
struct vp_qga_kernel *vp_qga_kernel_new(struct vp_qga *qga, struct vp_capture *capture,
					uint32_t vm);
/* Closes the guest's files, and frees the reader. */
void vp_qga_kernel_free(struct vp_qga_kernel *k);
/* Has the time for which it reads kallsyms added to `t`, which is borrowed. */
void vp_qga_kernel_count_time(struct vp_qga_kernel *k, struct vp_setup_time *t);
/* Leaves BPF programs and trampolines unnamed, since no last snapshot will show that they stayed.
 */
void vp_qga_kernel_follow_without_end(struct vp_qga_kernel *k);
/* Stores the kernel's symbols and modules. `last` says that the capture ends in order. */
int vp_qga_kernel_snapshot(struct vp_qga_kernel *k, bool last, struct vp_failure *failure);
/* Notes that the guest is still in the same boot, with the same modules, or takes a snapshot. */
int vp_qga_kernel_check(struct vp_qga_kernel *k, struct vp_failure *failure);
