/* Gives the functions in a profile's sites and exits the names that its samples are getting. */
#pragma once

#include "common/symtab.h"
#include "host/base/base.h"

struct vp_site_renamer;

/* `directory` is borrowed, and may be NULL or have no sites. On success the caller owns `*out`;
 * vp_site_renamer_free() accepts NULL. */
int vp_site_renamer_open(const char *directory, struct vp_site_renamer **out, struct vp_error *err);
void vp_site_renamer_free(struct vp_site_renamer *r);

/* Takes the better table of a build. */
void vp_site_renamer_add(struct vp_site_renamer *r, const struct vp_symtab *table);
/* Writes both tables back, if there is a new name. */
int vp_site_renamer_save(struct vp_site_renamer *r, struct vp_error *err);
