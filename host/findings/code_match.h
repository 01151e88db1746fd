/* What the rules ask of the code that was hot in a guest. */
#pragma once

#include "host/findings/figures.h"

/* Each of these is a list of glob patterns that spaces part, or NULL. */
struct vp_code_patterns {
	const char *kernel, *user; /* functions */
	const char *files;	   /* whose code counts where it has no name of its own */
};

struct vp_hot_match {
	double share;	     /* of the VM's samples in the guest, from 0 to 1 */
	double ns;	     /* that share of its time there */
	const char *hottest; /* a function, or else a file; NULL if nothing matches */
	const char *process; /* that ran it, or NULL */
};

/* Returns whether most of the hot code has names. */
bool vp_has_function_names(const struct vp_figures *f);
/* Adds up the hot code that matches. */
struct vp_hot_match vp_hot_match(const struct vp_figures *f,
				 const struct vp_code_patterns *patterns);
