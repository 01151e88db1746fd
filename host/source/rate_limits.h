/* How fast one guest may send. Each kind of message has a token bucket, so a guest can go on for
 * ever at an honest rate. docs/security.md lists the limits. */
#pragma once

#include "host/source/failure.h"

struct vp_rate_limits;

/* Returns full buckets, which the caller frees. They hold for all of a VM's connections. */
struct vp_rate_limits *vp_rate_limits_new(void);
void vp_rate_limits_free(struct vp_rate_limits *limits);
/* Counts a message with `len` unpacked bytes that came at `now`. Fails with VP_DROP past a limit.
 */
int vp_rate_limits_charge(struct vp_rate_limits *limits, uint16_t type, size_t len, uint64_t now,
			  struct vp_failure *failure);
/* Returns true if there is room to ask for another file. The host decides what is fetched, so it
 * waits instead of leading an honest guest past a limit. */
bool vp_rate_limits_allow_fetch(const struct vp_rate_limits *limits, uint64_t now);
