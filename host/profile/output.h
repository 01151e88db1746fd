/* A profile's place on disk. It is built beside its name, and appears whole or not at all. */
#pragma once

#include "host/perfdata/header.h"

enum vp_layout {
	VP_LAYOUT_DIRECTORY,
	VP_LAYOUT_FILE,
	VP_LAYOUT_STREAM,
};

struct vp_reader_info;

struct vp_output {
	enum vp_layout layout;
	char *path;
	char *staging;	      /* the file or directory being built; NULL for a stream */
	int fd;		      /* of the data */
	uint64_t recorded_at; /* becomes the data's time of modification, unless it is 0 */
};

#define VP_CAPTURE_MAGIC "VPCAPTUR"
#define VP_EXITS_TABLE "exits.json"
#define VP_VMS_TABLE "vms.json"
#define VP_COUNTERS_TABLE "counters.json"
#define VP_TRIGGER_TABLE "trigger.json"
#define VP_SITES_TABLE "sites.json"
#define VP_SITE_CHANGES "sites.bin"
#define VP_THREADS_DATA "threads.data"

/* Returns whether `name` is that of a sidecar file, which a profile may hold beside its data. */
bool vp_is_sidecar(const char *name);
/* Returns whether `path` is a directory, and no link, that holds a profile and nothing else. */
bool vp_is_profile_directory(const char *path);
/* Deletes a profile, and the symbols that only it has needed in perf's cache. */
void vp_remove_profile(const char *path);

/* Fails if writing a profile to `path` would delete `input`, which may be NULL. */
int vp_output_spare_input(const char *path, const char *input, struct vp_error *err);
/* Fails if a profile cannot be written to `path`, or if that would delete `input` or anything that
 * is no profile. Call it before any work. `input` may be NULL. */
int vp_output_check(const char *path, const char *input, struct vp_error *err);
/* Starts a profile, which the caller frees. "-", devices and pipes are streams whatever `layout`
 * says. */
int vp_output_open(const char *path, enum vp_layout layout, struct vp_output **out,
		   struct vp_error *err);
/* Gives the output the time of the recording that it is made of, and copies of its sidecars. */
int vp_output_inherit(struct vp_output *o, const struct vp_reader_info *input,
		      struct vp_error *err);
/* Ties a directory's sidecars to its data, and moves the profile into place. What was there becomes
 * PATH.old. */
int vp_output_commit(struct vp_output *o, struct vp_error *err);
/* Removes what was not committed, and frees the output. It accepts NULL. */
void vp_output_free(struct vp_output *o);
VP_DEFINE_FREEP(vp_output)
/* Returns a copy of `path` without its final slashes, which the caller frees. */
char *vp_path_without_slash(const char *path);
