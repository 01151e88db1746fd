/* Gets the rows of exits that a selection stands for: from the profile's table, or by counting. */
#pragma once

#include "host/analysis/exits.h"
#include "host/analysis/selection.h"

/* With `labelled`, a row's `vm` distinguishes the processes that share a name, for text that shows
 * no pid. On success the caller owns `*out`. */
int vp_exit_rows_read(struct vp_selection *selection, bool labelled, struct vp_exits **out,
		      struct vp_error *err);
