/* Decodes one of KVM's statistics descriptors, for vp_kvm_reader. */
#pragma once

#include "host/counters/reader.h"

/* Where a descriptor has the rows of that reader. */
struct vp_kvm_layout {
	bool is_known;
	uint32_t data, size; /* the offset and the length of the values that are needed */
	uint32_t
		end_of[VP_COUNTERS]; /* the end of a row's value among those, or 0 if it has none */
};

/* Reads a descriptor's layout. Returns false if it is cut short or has no sane size. */
bool vp_kvm_layout_read(int fd, struct vp_kvm_layout *layout);
/* Adds the present values of a descriptor with that layout to `sums`, or returns false. */
bool vp_kvm_layout_add(const struct vp_kvm_layout *layout, int fd, uint64_t sums[VP_COUNTERS]);
