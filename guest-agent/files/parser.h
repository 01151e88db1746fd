/* Parses a file in a child without privilege, since any guest user can choose its bytes, and can
 * make the reading of them block.
 *
 * The child writes the encoded table into a memory file, and for a JIT its code loads. Into a pipe
 * it then writes a vp_parse_report, and on request the file's bytes. */
#pragma once

#include "guest-agent/files/files.h"

struct vp_parse_report {
	uint64_t table_size; /* the size is 0 if there is no table */
	uint64_t loads_size;
	struct vp_digest digest;
	uint8_t cut;
	char problem[340]; /* for the user, or empty */
};

struct vp_parser {
	pid_t pid;
	int table, pipe; /* the pipe does not block; -1 while there is no child */
	uint64_t sleeps; /* as of the last check */
};

enum vp_parser_activity {
	VP_PARSER_RUNS,	   /* it is on a CPU or waits for one */
	VP_PARSER_READS,   /* it sleeps, but has woken meanwhile, as on a slow disk */
	VP_PARSER_BLOCKED, /* it has slept throughout */
};

/* Starts a child, which with `wants_bytes` also copies the file. Returns false if that fails. */
bool vp_parser_start(struct vp_parser *parser, const struct vp_held_file *file, bool wants_bytes);
/* Returns what the child has done since the last call. */
enum vp_parser_activity vp_parser_activity(struct vp_parser *parser);
/* Kills the child, if there is one, without waiting for it. */
void vp_parser_stop(struct vp_parser *parser);
