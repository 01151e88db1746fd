/* The user's end of the program: diagnostics and progress on stderr, and results on stdout. */
#pragma once

#include "host/base/json.h"
#include "host/base/table.h"

#include <stdio.h>

enum vp_verbosity {
	VP_QUIET,
	VP_NORMAL,
	VP_VERBOSE
};

/* Starts printing diagnostics on stderr, or goes on after another handler has had them. */
void vp_console_open(void);
/* Ends all progress and takes it off the terminal. Other diagnostics are still printed. */
void vp_console_end_progress(void);
/* Chooses which kinds of diagnostics are printed. */
void vp_set_verbosity(enum vp_verbosity level);
/* Returns what vp_set_verbosity() chose last, or VP_NORMAL. */
enum vp_verbosity vp_verbosity(void);
/* Prints indented JSON on stdout. */
void vp_json_print(json_object *json);
/* Prints a table on the given stream. */
void vp_table_print(const struct vp_table *table, FILE *to);
