/* A file that guest processes have mapped. */
#pragma once

#include "common/protocol.h"
#include "common/symtab.h"
#include "host/guest/spool.h"

struct vp_file {
	enum vp_file_kind kind;
	char *path; /* as shown; two files may share it */
	struct vp_buildid id;
	struct vp_symtab *symbols; /* NULL if there are none */
	struct vp_spool *content;  /* the whole file, if it was fetched */

	struct vp_file *twin; /* has the same build-id, and symbols that this one cannot get */

	uint32_t agent_id; /* its number on the connection that announced it last, if that is still
			      open */
	bool wanted;	   /* worth fetching */

	/* For a file that is to be found in a --guestmount tree. */
	int root_fd;
	GPtrArray *places;
	bool must_lack_id;

	bool resolved;
};

struct vp_file *vp_file_new(enum vp_file_kind kind, const char *path);
void vp_file_free(struct vp_file *file);
/* Marks the file, or its twin, as worth fetching. */
void vp_file_want(struct vp_file *file);
/* Looks for the symbols once, on first use: in the guest's tree, then through debuginfod. */
const struct vp_symtab *vp_file_symbols(struct vp_file *file);
