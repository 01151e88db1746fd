/* Keeps two runs of one user off the same VM. Runs of different users are kept apart by the VM's
 * channel, which takes one client at a time. */
#pragma once

#include "host/vm/vm.h"

struct vp_vm_lock;

/* Takes the VM's lock, or fails with -EBUSY if another run holds it. No other user can hold it.
 * `shared_as` is the path of a capture that other runs may read meanwhile, or NULL. On success the
 * caller releases `*out` with vp_vm_unlock(), which accepts NULL. */
int vp_vm_lock(const struct vp_vm *vm, const char *shared_as, struct vp_vm_lock **out,
	       struct vp_error *err);
void vp_vm_unlock(struct vp_vm_lock *lock);
/* Returns the path that another run has given with the VM's lock, or NULL. The caller frees it. */
char *vp_vm_shared_capture(const struct vp_vm *vm);
