/* Cleanup that is declared with the variable. */
#pragma once

#include <dirent.h>
#include <stddef.h>
#include <unistd.h>

#define VP_AUTO(cleanup_function) __attribute__((cleanup(cleanup_function)))
#define VP_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Defines NAME_freep for an object whose NAME_free accepts NULL. */
#define VP_DEFINE_FREEP(name)                                 \
	static inline void name##_freep(struct name **object) \
	{                                                     \
		name##_free(*object);                         \
	}

/* Closes a descriptor unless it is negative, and sets it to -1. */
static inline void vp_closep(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

/* Returns a descriptor and leaves -1 in its place, so that no cleanup closes it. */
static inline int vp_take_fd(int *fd)
{
	int taken = *fd;
	*fd = -1;
	return taken;
}

/* Closes a directory unless it is NULL. */
static inline void vp_closedirp(DIR **dir)
{
	if (*dir)
		closedir(*dir);
}
