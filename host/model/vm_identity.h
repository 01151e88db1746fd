/* Who a VM is, and which VM a word stands for. Targets, rules, captures and profiles all use this.
 *
 * A VM has one name, which it keeps across restarts, so several processes can bear it. Each process
 * also has spellings of its own: its pid, "web (pid 200)" in reports, and "web-200" or "a_b" in
 * perf's command column. A word that one command shows can therefore be given to any other. */
#pragma once

#include "host/base/base.h"

/* What the reports call the host where they list it beside the VMs. */
#define VP_HOST_LABEL "host"
/* A VM without a name is called this, with its pid behind it. */
#define VP_UNNAMED_VM "vm"

/* One process of a VM. Unless it is part of a vp_vm_names, it borrows its texts. */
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

/* Returns how well a word fits a process. The label is not needed. */
enum vp_vm_match vp_vm_match(const struct vp_vm_identity *vm, const char *word);
/* Returns the items that a word fits best, and at least as well as `least`. `identity_of` says who
 * an item is. The caller frees the array. */
GPtrArray *vp_vm_best_matches(const GPtrArray *items,
			      struct vp_vm_identity (*identity_of)(const void *item),
			      const char *word, enum vp_vm_match least);

/* Returns "NAME (pid PID)", which stands for this process alone. The caller frees it. */
char *vp_vm_name_and_pid(const struct vp_vm_identity *vm);
/* Returns a VM's name as the start of a comm, which the first slash ends. The caller frees it. */
char *vp_vm_name_in_comm(const char *name);
/* Returns the length of `text` without a final "-PID", or 0 if it does not end in that. */
size_t vp_vm_length_before_pid(const char *text, uint32_t pid);
