/* Private files, and outputs that appear whole or not at all. */
#pragma once

#include "host/base/base.h"

/* An unnamed file for data too large for memory. Returns a descriptor. */
int vp_scratch_file(struct vp_error *err);
/* Writes a file with mode 0600, creating its directories with mode 0700. */
int vp_save_file(const char *path, const void *data, size_t len, struct vp_error *err);
/* Like vp_save_file, but "-" is stdout and a device or pipe is written in place. */
int vp_save_output(const char *path, const void *data, size_t len, struct vp_error *err);
/* Copies a file, or a tree with its symbolic links as they are. */
int vp_copy_tree(const char *from, const char *to, struct vp_error *err);
void vp_remove_tree(const char *path);
bool vp_same_file(const char *a, const char *b);
/* Whether `path` is "-", a device or a pipe. */
bool vp_is_stream(const char *path);
/* Opens such a path for writing. Returns a descriptor. */
int vp_open_stream(const char *path, struct vp_error *err);
