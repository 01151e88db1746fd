/* One libvirt domain, on a connection of its own: a connection serves only a few calls at a time,
 * so a stuck VM would hold up the others. */
#pragma once

#include "host/base/base.h"

#include <libvirt/libvirt.h>

#define VP_CHANNEL_ALIAS "ua-virt-perf"
#define VP_QGA_CHANNEL_NAME "org.qemu.guest_agent.0"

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
	bool has_virtio_serial, under_apparmor;
	bool has_passed_interface; /* macvtap or vDPA */
	bool has_job; /* a backup or a block job; vp_domain_inspect() leaves it false */
};

enum vp_domain_job {
	VP_JOB_NONE,
	VP_JOB_BACKUP,
	VP_JOB_MIGRATION, /* to a host or to a file */
};

/* Opens a connection, which the caller closes. A NULL `uri` means what it means to virsh. */
int vp_libvirt_connect(const char *uri, virConnectPtr *out, struct vp_error *err);
/* Returns a copy of the URI of a pod's daemon, which holds while the O_PATH descriptor of its
 * socket is open. Such a daemon is not trusted, so it gets no credentials and cannot ask for any.
 */
char *vp_libvirt_pod_uri(int socket);
/* Fills `err` with `what` and the error of this thread's last libvirt call, and returns -EIO. */
int vp_libvirt_error(struct vp_error *err, const char *what);

/* Connects, unless the connection is still alive. Fails with -ENOENT if the domain is gone. */
int vp_domain_connect(struct vp_domain *d, const char *uri, const char *uuid, struct vp_error *err);
/* Closes the connection, if there is one. */
void vp_domain_disconnect(struct vp_domain *d);
/* Reads the domain's state and XML. Fails with -ENOENT if it has stopped or is gone. */
int vp_domain_inspect(virDomainPtr domain, struct vp_domain_facts *facts, struct vp_error *err);
/* Returns a copy of the path of the agent channel's socket, or NULL. */
char *vp_domain_channel_path(const struct vp_domain *d);
/* Returns the long job that libvirt is running on the domain. */
enum vp_domain_job vp_domain_job(const struct vp_domain *d);
/* Returns true if a disk is being copied, pulled or committed. */
bool vp_domain_has_block_job(const struct vp_domain *d);
/* Returns why unplugging a device would harm the VM, or NULL if it would not. */
const char *vp_domain_unplug_hazard(const struct vp_domain_facts *facts);
/* Adds the agent's channel to the running domain, and never to its saved definition. */
int vp_domain_plug_channel(const struct vp_domain *d, struct vp_error *err);
/* Removes that channel, and waits up to `limit_ns` for it to go. */
int vp_domain_unplug_channel(const struct vp_domain *d, uint64_t limit_ns, struct vp_error *err);
