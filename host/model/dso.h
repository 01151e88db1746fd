/* The files that a boot's processes have mapped. As in perf, each is a DSO, program or library. */
#pragma once

#include "common/protocol.h"
#include "host/model/spool.h"
#include "host/model/symbols.h"

/* How to ask an agent for a file. */
struct vp_dso_handle {
	uint32_t vm, connection;
	uint32_t file; /* 0 if no agent can serve it */
};

/* Where a file may be under --guestmount. */
struct vp_dso_paths {
	int root_fd;	 /* borrowed */
	GPtrArray *list; /* NULL once they have been tried, or if there are none */
	bool must_lack_id;
};

struct vp_dso {
	uint64_t id;
	enum vp_file_kind kind;
	char *path; /* as shown; two files may share it */
	struct vp_buildid build_id;
	struct vp_dso_handle handle;
	struct vp_dso_paths paths;

	struct vp_symbols *symbols; /* its own, or NULL; see vp_dso_provider() */
	struct vp_spool *content;   /* the whole file, or NULL */
	unsigned fetches;	    /* how often an agent has answered for it */
	/* A JIT goes on adding to its perf map and jitdump, and reuses addresses. So a copy names
	 * only what ran before it was asked for, which is this time. It is 0 for any other symbols.
	 */
	uint64_t outdated_from;

	/* The rest belongs to dso.c. */
	struct vp_build *build;
	GList in_build;
	uint64_t released_at;
	bool is_mapped;
};

struct vp_dsos;

/* The caller owns the result. */
struct vp_dsos *vp_dsos_new(void);
void vp_dsos_free(struct vp_dsos *dsos);

/* Adds a file, which the table owns. Returns NULL if the table is full. */
struct vp_dso *vp_dsos_add(struct vp_dsos *dsos, enum vp_file_kind kind, const char *path,
			   const struct vp_buildid *build_id, struct vp_dso_handle handle);
/* Gives a file its symbols, in place of any that it had, and takes over the reference. */
void vp_dsos_set_symbols(struct vp_dsos *dsos, struct vp_dso *dso, struct vp_symbols *symbols);
/* Gives a file its bytes, and takes them over. */
void vp_dsos_set_content(struct vp_dsos *dsos, struct vp_dso *dso, struct vp_spool *content);
/* Notes that the agent let go of a file at that time. */
void vp_dsos_release(struct vp_dsos *dsos, struct vp_dso *dso, uint64_t time);
/* Does that for every file, when the connection to the agent ends. */
void vp_dsos_release_all(struct vp_dsos *dsos, uint64_t time);
/* Protects a file from the next vp_dsos_prune(). It accepts NULL. */
void vp_dso_keep(struct vp_dso *dso);
/* Frees the files that were released before that time and have not been kept. */
void vp_dsos_prune(struct vp_dsos *dsos, uint64_t before);

/* Returns the files, oldest first. */
const GPtrArray *vp_dsos_list(const struct vp_dsos *dsos);
/* Returns how many files were ever added. */
uint64_t vp_dsos_added(const struct vp_dsos *dsos);
/* Returns the file with that number on the present connection, or NULL. */
struct vp_dso *vp_dsos_numbered(const struct vp_dsos *dsos, uint32_t file);
/* These return the bytes of the symbol tables, and of the whole files, that are held. */
uint64_t vp_dsos_symbol_bytes(const struct vp_dsos *dsos);
uint64_t vp_dsos_content_bytes(const struct vp_dsos *dsos);

/* Returns the file whose symbols and content name this one's code: itself, or if its own cannot be
 * had, a file of the same build and base name, provided that all such files agree. */
const struct vp_dso *vp_dso_provider(const struct vp_dso *dso);
/* Returns the file that an agent should be asked for to name this one's code. That is NULL if none
 * can be served, or if asking would bring nothing new. */
const struct vp_dso *vp_dso_to_fetch(const struct vp_dso *dso);
