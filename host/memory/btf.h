/* Reads the layout of structures from a kernel's BTF. */
#pragma once

#include "host/base/base.h"

struct vp_btf;

/* Indexes BTF, whose bytes must outlive the result. Returns NULL if they are no BTF. The caller
 * frees the result, and vp_btf_free() accepts NULL. */
struct vp_btf *vp_btf_new(const uint8_t *bytes, size_t len);
void vp_btf_free(struct vp_btf *btf);
VP_DEFINE_FREEP(vp_btf)

/* Finds a member by a path such as "module.mkobj.kobj", which begins with the name of a struct, and
 * gives its offset in bytes. Returns false if there is none. */
bool vp_btf_offset(const struct vp_btf *btf, const char *path, uint32_t *offset);
