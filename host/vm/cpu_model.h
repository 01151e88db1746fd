/* Which of the host's CPU features QEMU's -cpu option keeps from a guest. */
#pragma once

#include "host/base/base.h"

/* Returns the name of the model in a -cpu option, which may be NULL. The caller frees it. */
char *vp_cpu_model_name(const char *option);
/* Returns the features that make code much faster, that `host_flags` has and that the guest does
 * not see, as words under the names of /proc/cpuinfo. A model that is too new to be known here
 * hides only what the option turns off. The caller frees the result. */
char *vp_cpu_model_hides(const char *option, const char *host_flags);
/* Returns whether a -cpu option turns a property on, or else `usually`. In `name`, '-' stands for
 * any of the separators that QEMU takes. */
bool vp_cpu_model_has(const char *option, const char *name, bool usually);
