/* What is said of one VM in one interval: what its time went to, its findings, and what could not
 * be examined. */
#pragma once

#include "host/counters/table.h"

struct vp_party;
struct vp_times;
struct vp_vm_times;

/* It reads "VM EVIDENCE; CAUSE; ADVICE", and then comes the remedy. Every text is printable. */
struct vp_vm_finding {
	const struct vp_vm_times *vm;
	const char *kind;
	uint64_t lost_ns; /* or what one of its symptoms cost, if that is more */
	char *evidence;
	/* Each of these may be NULL. */
	char *cause;
	char *advice;			  /* what to do, in words */
	char *remedy;			  /* the same as a command for root's shell */
	char *instance;			  /* the disk, interface or thread that it is about */
	bool remedy_in_guest;		  /* and not on the host */
	const struct vp_party *neighbour; /* that explains most of the loss */

	/* The rules of which it is only a symptom. It starts as its row's, and its rule can change
	 * it. */
	uint64_t follows;
	GPtrArray *symptoms; /* the findings that were folded into it */
	char *when; /* a clause, if it is of the part of a profile in which a trigger held */

	/* The rest belongs to table.c. */
	unsigned rule;
	GPtrArray *words;
};

/* A part of an area, or all of it, that could not be examined. */
struct vp_unexamined {
	enum vp_area area;
	char *why;
};

struct vp_verdict {
	const struct vp_vm_times *vm;

	char *time;	/* follows the VM's name: "is mostly idle" */
	char *bound_by; /* what it works flat out, or NULL */
	enum vp_area bound_area;
	double bound_part;

	GPtrArray *findings; /* vp_vm_finding, the costliest first */

	bool is_examined[VP_AREAS]; /* at least in part */
	GPtrArray *unexamined;	    /* vp_unexamined, by area */
};

/* Frees a verdict. It accepts NULL. */
void vp_verdict_free(struct vp_verdict *verdict);
VP_DEFINE_FREEP(vp_verdict)

/* Returns the vp_verdict of each VM, in the order of `times->vms`. The caller frees the array. */
GPtrArray *vp_verdicts(const struct vp_times *times);
/* Returns the findings of all those, the costliest first. The caller frees the array, and the
 * findings stay the verdicts'. */
GPtrArray *vp_verdicts_rank(const GPtrArray *verdicts);
/* Compares two pointers to findings, for sorting the costliest first. */
int vp_finding_by_loss(const void *a, const void *b);
/* Returns a finding as one sentence without its remedy and without a full stop. `label` is the VM's
 * name. The caller frees it. */
char *vp_finding_sentence(const struct vp_vm_finding *finding, const char *label);
