/* Reaches one guest in the least intrusive way that works, and undoes what that took. */
#pragma once

#include "host/source/conversation.h"
#include "host/source/qga.h"
#include "host/vm/vm.h"

struct vp_contact {
	const struct vp_vm *vm;
	struct vp_conversation_setup setup;
	bool may_deploy;

	/* After vp_contact_reach(), either there is a conversation or files can be read by qemu-ga.
	 */
	struct vp_conversation *conversation;
	struct vp_qga *qga;
	char *route;

	struct vp_domain domain;
	int lock;
	bool plugged;
};

/* Fails with -ENOENT, which is no problem, if the VM was not chosen and has no agent. */
int vp_contact_reach(struct vp_contact *c, struct vp_error *err);
/* Opens the agent's channel again after it broke. -ENOENT says that the VM is gone. */
int vp_contact_reconnect(struct vp_contact *c, struct vp_error *err);
/* Also after a failure to reach it. */
void vp_contact_leave(struct vp_contact *c);
/* The steps of vp_contact_reach() that change nothing. */
int vp_contact_open(struct vp_contact *c, struct vp_domain_facts *facts, struct vp_error *err);
int vp_contact_greet_agent(struct vp_contact *c, uint64_t limit_ns, struct vp_error *err);
int vp_contact_greet_qga(struct vp_contact *c, const struct vp_domain_facts *facts,
			 struct vp_error *err);
