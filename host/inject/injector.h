/* The state that the parts of the injector share. */
#pragma once

#include "host/inject/inject.h"
#include "host/inject/survey.h"
#include "host/inject/symbol_store.h"
#include "host/perfdata/rounds.h"
#include "host/perfdata/writer.h"

#define VP_VCPU_CACHE_SIZE 1024

struct vp_injector {
	const struct vp_inject_options *options;
	struct vp_reader *reader;
	struct vp_header *header;
	struct vp_output *output;
	struct vp_writer *writer;
	struct vp_rounds rounds;
	uint64_t first_sample; /* the earliest time so far */
	struct vp_survey survey;
	struct vp_guests *guests;
	struct vp_tally *tally;
	struct vp_symbol_store *store;

	GPtrArray *vms;
	GHashTable *vcpus; /* by pid and tid */
	struct vp_vcpu *recent_vcpus[VP_VCPU_CACHE_SIZE];
	GHashTable *ids;	/* that were minted */
	GArray *ids_used;	/* for each event of a stream, how many of its reserved ids */
	GArray *symbol_endings; /* KSYMBOL removals whose time has not come */
	struct vp_buffer scratch;
};

static inline bool vp_injector_is_dry(const struct vp_injector *inj)
{
	return inj->output->layout == VP_LAYOUT_NOWHERE;
}
