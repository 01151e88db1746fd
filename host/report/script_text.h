/* Parses what `perf script -F` VP_SCRIPT_FIELDS prints, line by line. */
#pragma once

#include "host/report/census.h"
#include "host/report/stack_tree.h"

#define VP_SCRIPT_FIELDS "machine_pid,comm,pid,tid,event,ip,sym,dso"

struct vp_script_parser;

/* With `has_time`, the fields also hold the time, in nanoseconds. */
struct vp_script_parser *vp_script_parser_new(const struct vp_census *census, bool has_time,
					      struct vp_stack_tree *tree);
/* Modifies the line. */
void vp_script_parser_line(struct vp_script_parser *p, char *line);
/* Counts the last sample, and frees the parser. */
void vp_script_parser_finish(struct vp_script_parser *p);
