/* A failure on the way to a guest says what is to be done about it. */
#pragma once

#include "host/base/base.h"

enum vp_recovery {
	VP_RETRY,   /* the guest or libvirt may answer again later */
	VP_DEGRADE, /* this cannot work in this guest, but a lesser source may */
	VP_DROP,    /* take nothing more from the VM, and keep what it has sent */
	VP_DISCARD, /* drop the VM, and use nothing of it: it broke the protocol */
};

struct vp_failure {
	enum vp_recovery recovery;
	struct vp_error error;
};

/* Says what to do about the error that `failure` already holds, and returns a negative number. */
static inline int vp_failure_set(struct vp_failure *failure, enum vp_recovery recovery)
{
	failure->recovery = recovery;
	return -EIO;
}

/* Fills in a failure, and gives a negative number. */
#define vp_fail(failure, recovery, ...) \
	(vp_error_format(&(failure)->error, __VA_ARGS__), vp_failure_set(failure, recovery))
