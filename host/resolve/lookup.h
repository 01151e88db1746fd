/* The steps of a lookup, as pure functions of the model. The rules that decide a name are all here.
 * Only resolver.c, which puts the cache in front, uses them. */
#pragma once

#include "host/resolve/location.h"

/* Gives a file the symbols that no agent sent, before it is searched. */
struct vp_symbol_loader {
	void (*load)(void *context, const struct vp_boot *boot,
		     struct vp_dso *dso); /* may be NULL */
	void *context;
};

/* What holds for a vCPU over many scheduling intervals. */
struct vp_epoch {
	struct vp_span times;
	const struct vp_boot *boot; /* NULL if none is known */
	bool is_early;
	enum vp_outcome without_boot[2]; /* user, kernel */
	enum vp_outcome in_module;	 /* or in generated code */
	uint64_t kernel_start;
	uint32_t cpu;	/* the guest's number for the vCPU, or VP_NO_CPU */
	uint64_t error; /* of the clock */
	struct vp_nested_samples nested;
	struct vp_span nested_times; /* for which that holds */
};

/* Returns the epoch of the vCPU that has `index` in its VMM, which may be VP_NO_CPU. */
struct vp_epoch vp_epoch_at(const struct vp_guest *guest, uint32_t index, uint64_t time);
/* Begins a location with its task, and for a user address with its map and symbol table. */
void vp_lookup_task(const struct vp_epoch *epoch, struct vp_timeline_cursor *cursor, uint64_t time,
		    uint64_t ip, const struct vp_symbol_loader *loader, struct vp_location *out);
/* Does the same where the thread is known, as it is for the guest's own samples. */
void vp_lookup_thread(const struct vp_epoch *epoch, uint32_t tid, uint64_t time, uint64_t ip,
		      const struct vp_symbol_loader *loader, struct vp_location *out);
/* Completes a location with its region, if it is in the kernel, and its symbol. */
void vp_lookup_code(const struct vp_epoch *epoch, uint64_t time, uint64_t ip,
		    struct vp_location *location);
