/* Judges by sampled addresses whether a kernel's symbols are those of the boot that was recorded.
 * KASLR moves the kernel at each boot, and symbols from another would give every sample a wrong
 * name.
 */
#pragma once

#include "host/model/boot.h"

/* An address at which a guest was sampled, or made an exit. */
struct vp_evidence {
	uint64_t ip, time;
	bool is_halt; /* an exit at a halt instruction */
};

enum vp_fit {
	VP_FIT_GOOD,
	VP_FIT_UNPROVEN, /* nothing speaks against the symbols, but they would fit elsewhere too */
	VP_FIT_FOREIGN,
};

/* Weighs the evidence. It skips the times at which the guest itself confirmed the boot. */
enum vp_fit vp_boot_check(const struct vp_boot *boot, const struct vp_evidence *evidence,
			  size_t count);
/* Returns whether only a kernel at another base could have run code at an address. */
bool vp_boot_contradicts(const struct vp_boot *boot, uint64_t ip, uint64_t time);
/* Returns whether so many contradictions among that many fitting addresses mean another boot. */
bool vp_boot_is_refuted(uint64_t contradictions, uint64_t fitting);
