/* A run's hold on one VM: its lock, its libvirt connection, its qemu-ga and a channel that was
 * hot-plugged for it. Sources share these, and closing the connection undoes them all. */
#pragma once

#include "host/source/qga.h"

#define VP_PAUSED "it is paused; resume it with: virsh resume %s"

struct vp_connection;

/* Locks the VM and reads its state, which changes nothing. `serves` is as for vp_vm_lock(). On
 * success the caller closes `*out`, before it frees the VM or the watchdog. */
int vp_connection_open(const struct vp_vm *vm, struct vp_watchdog *watchdog, bool may_be_paused,
		       bool serves, struct vp_connection **out, struct vp_failure *failure);
/* Removes a channel that was hot-plugged, and frees the connection, which may be NULL. */
void vp_connection_close(struct vp_connection *c);

/* Returns true while another run has the VM's lock, and serves the VM. */
bool vp_connection_is_relayed(const struct vp_connection *c);
/* Returns the socket on which this run serves the VM, or -1. The connection owns it. */
int vp_connection_listener(const struct vp_connection *c);
/* Returns the VM's state as it was last read. */
const struct vp_domain_facts *vp_connection_facts(const struct vp_connection *c);
/* Reads the state again, after connecting to libvirt anew if need be. Fails with VP_DROP if the VM
 * is gone. */
int vp_connection_refresh(struct vp_connection *c, struct vp_failure *failure);
/* Adds the VM's jobs to the state, which a refresh leaves without them. Call it before a source is
 * opened. Fails with VP_RETRY while the VM migrates or is being saved. */
int vp_connection_check_jobs(struct vp_connection *c, struct vp_failure *failure);
/* Takes over the channel that a killed run has left, if any, and removes it where that is safe. */
int vp_connection_clear_leftovers(struct vp_connection *c, struct vp_failure *failure);
/* Hot-plugs the agent's channel, until the connection is closed. */
int vp_connection_plug(struct vp_connection *c, struct vp_failure *failure);
/* Opens the agent's channel. On success the caller frees `*out`, before it closes the connection.
 */
int vp_connection_open_transport(struct vp_connection *c, struct vp_transport **out,
				 struct vp_failure *failure);
/* Gives the VM's qemu-ga, which is greeted at first use and belongs to the connection. */
int vp_connection_qga(struct vp_connection *c, struct vp_qga **out, struct vp_failure *failure);
