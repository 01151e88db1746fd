/* Memory for large tables that are read at random. With small pages nearly each such read misses
 * the TLB, which is dearest where the host is itself a guest. */
#pragma once

#include "host/base/base.h"

#include <stdlib.h>
#include <sys/mman.h>

#define VP_HUGE_PAGE ((size_t)2 << 20)

/* Returns zeroed memory, in huge pages if it fills one and the kernel has some. The caller frees it
 * with g_free(). */
static inline void *vp_alloc_table(size_t size)
{
	void *table = NULL;
	if (size < VP_HUGE_PAGE || posix_memalign(&table, VP_HUGE_PAGE, size) != 0)
		return g_malloc0(size);
	madvise(table, size, MADV_HUGEPAGE);
	return memset(table, 0, size);
}
