/* One libvirt domain, on a connection of its own: a connection serves only a few calls at a time,
 * so a stuck VM would hold up the others. */
#pragma once

#include "host/base/base.h"

#include <libvirt/libvirt.h>

#define VP_CHANNEL_ALIAS "ua-virt-perf"

struct vp_domain {
	virConnectPtr connection;
	virDomainPtr domain;
};

enum vp_channel_state {
	VP_CHANNEL_ABSENT,
	VP_CHANNEL_UNUSABLE,
	VP_CHANNEL_CLOSED,
	VP_CHANNEL_OPEN
};

struct vp_domain_facts {
	bool paused, uses_kvm, protected_guest;
	unsigned vcpus;
	enum vp_channel_state agent, qga; /* open means that something in the guest has opened it */
	bool agent_channel_is_ours;	  /* hot-plugged by a run of virt-perf */
};

/* A NULL `uri` means what it means to virsh. */
int vp_libvirt_connect(const char *uri, virConnectPtr *out, struct vp_error *err);
/* The error of this thread's last libvirt call, after `what`. */
int vp_libvirt_error(struct vp_error *err, const char *what);

/* Does nothing while the connection is alive. */
int vp_domain_connect(struct vp_domain *d, const char *uri, const char *uuid, struct vp_error *err);
void vp_domain_disconnect(struct vp_domain *d);
int vp_domain_inspect(virDomainPtr domain, struct vp_domain_facts *facts, struct vp_error *err);
/* The path of the agent channel's socket, or NULL. */
char *vp_domain_channel_path(const struct vp_domain *d);
bool vp_domain_is_migrating(const struct vp_domain *d);
/* These change the running domain, never its saved definition. */
int vp_domain_plug_channel(const struct vp_domain *d, struct vp_error *err);
int vp_domain_unplug_channel(const struct vp_domain *d, uint64_t limit_ns, struct vp_error *err);
