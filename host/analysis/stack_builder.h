/* Decides where a sample goes in the stack tree: under which event, VM and process. Whoever has
 * named a sample's frames hands it to vp_stack_builder_add(). */
#pragma once

#include "host/analysis/sites.h"
#include "host/analysis/stack_times.h"
#include "host/analysis/vm_times.h"
#include "host/resolve/location.h"

#define VP_MAX_STACK_DEPTH 1024
#define VP_UNKNOWN_FRAME "[unknown]"
#define VP_UNKNOWN_TASK "[guest]"

/* The two levels of the tree above a thread's stacks. */
struct vp_stack_groups {
	const struct vp_vm_account *account; /* of the VM; NULL for the host's own work */
	const struct vp_tree_frame *vm, *process;
};

struct vp_stack_sample {
	unsigned event; /* its index in the header, or from vp_stack_builder_add_event() */
	uint64_t time;	/* 0 if it has none */
	uint64_t period;
	uint32_t machine_pid; /* 0 for the host */
	/* A guest's sample has the vCPU thread here, or 0 where the profile does not tell. */
	uint32_t host_tid;
	struct vp_stack_groups groups;
	const struct vp_tree_frame *const *frames; /* the leaf first */
	size_t depth;
};

/* All of it is borrowed. */
struct vp_stack_builder_setup {
	const struct vp_times *times;
	const struct vp_selection *selection;
	struct vp_sites *context;      /* for joined stacks, or NULL */
	struct vp_stack_times *slices; /* to be filled, or NULL */
	bool guests_only;	       /* the host's samples are left out */
};

struct vp_stack_builder;

/* The caller owns the result; vp_stack_builder_free() accepts NULL. */
struct vp_stack_builder *vp_stack_builder_new(const struct vp_header *header,
					      const struct vp_stack_builder_setup *setup);
void vp_stack_builder_free(struct vp_stack_builder *b);
VP_DEFINE_FREEP(vp_stack_builder)

/* Adds an event that the header lacks, as perf makes of a processor trace. Returns its index. */
unsigned vp_stack_builder_add_event(struct vp_stack_builder *b, const char *name);
/* Finds the groups of a machine's thread. A guest's comm is without the VM's name. Returns false if
 * the thread's VM is not selected. */
bool vp_stack_builder_groups_at(struct vp_stack_builder *b, uint32_t machine_pid, uint32_t tid,
				uint64_t time, const char *comm, struct vp_stack_groups *out);
/* Does the same for the last thread that had the tid. */
bool vp_stack_builder_groups(struct vp_stack_builder *b, uint32_t machine_pid, uint32_t tid,
			     const char *comm, struct vp_stack_groups *out);
/* Returns the frame of a function. Code without one is called after its file. Both may be NULL. */
const struct vp_tree_frame *vp_stack_builder_frame(struct vp_stack_builder *b, bool in_guest,
						   bool in_kernel, const char *function,
						   const char *file);
/* Returns the function of a location as perf shows it, or NULL. `demangled` is the caller's table,
 * which goes by pointers and frees its values. */
const char *vp_shown_function(const struct vp_location *l, GHashTable *demangled);
/* Counts a sample of a selected VM and time. Samples come in no particular order. */
void vp_stack_builder_add(struct vp_stack_builder *b, const struct vp_stack_sample *sample);
/* Returns the tree, which the caller then owns. The event that samples the CPU comes first. On a
 * hybrid CPU, an event is there for all cores together and for each kind. */
struct vp_stack_tree *vp_stack_builder_finish(struct vp_stack_builder *b);
