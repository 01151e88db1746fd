#include "host/guest/budget.h"

#include "common/frame.h"
#include "common/protocol.h"

/* These messages are small, and costly to take in. */
#define MAX_CONNECTIONS 1024
#define MAX_SNAPSHOTS 10000

static const struct {
	const char *what;
	uint64_t mib;
} limits[VP_BUDGET_KINDS] = {
	[VP_BUDGET_KERNEL] = { "MiB of kernel symbols", 512 },
	[VP_BUDGET_SYMBOLS] = { "MiB of program symbols", 512 },
	[VP_BUDGET_BINARIES] = { "MiB of whole files", 4096 },
	[VP_BUDGET_EVENTS] = { "MiB of switches, task events and stacks", 16384 },
	[VP_BUDGET_OTHER] = { "MiB of other messages", 256 },
};

static enum vp_budget_kind kind_of(uint16_t type)
{
	switch (type) {
	case VP_MSG_KALLSYMS:
	case VP_MSG_KERNEL:
		return VP_BUDGET_KERNEL;
	case VP_MSG_SYMBOLS:
		return VP_BUDGET_SYMBOLS;
	case VP_MSG_BINARY:
		return VP_BUDGET_BINARIES;
	case VP_MSG_TASKS:
	case VP_MSG_SWITCHES:
	case VP_MSG_STACKS:
		return VP_BUDGET_EVENTS;
	default:
		return VP_BUDGET_OTHER;
	}
}

int vp_past_limit(const char *what, uint64_t limit, struct vp_error *err)
{
	return vp_error_set(err, EFBIG, "it is past the limit of %" PRIu64 " %s", limit, what);
}

int vp_budget_charge(struct vp_budget *budget, uint16_t type, size_t len, struct vp_error *err)
{
	if (type == VP_MSG_WELCOME && ++budget->connections > MAX_CONNECTIONS)
		return vp_past_limit("connections", MAX_CONNECTIONS, err);
	if (type == VP_MSG_KERNEL && ++budget->snapshots > MAX_SNAPSHOTS)
		return vp_past_limit("snapshots of its kernel", MAX_SNAPSHOTS, err);
	enum vp_budget_kind kind = kind_of(type);
	budget->spent[kind] += VP_FRAME_HEADER_SIZE + len;
	return budget->spent[kind] > limits[kind].mib * VP_MIB
		       ? vp_past_limit(limits[kind].what, limits[kind].mib, err)
		       : 0;
}
