/* Verdicts as sentences and as JSON. Each sentence is a line. */
#pragma once

#include "host/base/json.h"
#include "host/findings/verdict.h"

/* Appends what a VM's time went to, and in which areas no fault was found if it has no finding. */
void vp_verdict_format_time(const struct vp_verdict *verdict, GString *out);
/* Appends what could not be examined of some verdicts' VMs, with one line for each reason. */
void vp_verdicts_format_unexamined(const GPtrArray *verdicts, GString *out);
/* Appends one line with the areas that were not examined in full, and no reasons. */
void vp_verdict_format_gaps(const struct vp_verdict *verdict, GString *out);
/* Appends the costliest findings of some verdicts, each with its remedy, and returns whether they
 * have any. */
bool vp_verdicts_format_findings(const GPtrArray *verdicts, guint limit, GString *out);
/* Appends the line that says in which areas none of the VMs has a finding, if any were examined. */
void vp_verdicts_format_calm(const GPtrArray *verdicts, GString *out);
/* Adds "findings" and "verdict" to a VM's object. */
void vp_verdict_set_json(json_object *row, const struct vp_verdict *verdict);
