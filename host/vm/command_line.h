/* What a VMM's command line says. Whoever started the VMM chose it, so none of it is trusted. */
#pragma once

#include "host/base/base.h"

/* Returns the words of a process's command line, for g_strfreev(). There may be none. */
char **vp_command_line_read(uint32_t pid);
/* Returns the value of the last -OPTION or --OPTION, or NULL. It points into `words`. */
const char *vp_command_line_option(char *const *words, const char *option);
/* Returns a copy of the name by which its users know the VM, or NULL. */
char *vp_command_line_vm_name(char *const *words);
/* Returns a copy of the path on which QEMU listens for the virtio-serial port of that name, or
 * NULL. */
char *vp_command_line_port_path(char *const *words, const char *port);
/* Returns true if one of QEMU's devices gives the guest that vsock CID. */
bool vp_command_line_has_cid(char *const *words, uint32_t cid);
/* Returns true if libvirt has written this command line. */
bool vp_command_line_is_libvirts(char *const *words);
