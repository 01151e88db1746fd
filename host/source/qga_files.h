/* Reads a guest's files through qemu-ga.
 *
 * qemu-ga writes three lines to the guest's log for each file that it opens and closes, and none
 * for a read or a seek. So a file that is read again and again stays open, and is rewound. */
#pragma once

#include "host/source/qga.h"

/* Reading a file needs these commands. The list ends with NULL. */
extern const char *const vp_qga_reading[];

/* Replaces the contents of `out` with the file's. Fails as vp_qga_execute() does, and with VP_DROP
 * past `limit` bytes. */
int vp_qga_read_file(struct vp_qga *qga, const char *path, size_t limit, struct vp_buffer *out,
		     struct vp_failure *failure);

/* This is a set of files that are kept open. */
struct vp_qga_files;

/* The caller frees the result before `qga`. That closes the files, if qemu-ga still answers. */
struct vp_qga_files *vp_qga_files_new(struct vp_qga *qga);
void vp_qga_files_free(struct vp_qga_files *files);
/* Returns 1 if qemu-ga has run ever since the files were opened, which shows that the guest has not
 * rebooted, and 0 if that is not sure. This opens nothing. */
int vp_qga_files_are_held(struct vp_qga_files *files, struct vp_failure *failure);
/* Reads the guest's boot id. Each round of reads begins with this, since a qemu-ga that was started
 * anew may have given the old handles to another client. */
int vp_qga_files_read_boot_id(struct vp_qga_files *files, struct vp_buffer *out,
			      struct vp_failure *failure);
/* Does what vp_qga_read_file() does. A file that could not be opened is not tried again. */
int vp_qga_files_read(struct vp_qga_files *files, const char *path, size_t limit,
		      struct vp_buffer *out, struct vp_failure *failure);
/* Closes a file that is not needed any more. `path` need not be among the files. */
int vp_qga_files_close(struct vp_qga_files *files, const char *path, struct vp_failure *failure);
/* Lets the files that could not be opened be tried again. */
void vp_qga_files_retry_missing(struct vp_qga_files *files);
/* Returns false if the guest has no boot id, so that vp_qga_files_are_held() can never succeed. */
bool vp_qga_files_have_boot_id(const struct vp_qga_files *files);

/* Appends the bytes that `base64` encodes. NULL encodes none. */
void vp_qga_decode(const char *base64, struct vp_buffer *out);
