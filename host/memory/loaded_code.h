/* Reads a running kernel's lists of modules, BPF programs and trampolines. */
#pragma once

#include "host/memory/address_space.h"
#include "host/memory/btf.h"
#include "host/memory/kallsyms_table.h"

/* A module, or one function that the kernel has generated. It does not change. */
struct vp_loaded_code {
	char *identity; /* differs once the code may */
	char *name;
	bool is_module;
	uint64_t start, size;
	struct vp_buffer kallsyms; /* its lines */
};

/* What was loaded at one moment. */
struct vp_code_set {
	GPtrArray *items; /* vp_loaded_code, in the order of /proc/kallsyms */
	GHashTable *by_identity;
	uint64_t seen_at;      /* in vp_now()'s time */
	struct vp_error fault; /* why some code is left out; empty if none is */
};

/* Frees a set. It accepts NULL. */
void vp_code_set_free(struct vp_code_set *set);
VP_DEFINE_FREEP(vp_code_set)

struct vp_code_lists;

/* Works out where the lists are. If the kernel has one whose members the BTF does not show, the
 * name of the first such goes to `*unknown`. `space` must outlive the result, which the caller
 * frees. vp_code_lists_free() accepts NULL. */
struct vp_code_lists *vp_code_lists_new(const struct vp_address_space *space,
					const struct vp_kallsyms_table *symbols,
					const struct vp_btf *btf, const char **unknown);
void vp_code_lists_free(struct vp_code_lists *lists);
/* Returns what is loaded now, for the caller to free. It is empty if `lists` is NULL. Modules that
 * are in `earlier`, which may be NULL, are not read again. */
struct vp_code_set *vp_code_lists_read(const struct vp_code_lists *lists,
				       const struct vp_code_set *earlier);
