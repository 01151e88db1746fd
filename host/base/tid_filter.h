/* The filter that keeps other VMs out of KVM's tracepoints: how it is made, and how the reader of
 * a recording learns whom it let through. */
#pragma once

#include "common/cursor.h"
#include "host/base/base.h"

/* Returns a tracepoint filter that passes every thread of `wanted` and, as far as the kernel's
 * limit on its size allows, none of `unwanted`. Both hold uint32_t. It also passes the threads that
 * will start next, given that the kernel gave out `newest_tid` just now. Returns NULL if there is
 * nothing to leave out; otherwise the caller frees the result. */
char *vp_tid_filter_new(const GArray *wanted, const GArray *unwanted, uint32_t newest_tid);
/* Returns the filter of that kind which kvm_exit has in a recording's CMDLINE feature, or NULL if
 * it has none. The result points into the feature. */
const char *vp_tid_filter_find(struct vp_cursor cmdline);
/* Returns whether the filter passes that thread. NULL passes every thread. */
bool vp_tid_filter_passes(const char *filter, uint32_t tid);
