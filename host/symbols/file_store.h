/* Finds the symbols of the files that a recording's maps name: in the profile, in perf's build-id
 * cache, and on this machine. A file here is used only if it is provably the recording's. */
#pragma once

#include "common/sideband.h"
#include "host/model/symbols.h"
#include "host/perfdata/reader.h"

/* Where the host's files are in a profile's .debug. */
#define VP_HOST_FOLDER "virt-perf-host"

/* A file as the recording knows it. There is one for each machine, path and identity. */
struct vp_stored_file {
	char *path; /* as perf shows it */
	struct vp_file_identity identity;
	enum vp_file_kind kind;
	uint32_t machine_pid; /* 0 for the host */
	uint32_t pid;	      /* of the latest process that mapped it */
	void *user_data;
};

struct vp_file_store;

/* The reader is borrowed. The caller owns the result; vp_file_store_free() accepts NULL. */
struct vp_file_store *vp_file_store_new(const struct vp_reader *reader);
void vp_file_store_free(struct vp_file_store *store);
/* Says that the recording has this machine's kernel at its present address. Unless it is older than
 * the boot, this machine's perf maps and vDSO then count as its own. */
void vp_file_store_trust_boot(struct vp_file_store *store);

/* Returns the file of a process's map. The store owns it. */
struct vp_stored_file *vp_file_store_get(struct vp_file_store *store, uint32_t machine_pid,
					 const struct vp_task_event *map,
					 const struct vp_file_identity *identity);
/* Frees a file that no map has any longer. */
void vp_file_store_remove(struct vp_file_store *store, struct vp_stored_file *file);
/* Returns a file's symbols, or NULL. The caller owns the reference. */
struct vp_symbols *vp_file_store_load(struct vp_file_store *store,
				      const struct vp_stored_file *file);
/* Puts the symbols of a host's file into a profile directory, unless they are there or unknown. */
int vp_file_store_save(struct vp_file_store *store, const struct vp_stored_file *file,
		       const char *directory, struct vp_error *err);
/* Returns the build-id of a host's file if the recording lacks it and could list it by its path.
 * The vDSO is then also put into perf's cache. */
struct vp_buildid vp_file_store_unlisted_id(struct vp_file_store *store,
					    const struct vp_stored_file *file);

/* Returns the build-id that a recording's header lists for a file of a machine. It is empty if
 * there is none, or if there are several. */
struct vp_buildid vp_listed_build_id(const struct vp_header *h, uint32_t machine_pid,
				     const char *path);
/* Returns whether a recording has this machine's host name and kernel release. */
bool vp_recorded_here(const struct vp_header *h);
