/* Finds the guest task and function behind each VM exit, and how long it kept the vCPU out. */
#pragma once

#include "host/inject/injector.h"

struct vp_exits;

/* NULL if the recording has no exits. */
struct vp_exits *vp_exits_new(struct vp_injector *inj);
void vp_exits_free(struct vp_exits *exits);
/* For any sample of a tracepoint. */
int vp_exits_note(struct vp_exits *exits, const struct vp_event *event,
		  const struct vp_record *sample, struct vp_error *err);
/* No more samples up to `time` will come. */
void vp_exits_settle(struct vp_exits *exits, uint64_t time);
int vp_exits_save(struct vp_exits *exits, const char *directory, struct vp_error *err);
