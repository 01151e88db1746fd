/* A piece of a guest kernel's code: the kernel proper, a module, or one generated function. */
#pragma once

#include "common/symtab.h"
#include "host/base/base.h"

enum vp_region_kind {
	VP_REGION_CORE,
	VP_REGION_MODULE,
	VP_REGION_GENERATED, /* BPF programs and trampolines */
};

struct vp_region {
	enum vp_region_kind kind;
	char *name;
	uint64_t start, end;
	uint64_t instance;
	struct vp_span life;
	uint64_t trusted_until;	   /* an end that was learnt after perf may have been told of it */
	struct vp_symtab *symbols; /* its id is the region's build-id */
};

/* What a guest's kallsyms showed at one moment. */
struct vp_snapshot {
	struct vp_region *core; /* NULL if the text had only modules */
	GPtrArray *others;
	uint64_t text, stext; /* the addresses of _text and _stext, or 0 */
	bool has_end;	      /* something shows that the core's symbols are not cut off */
	char *last_module;    /* in the order of the text */
};

struct vp_region *vp_region_new(enum vp_region_kind kind, const char *name, uint64_t start,
				uint64_t end);
void vp_region_free(struct vp_region *region);
/* For two regions at one address. */
bool vp_region_is_same(const struct vp_region *a, const struct vp_region *b);
void vp_region_resize(struct vp_region *region, uint64_t end);
struct vp_snapshot *vp_snapshot_new(void);
void vp_snapshot_free(struct vp_snapshot *snapshot);
VP_DEFINE_FREEP(vp_snapshot)
