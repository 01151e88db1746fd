/* Finds the symbols that no agent has sent: under --guestmount, and in debug files. */
#pragma once

#include "host/model/boot.h"

/* Looks for a file's symbols, once, so it can be called at each use. What cannot be read or used is
 * said in a warning. */
void vp_load_symbols(const struct vp_boot *boot, struct vp_dso *dso);
