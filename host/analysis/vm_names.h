/* What the VMs of a profile are called, and which of them a word on the command line stands for.
 *
 * A VM has one name, which it keeps across restarts, so several processes can bear it. Each process
 * also has spellings of its own: its pid, "web (pid 200)" in reports, and "web-200" or "a_b" in
 * perf's command column. */
#pragma once

#include "host/analysis/vm_table.h"

/* What the reports call the host where they list it beside the VMs. */
#define VP_HOST_LABEL "host"

/* One process of a VM. */
struct vp_vm_identity {
	uint32_t pid;
	char *name;
	char *label; /* the name, with the pid if the name alone stands for something else too */
	char *uuid;  /* NULL unless libvirt gave it */
	char *comm;  /* as perf's command column has it; NULL if the name was taken from there */
};

/* How surely a word stands for a process. Where a word fits several, the best fit wins. */
enum vp_vm_match {
	VP_MATCH_NONE,
	VP_MATCH_GUESS, /* perf would spell the word as the profile spells the name */
	VP_MATCH_ALIAS, /* its pid, its UUID, or what another program shows for it */
	VP_MATCH_NAME,
	VP_MATCH_NAME_AND_PID,
};

struct vp_vm_names;

/* Returns how well a word fits a process. The label is not needed. */
enum vp_vm_match vp_vm_match(const struct vp_vm_identity *vm, const char *word);

/* Returns a list without VMs, which the caller frees; vp_vm_names_free() accepts NULL. */
struct vp_vm_names *vp_vm_names_new(void);
void vp_vm_names_free(struct vp_vm_names *names);
VP_DEFINE_FREEP(vp_vm_names)
/* Adds each vp_vm_entry of a table of VMs. */
void vp_vm_names_add_table(struct vp_vm_names *names, const GPtrArray *table);
/* Adds a process, unless it is there. `name` is from its comms or its exits, and may be NULL. */
void vp_vm_names_add(struct vp_vm_names *names, uint32_t pid, const char *name);
/* Settles the names and makes the labels, once all processes have been added. */
void vp_vm_names_finish(struct vp_vm_names *names);

/* Returns the process with that pid, or NULL. */
const struct vp_vm_identity *vp_vm_names_find(const struct vp_vm_names *names, uint32_t pid);
/* Returns each vp_vm_identity, in the order in which they were added. */
const GPtrArray *vp_vm_names_all(const struct vp_vm_names *names);
