/* Finds the guest process and function for which the host works on a vCPU thread. That gives a
 * profile its table of exits and its guest context. */
#pragma once

#include "host/inject/samples.h"

struct vp_vcpus;

/* The arguments are borrowed. The caller owns the result; vp_vcpus_free() accepts NULL. */
struct vp_vcpus *vp_vcpus_new(const struct vp_reader *reader, struct vp_sample_context *samples);
void vp_vcpus_free(struct vp_vcpus *vcpus);

/* Returns whether the recording has exits. Every sample is then needed, since it may cause one. */
bool vp_vcpus_has_exits(const struct vp_vcpus *vcpus);
/* Takes a kernel record that vp_pass_samples() has not. */
int vp_vcpus_note(struct vp_vcpus *vcpus, const struct vp_id_owner *owner,
		  const struct vp_record *record, struct vp_error *err);
/* Handles what happened up to a time before which no more records will come. */
int vp_vcpus_settle(struct vp_vcpus *vcpus, uint64_t time, struct vp_error *err);
/* Writes the exits and the context into a profile directory, unless it has them already. */
int vp_vcpus_save(struct vp_vcpus *vcpus, const char *directory, struct vp_error *err);
