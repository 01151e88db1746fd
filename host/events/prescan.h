/* Reads ahead in a recording for the addresses at which each VM was sampled, so that a boot's
 * symbols can be checked before any sample is named by them. Only guest_check.c uses this. */
#pragma once

#include "host/import/copied.h"
#include "host/perfdata/reader.h"
#include "host/resolve/boot_check.h"

struct vp_prescan;

/* Peeks at the start of the recording. The reader is borrowed. On success the caller owns `*out`;
 * vp_prescan_free() accepts NULL. */
int vp_prescan_start(struct vp_reader *reader, struct vp_prescan **out, struct vp_error *err);
void vp_prescan_free(struct vp_prescan *s);
/* Reads the whole recording with a second reader, if that can be done and has not been. */
int vp_prescan_complete(struct vp_prescan *s, struct vp_error *err);

/* Returns whether the part that has been read has guest samples without a machine. */
bool vp_prescan_has_guests(const struct vp_prescan *s);
/* Returns whether the whole recording has been read. */
bool vp_prescan_is_complete(const struct vp_prescan *s);
/* Returns the facts of the recording that bear on the copied files of one VM. */
struct vp_recording_facts vp_prescan_facts(const struct vp_prescan *s, uint32_t pid);
/* Returns the sorted pids that have guest samples, as uint32_t. The caller frees the array. */
GArray *vp_prescan_vms(const struct vp_prescan *s);
/* Returns the sorted tids of one of them in the same way. */
GArray *vp_prescan_vcpus(const struct vp_prescan *s, uint32_t pid);
/* Returns the time of the recording's first sample, or 0 if that is unknown. */
uint64_t vp_prescan_first_time(const struct vp_prescan *s);
/* Returns how many addresses in a boot's kernel space vp_prescan_check() has to go by. */
size_t vp_prescan_kernel_addresses(const struct vp_prescan *s, uint32_t pid,
				   const struct vp_boot *boot);
/* Judges a boot's symbols by the addresses at which its VM was sampled or made exits. */
enum vp_fit vp_prescan_check(const struct vp_prescan *s, uint32_t pid, const struct vp_boot *boot);
