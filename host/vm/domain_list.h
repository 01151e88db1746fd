/* Finds libvirt's running domains and their processes. */
#pragma once

#include "host/vm/vm.h"

/* Adds every running domain to `vms`. Those in `chosen`, a list of names, UUIDs, ids and other
 * spellings that may be NULL, become VP_VM_CHOSEN, and the others get `usual_role`. A chosen domain
 * that is shut off is added with a refusal and no pid. A word that is not its running domain's name
 * becomes the UUID. */
int vp_domains_list(const char *uri, char **chosen, enum vp_vm_role usual_role, uint64_t limit_ns,
		    GPtrArray *vms, struct vp_error *err);
