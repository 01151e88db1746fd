/* Keeps two runs of one user off the same VM. Runs of different users are kept apart by the VM's
 * channel, which takes one client at a time.
 *
 * The owner of a lock may serve the VM to the runs that it keeps out, on a unix socket beside the
 * lock's file. */
#pragma once

#include "host/vm/vm.h"

struct vp_vm_lock;

/* Takes the VM's lock, or fails with -EBUSY if another run holds it. No other user can hold it.
 * With `serves` it also makes the socket. On success the caller releases `*out`, which is NULL if
 * no directory can hold a lock. */
int vp_vm_lock(const struct vp_vm *vm, bool serves, struct vp_vm_lock **out, struct vp_error *err);
/* Removes the socket, and releases the lock. It accepts NULL. */
void vp_vm_unlock(struct vp_vm_lock *lock);
/* Returns the lock's non-blocking listener, or -1 if it has none. It accepts NULL. */
int vp_vm_lock_listener(const struct vp_vm_lock *lock);

/* Returns whether another process holds the VM's lock, and serves the VM. */
bool vp_vm_is_served(const struct vp_vm *vm);
/* Connects to that process. Returns a non-blocking socket, which the caller closes, or -1. */
int vp_vm_connect_to_owner(const struct vp_vm *vm);
/* Returns the pid at the other end of a connection, or 0 if that is another user's process. */
uint32_t vp_vm_lock_peer(int fd);
