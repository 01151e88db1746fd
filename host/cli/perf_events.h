/* Adjusts the value of perf's -e option. */
#pragma once

/* Lets plain hardware events see guests, and gives `term`, unless it is NULL, to all but
 * tracepoints. */
char *vp_events_for_guests(const char *events, const char *term);
