/* The files that guest processes have mapped. Each is held from then on, announced once, and
 * known to the host only by its number. */
#pragma once

#include "common/sideband.h"
#include "guest-agent/jit.h"
#include "guest-agent/port.h"

#include <sys/stat.h>

struct vp_held_file {
	uint64_t key[6];
	uint32_t number;
	enum vp_file_kind kind;
	char *path;
	struct vp_buildid id;
	int fd;		   /* O_PATH; -1 if there is none, or none yet */
	int directory;	   /* the root of its process, or for a JIT that root's /tmp; borrowed */
	struct stat state; /* when it was mapped */
	struct vp_jit_process process; /* of a JIT */
	bool fetched;
};

struct vp_files;

struct vp_files *vp_files_new(struct vp_port *port);
void vp_files_free(struct vp_files *files);
/* The number of a map's file, or 0. `identity` is NULL for a map that was just read from /proc. */
uint32_t vp_files_identify(struct vp_files *files, const struct vp_task_event *map,
			   const struct vp_file_identity *identity);
/* NULL if no such file was announced. */
struct vp_held_file *vp_files_get(const struct vp_files *files, uint32_t number);
