/* The emitter's three files share this state, and these functions that synthesize a record. */
#pragma once

#include "host/inject/emitter.h"
#include "host/profile/buildid_cache.h"

/* perf has one kernel symbol table for a machine, so each boot is one. */
struct vp_machine {
	const struct vp_guest *guest;
	const struct vp_boot *boot; /* NULL for the machine in which nothing has a name */
	uint64_t boot_id;
	uint32_t pid;
	GHashTable *ids; /* by event and vCPU */

	bool has_kernel, has_core, has_idle_task;
	GHashTable *regions; /* by id, those whose functions were emitted one by one */
	/* These sets hold the processes, tasks and maps that perf knows, in two generations. An
	 * entry of the older one is forgotten unless it is used again, and would then be emitted
	 * anew. */
	GHashTable *emitted, *emitted_before;
	uint64_t generation_began;
	unsigned generation_rounds;
	GHashTable *dso_names; /* to the id of the symbols that bear the name */
};

/* The sample that needs a record. */
struct vp_emit_context {
	struct vp_emitter *emitter;
	struct vp_machine *machine;
	const struct vp_evsel *evsel;
	struct vp_origin origin;
};

/* What differs between a directory, a file and a stream. */
struct vp_layout_ops {
	/* Returns a new id for the event, or 0 if there is none. */
	uint64_t (*new_id)(struct vp_emitter *e, struct vp_evsel *evsel);
	/* Takes back an id that no sample will bear any more. It may be NULL. */
	void (*free_id)(struct vp_emitter *e, unsigned evsel_index, uint64_t id);
	/* Lists the build-id of some of a machine's kernel code. */
	void (*put_build_id)(struct vp_emitter *e, const struct vp_build_id_entry *entry);
	/* Gives perf the core and the lasting modules at once. It may be NULL. */
	int (*map_kernel)(const struct vp_emit_context *c, const GPtrArray *regions,
			  struct vp_error *err);
};

struct vp_emitter {
	struct vp_emitter_setup setup;
	const struct vp_layout_ops *layout;
	struct vp_buildid_cache *cache;
	GHashTable *guests; /* to their machines */
	struct vp_buildid
		cut_id; /* of the file that names VP_CUT_ADDRESS; empty until it is needed */
	struct vp_buffer record;
};

struct vp_mmap_record {
	uint16_t cpumode;
	uint32_t pid;
	uint64_t start, end, offset;
	const struct vp_buildid *id; /* NULL for none */
	const char *name;
};

/* Starts a record, and returns the buffer for its fields. */
struct vp_buffer *vp_synthesize_begin(struct vp_emitter *e);
/* Appends a name, padded as in the kernel's records. */
void vp_synthesize_name(struct vp_buffer *record, const char *name);
/* Returns the time for a record: as early as it is true, `from`, and as perf's sorting allows. */
uint64_t vp_synthesize_time(const struct vp_emit_context *c, uint64_t from);
/* Gives the record its header, its trailer and that time, and writes it. */
void vp_synthesize_end(const struct vp_emit_context *c, uint32_t type, uint16_t misc,
		       uint64_t from);
/* Writes an MMAP record, or with an id an MMAP2. */
void vp_synthesize_mmap(const struct vp_emit_context *c, const struct vp_mmap_record *map,
			uint64_t from);

/* emit_kernel.c */

/* Returns an empty table for a machine's `regions`. */
GHashTable *vp_emitted_regions_new(void);
/* Gives a machine its build-ids, and its kernel's maps where the layout has them. */
int vp_emit_kernel(const struct vp_emit_context *c, struct vp_error *err);
/* This is the map_kernel of a directory, which has a place for a kallsyms. */
int vp_emit_kernel_maps(const struct vp_emit_context *c, const GPtrArray *regions,
			struct vp_error *err);
/* Makes sure that perf can name the function of a kernel location. */
int vp_emit_kernel_function(const struct vp_emit_context *c, const struct vp_location *location,
			    struct vp_error *err);
/* Takes back the functions of the regions that have ended by that time. */
void vp_emit_kernel_changes(struct vp_machine *machine, uint64_t time);

/* emit_tasks.c */

/* Returns an empty table for a machine's `emitted`. */
GHashTable *vp_emitted_tasks_new(void);
/* Writes a thread's fork and name. A NULL task gives a thread without maps, named after the VM. */
void vp_emit_thread(const struct vp_emit_context *c, const struct vp_task *task);
/* Names the idle task again, if it has been named before. */
void vp_emit_idle_again(const struct vp_emit_context *c);
/* Gives the process of a task, which may be NULL, a map that names VP_CUT_ADDRESS. */
int vp_emit_cut_map(const struct vp_emit_context *c, const struct vp_task *task,
		    struct vp_error *err);
/* Writes the map of a user location, and stores its symbols for perf. */
int vp_emit_map(const struct vp_emit_context *c, const struct vp_location *location,
		struct vp_error *err);
