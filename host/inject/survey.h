/* What a recording says about its VMs, learnt ahead of the samples that need it. */
#pragma once

#include "host/guest/copied.h"
#include "host/perfdata/reader.h"

#define VP_NO_NUMBER UINT32_MAX

struct vp_survey {
	struct vp_recording_facts facts;
	GHashTable *threads; /* tid to surveyed thread */
	GHashTable *
		kernels; /* the pid that `perf kvm record` gave a guest, or 0, to vp_kernel_hints */
	GArray *addresses; /* of the first guest samples */
	bool complete;	   /* the whole recording was read */
	bool has_guest_samples;
};

/* Looks at the start of the recording, without using it up. */
int vp_survey_start(struct vp_survey *s, struct vp_reader *reader, struct vp_error *err);
void vp_survey_clear(struct vp_survey *s);
/* Reads the whole recording once more, if that can be done. */
int vp_survey_complete(struct vp_survey *s, const struct vp_reader *reader, struct vp_error *err);
/* For any record but a sample. */
void vp_survey_note(struct vp_survey *s, const struct vp_record *record);

/* What the recording says that bears on one VM. */
struct vp_recording_facts vp_survey_facts(const struct vp_survey *s, uint32_t pid);
/* The sorted pids that have guest samples, as uint32_t. */
GArray *vp_survey_vms(const struct vp_survey *s);
/* The sorted tids of one of them. */
GArray *vp_survey_vcpus(const struct vp_survey *s, uint32_t pid);
/* The vCPU number in a thread's name, or VP_NO_NUMBER. */
uint32_t vp_survey_vcpu_number(const struct vp_survey *s, uint32_t tid);
/* Whether the addresses that were sampled show the boot's symbols to be from another boot. */
bool vp_survey_contradicts(const struct vp_survey *s, uint32_t pid, const struct vp_boot *boot);
