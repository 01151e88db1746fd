/* The idle loop of a guest's kernel. A vCPU that waits there without an exit keeps its host CPU, so
 * only the addresses of its samples show that it has nothing to do. */
#pragma once

#include "host/model/guest.h"

/* Each sample is compared with all of them, and a guest chooses its symbols. */
#define VP_MAX_IDLE_FUNCTIONS 64

enum vp_idling {
	VP_NOT_IDLE,
	VP_IDLE_HALTS,
	VP_IDLE_POLLS,
};

struct vp_idle_code {
	struct vp_span addresses, times;
	enum vp_idling how;
};

/* Returns how a kernel function of that name idles. The name may be NULL. */
enum vp_idling vp_idling_of(const char *function);
/* Returns the vp_idle_code of all a guest's boots, which the caller frees, or NULL if it has none.
 * It searches every symbol of their kernels. */
GArray *vp_idle_code_of(const struct vp_guest *guest);

/* Returns how the guest idles at that address and time. `code` may be NULL. */
static inline enum vp_idling vp_idling_at(const GArray *code, uint64_t ip, uint64_t time)
{
	for (guint i = 0; code && i < code->len; i++) {
		const struct vp_idle_code *function = &g_array_index(code, struct vp_idle_code, i);
		if (vp_span_has(function->addresses, ip) && vp_span_has(function->times, time))
			return function->how;
	}
	return VP_NOT_IDLE;
}
