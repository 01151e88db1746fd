/* How much one guest may send. docs/security.md lists these limits. */
#pragma once

#include "host/base/base.h"

#define VP_MIB (1ULL << 20)
#define VP_MAX_CPUS 4096
#define VP_MAX_BOOTS 64
#define VP_MAX_FILES 131072
#define VP_MAX_REGIONS 65536
#define VP_MAX_TASK_EVENTS 3000000
#define VP_MAX_MAPS_OF_PROCESS 65536
#define VP_MAX_SYMBOLS 16000000
#define VP_MAX_KALLSYMS_BYTES (256 * VP_MIB)
#define VP_MAX_COMM 15
#define VP_MAX_ID 64 /* of a boot, a release or an architecture */
#define VP_MAX_PATH 1024
#define VP_MAX_KERNEL_NAME 255 /* perf cuts longer ones */

enum vp_budget_kind {
	VP_BUDGET_KERNEL,
	VP_BUDGET_SYMBOLS,
	VP_BUDGET_BINARIES,
	VP_BUDGET_EVENTS,
	VP_BUDGET_OTHER,
	VP_BUDGET_KINDS,
};

struct vp_budget {
	uint64_t spent[VP_BUDGET_KINDS];
	unsigned connections, snapshots;
};

/* Counts a message with `len` unpacked bytes. */
int vp_budget_charge(struct vp_budget *budget, uint16_t type, size_t len, struct vp_error *err);
int vp_past_limit(const char *what, uint64_t limit, struct vp_error *err);
