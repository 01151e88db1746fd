/* What the fuzz targets share. */
#pragma once

#include "host/base/base.h"

#include <stdio.h>
#include <sys/mman.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct memory_file {
	int fd;
	char path[32];
};

static inline struct memory_file memory_file_of(const void *data, size_t size)
{
	struct memory_file file = { .fd = memfd_create("input", MFD_CLOEXEC) };
	g_assert(vp_pwrite_all(file.fd, data, size, 0) == 0);
	snprintf(file.path, sizeof(file.path), "/proc/self/fd/%d", file.fd);
	return file;
}

static inline void memory_file_close(struct memory_file *file)
{
	close(file->fd);
}

/* Whatever the input, no name may hold a byte that a terminal or a line-based file would act on. */
static inline void assert_harmless(const char *name)
{
	g_assert(g_utf8_validate(name, -1, NULL));
	for (; *name; name++)
		g_assert(!g_ascii_iscntrl(*name));
}
