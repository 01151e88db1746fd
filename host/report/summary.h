/* Where each VM's time went, and what stands out. */
#pragma once

#include "host/analysis/vm_times.h"

/* Appends the tables and the findings to `out`. `profile` is for messages. */
void vp_summary_format(const struct vp_times *times, const char *profile, GString *out);
/* Appends the tables alone. There must be a VM. */
void vp_summary_format_tables(const struct vp_times *times, GString *out);
/* Appends what was not examined and a line for each finding. Without a finding it says so, and
 * returns false. */
bool vp_summary_format_findings(const struct vp_times *times, GString *out);
/* Returns an array with one object for each VM, which the caller owns. */
json_object *vp_summary_json(const struct vp_times *times);
/* Warns of what the figures lack. */
void vp_summary_warn(const struct vp_times *times, const char *profile);
