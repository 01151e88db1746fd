/* Private files, and outputs that appear whole or not at all. */
#pragma once

#include "host/base/base.h"

/* The ending that a file or a profile has until it is whole, as a pattern. */
#define VP_UNFINISHED ".partial-??????"

/* Raises the limit on open files as far as it goes. Each VM that is followed takes about eight. */
void vp_allow_many_descriptors(void);
/* Returns the directory for scratch files. */
const char *vp_scratch_directory(void);
/* Returns the descriptor of an unnamed file, for data too large for memory. */
int vp_scratch_file(struct vp_error *err);

/* Gives the piece of a file's content with that index, or returns false if there are no more. */
typedef bool (*vp_piece_fn)(void *context, size_t index, struct vp_cursor *piece);
/* Writes a file with mode 0600 under another name, and renames it once it is whole. Missing
 * directories are created with mode 0700. */
int vp_save_pieces(const char *path, vp_piece_fn piece_at, void *context, struct vp_error *err);
/* Does the same for content that is in one piece. */
int vp_save_file(const char *path, const void *data, size_t len, struct vp_error *err);
/* Does the same for a file that other users read, with that mode, and creates no directory. */
int vp_publish_file(const char *path, const void *data, size_t len, int mode, struct vp_error *err);
/* Saves a file that the user named: "-" is stdout, a device or pipe is written in place, and no
 * directory is created. */
int vp_save_output(const char *path, const void *data, size_t len, struct vp_error *err);
/* Does the same for content that comes in pieces. */
int vp_save_output_pieces(const char *path, vp_piece_fn piece_at, void *context,
			  struct vp_error *err);
/* Returns the text of a small file in a directory, or NULL. The caller frees it. */
char *vp_read_text(const char *directory, const char *name);
/* Writes some bytes of one file to another. Returns 0 or a negative errno. */
int vp_copy_range(int from, struct vp_span bytes, int to);
/* Returns the sorted paths of the entries whose names match a pattern of the Korn shell. The
 * caller frees the array. */
GPtrArray *vp_list_matching(const char *directory, const char *pattern);
/* Returns the room that a file or a tree takes on its disk. */
uint64_t vp_tree_size(const char *path);
/* Copies a file, or a tree with its symbolic links as they are. */
int vp_copy_tree(const char *from, const char *to, struct vp_error *err);
/* Removes a file or a tree as far as it can, and follows no link. */
void vp_remove_tree(const char *path);
/* Returns whether `path` is a regular file, and no link, that begins with that text. */
bool vp_file_begins_with(const char *path, const char *text);
/* Returns whether both paths exist and lead to one file. */
bool vp_same_file(const char *a, const char *b);
/* Returns whether `path` is "-", a device or a pipe. */
bool vp_is_stream(const char *path);
/* Opens such a path for writing, and returns the descriptor. */
int vp_open_stream(const char *path, struct vp_error *err);
