/* Finds the guest task and function behind each VM exit, and how long it kept the vCPU out. */
#pragma once

#include "host/inject/samples.h"

struct vp_exits;

/* Returns NULL if the recording has no exits. The arguments are borrowed. The caller owns the
 * result; vp_exits_free() accepts NULL. */
struct vp_exits *vp_exits_new(const struct vp_reader *reader,
			      const struct vp_sample_context *samples);
void vp_exits_free(struct vp_exits *exits);

/* Takes a tracepoint's sample, or a record of lost ones. */
int vp_exits_note(struct vp_exits *exits, const struct vp_event *event,
		  const struct vp_record *record, struct vp_error *err);
/* Counts the exits up to a time before which no more samples will come. */
int vp_exits_settle(struct vp_exits *exits, uint64_t time, struct vp_error *err);
/* Writes the table into a profile directory. */
int vp_exits_save(struct vp_exits *exits, const char *directory, struct vp_error *err);
