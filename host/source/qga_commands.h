/* Files and programs in a guest, through qemu-ga. */
#pragma once

#include "host/source/qga.h"

extern const char *const vp_qga_reading[];   /* the commands that it takes to read a file */
extern const char *const vp_qga_deploying[]; /* and to push and start a program */

int vp_qga_read_file(struct vp_qga *qga, const char *path, size_t limit, struct vp_buffer *out,
		     struct vp_error *err);
int vp_qga_write_file(struct vp_qga *qga, const char *path, struct vp_cursor content,
		      struct vp_error *err);
/* Runs a script with /bin/sh and `argument` as its $1. The caller owns `*output`, if it asks for
 * it. */
int vp_qga_run_script(struct vp_qga *qga, const char *script, const char *argument, char **output,
		      struct vp_error *err);
bool vp_qga_is_windows(struct vp_qga *qga);
