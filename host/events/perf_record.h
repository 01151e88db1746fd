/* Runs `perf record` under the main loop, and hands on its records as they come.
 *
 * A perf that writes a file belongs to the user's command: it shares the terminal, may run a
 * workload, and ends in its own time, with a file that is whole even if virt-perf is killed. A perf
 * that writes to a pipe is a part of virt-perf: it has no terminal, and its end is a failure. */
#pragma once

#include "host/perfdata/reader.h"

/* The pointers are borrowed for the call that starts perf. */
struct vp_perf_launch {
	char **argv;	  /* starts with perf and "record" */
	const char *file; /* that `argv` has perf write, or NULL if that is its stdout */

	bool keeps_stdout_free; /* with a file, the workload's stdout goes to stderr */
	int also_fine;		/* with a file, an exit status that counts like 0 */
	uint64_t patience;	/* with a pipe, for how long perf may hang */
};

/* Gets a batch as vp_perf_output_next() gives it. `header` lasts as long as the vp_perf_record. */
typedef int (*vp_perf_records_fn)(void *context, struct vp_reader *header, struct vp_cursor batch,
				  struct vp_error *err);

struct vp_perf_record;

/* Starts perf. A turn of the loop fails if `take` does, or if a perf with a pipe ends, or with
 * -ETIMEDOUT if that hangs. On success the caller owns `*out`. */
int vp_perf_record_start(const struct vp_perf_launch *launch, vp_perf_records_fn take,
			 void *context, struct vp_perf_record **out, struct vp_error *err);
/* Kills a perf that still runs, and frees the rest. It accepts NULL. */
void vp_perf_record_free(struct vp_perf_record *p);

/* Has perf write what it has sampled. That also happens twice a second, unless the user has given
 * perf a --control of their own. */
void vp_perf_record_flush(struct vp_perf_record *p);
/* Returns the bytes of a pipe's header. With records after them, they make a recording. */
struct vp_cursor vp_perf_record_preamble(const struct vp_perf_record *p);

/* The rest is for a perf that writes a file. This turns the loop until perf has ended, and passes
 * interrupts on to it. A failure of a handler is only a warning, since the recording is worth more.
 * Returns NULL if perf ended in order, and otherwise a text for the caller to free. */
char *vp_perf_record_wait(struct vp_perf_record *p);
/* Hands on the records that are left after perf's end. Returns whether the whole file was read,
 * which is not so for one that perf writes with --threads. */
bool vp_perf_record_read_rest(struct vp_perf_record *p);
/* Returns true if the file has turned out to be one that cannot be followed. */
bool vp_perf_record_is_unreadable(const struct vp_perf_record *p);
