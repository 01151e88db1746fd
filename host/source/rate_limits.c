#include "host/source/rate_limits.h"

#include "common/frame.h"
#include "common/protocol.h"

#define MIB (1ULL << 20)
/* Requests may use up only a quarter of a bucket. The rest is for the answers that are under way.
 */
#define FETCH_SHARE 4

enum limit_kind {
	KERNEL,
	SYMBOLS,
	BINARIES,
	EVENTS,
	OTHER,
	/* These count messages, which are small but costly to take in. */
	CONNECTIONS,
	SNAPSHOTS,
	KINDS
};

static const struct {
	const char *what;
	uint64_t unit, burst, per_second;
} rules[KINDS] = {
	[KERNEL] = { "MiB of kernel symbols", MIB, 512, 16 },
	[SYMBOLS] = { "MiB of program symbols", MIB, 1024, 16 },
	[BINARIES] = { "MiB of whole files", MIB, 4096, 16 },
	[EVENTS] = { "MiB of switches, task events and stacks", MIB, 64, 16 },
	[OTHER] = { "MiB of other messages", MIB, 256, 1 },
	[CONNECTIONS] = { "connections", 1, 1024, 1 },
	[SNAPSHOTS] = { "snapshots of its kernel", 1, 10000, 20 },
};

/* A bucket is kept as the time at which it will be full again. */
struct vp_rate_limits {
	uint64_t full_at[KINDS];
};

struct vp_rate_limits *vp_rate_limits_new(void)
{
	return g_new0(struct vp_rate_limits, 1);
}

void vp_rate_limits_free(struct vp_rate_limits *limits)
{
	g_free(limits);
}

static enum limit_kind kind_of(uint16_t type)
{
	switch (type) {
	case VP_MSG_KALLSYMS:
	case VP_MSG_KERNEL:
		return KERNEL;
	case VP_MSG_SYMBOLS:
	case VP_MSG_CODE_LOADS:
		return SYMBOLS;
	case VP_MSG_BINARY:
	case VP_MSG_TEXT:
		return BINARIES;
	case VP_MSG_TASKS:
	case VP_MSG_SWITCHES:
	case VP_MSG_STACKS:
		return EVENTS;
	default:
		return OTHER;
	}
}

static uint64_t time_to_fill(enum limit_kind kind)
{
	return rules[kind].burst * VP_SECOND / rules[kind].per_second;
}

static int take(struct vp_rate_limits *limits, enum limit_kind kind, uint64_t amount, uint64_t now,
		struct vp_failure *failure)
{
	limits->full_at[kind] = MAX(limits->full_at[kind], now) +
				amount * VP_SECOND / (rules[kind].per_second * rules[kind].unit);
	if (limits->full_at[kind] - now <= time_to_fill(kind))
		return 0;
	return vp_fail(failure, VP_DROP,
		       "it is past the limit of %" PRIu64 " %s at once and %" PRIu64
		       " more a second, so only what it had sent before is used",
		       rules[kind].burst, rules[kind].what, rules[kind].per_second);
}

int vp_rate_limits_charge(struct vp_rate_limits *limits, uint16_t type, size_t len, uint64_t now,
			  struct vp_failure *failure)
{
	if (type == VP_MSG_WELCOME)
		VP_TRY(take(limits, CONNECTIONS, 1, now, failure));
	if (type == VP_MSG_KERNEL)
		VP_TRY(take(limits, SNAPSHOTS, 1, now, failure));
	return take(limits, kind_of(type), VP_FRAME_HEADER_SIZE + len, now, failure);
}

bool vp_rate_limits_allow_fetch(const struct vp_rate_limits *limits, uint64_t now)
{
	return limits->full_at[SYMBOLS] <= now + time_to_fill(SYMBOLS) / FETCH_SHARE &&
	       limits->full_at[BINARIES] <= now + time_to_fill(BINARIES) / FETCH_SHARE;
}
