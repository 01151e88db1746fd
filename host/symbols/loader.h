/* Finds the symbols that no agent has sent: under --guestmount, and in debug files. */
#pragma once

#include "host/model/boot.h"
#include "host/symbols/debug_files.h"

/* Searches for a file's symbols, once, so it can be called at each use. What cannot be read or used
 * is said in a warning. `debug_files` is a vp_debug_files, or NULL. */
void vp_load_symbols(void *debug_files, const struct vp_boot *boot, struct vp_dso *dso);
