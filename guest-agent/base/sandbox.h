/* Confines a child of the agent that is to read bytes of a guest user's choosing. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define VP_NOBODY 65534

/* Closes every descriptor but these. Those below 0 are ignored. */
void vp_close_all_but(const int *kept, size_t count);
/* Becomes user VP_NOBODY for good, without core dumps or children, as the first to be killed when
 * memory runs out, and as one that ends with the agent. Returns false if that fails. */
bool vp_drop_privilege(void);
/* Makes every system call but those listed fail with EPERM. Returns false if the kernel cannot. */
bool vp_allow_only_syscalls(const int *numbers, size_t count);
